"""Importing the package, and the errors that a faulty installation gives."""

import pathlib
import pickle
import re
import sys

import jax
import numpy as np
import pytest

import jax_gpuops
import ranks
from jax_gpuops import _native
from jax_gpuops._core import extension

TESTS = pathlib.Path(__file__).parents[1]


def test_import_starts_no_back_end_and_no_cuda():
    script = """
import ctypes, jax, jax_gpuops
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a back end has started.
try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    pass
else:
    not_initialized = 3
    assert driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == not_initialized
print(jax.device_count("cpu"))
"""
    assert ranks.run_python("-c", script, XLA_FLAGS="").stdout.split() == ["3"]


def test_import_after_the_back_end_has_started():
    script = """
import jax
x = jax.numpy.arange(5.0)
import jax_gpuops
print(jax_gpuops.notnear_center(x, 2, 1).tolist())
"""
    assert ranks.run_python("-c", script).stdout.strip() == "[True, False, False, False, True]"


def test_an_old_jaxlib_is_named_and_plain_jax_keeps_working(tmp_path):
    header = tmp_path / "xla/ffi/api/c_api.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define XLA_FFI_API_MAJOR 0\n#define XLA_FFI_API_MINOR 1\n")
    script = f"""
import jax
jax.ffi.include_dir = lambda: {str(tmp_path)!r}
try:
    import jax_gpuops
except ImportError as error:
    print(error)
print(jax.numpy.arange(4).sum())
"""
    message, total = ranks.run_python("-c", script).stdout.splitlines()
    assert "older than the XLA FFI headers" in message
    assert "Upgrade jax and jaxlib" in message
    assert total == "6"


def test_a_cpu_only_build_refuses_a_gpu(monkeypatch):
    monkeypatch.setattr(_native, "cuda_handlers", {})
    traced = jax.jit(lambda x: jax_gpuops.notnear_center(x, 0, 1)).trace(np.zeros(17, np.float32))
    with pytest.raises(RuntimeError, match=r"CPU-only build\. Reinstall"):
        traced.lower(lowering_platforms=("cuda",))


@pytest.mark.parametrize(("built", "plugin"), [(12, 13), (13, 12)])
def test_a_plugin_of_the_other_cuda_is_refused(monkeypatch, tmp_path, built, plugin):
    (facts := tmp_path / f"jax_cuda{plugin}_pjrt-1.dist-info").mkdir()
    (facts / "METADATA").write_text(f"Name: jax-cuda{plugin}-pjrt\n")
    (facts / "entry_points.txt").write_text(f"[jax_plugins]\nxla_cuda{plugin} = plugin\n")
    monkeypatch.setattr(_native, "cuda_handlers", {"mask": None})
    monkeypatch.setattr(_native, "cuda_major", built)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        found = extension.plugin_majors.__wrapped__()
    monkeypatch.setattr(extension, "plugin_majors", lambda: found)
    traced = jax.jit(lambda x: jax_gpuops.notnear_center(x, 0, 1)).trace(np.zeros(built))
    with pytest.raises(RuntimeError, match=f"CUDA {built}, but JAX's plugin is for CUDA {plugin}"):
        traced.lower(lowering_platforms=("cuda",))
    traced.lower(lowering_platforms=("cpu",))


@pytest.mark.parametrize(
    ("status", "cure"), [(35, "driver is too old.*Upgrade it"), (209, "holds code for.*CUDAARCHS")]
)
@pytest.mark.cuda_build
def test_cuda_errors_name_their_cure(status, cure):
    assert re.search(cure, _native.explain_cuda_status(status))


def test_results_that_the_first_release_pickled_still_open():
    for name, module in ("Outliers", "_select"), ("SigmaClip", "_clip"):
        kind = getattr(jax_gpuops, name)
        stored = f"cjax_gpuops.{module}\n{name}\n(" + "I7\n" * len(kind._fields) + "tR."
        restored = pickle.loads(stored.encode())
        assert (type(restored), set(restored)) == (kind, {7})
        assert b"jax_gpuops._" not in pickle.dumps(restored)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "instruction_set", ["baseline", *["avx2"] * (_native.instruction_set() == "avx512")]
)
def test_narrower_cpu_instruction_sets(instruction_set):
    process = ranks.run_python(
        *("-m", "pytest", TESTS, "-q", "-m", "vectorized", "-p", "no:cacheprovider"),
        JAX_GPUOPS_CPU_ISA=instruction_set,
        JAX_PLATFORMS="cpu",
    )
    assert " passed" in process.stdout


def test_no_skips_turns_a_skip_into_a_failure(tmp_path):
    (tmp_path / "test_skip.py").write_text("import pytest\ndef test(): pytest.skip('why')\n")
    arguments = "-m", "pytest", tmp_path, "-p", "conftest", "--no-skips"
    process = ranks.run_python(
        *arguments, check=False, PYTHONPATH=f"{TESTS}:{ranks.PYTHONPATH}", JAX_PLATFORMS="cpu"
    )
    assert "1 failed" in process.stdout
