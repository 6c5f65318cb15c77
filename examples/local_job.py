"""Starts an example as several processes on this host, in place of a launcher such as Slurm."""

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Callable


def run(work: Callable[[str, int, int, bool], None], description: str | None) -> None:
    """`work` gets the coordinator's address, the number of processes, a rank, and `--share`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--share", action="store_true", help="let processes share a GPU")
    parser.add_argument("--address", help=argparse.SUPPRESS)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is None:
        sys.exit(launch(options.processes, options.share))
    work(options.address, options.processes, options.rank, options.share)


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
