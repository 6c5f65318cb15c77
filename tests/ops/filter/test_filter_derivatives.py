"""The elements of a window that equal its result share the derivative equally."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracles
import samples
from checks import assert_matches
from image_oracles import windows
from jax_gpuops import median_filter, percentile_filter
from jax_gpuops._core.boundary import MODES

NAN = float("nan")


def jacobian(x, percentile, size, mode, cval):
    """A row for each result. Its last column is for cval."""
    options = {"mode": mode, "cval": cval}
    filtered = oracles.percentile_filter(x, percentile, size, ignore_nan=True, **options)
    ties = (windows(x, size, **options) == filtered[..., None]).reshape(x.size, -1)
    sources = windows(np.arange(x.size).reshape(x.shape), size, mode, x.size).reshape(ties.shape)
    shares = np.zeros((x.size, x.size + 1))
    np.add.at(shares, (np.arange(x.size)[:, None], sources), ties / ties.sum(1, keepdims=True))
    return shares


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((9, 12), (3, 4)), ((11,), 2), ((8, 3), (5, 1)), ((3, 2), (9, 14)), ((1, 5), 3)],
    ids=str,
)
def test_both_directions_with_many_ties(shape, size, mode):
    x = samples.normal(shape, float).round()
    x.flat[1] = NAN

    def filtered(x, cval):
        return percentile_filter(x, 40, size, mode=mode, cval=cval, ignore_nan=True).ravel()

    expected = jacobian(x, 40, size, mode, 0.0)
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
