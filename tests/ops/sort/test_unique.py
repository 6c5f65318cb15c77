import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samples
import sort_oracles as oracles
from checks import assert_matches, assert_same_bits
from jax_gpuops import unique

ALL = True, True, True


@given(st.data(), st.sampled_from(samples.DTYPES + samples.FLOAT8), samples.shapes())
def test_any_bits(data, dtype, shape):
    x, equal_nan = data.draw(samples.arrays(dtype, shape)), data.draw(st.booleans())
    size = data.draw(st.sampled_from([None, 0, 2, 30] if x.size else [None, 0]))
    values, *others = unique(x, *ALL, size=size, equal_nan=equal_nan)
    expected, *its_others = oracles.unique(x, size, equal_nan)
    assert_same_bits(values, expected)
    assert_matches(others, its_others)


@pytest.mark.parametrize("size", [None, 100, 3000, 70_000])
@pytest.mark.parametrize("scale", [100, 1e6])
def test_long_arrays(scale, size):
    x = samples.normal((3, 50_000), np.int32, scale=scale)
    expected = oracles.unique(x, size)
    assert_matches(unique(x, *ALL, size=size), expected)
    assert_matches(unique(x, return_counts=True, size=size), expected[::3])


@pytest.mark.parametrize("rare", [1, 2.5, 99, -0.0, np.nan])
def test_a_value_that_a_sample_misses(rare):
    x = np.resize(np.float32([3, 0, 1, 2]), 2**20)
    x[1] = rare
    for size in 4, 6:
        assert_same_bits(unique(x, size=size), oracles.unique(x, size)[0])
        assert_matches(unique(x, return_counts=True, size=size), oracles.unique(x, size)[::3])


@pytest.mark.slow
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize(
    "options",
    [{}, {"size": 3}, {"size": 70}, {"size": 70, "fill_value": -5}, {"equal_nan": False}],
    ids=str,
)
def test_as_jax_does(axis, options):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -0.0, 0, 2]), (60, 1, 3))
    x = x[:, :, [0, 1, 0, 2, 1]].repeat(2, 1)
    assert_matches(unique(x, *ALL, axis, **options), jnp.unique(x, *ALL, axis, **options))


@pytest.mark.parametrize("shape", [(50, 1), (50, 3), (9, 2, 2), (0, 3), (3, 0)], ids=str)
def test_rows_as_numpy_does(shape):
    x = samples.normal(shape) > 0
    assert_matches(unique(x, *ALL, axis=0), np.unique(x, *ALL, axis=0))


def test_an_empty_array_is_all_fill():
    found = unique(np.zeros(0, np.int8), return_counts=True, size=2, fill_value=7)
    assert_matches(found, (np.int8([7, 7]), np.zeros(2, int)))


def test_derivatives_are_jax_s():
    def loss(unique, x):
        return (unique(x, size=6, fill_value=0) ** 2).sum()

    x = np.float32([[3, 1], [3, 2]])
    assert_matches(*(jax.grad(functools.partial(loss, own))(x) for own in (unique, jnp.unique)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jax.jit(unique)(np.ones(2)), TypeError, "size must be given"),
        (lambda: unique([1], size=-1), ValueError, "must not be negative"),
        (lambda: unique(np.ones(0), size=1), ValueError, "needs a fill_value"),
        (lambda: unique(np.uint8([1]), size=2, fill_value=-1), ValueError, "cannot hold"),
        (lambda: unique([1], size=2, fill_value=[1, 2, 3]), ValueError, "must broadcast"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
