"""The compilers, their errors, and the cache of binaries."""

import concurrent.futures
import os
import pathlib
import re
import sys

import jax
import numpy as np
import pytest

import jax_gpuops
import ranks
from jax_gpuops import _native, kernels
from jax_gpuops._kernels import cache, cxx, nvrtc
from jax_gpuops._system import doctor
from user_kernels import lowered_for_cuda

X = np.float32([1, 2])
each_platform = pytest.mark.parametrize(
    "platform", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda_build)]
)


def unary(body, **options):
    return kernels.elementwise("own", "T x -> T y", body, **options)


def lowered(kernel, platform):
    if platform == "cuda":
        return lowered_for_cuda(kernel, X)
    return jax.jit(kernel).trace(X).lower(lowering_platforms=("cpu",))


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """Gives the test a cache of its own, and lists the compilers' runs."""
    monkeypatch.setenv("JAX_GPUOPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_in_memory", {})
    runs = []
    for module in cxx, nvrtc:

        def build(*arguments, own=module.build, **keywords):
            runs.append(arguments)
            return own(*arguments, **keywords)

        monkeypatch.setattr(module, "build", build)
    return runs


def test_defining_an_op_compiles_nothing_and_starts_no_back_end():
    script = """
import sys, jax
from jax_gpuops import kernels
kernels.elementwise("a", "T x -> T y", "no C++")
kernels.reduction("b", "T x -> T y", "no C++", combine="sum")
kernels.cuda("c", "T x -> T y", "no C++", grid="max(size, 1)")
kernels.from_ffi("d", "T x -> T y")
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a back end has started.
print("cuda.bindings" in sys.modules)
"""
    assert ranks.run_python("-c", script, CXX="missing").stdout.split() == ["False"]


@each_platform
def test_an_error_has_the_users_line_number_and_the_next_call_works(platform, tmp_path):
    (tmp_path / "helper.h").write_text("\n\n\nint broken = missing;\n")
    (tmp_path / "main.h").write_text('#include "helper.h"\n')
    for kernel, place in [
        (unary("y = x;\ny += missing;"), r"body[:(]2\b"),
        (unary("y = x;", preamble="\n\nint broken = missing;"), r"preamble[:(]3\b"),
        (unary("y = x;", preamble=tmp_path / "main.h"), rf"{tmp_path}/helper\.h[:(]4\b"),
        (
            kernels.reduction("own", "T x -> T y", "", combine="a + missing", identity=0),
            r"combine[:(]1\b",
        ),
    ]:
        with pytest.raises(
            kernels.CompileError, match=rf"(?s)own does not compile.*{place}.*missing"
        ):
            lowered(kernel, platform)
    assert unary("y = x;")(X).tolist() == [1, 2]


@each_platform
def test_a_function_that_is_only_declared(platform):
    with pytest.raises(kernels.CompileError, match="missing"):
        lowered(unary("y = missing(x);", preamble="float missing(float);"), platform)


@pytest.mark.cuda_build
def test_an_error_in_a_cuda_file(tmp_path):
    (path := tmp_path / "own.cu").write_text("\n__global__ void own() { missing(); }")
    with pytest.raises(kernels.CompileError, match=rf"{path}\(2\).*missing"):
        lowered_for_cuda(kernels.cuda("own", "float32 x -> float32 y", path), X)


def test_missing_compilers(monkeypatch):
    kernel = unary("y = 3 * x;")
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler; true")
        patch.setitem(sys.modules, "cuda.bindings", None)
        nvrtc._bindings.cache_clear()
        with pytest.raises(kernels.CompileError, match="no-such-compiler; was not found"):
            lowered(kernel, "cpu")
        with pytest.raises(kernels.CompileError, match=r"need NVRTC .* cuda1[23] extra"):
            nvrtc.code("own", {}, [])
        findings = doctor.examine()
        assert doctor.describe(findings).count("not found\n") == 2
        assert "need a C++20 compiler" in " ".join(findings["warnings"])
    assert kernel(X).tolist() == [3, 6]


@pytest.mark.cuda_build
def test_doctor_runs_both_compilers(builds, monkeypatch):
    assert [own["failure"] for own in doctor.examine()["compilers"].values()] == [None, None]
    before = len(builds)
    doctor.examine()
    assert len(builds) == before + 2
    monkeypatch.setenv("CXX", "false")
    assert "false, FAILS" in doctor.describe(doctor.examine())


