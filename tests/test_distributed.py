"""Binding a process to a GPU, joining a job, and the barrier."""

import jax
import pytest

import ranks
from jax_gpuops import distributed
from jax_gpuops._system import launchers
from jax_gpuops._system.launchers import Launch

CPU = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "", "PYTHONPATH": ranks.PYTHONPATH}
PROLOGUE = """
import os, pathlib, sys, time
import jax
from jax_gpuops import distributed, host, placement
address, count, rank = os.environ["TEST_RANK"].split()
count, rank = int(count), int(rank)
"""


def run_ranks(count, script, *arguments, **options):
    return ranks.launch(count, ["-c", PROLOGUE + script, *arguments], **(CPU | options))


@pytest.mark.parametrize(
    ("launch", "visible", "shared", "expected"),
    [
        (Launch(local_rank=3), 1, False, 0),
        (Launch(local_rank=1), 2, False, 1),
        (Launch(local_rank=5), 4, True, 1),
        (Launch(local_rank=5), 0, False, None),
        (Launch(), 4, False, 0),
        (Launch("[::1]:9", 4, 2), 4, False, 2),
    ],
)
def test_the_gpu_of_a_rank(launch, visible, shared, expected):
    assert launchers.choose_gpu(launch, visible, shared) == expected


def test_a_rank_with_no_gpu_of_its_own():
    with pytest.raises(ValueError, match=r"local rank 5 has no GPU .* allow_shared=True"):
        launchers.choose_gpu(Launch(local_rank=5), 4, False)
    with pytest.raises(ValueError, match="local_rank must be given"):
        launchers.choose_gpu(Launch("node7:9", 16, 9), 8, False)


SLURM = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "0"}
MPI = {f"OMPI_COMM_WORLD_{n}": v for n, v in (("SIZE", "8"), ("RANK", "6"), ("LOCAL_RANK", "2"))}
TORCH = {"WORLD_SIZE": "8", "RANK": "5", "LOCAL_RANK": "1", "MASTER_ADDR": "a", "MASTER_PORT": "70"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (SLURM, Launch(None, 2, 1, 0)),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, Launch()),
        (SLURM | MPI | {"JAX_COORDINATOR_ADDRESS": "b:1"}, Launch("b:1", 8, 6, 2)),
        (SLURM | TORCH, Launch("a:71", 8, 5, 1)),
    ],
    ids=["srun", "a batch script", "Open MPI inside Slurm", "torchrun inside Slurm"],
)
def test_launchers(monkeypatch, environment, expected):
    monkeypatch.setattr(launchers.os, "environ", environment)
    assert launchers.detect() == expected


@pytest.mark.parametrize(
    ("address", "bound"),
    [("localhost:9", "localhost:9"), ("127.0.0.1:9", "127.0.0.1:9"), ("a:9", None)],
)
def test_the_coordinator_stays_on_loopback_and_gets_the_timeout(monkeypatch, address, bound):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **options: calls.append(options))
    distributed._join(Launch(address, 2, 0), 3, 6.5, None)
    assert calls[0]["coordinator_bind_address"] == bound
    assert (calls[0]["local_device_ids"], calls[0]["initialization_timeout"]) == ([3], 7)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((), {}, RuntimeError, "back end has started.* Move jax_gpuops.distributed.initialize"),
        (("host",), {}, ValueError, "must look like 'host:port'"),
        (("a:1", 2, 2), {}, ValueError, "process_id 2 needs num_processes above it"),
        (("a:1", 0, 0), {}, ValueError, "num_processes must be at least 1"),
        ((), {"local_rank": "1"}, TypeError, "local_rank must be an integer"),
        ((), {"timeout": 0}, ValueError, "timeout must be a positive"),
    ],
)
def test_bad_calls(arguments, options, error, message):
    jax.devices()
    with pytest.raises(error, match=message):
        distributed.initialize(*arguments, **options)


def test_one_process_with_no_launcher():
    script = """
import jax, pytest
from jax_gpuops import distributed, placement
distributed.initialize()
distributed.barrier()
jax.numpy.ones(3).block_until_ready()
placement.assert_no_stray_contexts()
with pytest.raises(RuntimeError, match="initialised already"):
    distributed.initialize()
print(jax.process_count())
"""
    assert ranks.run_python("-c", script).stdout.split() == ["1"]


