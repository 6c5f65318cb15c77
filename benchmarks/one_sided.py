"""Times NVSHMEM's barrier and put beside NCCL, with one process for each GPU of this host.

Ranks that share a GPU take turns on it, so their times show no scaling.
"""

import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

import local_job
from jax_gpuops import distributed, nvshmem

ROUNDS = 50
REPEATS = 5
Step = Callable[[jax.Array], jax.Array]


def microseconds(step: Step, size: int) -> float:
    """Of one round in a `scan`, by the wall clock."""
    mesh = jax.sharding.Mesh(jax.devices(), ("pes",))
    x = jax.device_put(np.ones(mesh.size * size, np.float32), jax.NamedSharding(mesh, jax.P("pes")))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=jax.P("pes"), out_specs=jax.P("pes"))
    def rounds(shard: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda own, _: (step(own), None), shard, length=ROUNDS)[0]

    times = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        rounds(x).block_until_ready()
        jax.effects_barrier()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[1:]) / ROUNDS


def jobs(size: int) -> dict[str, Step]:
    count, inbox = nvshmem.n_pes(), nvshmem.empty(size, np.float32)
    ring = [(i, (i + 1) % count) for i in range(count)]

    def barrier(x: jax.Array) -> jax.Array:
        nvshmem.barrier_all()
        return x

    def put(x: jax.Array) -> jax.Array:
        nvshmem.put(inbox, x, (jax.lax.axis_index("pes") + 1) % count)
        return x

    def shift(x: jax.Array) -> jax.Array:
        barrier(put(x))
        return barrier(nvshmem.read(inbox))

    moves = {
        "put": put,
        "put, barrier, read, barrier": shift,
        "NCCL ppermute": lambda x: jax.lax.ppermute(x, "pes", ring),
    }
    waits = {"barrier_all": barrier, "NCCL psum": lambda x: x - jax.lax.psum(x, "pes") / count}
    return waits | moves if size == 1 else moves


def work(address: str, count: int, rank: int, share: bool) -> None:
    distributed.initialize(address, count, rank, allow_shared=share)
    nvshmem.initialize(allow_shared=share)
    for size in 1, 2**22:
        for name, step in jobs(size).items():
            took = microseconds(step, size)
            if rank == 0:
                print(f"| {name} | {4 * size:,} B | {took:,.0f} µs |", flush=True)


if __name__ == "__main__":
    local_job.run(work, __doc__)
