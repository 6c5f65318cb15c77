"""Real processes with a fake NVSHMEM: either all make a collective call, or all raise."""

import ranks

PROLOGUE = """
import os, sys, time
import numpy as np, pytest
from fake_driver import FakeDriver
from fake_nvshmem import FakeNvshmem
from jax_gpuops import distributed, nvshmem
address, count, rank = os.environ["TEST_RANK"].split()
count, rank, shares = int(count), int(rank), sys.argv[1] == "True"
gpus = FakeDriver(visible=[0] if shares else range(4)).install_beside_jax_on_the_cpu()
library = FakeNvshmem(log=lambda call: print("called", call, flush=True)).install()
distributed.initialize(address, count, rank, allow_shared=shares, timeout=60)
"""


def collective_calls(script, shares=False, status=0):
    """Those that all three processes have made, after the start and its buffer."""
    arguments = "-c", PROLOGUE + script, shares
    statuses, outputs = ranks.launch_and_watch(3, arguments, stops_early=False, **ranks.ON_THE_CPU)
    assert statuses == [status] * 3, "\n".join(outputs)
    calls = [
        [line[7:] for line in output.splitlines() if line.startswith("called ")]
        for output in outputs
    ]
    assert [own[0] for own in calls] == [f"start {pe} of 3" for pe in range(3)]
    assert calls[0][1:] == calls[1][1:] == calls[2][1:]
    return calls[0][2:]


REFUSED_TOGETHER = """
if rank == 1:
    with pytest.raises(RuntimeError, match="another barrier"):
        distributed.barrier("saved")
else:
    with pytest.raises(RuntimeError, match=r"same call.*\\[1\\] are at 'saved'"):
        nvshmem.initialize()

gpus.contexts |= {0}
with pytest.raises(RuntimeError, match="context on GPU 0" if rank else "failed in process 1"):
    nvshmem.initialize()
gpus.contexts.clear()

library.version = f"3.{5 + (rank == 2)}.0"
with pytest.raises(RuntimeError, match="NVSHMEM 3.5.0 and 3.6.0"):
    nvshmem.initialize()
library.version = "3.5.0"

nvshmem.initialize()
assert (nvshmem.my_pe(), nvshmem.n_pes(), gpus.contexts) == (rank, 3, {rank})
with pytest.raises(RuntimeError, match=r"\\[2\\] are at nvshmem.empty\\(\\(5,\\), int8\\)"):
    nvshmem.empty(4 + (rank == 2), np.int8)
buffers = [nvshmem.empty(4, np.int8), nvshmem.empty(4, np.int8)]
with pytest.raises(RuntimeError, match="same call.*free of buffer"):
    nvshmem.free(buffers[rank == 1])
nvshmem.free(buffers[0])
gpus.room *= rank != 2
with pytest.raises(MemoryError, match="GPU 2 has 0 MiB free"):
    nvshmem.empty(2**20, np.int8)
"""


def test_what_one_process_refuses_all_refuse():
    assert collective_calls(REFUSED_TOGETHER) == ["allocate 4", "allocate 4", "free", "stop"]


LATE = """
import pathlib
gave_up = pathlib.Path(os.environ["GAVE_UP"])
while rank == 2 and not gave_up.exists():
    time.sleep(0.05)
with pytest.raises(TimeoutError, match=r"nvshmem.initialize.*still missing are \\[.*2\\]"):
    nvshmem.initialize(timeout=0.5)
gave_up.touch()
nvshmem.initialize()
"""


def test_a_late_peer_times_out_too(monkeypatch, tmp_path):
    monkeypatch.setenv("GAVE_UP", str(tmp_path / "gave up"))
    assert collective_calls(LATE) == ["stop"]


SHARED = """
with pytest.raises(RuntimeError, match=r"\\[0, 1, 2\\] are all on GPU-0.*allow_shared=True"):
    nvshmem.initialize(allow_shared=rank != 1)
nvshmem.initialize(allow_shared=True)
raise KeyError
"""


def test_sharing_must_be_asked_for_and_an_exception_stops_it_in_order():
    assert collective_calls(SHARED, shares=True, status=1) == ["stop"]
