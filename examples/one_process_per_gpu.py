"""Runs one process per GPU on this host, or several on the CPU.

Each loads its own part of an array through pinned memory. Together they clip the whole of it.
"""

import argparse
import os
import socket
import subprocess
import sys

import jax
import numpy as np

import jax_gpuops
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


def launch(count: int, share: bool) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = []
    for rank in range(count):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "NCCL_SOCKET_IFNAME": "lo"}
        if share:
            # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
            environment |= {"NCCL_HOSTID": f"rank{rank}", "NCCL_IB_DISABLE": "1"}
        command = [sys.executable, *sys.argv, "--address", address, "--rank", str(rank)]
        processes.append(subprocess.Popen(command, env=environment))
    return int(any([process.wait() for process in processes]))  # noqa: C419 (waits for all)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--share", action="store_true", help="let processes share a GPU")
    parser.add_argument("--address", help=argparse.SUPPRESS)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is None:
        sys.exit(launch(options.processes, options.share))
    work(options.address, options.processes, options.rank, options.share)


if __name__ == "__main__":
    main()
