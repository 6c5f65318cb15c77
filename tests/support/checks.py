"""Assertions on results and on compiled programs."""

import math
import re

import jax
import numpy as np

COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")


def assert_matches(actual, expected, compare=np.testing.assert_array_equal):
    """Compares pytrees of arrays, shard by shard, since other processes may hold the rest."""
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected)
    for array, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert array.shape == wanted.shape
        assert array.dtype == jax.dtypes.canonicalize_dtype(wanted.dtype)
        # JAX 0.10.2 misreports the shards of an empty array.
        for shard in array.addressable_shards if array.size else ():
            compare(comparable(shard.data), comparable(wanted[shard.index]))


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
    """NumPy's assertions do not see the NaNs of bfloat16."""
    array = np.asarray(array)
    with np.errstate(invalid="ignore"):
        return array.astype(np.float32) if array.dtype.kind == "V" else array


def _sizes(text):
    shapes = re.findall(r"\b[a-z]+\d*\[([\d,]*)\]", text)
    return [math.prod(int(extent) for extent in shape.split(",") if extent) for shape in shapes]


def kernel_inputs(compiled):
    """The number of elements in the data operand of each kernel call, on one device."""
    pattern = r'target="jax_gpuops_\w+", operand_layout_constraints=(.*)'
    return [_sizes(operands)[0] for operands in re.findall(pattern, compiled.as_text())]


def _collective_results(compiled, kinds):
    return re.findall(rf" = (.*) (?:{'|'.join(kinds)})(?:-start)?\(", compiled.as_text())


def collective_count(compiled, kinds=COLLECTIVES):
    return len(_collective_results(compiled, kinds))


def collective_sizes(compiled, kinds=COLLECTIVES):
    """The number of elements in each result of each collective."""
    return [size for result in _collective_results(compiled, kinds) for size in _sizes(result)]


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def assert_never_gathered(compiled, shard_size, exchanged=0, kinds=COLLECTIVES):
    """No kernel sees more than a shard, and no collective moves more than `exchanged` elements."""
    assert max(kernel_inputs(compiled)) <= shard_size, "a kernel sees too much"
    assert_exchanges_at_most(compiled, exchanged, kinds)


def assert_exchanges_at_most(compiled, exchanged, kinds=COLLECTIVES):
    assert max(collective_sizes(compiled, kinds), default=0) <= exchanged, "too much is exchanged"
