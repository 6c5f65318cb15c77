"""The ops and their oracles beside the libraries that they claim to match, on seeded data."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import ndimage as jax_ndimage
from scipy import ndimage, stats

import checks
import jax_gpuops
import oracles
import samples

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("ours", [jax_gpuops, oracles], ids=["op", "oracle"])
AXES = [None, 0, -1, (0, 2)]


def assert_matches(actual, expected):
    checks.assert_matches(jax.tree.map(jnp.asarray, actual), expected)


def with_gaps(shape, seed=0):
    """Heavy tails, ties, and NaN in some slices along every axis."""
    a = (samples.normal(shape, np.float64, seed) ** 3).round(1)
    a[::3, ::2, ::4] = np.nan
    return a


def contaminated_stack(frames, pixels, seed):
    """Noise with cosmic rays and dead values. Half the pixels have only a few distinct values."""
    random = np.random.default_rng(seed)
    stack = 100 + random.standard_normal((frames, pixels))
    stack[:, ::2] = np.exp(stack[:, ::2].round() / 20)
    hits = random.random(stack.shape) < random.uniform(0, 0.4, pixels)
    stack += hits * random.lognormal(6, 3, stack.shape) * random.choice([1, 1, -1], stack.shape)
    dead = random.random(stack.shape) < 0.03
    return np.where(dead, random.choice([np.nan, np.inf, -np.inf], stack.shape), stack)


def assert_clips_as_astropy(ours, x, **rule):
    """Returns how many slices lost all their values."""
    from astropy.stats import sigma_clip

    masked, *bounds = sigma_clip(x, **rule, return_bounds=True)
    mask, lower, upper, *described, count = map(np.asarray, ours.sigma_clip(x, **rule))
    axis = rule.get("axis")
    # Where the survivors are all equal, astropy's mean may miss them by a rounding error.
    sure = ~np.isclose(*bounds, rtol=1e-11, atol=0) | (rule["cenfunc"] == "median")
    sure |= ~np.isclose(x, bounds[0], rtol=1e-11, atol=0).any(axis)
    np.testing.assert_array_equal((mask != masked.mask).any(axis) & sure, False, str(rule))
    kept = np.where(masked.mask, np.nan, x)
    theirs = [*bounds, *(f(kept, axis) for f in (np.nanmean, np.nanmedian, np.nanstd))]
    for own, other in zip([lower, upper, *described], theirs, strict=True):
        np.testing.assert_allclose(own[sure], np.asarray(other)[sure], 1e-9, 1e-9, str(rule))
    np.testing.assert_array_equal(count[sure], masked.count(axis)[sure])
    return ((count == 0) & np.isfinite(lower) & sure).sum()


@pytest.mark.astropy
@pytest.mark.filterwarnings("ignore:Input data contains invalid", "ignore::RuntimeWarning")
@both
@pytest.mark.parametrize("stdfunc", ["std", "mad_std"])
@pytest.mark.parametrize("cenfunc", ["median", "mean"])
def test_sigma_clip_beside_astropy(ours, cenfunc, stdfunc):
    sigmas = [{"sigma": each} for each in (0.1, 0.53, 0.97, 1.57, 3)]
    sigmas += [{"sigma_lower": 0.3, "sigma_upper": 2.1}, {"sigma_lower": np.inf, "sigma": 1.3}]
    emptied = 0
    for seed, (sigma, maxiters) in enumerate(itertools.product(sigmas, [1, 2, 5, None, 0, np.inf])):
        rule = {"cenfunc": cenfunc, "stdfunc": stdfunc, "maxiters": maxiters, **sigma}
        # These lengths reach the kernels that sort, and those that search.
        for frames, pixels in (6, 40), (300, 4):
            stack = contaminated_stack(frames, pixels, seed)
            emptied += assert_clips_as_astropy(ours, stack, axis=0, **rule)
        # With no axis, astropy takes another path.
        emptied += assert_clips_as_astropy(ours, stack[:9, seed % 2], **rule)
    assert emptied > 20


@pytest.mark.astropy
@pytest.mark.filterwarnings("ignore:Input data contains invalid", "ignore::RuntimeWarning")
@pytest.mark.parametrize("stdfunc", ["std", "mad_std"])
@pytest.mark.parametrize("cenfunc", ["median", "mean"])
def test_sigma_clip_of_long_slices_beside_astropy(cenfunc, stdfunc):
    stack = contaminated_stack(70_000, 4, seed=0)
    for sigma in 0.2, 2.5:
        rule = {"cenfunc": cenfunc, "stdfunc": stdfunc, "sigma": sigma, "maxiters": None}
        assert_clips_as_astropy(jax_gpuops, stack, axis=0, **rule)


@pytest.mark.astropy
@pytest.mark.filterwarnings("ignore:Input data contains invalid", "ignore::RuntimeWarning")
@pytest.mark.parametrize("axis", [None, 0, (0, 1)], ids=str)
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_sigma_clipped_stats_beside_astropy(dtype, axis):
    from astropy.stats import sigma_clipped_stats

    data = (50 * samples.normal((40, 9, 3), np.float64) ** 3).astype(dtype)
    data[::5, :, 1:] = np.array([-999.001, -999.1]).astype(dtype)
    mask = samples.normal(data.shape, seed=1) > 1
    # Under the last rule a rejected value returns, though only if there is an axis.
    returning = np.array([0, 8, 8, 12, 14, 17, 18], dtype).reshape(-1, 1, 1)
    for own, options in (
        (data, {"mask": mask, "std_ddof": 1}),
        (data, {"mask_value": -999, "sigma": 9, "cenfunc": "mean"}),
        (np.ma.array(data, mask=mask), {"mask": mask[::-1], "mask_value": -999, "maxiters": None}),
        (data, {"sigma_lower": 2, "sigma_upper": 4, "stdfunc": "mad_std", "maxiters": 2}),
        (data, {"sigma_lower": 0, "sigma": 2}),
        (data, {"sigma_upper": 0.0, "sigma_lower": 1}),
        (returning, {"sigma": 2, "stdfunc": "mad_std"}),
    ):
        ours = jax_gpuops.sigma_clipped_stats(own, axis=axis, **options)
        # Along an axis, astropy would sum integers as float32.
        theirs = sigma_clipped_stats(own.astype(float), axis=axis, **options)
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12)


@pytest.mark.parametrize("method", samples.METHODS)
def test_each_method_beside_numpy(method):
    """Many of these put a position exactly on an element, or halfway between two."""
    q = np.r_[np.arange(41) / 40, 1 / 3, 1e-9, 1 - 1e-9]
    for length in 1, 2, 5, 8, 20, 1000, 40_000:
        a = samples.normal((2, length), np.float64)
        a[1, 1::7] = np.nan
        for own, peer in (
            (jax_gpuops.nanquantile, np.nanquantile),
            (jax_gpuops.quantile, np.quantile),
        ):
            # Halfway between two elements NumPy rounds twice, and we once.
            np.testing.assert_allclose(
                own(a, q, 1, method=method), peer(a, q, 1, method=method), 0, 5e-16
            )
    whole = np.arange(10) ** 2
    ours = jax_gpuops.percentile(whole, 100 * q, method=method)
    assert_matches(ours, np.percentile(whole, 100 * q, method=method))


@pytest.mark.astropy
@both
@pytest.mark.parametrize("ignore_nan", [False, True])
def test_mad_std_beside_astropy(ours, ignore_nan):
    from astropy.stats import mad_std

    a = with_gaps((7, 6, 9))
    for axis in AXES:
        expected = mad_std(a, axis, ignore_nan=ignore_nan)
        np.testing.assert_allclose(ours.mad_std(a, axis, ignore_nan=ignore_nan), expected, 1e-15)


@both
def test_mad_std_beside_scipy(ours):
    a = with_gaps((7, 6, 9))
    expected = stats.median_abs_deviation(a, 1, scale="normal")
    np.testing.assert_allclose(ours.mad_std(a, 1), expected, 1e-15)


@both
@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("name", ["quantile", "nanquantile", "percentile", "nanpercentile"])
def test_quantiles_beside_numpy(ours, name, method):
    q = np.linspace(0, 100 if "percent" in name else 1, 41)
    for a in with_gaps((7, 6, 9)), samples.normal((5, 3, 11), np.int64, scale=50):
        for axis, keepdims in zip(AXES, itertools.cycle([False, True])):
            actual, expected = (
                getattr(module, name)(a, q, axis, method=method, keepdims=keepdims)
                for module in (ours, np)
            )
            np.testing.assert_allclose(actual, expected, 1e-15, 1e-16, strict=True)


@both
@pytest.mark.parametrize("name", ["median", "nanmedian"])
def test_medians_beside_numpy(ours, name):
    a = with_gaps((7, 6, 9))
    for axis in AXES:
        np.testing.assert_array_equal(getattr(ours, name)(a, axis), getattr(np, name)(a, axis))


@both
@pytest.mark.parametrize("flag_nan", [False, True])
def test_outliers_beside_numpy(ours, flag_nan):
    """In float64, the plain formula is exact too."""
    x, center = with_gaps((7, 6, 9)), samples.normal(9, np.float64).round(1)
    mask = (x < center - 0.5) | (x > center + 0.5) | (np.isnan(x) & flag_nan)
    assert_matches(ours.notnear_center(x, center, 0.5, flag_nan=flag_nan), mask)
    for axis in AXES:
        assert_matches(
            ours.notnear_count(x, center, 0.5, axis=axis, flag_nan=flag_nan), mask.sum(axis)
        )
    listed = np.nonzero(mask), x[mask], mask.sum()
    assert_matches(ours.notnear_select(x, center, 0.5, flag_nan=flag_nan), listed)
    counts = [np.count_nonzero((abs(leaf) > 2) | (np.isnan(leaf) & flag_nan)) for leaf in x]
    assert_matches(ours.tree_notnear_count(list(x), 0, 2, flag_nan=flag_nan), np.array(counts))


@both
@pytest.mark.parametrize("name", ["nonzero", "flatnonzero"])
def test_nonzero_beside_jax(ours, name):
    a = with_gaps((4, 3, 5)).round()
    fills = [{}, {"fill_value": -1}] + [{"fill_value": (7, 8, 9)}] * (name == "nonzero")
    for size, fill in itertools.product([None, 0, 4, 70], fills):
        actual, expected = (getattr(each, name)(a, size=size, **fill) for each in (ours, jnp))
        assert_matches(actual, expected)


@both
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("mode", "in_scipy"),
    [
        ("constant", "grid-constant"),
        ("nearest", "nearest"),
        ("wrap", "grid-wrap"),
        ("mirror", "mirror"),
        ("reflect", "reflect"),
    ],
)
def test_map_coordinates_beside_jax_and_scipy(ours, mode, in_scipy, order):
    image = samples.normal((5, 7), np.float64)
    coordinates = samples.normal((2, 500), np.float64, scale=9)
    actual = ours.map_coordinates(image, coordinates, order, mode, 0.3)
    expected = jax_ndimage.map_coordinates(image, list(coordinates), order, mode, 0.3)
    np.testing.assert_allclose(actual, expected, 0, 1e-13)
    expected = ndimage.map_coordinates(image, coordinates, order=order, mode=in_scipy, cval=0.3)
    np.testing.assert_allclose(actual, expected, 0, 1e-13)
