"""Shifts an array round a ring of GPUs with NVSHMEM, and checks that against `lax.ppermute`.

A program that touches CUDA before it has chosen its GPU puts every rank on GPU 0, and NVSHMEM's
first barrier then fails. Here JAX is bound and started first, and NVSHMEM follows it.
"""

import pathlib

import jax
import numpy as np

import local_job
from jax_gpuops import distributed, kernels, nvshmem, placement

PART = 2**16

send_right = kernels.cuda(
    "send_right",
    "symmetric float32 inbox[n], float32 x[n] ->",
    pathlib.Path(__file__).with_name("ring_shift.cu"),
    arguments="inbox, x, n",
    grid="ceil_div(n, 256)",
)


def work(address: str, count: int, rank: int, share: bool) -> None:
    distributed.initialize(address, count, rank, allow_shared=share, timeout=120)
    mesh = jax.sharding.Mesh(jax.devices(), ("pes",))
    sharding = jax.NamedSharding(mesh, jax.P("pes"))
    x = jax.device_put(np.arange(count * PART, dtype=np.float32), sharding)

    nvshmem.initialize(allow_shared=share, timeout=120)
    nvshmem.barrier_all()
    inbox = nvshmem.empty(PART, np.float32)

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=jax.P("pes"), out_specs=jax.P())
    def count_differences(shard: jax.Array) -> jax.Array:
        send_right(inbox, shard)
        nvshmem.barrier_all()
        expected = jax.lax.ppermute(shard, "pes", [(i, (i + 1) % count) for i in range(count)])
        return jax.lax.psum((nvshmem.read(inbox) != expected).sum(), "pes")

    differences, first = int(count_differences(x)), float(nvshmem.read(inbox)[0])
    nvshmem.free(inbox)
    placement.assert_no_stray_contexts()
    print(f"PE {nvshmem.my_pe()} got elements from {first:.0f} on; {differences} differ")


if __name__ == "__main__":
    local_job.run(work, __doc__)
