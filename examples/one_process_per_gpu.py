"""Runs one process per GPU on this host, or several on the CPU.

Each loads its own part of an array through pinned memory. Together they clip the whole of it.
"""

import jax
import numpy as np

import jax_gpuops
import local_job
from jax_gpuops import distributed, host, placement

PART = 2**20
SPIKES = 10


def work(address: str, count: int, rank: int, share: bool) -> None:
    distributed.initialize(address, count, rank, allow_shared=share, timeout=120)
    device = jax.local_devices()[0]
    part = host.pinned_empty(PART, np.float32)
    np.random.default_rng(rank).random(dtype=np.float32, out=part)
    part[:SPIKES] = 100

    sharding = jax.NamedSharding(jax.make_mesh((count,), ("ranks",)), jax.P("ranks"))
    shards = [host.to_device(part, device)]
    x = jax.make_array_from_single_device_arrays((count * PART,), sharding, shards)
    clipped = jax_gpuops.sigma_clip(x)
    rejected, median = x.size - int(clipped.count), float(clipped.median)

    distributed.barrier("clipped")
    placement.assert_no_stray_contexts()
    print(f"rank {rank} on {device.device_kind}: {rejected} rejected in all, median {median:.2f}")


if __name__ == "__main__":
    local_job.run(work, __doc__)
