"""What must hold before several devices can wait for each other."""

import pathlib
import re
import shutil

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_gpuops
import ranks
from cases import DEVICES, SHAPE, each_case
from jax_gpuops import _native
from meshes import line, put


def preloading(function, *arguments):
    """For each call of a built-in kernel, whether it first loads them all."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    names = re.findall(r'target="jax_gpuops_(\w+)"', text)
    return {name.endswith("_preloading") for name in names if not name.endswith("_kernel")}


@pytest.mark.sharded
@each_case
def test_only_a_program_on_several_devices_preloads_the_kernels(case):
    data, mesh = case.arguments(**SHAPE), line("auto")
    is_built_in = not case.name.startswith("kernels")
    assert preloading(case.op, *data) == ({False} if is_built_in else set())
    sharded = [put(array, mesh, P("a")) for array in data]
    assert preloading(case.op, *sharded) == ({True} if is_built_in else set())


@pytest.mark.sharded
def test_so_does_one_inside_shard_map():
    mapped = jax.shard_map(
        lambda x: jax_gpuops.notnear_center(x, 0, 1),
        mesh=line("auto"),
        in_specs=P("a"),
        out_specs=P("a"),
    )
    assert preloading(mapped, np.ones(DEVICES, np.float32)) == {True}


@pytest.mark.gpu
def test_preloading_leaves_no_kernel_to_be_loaded_at_its_launch():
    script = """
import jax, ranks
ranks.join()
import jax_gpuops, meshes, numpy as np
from jax_gpuops import _native
x = np.arange(8, dtype=np.float32)
assert jax_gpuops.notnear_count(x, 0, 4) == 3
assert _native.unloaded_kernel_count() > 50
assert jax_gpuops.notnear_count(meshes.put(x, meshes.line("auto"), jax.P("a")), 0, 4) == 3
assert _native.unloaded_kernel_count() == 0
"""
    ranks.launch(2, ["-c", script], PYTHONPATH=ranks.PYTHONPATH, CUDA_MODULE_LOADING="LAZY")


LOWERED = """
import hashlib, pathlib, sys
here = pathlib.Path(__file__).parent
# An editable install's finder would come before this folder.
sys.meta_path[:] = [own for own in sys.meta_path if "ScikitBuild" not in type(own).__name__]
import jax, numpy as np, jax_gpuops, meshes
from jax_gpuops import _native, kernels
assert pathlib.Path(jax_gpuops.__file__).is_relative_to(here)
x = meshes.put(np.ones(8, np.float32), meshes.line("auto"), jax.P("a"))
body = kernels.elementwise("body", "T x -> T y", here / "body.h", preamble="#include <cassert>")
whole = kernels.cuda(
    "whole", "float32 x -> float32 y", here / "whole.cu", cpu=lambda x: 2 * x
)
for op in jax_gpuops.median, body, whole:
    for platform in ["cpu", "cuda"][: 1 + bool(_native.cuda_handlers)]:
        text = jax.jit(op).trace(x).lower(lowering_platforms=(platform,)).as_text()
        print(hashlib.sha256(text.encode()).hexdigest())
"""
FILES = {
    "lower.py": LOWERED,
    "body.h": "assert(x > 0); y = x;",
    "checked.h": "__device__ inline void check(long long size) { assert(size > 0); }",
    "whole.cu": '#include <cuda/std/array>\n#include "checked.h"\n'
    "__global__ void whole(const float* x, float* y, long long n) { check(n); assert(*x); }",
}


@pytest.mark.slow
def test_a_program_does_not_depend_on_where_anything_is_installed(tmp_path):
    outputs = set()
    for folder in tmp_path / "here", tmp_path / "somewhere else":
        shutil.copytree(pathlib.Path(jax_gpuops.__file__).parent, folder / "jax_gpuops")
        shutil.copy(_native.__file__, folder / "jax_gpuops")
        for name, text in FILES.items():
            (folder / name).write_text(text)
        settings = {"JAX_GPUOPS_CACHE_DIR": str(folder), "JAX_GPUOPS_CUDA_ARCHITECTURES": "90"}
        process = ranks.run_python(
            folder / "lower.py", **ranks.ON_THE_CPU, JAX_NUM_CPU_DEVICES="2", **settings
        )
        outputs.add(process.stdout)
    (output,) = outputs
    assert len(set(output.split())) >= 3