@pytest.mark.slow
def test_doctor_finds_a_kernel_that_compiles_but_does_not_load(tmp_path):
    script = """
from jax_gpuops._kernels import cxx
from jax_gpuops._system import doctor
cxx.build = lambda *arguments: b"no library"
print(doctor.describe(doctor.examine()))
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_GPUOPS_CACHE_DIR": str(tmp_path)}
    text = ranks.run_python("-c", script, **settings).stdout
    assert re.search("Warning: A kernel of your own fails on .* cannot be loaded", text)


def test_an_nvrtc_of_the_other_cuda_is_refused(monkeypatch):
    own = int(nvrtc.version().split(".")[0])
    monkeypatch.setattr(_native, "cuda_major", other := 25 - own)
    with pytest.raises(RuntimeError, match=f"for CUDA {other}, but NVRTC is for CUDA {own}"):
        nvrtc.code("own", {}, [])


@each_platform
def test_the_disk_cache(builds, platform):
    def compiles():
        cache._in_memory.clear()
        before = len(builds)
        texts.add(lowered(unary("y = -x;"), platform).as_text())
        return len(builds) - before

    texts = set()
    assert [compiles(), compiles()] == [1, 0]
    (entry,) = cache.folder().iterdir()
    assert cache.folder().stat().st_mode & 0o077 == 0
    for damaged in b"", entry.read_bytes()[:-1] + b"?":
        entry.write_bytes(damaged)
        assert [compiles(), compiles()] == [1, 0]
    # Nothing can be made inside a file, not even by root.
    os.environ["JAX_GPUOPS_CACHE_DIR"] = str(entry / "folder")
    assert [compiles(), compiles()] == [1, 1]
    # Each rank of a job must get the same program.
    assert len(texts) == 1


def test_ops_of_one_name_and_edited_files_keep_their_own_code(tmp_path):
    header, ops = tmp_path / "factor.h", []
    for factor in 2, 3:
        header.write_text(f'#pragma once\n#include "factor.h"\nconstexpr int kFactor = {factor};')
        ops.append(unary("y = kFactor * x;", preamble=f'#include "{header}"'))
    assert jax.jit(lambda x: [op(x)[1] for op in ops])(X) == [4, 6]


EDITED = """
import sys, jax, numpy as np, meshes
from jax_gpuops import kernels
own = kernels.reduction("own", "T x -> T y", f"y = {sys.argv[1]} * x;", combine="sum")
x = np.ones(8 * jax.device_count(), np.float32)
print(own(x) / x.size, own(meshes.put(x, meshes.line("auto"), jax.P("a"))) / x.size)
"""


@pytest.mark.slow
def test_processes_that_start_together_and_new_code_under_an_old_name(tmp_path):
    def run(factor):
        return ranks.run_python(
            *("-c", EDITED, factor),
            PYTHONPATH=ranks.PYTHONPATH,
            JAX_GPUOPS_CACHE_DIR=str(tmp_path / "kernels"),
            JAX_COMPILATION_CACHE_DIR=str(tmp_path / "programs"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        ).stdout.split()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(run, [2, 2, 2])) == [["2.0", "2.0"]] * 3
    assert run(3) == ["3.0", "3.0"]
    assert len(list((tmp_path / "kernels").iterdir())) == 2


IMPORTED = """
import pathlib, sys, jax, numpy as np, jax_gpuops
sys.modules["cuda.bindings"] = None
exported = jax.export.deserialize(pathlib.Path(sys.argv[1]).read_bytes())
mesh = jax.sharding.Mesh(jax.devices(), ["a"])
x = jax.device_put(np.ones((8, 24), np.float32), jax.NamedSharding(mesh, jax.P(None, "a")))
print(*(np.asarray(own).sum() for own in exported.call(x)))
"""


def exported_to(path, *kernels):
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["a"]), jax.P(None, "a"))
    function = jax.jit(lambda x: [kernel(x) for kernel in kernels])
    export = jax.export.export(function, disabled_checks=jax_gpuops.export_disabled_checks())
    path.write_bytes(export(jax.ShapeDtypeStruct((8, 24), "f4", sharding=sharding)).serialize())
    return path


def test_an_export_runs_with_no_compiler_and_no_definition(tmp_path):
    source = "__global__ void own(const float* x, float* y, int, int n) { y[blockIdx.x] = n; }"
    length = kernels.cuda("own", "float32 x[n] -> float32 y", source, cpu=lambda x: x.sum())
    path = exported_to(tmp_path / "exported", unary("y = 2 * x;"), length)
    process = ranks.run_python(
        "-c", IMPORTED, path, CXX="missing", JAX_GPUOPS_CACHE_DIR=str(tmp_path)
    )
    assert process.stdout.split() == ["384.0", "192.0"]


def test_an_export_for_another_processor_is_refused(tmp_path, monkeypatch):
    if on_gpu := jax.default_backend() == "gpu":
        monkeypatch.setenv("JAX_GPUOPS_CUDA_ARCHITECTURES", "75")
    else:
        monkeypatch.setattr(_native, "instruction_set", lambda: "avx2")
        monkeypatch.setitem(cxx._INSTRUCTION_SETS, "avx2", [])
    path = exported_to(tmp_path / "exported", unary("y = 5 * x;"))
    process = ranks.run_python("-c", IMPORTED, path, check=False, JAX_GPUOPS_CPU_ISA="baseline")
    cure = "JAX_GPUOPS_CUDA_ARCHITECTURES" if on_gpu else "JAX_GPUOPS_CPU_ISA=baseline"
    assert process.returncode == 1
    assert cure in process.stderr


@pytest.mark.cuda_build
def test_one_export_serves_both_back_ends():
    checks = jax_gpuops.export_disabled_checks()
    export = jax.export.export(
        jax.jit(unary("y = 7 * x;")), platforms=["cpu", "cuda"], disabled_checks=checks
    )
    exported = export(X)
    assert "architectures" in exported.mlir_module()
    for device in jax.devices()[0], jax.devices("cpu")[0]:
        assert exported.call(jax.device_put(X, device)).tolist() == [7, 14]


def test_a_missing_file():
    with pytest.raises(FileNotFoundError, match="no-such"):
        unary(pathlib.Path("no-such.cu"))
