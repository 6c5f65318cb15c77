"""Cubic splines, and images of every rank, beside SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import oracles
import samples
from checks import assert_matches
from jax_gpuops import map_coordinates

pytestmark = pytest.mark.usefixtures("x64")
SCIPYS_MODES = ["grid-constant", "nearest", "grid-wrap", "mirror", "reflect", "grid-mirror"]


def around(shape, count=600, dtype=np.float64):
    """Points inside an image and near it, and a few that are far away or on its pixels."""
    random = np.random.default_rng(0)
    points = np.stack([random.uniform(-0.2 * n - 3, 1.2 * n + 3, count) for n in shape])
    points[:, :50] *= 9
    points[:, 50:99] = points[:, 50:99].round()
    return points.astype(dtype)


def test_known_results():
    spike = np.float64([0, 0, 1, 0, 0])
    np.testing.assert_allclose(map_coordinates(spike, [[2, 1.5]], 3, "mirror"), [1, 0.59375], 1e-15)
    step = np.uint8([0, 0, 255, 255, 0, 0])
    assert map_coordinates(step, [[2.5, 0.6]], 3, "mirror").tolist() == [255, 0]


@pytest.mark.parametrize("mode", [*SCIPYS_MODES, "constant"])
@pytest.mark.parametrize("shape", [(1,), (2,), (300,), (2, 1), (37, 150), (6, 7, 9)], ids=str)
def test_scipy_agrees(shape, mode):
    image, points = samples.normal(shape, float), around(shape)
    for order, prefilter in (0, True), (1, True), (3, True), (3, False):
        # Below order 3, that name is JAX's.
        if mode == "constant" and order < 3:
            continue
        options = {"order": order, "mode": mode, "cval": 0.3, "prefilter": prefilter}
        expected = ndimage.map_coordinates(image, points, **options)
        np.testing.assert_allclose(map_coordinates(image, points, **options), expected, 0, 1e-12)


@pytest.mark.parametrize("mode", ["wrap", "mirror", "reflect"])
def test_the_oracle_agrees(mode):
    image, points = samples.normal((5, 7), float), around((5, 7))
    expected = ndimage.map_coordinates(image, points, mode=mode.replace("wrap", "grid-wrap"))
    np.testing.assert_allclose(oracles.map_coordinates(image, points, 3, mode), expected, 0, 1e-12)


@pytest.mark.vectorized
@pytest.mark.parametrize("mode", ["constant", "grid-constant", "mirror"])
@pytest.mark.parametrize("shape", [(40_001,), (301, 263), (33, 135, 67), (4000, 2)], ids=str)
def test_float32_is_right_to_rounding(shape, mode):
    image, points = samples.normal(shape), around(shape, 20_000, np.float32)
    expected = ndimage.map_coordinates(image.astype(float), points, mode=mode)
    np.testing.assert_allclose(map_coordinates(image, points, 3, mode), expected, 0, 4e-6)


@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8, ids=str)
def test_every_dtype_rounds_once_and_integers_saturate(dtype):
    is_integer = dtype.kind in "iu"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer else (-50, 50)
    image = np.random.default_rng(0).choice(np.array([low, high, 3], dtype), (9, 11))
    points = around(image.shape, dtype=np.float32)
    exact = ndimage.map_coordinates(image.astype(float), points, mode="mirror")
    actual = map_coordinates(image, points, 3, "mirror")
    assert actual.dtype == dtype
    expected = exact.clip(float(low), float(high)) if is_integer else exact
    # Half a step of the dtype, and the error of the arithmetic.
    step = (
        1
        if is_integer
        else float(jnp.finfo(dtype).eps) * abs(exact) + 2.0**-9 * (dtype.itemsize == 1)
    )
    arithmetic = (1e-14 if dtype.itemsize >= 4 and dtype != np.float32 else 2e-6) * high
    assert (abs(np.asarray(actual).astype(float) - expected) <= step / 2 + arithmetic).all()


def test_a_nan_spreads_only_as_far_as_the_prefilter_reaches():
    for dtype, reach in (np.float32, 16), (np.float64, 32):
        image = np.ones(200, dtype)
        image[100] = np.nan
        result = map_coordinates(image, [np.arange(200)], 3, "mirror")
        assert_matches(jnp.isnan(result), abs(np.arange(200) - 100) <= reach + 1)


def test_the_constant_mode_keeps_cval_out_of_the_image():
    np.testing.assert_allclose(map_coordinates(np.full(10, 1000.0), [[0.5]], 3), 1000, 1e-14)
    points = np.float32([[15.5, 0, 31, -1e-6, 3], [15.5, 31, 0.5, 3, 31.00001]])
    sampled = map_coordinates(np.ones((32, 32), np.float32), points, 3, cval=np.nan)
    np.testing.assert_allclose(sampled, [1, 1, 1, np.nan, np.nan], 1e-6)


@pytest.mark.parametrize("mode", ["constant", "grid-constant"])
def test_a_stack_with_a_cval_for_each_image(mode):
    images, points = samples.normal((3, 9, 40), float), around((9, 40))
    fills = np.float64([0, 1, -5])
    actual = jax.vmap(lambda image, fill: map_coordinates(image, points, 3, mode, fill))(
        images, fills
    )
    for own, image, fill in zip(actual, images, fills, strict=True):
        expected = ndimage.map_coordinates(image, points, mode=mode, cval=fill)
        np.testing.assert_allclose(own, expected, 0, 1e-12)
