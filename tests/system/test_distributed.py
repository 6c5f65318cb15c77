"""Binding a process to a GPU, joining a job, and the barrier."""

import socket

import jax
import pytest

import ranks
from jax_gpuops import distributed
from jax_gpuops._system import binding, coordinator
from jax_gpuops._system.binding import Claim
from jax_gpuops._system.launchers import Launch

PROLOGUE = """
import os, pathlib, sys, time
import jax
from jax_gpuops import distributed, host, placement
address, count, rank = os.environ["TEST_RANK"].split()
count, rank = int(count), int(rank)
"""


def run_ranks(count, script, *arguments, **options):
    return ranks.launch(
        count, ["-c", PROLOGUE + script, *arguments], **(ranks.ON_THE_CPU | options)
    )


@pytest.mark.parametrize(
    ("local_rank", "visible", "shared", "expected"),
    [(3, 1, False, [0]), (1, 2, False, [1]), (5, 4, True, [1]), (5, 0, False, [])],
)
def test_the_gpu_of_a_local_rank(local_rank, visible, shared, expected):
    assert binding.of_local_rank(local_rank, visible, shared) == expected


def settle(*visible, shared=False):
    senders = {}
    for rank, own in enumerate(visible):
        senders.setdefault(Claim(list(own), None, shared).encode(), []).append(rank)
    return binding.settle(senders)


def test_local_ranks_follow_from_who_sees_the_same_gpus():
    assert settle("AB", "CD", "AB", "CD", "E", "") == dict(enumerate([[0], [0], [1], [1], [0], []]))
    assert settle("AB", "CDE") == {0: [0, 1], 1: [0, 1, 2]}
    assert settle("AB", "AB", "AB", shared=True) == {0: [0], 1: [1], 2: [0]}
    with pytest.raises(ValueError, match=r"local rank 2 has no GPU .* allow_shared=True"):
        settle("AB", "AB", "AB")
    with pytest.raises(RuntimeError, match=r"processes \[0, 1\] are all on A"):
        settle("AB", "AC")


@pytest.fixture
def join(monkeypatch):
    """Returns where JAX is told to connect and to listen. Nothing is bound or looked up."""
    calls, answers = [], {"a": [["10.0.0.1"]], "own": [["127.0.1.1", "fe80::1"]]}
    answers["pod"] = [socket.gaierror(), ["10.0.0.2"]]

    def look_up(host, port):
        if isinstance(answer := answers[host].pop(0), Exception):
            raise answer
        return [(0, 0, 0, "", (each, 0)) for each in answer]

    def run(address, bind_address=None, **launch):
        coordinator.join(address, Launch(address, 2, 0, **launch), 7, bind_address)
        assert calls[0][1]["initialization_timeout"] == 7
        return calls[0][0][0], calls[0][1]["coordinator_bind_address"]

    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.setattr(coordinator, "_require_free", lambda address: None)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return run


@pytest.mark.parametrize("address", ["localhost:9", "[::1]:9", "a:9", "pod:9"])
def test_the_coordinator_listens_where_its_peers_look(join, address):
    assert join(address) == (address, address)


def test_a_job_on_one_host_stays_on_loopback(join):
    assert join("own:9", is_on_one_host=True) == ("127.0.0.1:9", "127.0.0.1:9")


def test_a_given_bind_address_counts(join):
    assert join("a:9", "b:8", is_on_one_host=True) == ("a:9", "b:8")


def test_a_name_that_is_loopback_only_on_the_first_host(join):
    with pytest.warns(RuntimeWarning, match="own is a loopback address on this host"):
        assert join("own:9") == ("own:9", "[::]:9")


@pytest.mark.slow
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("reuse_port", [False, True], ids=["a server", "another coordinator"])
def test_a_port_that_is_taken_is_named(host, reuse_port):
    with socket.create_server(("127.0.0.1", 0), reuse_port=reuse_port) as taken:
        port = taken.getsockname()[1]
        process = ranks.run_python(
            *("-c", "import jax_gpuops; jax_gpuops.distributed.initialize(timeout=5)"),
            **ranks.ON_THE_CPU,
            **{"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"},
            **{"MASTER_ADDR": host, "MASTER_PORT": "1", "JAX_COORDINATOR_PORT": str(port)},
            check=False,
        )
    assert process.returncode == 1
    assert f"RuntimeError: the coordinator cannot listen on port {port} of {host}" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((), {}, RuntimeError, "back end has started.* Move jax_gpuops.distributed.initialize"),
        (("host",), {}, ValueError, "must look like 'host:port'"),
        (("a:70000",), {}, ValueError, "must look like 'host:port'"),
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


FAKE = """
import fake_driver
fake_driver.FakeDriver({}).install_beside_jax_on_the_cpu()
"""
TORCH = """
os.environ |= {"WORLD_SIZE": "2", "RANK": str(rank)}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
os.environ["JAX_COORDINATOR_PORT"] = address.split(":")[1]
"""
BOUND = """
print("bound", jax.config.read("jax_cuda_visible_devices"), "of", jax.process_count())
"""


