"""The real NVSHMEM. Where there are fewer GPUs than ranks, they share."""

import pathlib
import re

import pytest

import ranks

pytestmark = pytest.mark.gpu
EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/ring_shift.py"
PROLOGUE = "import jax, numpy as np, pytest, nvshmem_job as job; from jax_gpuops import nvshmem\n"
SETTINGS = {"PYTHONPATH": ranks.PYTHONPATH, "NVSHMEM_REMOTE_TRANSPORT": "none"}


def run(count, script, **settings):
    arguments = "-c", PROLOGUE + script
    return ranks.launch_and_watch(count, arguments, stops_early=False, **SETTINGS | settings)


@pytest.mark.parametrize("count", [2, 4])
def test_every_op(count):
    for output in ranks.launch(count, ["-c", PROLOGUE + "job.main()"], **SETTINGS):
        assert output.count(" passed") == 5


def test_the_example():
    output = ranks.run_python(EXAMPLE, "--processes", 3, "--share").stdout
    for pe in range(3):
        assert f"PE {pe} got elements from {(pe - 1) % 3 * 2**16} on; 0 differ" in output


def test_the_heap_fits_beside_the_default_pool():
    script = """
job.start()
assert jax.local_devices()[0].memory_stats()["bytes_limit"] > 2**32
held = jax.numpy.ones(4)
assert not nvshmem.read(nvshmem.empty(2**30, np.uint8)).any()
with pytest.raises(MemoryError, match="beside XLA's pool"):
    nvshmem.empty(jax.local_devices()[0].memory_stats()["bytes_limit"] // 2, np.uint8)
"""
    statuses, outputs = run(1, script, XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert statuses == [0], outputs


def test_a_heap_that_cannot_grow():
    script = """
job.start()
with pytest.raises(MemoryError, match="NVSHMEM_SYMMETRIC_SIZE"):
    nvshmem.empty(2**31, np.uint8)
assert not nvshmem.read(nvshmem.empty(2**20, np.uint8)).any()
"""
    statuses, outputs = run(2, script, NVSHMEM_DISABLE_CUDA_VMM="1")
    assert statuses == [0, 0], outputs


def test_an_exception_in_every_process_ends_it_in_order():
    script = """
import atexit
from jax_gpuops._system import nvshmem_host
atexit.register(lambda: print("status", nvshmem_host.get()._c.nvshmemx_init_status()))
job.start()
nvshmem.barrier_all()
raise KeyError
"""
    statuses, outputs = run(2, script)
    assert statuses == [1, 1], outputs
    for output in outputs:
        assert output.count("Traceback") == 1
        # From 2 on, it is running.
        assert re.search("status [01]", output)


def test_a_wrong_put_that_nothing_follows_is_reported_at_exit():
    script = """
job.start()
inbox = nvshmem.empty(1, np.int32)
jax.jit(lambda pe: nvshmem.put(inbox, np.int32([7]), pe))(5)
"""
    _, (output,) = run(1, script)
    assert "pe must be from 0 to 0, but was 5" in output


def test_an_exception_in_one_process_ends_the_job_and_lets_none_through_a_barrier():
    script = """
if job.start(timeout=20)[0]:
    raise KeyError
nvshmem.barrier_all()
jax.effects_barrier()
print("came", "through")
"""
    statuses, outputs = run(2, script)
    assert all(statuses), outputs
    assert "KeyError" in outputs[1]
    assert "came through" not in outputs[0]
