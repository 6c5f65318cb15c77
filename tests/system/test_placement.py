"""The report, the check for stray contexts, and the doctor."""

import json
import os
import sys
import types
import uuid

import jax
import pynvml
import pytest

import ranks
from jax_gpuops import _native, placement
from jax_gpuops._system import binding, doctor, driver, nvshmem_host

PID, GIB = os.getpid(), 2**30


def test_cuda_and_nvml_are_matched_by_uuid(fake):
    fake(visible=(2, 0), contexts=[0], running={2: [(PID, GIB), (7, None)], 0: [(8, 2 * GIB)]})
    first, second = placement.report().gpus
    assert (first.uuid, first.has_context, first.memory_bytes) == ("GPU-2", True, GIB)
    assert (second.uuid, second.has_context, second.memory_bytes) == ("GPU-0", False, 0)
    assert str(placement.report()).splitlines()[1:] == [
        "GPU  UUID   name  context  memory    other processes",
        "0    GPU-2  Fake  yes      1024 MiB  7 (unknown)",
        "1    GPU-0  Fake  no       0 MiB     8 (2048 MiB)",
    ]


def test_a_mig_device_is_matched_to_its_parent(monkeypatch):
    """GPU-a is split, with its first slot empty, and only its parts may be asked for processes."""
    digits = uuid.UUID(int=5)
    slots = {"GPU-a": [None, "MIG-other", f"MIG-{digits}"], "GPU-b": []}
    running = {"MIG-other": [(7, GIB)], f"MIG-{digits}": [(PID, 2 * GIB)], "GPU-b": []}

    def found(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return value

    def processes(handle):
        pairs = found(running.get(handle))
        return [types.SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in pairs]

    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": slots.__len__,
        "DeviceGetHandleByIndex": list(slots).__getitem__,
        "DeviceGetUUID": str,
        "DeviceGetMaxMigDeviceCount": lambda gpu: len(slots[gpu]),
        "DeviceGetMigDeviceHandleByIndex": lambda gpu, slot: found(slots[gpu][slot]),
        "DeviceGetComputeRunningProcesses": processes,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    cuda = types.SimpleNamespace(
        cuInit=lambda flags: (0,),
        cuDeviceGetCount=lambda: (0, 1),
        cuDeviceGet=lambda ordinal: (0, ordinal),
        cuDeviceGetName=lambda size, device: (0, b"H100 MIG 1g.10gb\0  "),
        cuDeviceGetUuid=lambda device: (0, digits),
    )
    monkeypatch.setitem(sys.modules, "cuda.bindings", types.SimpleNamespace(driver=cuda))
    monkeypatch.setattr(driver, "get", driver.Driver)

    (gpu,) = placement.report().gpus
    assert (gpu.uuid, gpu.parent_uuid) == (f"MIG-{digits}", "GPU-a")
    assert (gpu.has_context, gpu.memory_bytes, gpu.other_processes) == (True, 2 * GIB, ())
    assert "H100 MIG 1g.10gb in GPU-a" in str(placement.report())


def test_memory_is_unknown_where_nvml_lists_the_hosts_pids(fake):
    fake(contexts=[1], running={1: [(PID + 1, GIB)]}, host_pids=False)
    assert [gpu.memory_bytes for gpu in placement.report().gpus] == [None] * 4
    with pytest.raises(AssertionError, match=r"has a CUDA context on GPU 1 \(GPU-1\)"):
        placement.assert_no_stray_contexts(0)


def test_what_cannot_be_known_is_not_called_clean(fake):
    system = fake(visible=(0, 1))
    system.processes, system.has_primary_context = dict, lambda ordinal: None
    assert str(placement.report()).count("unknown") == 6
    with pytest.raises(AssertionError, match="may have a CUDA context on GPU 1"):
        placement.assert_no_stray_contexts(0)


def test_a_context_that_is_not_primary_is_found_through_nvml(fake):
    fake(running={3: [(PID, GIB)]})
    with pytest.raises(AssertionError, match="on GPU 3"):
        placement.assert_no_stray_contexts([0, 1])


def test_expected(fake, monkeypatch):
    fake(contexts=[1])
    for expected in (1, [0, 1], jax.devices("cpu")[1], jax.devices("cpu")[:2]):
        placement.assert_no_stray_contexts(expected)
    with pytest.raises(ValueError, match="expected must name the GPUs"):
        placement.assert_no_stray_contexts()
    with pytest.raises(ValueError, match="names GPU 4, but 4 GPUs are visible"):
        placement.assert_no_stray_contexts(4)
    with pytest.raises(TypeError, match="JAX devices or CUDA ordinals"):
        placement.assert_no_stray_contexts("cuda:1")
    monkeypatch.setattr(binding, "ordinals", (0,))
    with pytest.raises(AssertionError, match=r"may use only GPUs \[0\]"):
        placement.assert_no_stray_contexts()


@pytest.mark.gpu
def test_looking_makes_no_context_and_a_planted_one_is_caught():
    script = """
import ctypes
from jax_gpuops import placement
placement.assert_no_stray_contexts([])
assert [gpu.has_context for gpu in placement.report().gpus][0] is False
assert not ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
placement.assert_no_stray_contexts(0)
placement.assert_no_stray_contexts([])
"""
    process = ranks.run_python("-c", script, check=False)
    assert "line 8" in process.stderr
    assert "has a CUDA context on GPU 0" in process.stderr


def test_doctor():
    findings = json.loads(ranks.run_python("-m", "jax_gpuops", "doctor", "--json").stdout)
    assert [device["works"] for device in findings["devices"]] == [True] * jax.device_count()
    assert all(device["runs_own_kernels"] for device in findings["devices"])
    assert findings["problems"] == []
    if sys.platform == "linux":
        on_gpu = jax.default_backend() == "gpu"
        assert findings["nvshmem"]["state"] == ("works" if on_gpu else "links")
    text = doctor.describe(findings)
    assert text.endswith("No problem was found.")
    assert ("only the CPU kernels are checked" in text) == (not findings["gpus"])


def test_doctor_warns_of_an_nvshmem_that_fails(monkeypatch):
    def fail():
        raise RuntimeError("It is too old")

    monkeypatch.setattr(nvshmem_host, "get", fail)
    text = doctor.describe(doctor.examine())
    assert "Warning: NVSHMEM fails. It is too old" in text


def test_doctor_fails_with_a_cure():
    process = ranks.run_python("-m", "jax_gpuops", "doctor", check=False, JAX_PLATFORMS="none")
    assert process.returncode == 1
    assert "Problem: JAX does not start. Check JAX_PLATFORMS" in process.stdout


def test_doctor_points_out_a_small_allocation_beside_a_large_one(fake):
    fake(running={0: [(7, GIB // 2), (8, 60 * GIB)], 1: [(7, 60 * GIB)], 2: [(8, 60 * GIB)]})
    (warning,) = doctor.examine()["warnings"]
    assert warning.startswith("Process 7 holds 512 MiB on GPU 0 beside 61440 MiB on GPU 1")


def test_doctor_names_a_gpu_that_jax_does_not_use_and_a_failing_kernel(fake, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("The NVIDIA driver is too old")

    fake()
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu")[:1])
    monkeypatch.setattr(doctor.jax_gpuops, "notnear_center", fail)
    platforms = jax.config.jax_platforms
    jax.config.update("jax_platforms", None)
    try:
        text = doctor.describe(doctor.examine())
    finally:
        jax.config.update("jax_platforms", platforms)
    assert "Problem: The kernel fails on" in text
    assert f"pip install 'jax[cuda{_native.cuda_major or 13}]'" in text
