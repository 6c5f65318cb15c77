"""The elements of a window that equal its result share the derivative equally."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops
import oracles
import samples
from checks import assert_matches
from filter_oracles import disk, windows
from jax_gpuops import median_filter, percentile_filter
from jax_gpuops._core.boundary import MODES

NAN = float("nan")


def jacobian(x, percentile, cval, **window):
    """A row for each result. Its last column is for cval."""
    filtered = oracles.percentile_filter(x, percentile, ignore_nan=True, cval=cval, **window)
    ties = (windows(x, cval=cval, **window) == filtered[..., None]).reshape(x.size, -1)
    sources = windows(np.arange(x.size).reshape(x.shape), cval=x.size, **window).reshape(ties.shape)
    shares = np.zeros((x.size, x.size + 1))
    np.add.at(shares, (np.arange(x.size)[:, None], sources), ties / ties.sum(1, keepdims=True))
    return shares


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((9, 12), {"size": (3, 4)}),
        ((11,), {"size": 2}),
        ((8, 3), {"size": (5, 1), "origin": (-2, 0)}),
        ((3, 2), {"size": (9, 14), "origin": 3}),
        ((1, 5), {"size": 3}),
        ((9, 11), {"footprint": np.tri(3, 4), "origin": (1, 0)}),
        ((3, 4), {"footprint": disk(4)[1:]}),
        ((5, 6, 5), {"size": (2, 3, 3), "mode": ("wrap", "mirror")}),
        ((5, 2, 7), {"footprint": disk(1, 3), "mode": ("constant", "nearest")}),
    ],
)
def test_both_directions_with_many_ties(shape, window, mode):
    x, window = samples.normal(shape, float).round(), {**window}
    x.flat[1], window["mode"] = NAN, (*window["mode"], mode) if "mode" in window else mode

    def filtered(x, cval):
        return percentile_filter(x, 40, cval=cval, ignore_nan=True, **window).ravel()

    expected = jacobian(x, 40, 0.0, **window)
    for derive in jax.jacfwd, jax.jacrev:
        in_x, in_cval = jax.jit(derive(filtered, (0, 1)))(x, 0.0)
        np.testing.assert_allclose(np.c_[in_x.reshape(x.size, -1), in_cval], expected, 1e-14)


@pytest.mark.parametrize("dtype", [jnp.float8_e5m2, jnp.bfloat16, np.float32])
def test_ties_are_exact(dtype):
    """The two zeros tie, and a subnormal does not tie with them."""
    x = np.array([-0.0, 0.0, jnp.finfo(dtype).smallest_subnormal], dtype)
    gradient = jax.grad(lambda x: median_filter(x, 3)[1].astype(np.float32))(x)
    assert_matches(gradient, np.array([0.5, 0.5, 0], dtype))


def test_the_two_middles_share_the_derivative_of_their_mean():
    x = np.float32([1, NAN, 9, 9, 4, 7])
    for derive in jax.jacfwd, jax.jacrev:
        rows = derive(lambda x: median_filter(x, 4, ignore_nan=True))(x)
        assert rows[3].tolist() == [0, 0, 0.5, 0.5, 0, 0]
        assert rows[4].tolist() == [0, 0, 0.25, 0.25, 0, 0.5]


def test_a_nan_keeps_to_its_windows():
    x = np.float32([NAN, 1, 2, 3, 4, 5])
    assert jax.grad(lambda x: median_filter(x, 3)[3:].sum())(x).tolist() == [0, 0, 0, 1, 1, 1]
    assert np.isfinite(jax.grad(lambda x: median_filter(x, 3).sum())(x)).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["mad_filter", "median_filter"])
@pytest.mark.parametrize("size", [2, 5, 6], ids=str)
def test_differences_agree_beside_a_mask(name, size):
    x, direction, flags = (samples.normal((7, 8), float, seed) for seed in range(3))
    options = {"size": size, "where": flags > -1, "ignore_nan": True}
    ours = functools.partial(getattr(jax_gpuops, name), **options)
    ahead, behind = (getattr(oracles, name)(x + h * direction, **options) for h in (1e-7, -1e-7))
    expected = np.nan_to_num((ahead - behind) / 2e-7)
    np.testing.assert_allclose(jax.jvp(ours, [x], [direction])[1], expected, 1e-6, 1e-7)
