"""Runs Python in child processes: alone, or as the ranks of one `jax.distributed` job."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time

TIMEOUT = 900
# For a child that imports the tests' helpers.
PYTHONPATH = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]).rstrip(
    os.pathsep
)

ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "", "PYTHONPATH": PYTHONPATH}


def run_python(*arguments, check=True, **environment):
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    if check:
        assert process.returncode == 0, process.stdout + process.stderr
    return process


def launch(count, arguments, **environment):
    """Runs `count` ranks on loopback, and returns their outputs once all have succeeded."""
    statuses, outputs = launch_and_watch(count, arguments, **environment)
    assert statuses == [0] * count, "\n".join(output[-6000:] for output in outputs)
    return outputs


def launch_and_watch(count, arguments, stops_early=True, **environment):
    """Returns the ranks' statuses, with None for one that had to be ended, and their outputs."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(count)]
        processes = []
        for rank, log in enumerate(logs):
            own = {
                "TEST_RANK": f"{address} {count} {rank}",
                # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
                "NCCL_HOSTID": f"rank{rank}",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_IB_DISABLE": "1",
            }
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(
                command, env=os.environ | environment | own, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        statuses = _wait(processes, logs, stops_early)
        for log in logs:
            log.seek(0)
        return statuses, [log.read() for log in logs]


def _wait(processes, logs, stops_early):
    """It stops early at the first failure, for which the other ranks might wait forever.

    The time limit is on silence, since ranks that take turns on one GPU may run for much longer.
    """
    written = None
    while True:
        sizes = [os.fstat(log.fileno()).st_size for log in logs]
        if sizes != written:
            written, deadline = sizes, time.monotonic() + TIMEOUT
        statuses = [process.poll() for process in processes]
        if None not in statuses or (stops_early and any(statuses)) or time.monotonic() > deadline:
            return statuses
        time.sleep(0.1)


def join():
    """Joins the job, if `launch` started this process."""
    if "TEST_RANK" in os.environ:
        import jax

        address, count, rank = os.environ["TEST_RANK"].split()
        jax.distributed.initialize(
            address, int(count), int(rank), local_device_ids=[0], coordinator_bind_address=address
        )
