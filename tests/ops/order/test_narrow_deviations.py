"""A GPU with slow float64 subtracts in integers. That must give float64's bits."""

import ctypes
import pathlib
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest

from jax_gpuops import _native
from jax_gpuops._kernels import cxx

ROOT = pathlib.Path(__file__).parents[3]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("deviations") / "deviations.so"
    options = "-std=c++20", "-shared", "-fPIC", "-I", ROOT / "ffi"
    source = ROOT / "tests/support/narrow_deviations.cc"
    subprocess.run([*cxx.command(), *options, source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize(
    "name", ["float32", "bfloat16", "float16", "float8_e4m3fn", "int32", "uint32", "int16", "int8"]
)
def test_against_float64(library, name):
    dtype, rng = jnp.dtype(name), np.random.default_rng(0)
    words = rng.integers(0, 256**dtype.itemsize, (3, 2**18), f"u{dtype.itemsize}")
    # Neighbours cancel, and zeros and subnormals have no leading bit.
    words[1:, ::2] = words[0, ::2] + rng.integers(0, 3, (2, 2**17), words.dtype)
    words[rng.random(words.shape) < 0.05] %= 4
    with np.errstate(invalid="ignore"):
        values, *others = words.view(dtype).astype(np.float64)
        centers = sum(others) / 2
    usable = np.isfinite(centers) & ~np.isnan(values)
    bits, centers, values = words[0, usable].astype(np.uint32), centers[usable], values[usable]

    if jnp.issubdtype(dtype, jnp.floating):
        described = _native.float_kind, dtype.itemsize, jnp.finfo(dtype).nmant
    else:
        kind = _native.signed_kind if dtype.kind == "i" else _native.unsigned_kind
        described = kind, dtype.itemsize, 0
    results = np.empty_like(values)
    library.deviations(*described, bits.ctypes, centers.ctypes, results.ctypes, len(results))
    np.testing.assert_array_equal(results, np.abs(values - centers))