def test_torchrun_ranks_bind_their_own_gpus_and_hear_of_an_early_context():
    start = 'os.environ["LOCAL_RANK"] = str(1 - rank); distributed.initialize()'
    first, second = run_ranks(2, FAKE.format("(2, 3), contexts=[0]") + TORCH + start + BOUND)
    assert "bound 1 of 2" in first
    assert "bound 0 of 2" in second
    assert "already made a CUDA context on GPU 0 (GPU-2)" in first
    assert "already made" not in second


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        TORCH + "distributed.initialize()",
        'os.environ |= {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}\n'
        "distributed.initialize(address, count, rank)",
    ],
    ids=["no LOCAL_RANK", "ranks of its own under srun -n1"],
)
def test_ranks_with_no_local_rank_get_a_gpu_each(start):
    for rank, output in enumerate(run_ranks(2, FAKE.format("") + start + BOUND)):
        assert f"bound {rank} of 2" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ids", "arguments", "expected"),
    [
        ("2", "", "bound 2 of 1"),
        ("3,1", "", "bound 3,1 of 1"),
        ("", "", "bound 0,1,2,3 of 1"),
        ("2", "local_rank=1", "bound 1 of 1"),
        ("4", "", "JAX_LOCAL_DEVICE_IDS must pick among the 4 visible GPUs, but is '4'"),
    ],
)
def test_jax_local_device_ids(ids, arguments, expected):
    script = (
        f"import jax, jax_gpuops{FAKE.format('')}jax_gpuops.distributed.initialize({arguments})"
    )
    process = ranks.run_python(
        "-c", script + BOUND, check=False, JAX_LOCAL_DEVICE_IDS=ids, **ranks.ON_THE_CPU
    )
    assert expected in process.stdout + process.stderr


def test_a_process_that_is_alone_on_its_node_takes_every_gpu():
    start = """
os.environ |= {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": str(rank)}
os.environ |= {"JAX_COORDINATOR_ADDRESS": address}
distributed.initialize()
"""
    for output in run_ranks(2, FAKE.format("(2 * rank, 2 * rank + 1)") + start + BOUND):
        assert "bound 0,1 of 2" in output
        assert "Warning" not in output


def test_a_local_rank_that_leaves_gpus_idle_is_named():
    start = 'os.environ["LOCAL_RANK"] = "0"; distributed.initialize()'
    for output in run_ranks(2, FAKE.format("(2 * rank, 2 * rank + 1)") + TORCH + start + BOUND):
        assert "bound 0 of 2" in output
        assert "this process is alone with 2 GPUs" in output


def test_a_cpu_job_ignores_the_gpus_and_starts_without_gloo():
    script = """
import fake_driver
fake_driver.FakeDriver(visible=[0]).install()
jax.config.update("jax_cpu_collectives_implementation", None)
distributed.initialize(address, count, rank)
distributed.barrier()
"""
    assert all("bound all of 2" in output for output in run_ranks(2, script + BOUND))


REFUSED = """
try:
    distributed.initialize(address, count, rank)
except RuntimeError as error:
    print(error)
"""


def test_two_ranks_on_one_gpu_are_refused():
    for output in run_ranks(3, FAKE.format("[3 if rank else 1]") + REFUSED):
        assert "processes [1, 2] are all on GPU-3" in output


@pytest.mark.gpu
def test_ranks_that_share_a_real_gpu_with_only_cuda_allowed():
    script = """
distributed.initialize(allow_shared=True)
distributed.barrier()
placement.assert_no_stray_contexts()
print(jax.device_count(), "devices,", jax.local_devices()[0].platform)
"""
    for output in run_ranks(2, TORCH + script, JAX_PLATFORMS="cuda", CUDA_VISIBLE_DEVICES="0"):
        assert "2 devices, gpu" in output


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
    with pytest.raises(TimeoutError, match=r"reached barrier 'late' within 0.2 s.* \\[1\\]"):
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


@pytest.mark.exhaustive
def test_a_barrier_after_jaxs_own_start_outwaits_gloo():
    """Gloo gives up connecting after 30 s. The store must not grow with each barrier either."""
    script = """
from jax_gpuops._core import jax_internals
jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
jax.devices()
time.sleep(35 * rank)
distributed.barrier(timeout=300)
state = jax_internals.coordination_state()
for _ in range(20):
    distributed.barrier("")
print("passed as", state.process_id, "of", state.num_processes)
print("keys", len(state.client.key_value_dir_get("jax_gpuops")))
"""
    for rank, output in enumerate(run_ranks(2, script)):
        assert f"passed as {rank} of 2" in output
        assert int(output.split("keys")[1].split()[0]) <= 10


@pytest.mark.slow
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
    statuses, _ = ranks.launch_and_watch(2, ["-c", PROLOGUE + script], **ranks.ON_THE_CPU)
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
