"""The values that tree_quantile gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracles
import samples
from checks import assert_close, assert_matches, temporary_bytes
from jax_gpuops import quantile, tree_quantile

Q = [0, 0.013, 0.5, 0.9, 1]


@given(
    st.data(),
    st.lists(st.sampled_from(samples.DTYPES + samples.FLOAT8), min_size=1, max_size=3),
    st.sampled_from(["linear", "lower"]),
    st.booleans(),
    st.booleans(),
)
def test_any_leaves(data, dtypes, method, absolute, ignore_nan):
    leaves = [data.draw(samples.arrays(dtype, samples.shapes())) for dtype in [*dtypes, dtypes[0]]]
    options = {"method": method, "absolute": absolute, "ignore_nan": ignore_nan}
    with jax.enable_x64(True):
        expected = oracles.tree_quantile(leaves, Q, **options)
        assert_matches(tree_quantile(leaves, Q, **options), expected)


@pytest.mark.parametrize("method", samples.METHODS)
def test_it_is_numpys_quantile_of_the_concatenation(method):
    leaves = [samples.normal(301, jnp.bfloat16), samples.normal((7, 9), seed=1), np.int32([1, -2])]
    joined = np.concatenate([leaf.ravel().astype(float) for leaf in leaves])
    expected = np.quantile(joined, Q, method=method)
    np.testing.assert_allclose(
        tree_quantile(leaves, Q, method=method), expected, 3e-16, strict=True
    )
    rounded = tree_quantile(jax.device_put(leaves), Q, method=method)
    assert_matches(rounded, expected.astype(np.float32))


@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_long_leaves_of_hard_data(name):
    ends = [1, 514, 514, 70_000, 2**19 + 3]
    leaves = np.split(samples.distributed(name, 2**20), ends)
    with np.errstate(over="ignore"):
        leaves[3] = leaves[3].astype(np.float16)
    for q in 0.9, np.linspace(0, 1, 40):
        expected = oracles.tree_quantile(leaves, q, ignore_nan=True)
        assert_matches(tree_quantile(leaves, q, ignore_nan=True), expected)


def test_a_sample_of_leaves_that_are_compared_as_float64():
    leaves = [samples.normal(2**23, jnp.bfloat16), np.int32(2**24 + 1), samples.normal(2**22 + 1)]
    assert_matches(tree_quantile(leaves, Q[2]), oracles.tree_quantile(leaves, Q[2]))


def test_a_thousand_leaves_and_any_training_state():
    leaves = [np.full(i % 3, i, np.float32) for i in range(1000)]
    state = {"w": leaves, "key": jax.random.key(0), "on": np.ones(9, bool), "name": "adam"}
    assert_matches(tree_quantile(state, Q), oracles.tree_quantile(leaves, Q))
    assert_matches(tree_quantile({"on": True}, Q), np.full(len(Q), np.nan, np.float32))


@pytest.mark.parametrize("absolute", [False, True])
def test_ties_in_different_leaves_share_the_gradient(absolute):
    a, b, fixed = np.float32([-2, 1, 2, 5]), np.float16([2, 0, 7]), np.int8([2, 9])

    def of_tree(a, b, q):
        return tree_quantile([a, b, fixed], q, absolute=absolute)

    def of_array(a, b, q):
        return quantile(jnp.concatenate([a, b, fixed], dtype=np.float32), q, absolute=absolute)

    assert_close(*(jax.grad(own, (0, 1, 2))(a, b, 0.7) for own in (of_tree, of_array)))


def test_nothing_is_concatenated():
    leaves = [jax.ShapeDtypeStruct((2**24,), dtype) for dtype in (jnp.bfloat16, np.float32) * 2]
    assert temporary_bytes(lambda *own: tree_quantile(own, 0.9), *leaves) < 0.05 * 12 * 2**24


def test_errors():
    with pytest.raises(ValueError, match="q must lie between 0 and 1"):
        tree_quantile([1.0], 2)
    with pytest.raises(ValueError, match="method must be one of"):
        tree_quantile([1.0], 0.5, method="kth_largest")
    with pytest.raises(TypeError, match=r"tree\['w'\] must have dtype"):
        tree_quantile({"w": np.ones(2, complex)}, 0.5)


@pytest.mark.astropy
def test_leaves_in_different_units_are_refused():
    from astropy import units

    with pytest.raises(ValueError, match="must have one and the same unit"):
        tree_quantile([np.ones(2) * units.m, np.ones(2) * units.km], 0.5)


@pytest.mark.large
def test_more_than_2_to_the_32_elements_with_x64_off():
    zeros, ones = (jnp.full(2**30, value, jnp.float8_e5m2) for value in (0, 1))
    assert tree_quantile([zeros] * 3 + [ones] * 3, 0.5) == 0.5
    assert tree_quantile([zeros] * 3 + [ones] * 3 + [np.float16(1)], 0.5) == 1
