"""Assertions on results and on compiled programs."""

import re

import jax
import numpy as np

from jax_gpuops._testing import programs
from jax_gpuops._testing.programs import COLLECTIVES, collective_results, kernel_inputs


def assert_matches(actual, expected, compare=np.testing.assert_array_equal):
    """Compares pytrees of arrays, shard by shard, since other processes may hold the rest."""
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected)
    for array, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert array.shape == wanted.shape
        if isinstance(array, np.ndarray):
            # Only what JAX could not hold comes back in this way.
            assert array.dtype == wanted.dtype != jax.dtypes.canonicalize_dtype(array.dtype)
            compare(array, wanted)
            continue
        assert array.dtype == jax.dtypes.canonicalize_dtype(wanted.dtype)
        # JAX 0.10.2 misreports the shards of an empty array.
        for shard in array.addressable_shards if array.size else ():
            compare(comparable(shard.data), comparable(wanted[shard.index]))


def assert_same_bits(actual, expected):
    """Tells the zeros apart, and the NaNs."""

    def bits(array):
        return array.view(f"u{array.dtype.itemsize}")

    assert_matches(actual, expected)
    assert_matches(*(jax.tree.map(bits, jax.tree.leaves(own)) for own in (actual, expected)))


def assert_close(actual, expected):
    """Allows for the order of float32 sums."""

    def compare(ours, theirs):
        largest = np.abs(theirs, dtype=float).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 0, 1e-5 * largest)

    assert_matches(actual, jax.device_get(expected), compare)


def assert_clips_alike(actual, expected):
    """The order of a float64 sum changes its last bits, but never the mask or the count."""

    def compare(ours, theirs):
        if ours.dtype.kind != "f":
            return np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_allclose(ours, theirs, max(np.finfo(ours.dtype).eps, 1e-12), 1e-13)

    assert_matches(actual, expected, compare)


def comparable(array):
    """NumPy's assertions do not see the NaNs of bfloat16 or float8."""
    array = np.asarray(array)
    with np.errstate(invalid="ignore"):
        return (
            array.astype(np.float32)
            if array.dtype.kind == "V" or "float8" in array.dtype.name
            else array
        )


def kernels_in_and_beside_graphs(function, arguments, folder):
    """The number of our kernel calls that XLA records in CUDA graphs, and of the others."""
    options = {"xla_gpu_graph_min_graph_size": 1, "xla_dump_to": str(folder)}
    jax.jit(function).lower(*arguments).compile(options)
    # XLA writes the sequence a second time if it has made a graph, whose contents are indented.
    sequence = max(folder.glob("*thunk_sequence*.txt")).read_text()
    thunks = re.findall(r"^([ \t]*)\d+: (k\w+)", sequence, re.MULTILINE)
    inside = [indent != thunks[0][0] for indent, kind in thunks if kind == "kCustomCall"]
    return inside.count(True), inside.count(False)


def collective_count(compiled, kinds=COLLECTIVES):
    return len(collective_results(compiled, kinds))


def collective_bytes(compiled, kinds=COLLECTIVES):
    results = collective_results(compiled, kinds)
    return sum(size * width for _, arrays in results for size, width in arrays)


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def assert_never_gathered(compiled, shard_size, exchanged=0, trades=False, spare=0):
    assert kernel_inputs(compiled), "there is no kernel"
    programs.assert_never_gathered(compiled, shard_size, exchanged, trades, spare)
