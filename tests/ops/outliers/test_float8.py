"""Every value of both float8 dtypes, in the mask, counts, lists and statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops as ops
import oracles
import samples
from checks import assert_clips_alike, assert_matches

pytestmark = pytest.mark.parametrize("dtype", samples.FLOAT8, ids=str)


def test_the_largest_number(dtype):
    top = float(jnp.finfo(dtype).max)
    x = np.array([top, -top, np.nan], dtype)
    assert ops.notnear_center(x, 0, top - 0.1).tolist() == [True, True, False]
    assert ops.notnear_center(x, 0, np.inf).tolist() == [False] * 3
    assert ops.notnear_center(x, 3 * top, 1, flag_nan=True).tolist() == [True] * 3


@pytest.mark.vectorized
@pytest.mark.parametrize("flag_nan", [False, True])
def test_every_value_against_bounds_on_and_beside_each(dtype, flag_nan):
    values = samples.any_bits(dtype, 0)
    x, wide = np.tile(values, (3 * 256, 1)), values.astype(np.float32)
    with np.errstate(invalid="ignore"):
        radii = np.concatenate([wide, wide * 1.001, wide * 0.999])[:, None]
    for center, radius in (0, radii), (radii, 0.5), (values, 2), (x[::-1, ::-1], 2), (1e9, 1):
        for name in "notnear_center", "notnear_count", "notnear_select":
            own = (
                getattr(module, name)(x, center, radius, flag_nan=flag_nan)
                for module in (ops, oracles)
            )
            assert_matches(*own)
    assert_matches(ops.flatnonzero(values), oracles.flatnonzero(values))


@pytest.mark.parametrize("length", [5, 256, 3000, 70_001])
def test_statistics(dtype, length):
    x = np.random.default_rng(length).choice(samples.any_bits(dtype, 0), (2, length))
    for method, absolute, count in (
        ("linear", False, 3),
        ("lower", True, 3),
        ("higher", False, 2000),
    ):
        options = {"q": np.linspace(0, 1, count), "axis": 1, "method": method, "absolute": absolute}
        assert_matches(ops.nanquantile(x, **options), oracles.nanquantile(x, **options))
    wide = x.astype(np.float32)
    assert_matches(ops.mad_std(x, 1, ignore_nan=True), oracles.mad_std(wide, 1, ignore_nan=True))
    assert_clips_alike(ops.sigma_clip(x, 2, axis=1), oracles.sigma_clip(wide, 2, axis=1))


def test_interpolated_results_and_gradients(dtype):
    x = jnp.array([1, 1.25, 8, 0.5], dtype)
    assert_matches(ops.median(x), np.float32(1.125))
    assert_matches(jax.grad(ops.median)(x), np.array([0.5, 0.5, 0, 0], dtype))
    weighted = ops.quantile(np.float32([1, 2, 3, 4]), 0.5, method="inverted_cdf", weights=x)
    assert weighted == 3