def test_torchrun_ranks_bind_their_own_gpus_and_hear_of_an_early_context():
    script = """
import fake_driver
fake_driver.FakeDriver(visible=(2, 3), contexts=[0]).install()
os.environ |= {"WORLD_SIZE": "2", "RANK": str(rank), "LOCAL_RANK": str(rank)}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(int(address.split(":")[1]) - 1)}
distributed.initialize()
print("bound", jax.config.read("jax_cuda_visible_devices"), "of", jax.process_count())
"""
    first, second = run_ranks(2, script)
    assert "bound 0 of 2" in first
    assert "bound 1 of 2" in second
    assert "already made" not in first
    assert "already made a CUDA context on GPU 0 (GPU-2)" in second


REFUSED = """
try:
    distributed.initialize(address, count, rank)
except RuntimeError as error:
    print(error)
"""


def test_two_ranks_on_one_gpu_are_refused():
    fake = "import fake_driver; fake_driver.FakeDriver(visible=[3 if rank else 1]).install()"
    for output in run_ranks(3, fake + REFUSED):
        assert "processes [1, 2] are all on GPU-3" in output


@pytest.mark.gpu
def test_two_ranks_on_one_real_gpu_are_refused():
    for output in run_ranks(2, REFUSED, JAX_PLATFORMS="cuda", CUDA_VISIBLE_DEVICES="0"):
        assert "processes [0, 1] are all on GPU-" in output


def test_barriers_and_arrays_that_span_processes(tmp_path):
    script = """
import numpy as np, pytest
distributed.initialize(address, count, rank, allow_shared=True)
gave_up = pathlib.Path(sys.argv[1])
if rank == 0:
    with pytest.raises(TimeoutError, match="reached barrier 'late' within 0.2 s"):
        distributed.barrier("late", timeout=0.2)
    gave_up.touch()
else:
    while not gave_up.exists():
        time.sleep(0.05)
    distributed.barrier("late")
distributed.barrier("both")
with pytest.raises(RuntimeError, match=rf"processes \\[{1 - rank}\\] are at another barrier"):
    distributed.barrier(f"number {rank}")

mesh = jax.make_mesh((2,), ("a",))
x = host.to_device(np.arange(4), jax.NamedSharding(mesh, jax.P("a")))
assert x.addressable_data(0).tolist() == [2 * rank, 2 * rank + 1]
with pytest.raises(ValueError, match="spans other processes"):
    host.to_host(x)
print(host.to_host(jax.reshard(x, jax.NamedSharding(mesh, jax.P()))))
"""
    assert all("[0 1 2 3]" in output for output in run_ranks(2, script, tmp_path / "gave up"))


@pytest.mark.parametrize(
    "script",
    [
        "distributed.initialize(address, 3, rank, timeout=2, allow_shared=True)",
        "distributed.initialize(address, 2, rank, timeout=8, allow_shared=True)\n"
        "os._exit(0) if rank else time.sleep(10_000)",
    ],
    ids=["never arrives", "dies"],
)
def test_a_missing_peer_ends_the_others(script):
    statuses, _ = ranks.launch_and_watch(2, ["-c", PROLOGUE + script], **CPU)
    assert any(statuses)


@pytest.mark.two_gpus
def test_each_of_two_ranks_touches_only_its_own_physical_gpu():
    script = """
import threading, numpy as np, jax_gpuops
distributed.initialize(address, count, rank)
thread = threading.Thread(target=host.pinned_empty, args=(2**20, np.float32))
thread.start()
thread.join()
assert jax_gpuops.median(host.to_device(np.arange(2**20 + 1))) == 2**19
placement.assert_no_stray_contexts()
print("contexts", [gpu.ordinal for gpu in placement.report().gpus if gpu.has_context])
"""
    for rank, output in enumerate(run_ranks(2, script, JAX_PLATFORMS="cuda")):
        assert f"contexts [{rank}]" in output


@pytest.mark.two_gpus
def test_an_early_context_on_another_physical_gpu_is_named():
    script = """
import ctypes
from jax_gpuops import distributed
cuda = ctypes.CDLL("libcuda.so.1")
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
distributed.initialize(local_rank=1)
"""
    assert "already made a CUDA context on GPU 0" in ranks.run_python("-c", script).stderr
