"""The derivatives of the quantiles and mad_std."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import samples
from checks import assert_close, assert_matches, temporary_bytes
from jax_gpuops import mad_std, median, nanmedian, nanpercentile, percentile, quantile

NAN, INF = float("nan"), float("inf")


def test_gradients():
    def gradient(op, a, *arguments):
        return jax.grad(op)(np.float32(a), *arguments).tolist()

    assert gradient(quantile, [9, 1, 5], 0.625) == [0.25, 0, 0.75]
    assert gradient(median, [2, 7, 2, 2, 2, 1, 9]) == [0.25, 0, 0.25, 0.25, 0.25, 0, 0]
    assert gradient(median, [0.0, -0.0, 1]) == [0.5, 0.5, 0]
    assert gradient(median, [1e-40, 2e-40, 3e-40]) == [0, 1, 0]
    assert gradient(nanmedian, [NAN, 1, 3]) == [0, 0.5, 0.5]
    assert gradient(median, [NAN, 1, 3]) == [0, 0, 0]
    assert gradient(median, [np.uint32(2**31 - 1).view(np.float32), 1, 3]) == [0, 0, 0]
    assert jax.grad(percentile, 1)(np.array([0, 100, 400]), 75.0) == 6


def test_an_element_with_no_share_passes_on_no_tangent():
    a, tangent = np.float32([1, 2, 3]), np.float32([NAN, 5, NAN])
    assert jax.jvp(median, [a], [tangent])[1] == 5
    a[2] = INF
    assert jax.jit(lambda q: jax.jvp(lambda a: quantile(a, q), [a], [tangent])[1])(0.5) == 5


def test_higher_derivatives():
    a = np.float32([1, 4, 9])
    assert_matches(jax.hessian(lambda a: median(a) ** 2)(a), np.diag(np.float32([0, 2, 0])))
    assert jax.grad(jax.grad(jax.grad(lambda s: median(s * a) ** 3)))(1.0) == 6 * 4**3
    assert jax.grad(jax.grad(lambda q: quantile(a, q) ** 2))(0.75) == 2 * 10**2


@pytest.mark.parametrize("q", [50.0, 75.0], ids=["on an element", "between two"])
def test_mixed_derivatives_in_a_and_q(q):
    a, expected = np.float32([9, NAN, 1, 4]), np.float32([0.02, 0, 0, -0.02])
    for outer, inner in itertools.product([jax.jacfwd, jax.jacrev], repeat=2):
        for first in 0, 1:
            assert_matches(outer(inner(nanpercentile, first), 1 - first)(a, q), expected)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_gradients_of_narrow_floats(dtype):
    a = np.array([1, 2, 4, 9, 20], dtype)
    assert_matches(jax.grad(median)(a), np.array([0, 0, 1, 0, 0], dtype))
    assert_matches(jax.grad(mad_std)(a), (np.array([-1, 0, 1, 0, 0]) * 1.4826).astype(dtype))


def test_what_is_left_out_gets_no_gradient():
    a, where = np.float32([2, 2, 2, 1, 9]), np.array([True, False, True, True, True])
    assert jax.grad(functools.partial(median, where=where))(a).tolist() == [0.5, 0, 0.5, 0, 0]
    assert jax.grad(functools.partial(mad_std, where=where))(a)[1] == 0
    assert not jax.grad(functools.partial(median, where=False))(a).any()

    def weighted(a, weights):
        return quantile(a, 0.5, method="inverted_cdf", weights=weights)

    of_a, of_weights = jax.grad(weighted, (0, 1))(a, np.float32(where))
    assert (of_a.tolist(), of_weights.any()) == ([0.5, 0, 0.5, 0, 0], False)
    assert not jax.grad(weighted, 1)(a, np.float32(where)).any()


def test_the_gradient_of_an_absolute_quantile_has_the_sign():
    gradient = jax.grad(functools.partial(median, absolute=True))
    assert gradient(np.float32([-2, 2, 1, -9])).tolist() == [-0.5, 0.5, 0, 0]
    assert gradient(np.float32([-0.0])).tolist() == [1]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("method", samples.METHODS)
def test_the_slope_in_q_is_that_of_numpy(method):
    a, q, step = samples.normal(9, np.float64), np.array([0.01, 0.33, 0.72, 0.99]), 1e-6
    rise = np.quantile(a, q + step, method=method) - np.quantile(a, q - step, method=method)
    slopes = jax.grad(lambda q: quantile(a, q, method=method).sum())(q)
    np.testing.assert_allclose(slopes, rise / (2 * step), 1e-6)


@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
def test_many_quantiles_have_the_derivatives_of_each(axis):
    """With ties, and with quantiles that share their elements."""
    a, q = samples.normal((7, 3, 5), scale=3).round(), np.linspace(0, 1, 11)
    options = {"axis": axis, "where": samples.normal(5) > -0.5}

    def one_by_one(a):
        return jax.lax.map(lambda each: quantile(a, each, **options), q)

    expected = jax.jit(jax.jacfwd(one_by_one))(a)
    for jacobian in jax.jacfwd, jax.jacrev:
        assert_close(jax.jit(jacobian(lambda a: quantile(a, q, **options)))(a), expected)


def test_the_temporaries_of_a_gradient_do_not_grow_with_the_quantiles():
    a = jax.ShapeDtypeStruct((2**24,), np.float32)
    for count in 101, 500:
        gradient = jax.grad(lambda a, n=count: percentile(a, np.linspace(0, 100, n)).sum())
        assert temporary_bytes(gradient, a) <= 5 * 4 * a.size
