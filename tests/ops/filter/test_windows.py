"""Volumes, footprints, origins and masks, and the local mad_std."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import jax_gpuops
import oracles
import samples
from checks import assert_matches
from filter_oracles import disk
from jax_gpuops import mad_filter, mad_std, median_filter, rank_filter
from jax_gpuops._core.boundary import MODES

NAN = float("nan")
RAGGED = samples.normal((9, 12), seed=4) > 0
SPARSE = np.pad(np.eye(2), ((0, 50), (45, 0)))


def assert_oracle_agrees(name, x, *arguments, **options):
    ours, oracle = (getattr(own, name)(x, *arguments, **options) for own in (jax_gpuops, oracles))
    assert_matches(ours, oracle)


@pytest.mark.parametrize("ours", [jax_gpuops, oracles], ids=["op", "oracle"])
@pytest.mark.parametrize("mode", MODES)
def test_scipy_agrees(ours, mode):
    x = samples.normal((9, 13, 14))
    windows = [
        {"size": 3},
        {"size": (2, 5, 4), "origin": (-1, 2, 1)},
        {"footprint": disk(2, 3), "origin": -1},
        {"footprint": RAGGED, "axes": (0, 2), "origin": (4, -6)},
        {"footprint": disk(1), "axes": (2, 1), "origin": (1, 0)},
        {"footprint": np.array([[[1, 0, 0, 2]]])},
    ]
    choices = ("median_filter",), ("rank_filter", 0), ("rank_filter", -1), ("percentile_filter", 30)
    for (name, *choice), window in itertools.product(choices, windows):
        expected = getattr(ndimage, name)(x, *choice, mode=mode, cval=0.5, **window)
        found = getattr(ours, name)(x, *choice, mode=mode, cval=0.5, **window)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("modes", list(itertools.combinations(MODES, 3)), ids=str)
def test_a_mode_for_each_axis(modes):
    """SciPy takes these for its least and greatest ranks alone."""
    x, options = samples.normal((4, 5, 6)), {"mode": modes, "cval": -0.5, "origin": (0, 1, -1)}
    assert_matches(rank_filter(x, 0, 5, **options), ndimage.minimum_filter(x, 5, **options))
    assert_oracle_agrees("median_filter", x, 3, **options)
    assert_oracle_agrees("median_filter", x, 3, axes=(2, 0), mode=modes[:2], origin=(1, 0))


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize(
    "footprint",
    [
        *map(np.ones, [(3, 3, 3), (5, 5, 5), (2, 2, 2), (3, 4, 5), (7, 3, 7)]),
        *(disk(*own) for own in [(1, 3), (3, 3), (2,), (5,), (9,)]),
        RAGGED,
        RAGGED.reshape(1, -1),
        SPARSE,
    ],
    ids=lambda own: f"{own.sum():.0f} of {own.shape}",
)
def test_every_kernel(footprint, dtype, x64):
    """Some tiles lie inside and some at each edge. Some hold NaN, and some windows nothing else."""
    x = samples.normal((19, 35, 67) if footprint.ndim == 3 else (75, 203), dtype, scale=30)
    taps = int(footprint.sum())
    options = {"footprint": footprint, "mode": MODES[taps % len(MODES)]}
    assert_oracle_agrees("median_filter", x, **options)
    if dtype != np.int8:
        x[..., 20::9, 40:150:23] = x[:9, ..., -20:] = NAN
        assert_oracle_agrees("percentile_filter", x, 20, ignore_nan=True, **options)
    for rank in taps // 2, 0:
        assert_oracle_agrees("rank_filter", x, rank, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_the_largest_footprints(dtype, x64):
    x = abs(samples.normal((9, 33), scale=50)).astype(dtype)
    for footprint in disk(90), np.indices((181, 181)).sum(0) % 2:
        assert_oracle_agrees("median_filter", x, None, footprint)


@pytest.mark.parametrize(
    ("shape", "axes"), [((9, 2, 20, 3, 35, 2), (0, 2, 4)), ((60, 3, 2, 4), (1, 2, 3))], ids=str
)
def test_volumes_in_any_layout(shape, axes):
    x = samples.normal(shape, np.int16, scale=999)
    for footprint in np.ones((3, 3, 3)), disk(2, 3):
        assert_oracle_agrees("median_filter", x, None, footprint, axes=axes)


@pytest.mark.parametrize("dtype", [np.dtype(bool), *samples.DTYPES], ids=str)
def test_masks_keep_every_value(dtype):
    x = (
        samples.tricky((30, 40), np.uint8) > 99
        if dtype.kind == "b"
        else samples.tricky((30, 40), dtype)
    )
    where = samples.normal(x.shape, seed=1) > np.linspace(-2, 2, 40)
    for size, mode in (1, "wrap"), (3, "constant"), (6, "mirror"):
        assert_oracle_agrees("median_filter", x, size, mode=mode, cval=1, where=where)
    for rank in 0, 2, -1:
        assert_oracle_agrees("rank_filter", x, rank, 3, where=where[0])
    assert_oracle_agrees("percentile_filter", x, 70, 3, where=where, ignore_nan=True)


def test_a_masked_frame_of_integers():
    frame = np.ma.array(np.uint16([7, 65535, 9, 1, 2, 3]), mask=[0, 0, 0, 1, 1, 1])
    assert_matches(median_filter(frame, 3, cval=5), np.uint16([7, 9, 65535, 9, 5, 5]))


@pytest.mark.parametrize(
    "dtype", [np.int16, np.int32, jnp.bfloat16, np.float32, np.float64], ids=str
)
@pytest.mark.parametrize("size", [1, (1, 2), 2, 3, 4, (4, 8), 6, 9], ids=str)
def test_mad_filter_is_each_windows_mad_std(size, dtype, x64):
    x = samples.normal((12, 37), dtype, scale=4)
    assert_oracle_agrees("mad_filter", x, size)
    if x.dtype.kind != "i":
        x[:4, :9], x[9, ::5], x[7:, 30:] = NAN, -np.inf, np.inf
        assert_oracle_agrees("mad_filter", x, size)
    where = samples.normal(x.shape, seed=1) > -0.5
    assert_oracle_agrees("mad_filter", x, size, where=where, ignore_nan=True, mode="constant")


def test_the_mad_of_long_integers_is_exact():
    x = jnp.int32([1, 2, 4]) + 2**30
    assert mad_filter(x, 3)[1] == mad_std(x) == np.float32(1.482602218505602)
    assert jax.jit(lambda x: mad_filter(x, 3))(x).dtype == np.float32


@pytest.mark.astropy
def test_astropy_agrees_on_the_mad(x64):
    from astropy import stats

    x = samples.normal((9, 14), float)
    for footprint in disk(2), RAGGED[:4]:
        expected = ndimage.generic_filter(x, stats.mad_std, footprint=footprint)
        np.testing.assert_allclose(mad_filter(x, footprint=footprint), expected, 1e-15)
