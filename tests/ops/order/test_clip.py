"""The values that sigma_clip gives, beside astropy's and beside a sort's."""

import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import oracles
import samples
from checks import assert_clips_alike, assert_matches, temporary_bytes
from jax_gpuops import mad_std, notnear_center, sigma_clip, sigma_clipped_stats
from jax_gpuops._ops.order import in_rows
from order_oracles import MAD_TO_STD

NAN, INF = float("nan"), float("inf")
RULES = [
    {},
    {"sigma": 2, "cenfunc": "mean", "maxiters": None},
    {"sigma_lower": 1.5, "sigma_upper": 4, "stdfunc": "mad_std", "maxiters": 3},
    {"sigma": 2.5, "cenfunc": "mean", "stdfunc": "mad_std", "maxiters": 1},
]
each_rule = pytest.mark.parametrize("rule", RULES, ids=str)


def check(x, **options):
    assert_clips_alike(sigma_clip(x, **options), oracles.sigma_clip(x, **options))


def fits_image(name):
    from astropy.io import fits

    package = pathlib.Path(fits.__file__).parents[2]
    return fits.getdata(next(package.rglob(name)), memmap=False)


@pytest.mark.astropy
def test_m13():
    clipped = sigma_clip(fits_image("m13.fits"))
    assert clipped.mask.sum() == 13_829
    np.testing.assert_allclose([clipped.lower, clipped.upper], [79.24763, 160.75237], 2e-7)


@pytest.mark.astropy
@pytest.mark.filterwarnings("ignore:Input data contains invalid values")
@each_rule
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["m13.fits", "sip-wcs.fits", "o4sp040b0_raw.fits"])
def test_astropy_agrees_on_real_images(name, axis, rule):
    from astropy import stats

    image = fits_image(name)
    exact = image.astype(np.float64)
    masked, lower, upper = stats.sigma_clip(exact, **rule, axis=axis, return_bounds=True)
    clipped = sigma_clip(image, **rule, axis=axis)
    np.testing.assert_array_equal(clipped.mask, masked.mask)
    np.testing.assert_allclose([clipped.lower, clipped.upper], [lower, upper], 2e-7)
    np.testing.assert_allclose(clipped.std, masked.std(axis), 2e-7)
    np.testing.assert_allclose(mad_std(image, axis), stats.mad_std(exact, axis), 2e-7)


def test_edges():
    assert_matches(sigma_clip(np.full(4, 7)), (np.zeros(4, bool), *np.float64([7, 7, 7, 7, 0]), 4))
    assert_matches(
        sigma_clip(np.float32([NAN, INF])), (np.ones(2, bool), *np.float32([NAN] * 5), 0)
    )
    assert sigma_clip(np.array([0, 2]), 1).mask.tolist() == [False, False]


@pytest.mark.parametrize("repeats", [1, 1000, 100_000])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_round_that_rejects_everything_is_the_last(dtype, repeats):
    x = np.tile(np.array([100, 100, 100, 101, 60000], dtype), repeats)
    clipped = sigma_clip(x, cenfunc="mean", stdfunc="mad_std")
    assert clipped.mask.all()
    np.testing.assert_allclose([clipped.lower, clipped.upper], 12080.2, 1e-7)
    assert_matches(clipped[3:], (*np.float32([NAN] * 3), 0))
    columns = np.stack([x, np.zeros_like(x)], 1)
    check(columns, cenfunc="mean", stdfunc="mad_std", axis=0)


@pytest.mark.parametrize("maxiters", [0, INF, np.float32(INF)])
def test_no_limit_on_the_rounds(maxiters):
    x = np.float32(2) ** np.arange(40, dtype=np.float32)
    assert sigma_clip(x, maxiters=maxiters).count == sigma_clip(x, maxiters=None).count
    assert sigma_clip(x, maxiters=maxiters).count < sigma_clip(x).count


def test_a_sigma_of_zero_means_zero():
    assert sigma_clip(np.arange(5), sigma_lower=0, maxiters=1).mask.tolist() == [1, 1, 0, 0, 0]


@pytest.mark.usefixtures("x64")
def test_jit_does_not_change_a_sigma():
    def lower(sigma):
        return sigma_clip(np.array([-10.0, 10.0]), sigma).lower

    assert lower(1.1) == lower(np.float32(1.1)) == jax.jit(lower)(np.float32(1.1)) == -11


def test_a_rejected_value_can_return():
    clipped = sigma_clip(np.array([0, 8, 8, 12, 14, 17, 18]), 2, stdfunc="mad_std")
    assert (clipped.mask.any(), clipped.mean, clipped.count) == (False, 11, 7)


@pytest.mark.parametrize("length", [8, 1000, 2**22])
def test_a_mean_far_larger_than_the_spread(length):
    clipped = sigma_clip(np.resize(np.float32([999, 1001]), length), 1)
    assert (clipped.mean, clipped.std, clipped.count) == (1000, 1, length)
    with jax.enable_x64(True):
        noise = samples.normal(length, np.float64).round(3)
        np.testing.assert_allclose(
            sigma_clip(1e12 + noise, 9).std, (1e12 + noise - 1e12).std(), 1e-12
        )
        constant = sigma_clip(np.full(length, 1e200 / 3))
        assert (constant.mean, constant.std, constant.count) == (1e200 / 3, 0, length)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("length", [30, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rejected_value_leaves_no_trace_in_the_sums(length, dtype):
    x = samples.normal((30, length), dtype)
    x[:, 0] = 10.0 ** np.arange(30)
    check(x, axis=1)


@pytest.mark.parametrize("length", [9, 700, 40_000])
def test_the_sums_keep_their_digits_at_any_scale(length):
    """A GPU with slow float64 takes them in narrower numbers."""
    scales = 10.0 ** np.array([[-42], [-30], [-17], [0], [19], [37]])
    noise = samples.normal((len(scales), length), np.float64)
    for x in (noise * scales).astype(np.float32), (noise * 4e8).astype(np.int32):
        clipped, expected = sigma_clip(x, 2, axis=1), oracles.sigma_clip(x, 2, axis=1)
        np.testing.assert_array_equal(clipped.mask, expected[0])
        np.testing.assert_allclose(clipped.std, expected[5], 2e-7)


@pytest.mark.parametrize("piece_bytes", [2**18, 2**28])
def test_long_interleaved_slices_are_copied_in_pieces(piece_bytes, monkeypatch):
    monkeypatch.setattr(in_rows, "_PIECE_BYTES", piece_bytes)
    x = samples.normal((2, 16_400 + piece_bytes.bit_length(), 37)) ** 3
    check(x, axis=1, where=samples.normal(x.shape[1:], seed=1) > -1)


def test_the_copy_of_a_large_array_is_a_share_of_it():
    x = jax.ShapeDtypeStruct((2**20, 2**10), np.float32)
    assert temporary_bytes(lambda x: sigma_clip(x, axis=0), x) < 0.25 * 4 * x.size


@pytest.mark.usefixtures("x64")
def test_int64_is_judged_as_float64():
    x = np.array([2**63 - 1, 2**63 - 2, 2**63 - 3])
    assert sigma_clip(x).mask.tolist() == [False] * 3


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_give_float64(dtype):
    x = np.arange(1700000060, 1700000065, dtype=dtype)
    with jax.enable_x64(True):
        middle, reach = 1700000062.0, 3 * 2**0.5
        fields = middle - reach, middle + reach, middle, middle, 2**0.5
        assert_clips_alike(sigma_clip(x), (np.zeros(5, bool), *fields, 5))
    # As JAX's 32-bit integers, they are finer than the float32 fields.
    clipped = sigma_clip(jnp.asarray(x))
    assert clipped.lower <= clipped.median == np.float32(middle) <= clipped.upper
    assert clipped.count == 5


@given(st.data(), samples.shapes(), st.sampled_from(samples.DTYPES), st.sampled_from(RULES))
def test_any_dtypes_shapes_and_axes(data, shape, dtype, rule):
    x = data.draw(hnp.arrays(np.int8, shape, elements=st.integers(0, 99))).astype(dtype)
    # Irrational multiples leave no element within rounding of a bound.
    rule = rule | {"sigma_lower": 2**0.5 / 1.1, "sigma_upper": np.pi / 2}
    with jax.enable_x64(True):
        check(x, axis=data.draw(samples.axes(x.ndim)), **rule)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", samples.LENGTHS)
def test_each_length_along_each_axis(length, dtype):
    x = samples.normal((length, 2 if length > 4097 else 11), dtype) ** 3
    x[::7, 1], x[1::9, 1] = NAN, -INF
    check(x, axis=0, sigma=2.1)
    check(x.T.copy(), axis=1, **RULES[2])


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int16, np.int32])
def test_narrow_dtypes_at_each_scale(dtype):
    for length in (21, 3001, 300_001):
        x = abs(samples.normal(length, scale=4) ** 2).clip(0, 255).astype(dtype)
        x[::10] = 255
        check(x)
        check(x, **RULES[2])


@pytest.mark.exhaustive
@each_rule
@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_difficult_data(name, rule):
    check(samples.distributed(name, 2**19 + 2), **rule)


@each_rule
@pytest.mark.parametrize("length", [50, 700, 20_011])
def test_difficult_data_in_strided_slices(length, rule):
    check(samples.distributed_columns(length), axis=0, **rule)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((17_001, 37), 0), ((5, 17_001, 3), 1), ((70_001, 2), 0), ((131, 3, 131, 5), (0, 2))],
    ids=str,
)
def test_the_mask_of_long_interleaved_slices(shape, axis, dtype):
    check(samples.normal(shape, dtype, scale=20), sigma=2, axis=axis)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float16", "float32", "int32", "float64"])
def test_the_mask_is_the_same_with_a_where_that_has_everything(dtype):
    """That one comes from XLA, which must not flush the subnormals."""
    x = samples.normal((301, 9), np.float64, scale=9) ** 3 // 300
    if dtype[0] != "i":
        x *= float(jnp.finfo(dtype).smallest_subnormal)
        x[::7, 0], x[::5, 1], x[::3, 2], x[3] = NAN, -INF, -0.0, INF
    x = x.clip(-128, 127).astype(dtype) if dtype == "int8" else x.astype(dtype)
    for axis in 0, 1, None:
        expected = oracles.sigma_clip(x, 2, axis=axis)[0]
        for where in None, np.ones(9, bool):
            assert_matches(sigma_clip(x, 2, axis=axis, where=where).mask, expected)


@each_rule
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_long_slices_of_bytes(dtype, rule):
    noise, ends = samples.normal(40_001), np.iinfo(dtype)
    rows = [noise / 3, 9 * noise**3, 60 * noise, 9 * np.exp(noise), 0 * noise, 999 * noise]
    x = np.stack([*rows, *(120 + own for own in rows)]).clip(ends.min, ends.max).astype(dtype)
    check(x, axis=1, **rule)
    check(x, axis=1, where=np.arange(len(x))[:, None] > 3 * noise + 15, **rule)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_more_long_slices_than_a_gpu_runs_at_once(dtype):
    noise = samples.normal(33_001)
    rows = np.stack([100 + 9 * noise, np.exp(1.2 * noise), 30 * noise.clip(0)]).astype(dtype)
    expected = oracles.sigma_clip(rows, axis=1)
    clipped = sigma_clip(np.tile(rows, (360, 1)), axis=1)
    assert_clips_alike(clipped, [np.concatenate([own] * 360) for own in expected])


def test_the_bounds_reproduce_the_mask_and_reruns_agree():
    x = samples.normal((3, 2**19)) ** 3
    clipped = jax.device_get(sigma_clip(x, axis=1))
    outside = (x < clipped.lower[:, None]) | (x > clipped.upper[:, None])
    np.testing.assert_array_equal(clipped.mask, outside)
    with jax.enable_x64(True):
        wide = x.astype(np.float64) / 3
        assert_matches(sigma_clip(wide), sigma_clip(wide))


@pytest.mark.parametrize("stdfunc", ["std", "mad_std"])
def test_thousands_of_rounds_that_each_lose_a_few(stdfunc):
    """Evenly spaced values end at 1.7321 std and 1.3490 mad_std, so each round cuts both ends."""
    x = np.random.default_rng(0).permutation(2**17).astype(np.float32)
    sigma = {"std": 1.732, "mad_std": 1.34893}[stdfunc]
    values, low, high = np.arange(len(x), dtype=float), 0, len(x)
    for _ in range(3000):
        count, middle = high - low, (low + high - 1) / 2
        deviation = (count / 2 - 1) / 2 + 0.5
        spread = ((count**2 - 1) / 12) ** 0.5 if stdfunc == "std" else MAD_TO_STD * deviation
        low, high = np.searchsorted(values, [middle - sigma * spread, middle + sigma * spread])
    assert 6000 < len(x) - (high - low) < 20_000
    clipped = sigma_clip(x, sigma, stdfunc=stdfunc, maxiters=3000)
    assert_matches(clipped.mask, (x < low) | (x >= high))


@pytest.mark.parametrize("stdfunc", ["std", "mad_std"])
@pytest.mark.parametrize("scale", [0.4, 3, 300])
def test_long_slices_of_detector_counts(scale, stdfunc):
    """Ties fill the brackets, and sources move the bounds out of them."""
    sources = np.exp(4 * samples.normal(2**20, seed=1) - 7)
    x = (1000 + scale * (samples.normal(2**20) + sources)).clip(0, 65535).astype(np.uint16)
    check(x, stdfunc=stdfunc, maxiters=None)


@pytest.mark.parametrize("dtype", ["uint16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_median_that_moves_far_and_then_ever_less(dtype, sign):
    x = 30_000 * (dtype == "uint16") + sign * 50 * np.exp(samples.normal(2**19 + 1, np.float64))
    with jax.enable_x64(dtype == "float64"):
        for maxiters in 2, 5, None:
            check(x.astype(dtype), maxiters=maxiters)


def test_std_ddof_changes_only_the_std():
    x = np.float32([[1, 2, 4, 9], [5, NAN, NAN, NAN]])
    plain, corrected = (sigma_clip(x, axis=1, std_ddof=ddof) for ddof in (0, 1))
    assert_matches(corrected._replace(std=plain.std), plain)
    assert_matches(corrected.std, np.float32([np.std([1, 2, 4, 9], ddof=1), NAN]))


def test_keepdims_gives_bounds_that_broadcast():
    x = samples.normal((4, 50, 3)) ** 3
    clipped = sigma_clip(x, axis=1, keepdims=True, maxiters=None)
    assert {field.shape for field in clipped[1:]} == {(4, 1, 3)}
    assert_matches(notnear_center(x, clipped.median, 3 * clipped.std), clipped.mask)


@pytest.mark.parametrize("shape", [(2**20, 16), (2**12, 2**12), (1, 2**24)], ids=str)
def test_a_mask_that_nothing_uses_is_not_written(shape):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    others = 6 * 4 * shape[0] + (shape[1] > 8192) * 0.25 * 4 * x.size
    for mean in lambda x: sigma_clip(x, axis=1).mean, lambda x: sigma_clipped_stats(x, axis=1)[0]:
        assert temporary_bytes(mean, x) < others + x.size / 8
    x = samples.normal((3, 99)) ** 3
    assert_matches(jax.jit(lambda x: sigma_clip(x, axis=1)[1:])(x), sigma_clip(x, axis=1)[1:])


def test_vmap_over_sigma():
    x, sigmas = samples.normal((40, 3)) ** 3, np.float32([1.5, 3])
    clipped = jax.vmap(lambda sigma: sigma_clip(x, sigma_upper=sigma, axis=0))(sigmas)
    for member, sigma in enumerate(sigmas):
        own = [field[member] for field in clipped]
        assert_clips_alike(own, oracles.sigma_clip(x, sigma_upper=sigma, axis=0))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sigma": -1}, ValueError, "sigma must not be negative"),
        ({"sigma_upper": [1, 2]}, ValueError, "sigma_upper must be a scalar"),
        ({"maxiters": -1}, ValueError, "maxiters must not be negative"),
        ({"maxiters": -INF}, TypeError, "maxiters must be None or an integer"),
        ({"maxiters": 2.5}, TypeError, "maxiters must be None or an integer"),
        ({"std_ddof": -1}, ValueError, "std_ddof must not be negative"),
        ({"cenfunc": np.mean}, ValueError, "cenfunc must be one of 'median', 'mean'"),
        ({"stdfunc": "var"}, ValueError, "stdfunc must be one of 'std', 'mad_std'"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        sigma_clip(np.ones(3), **options)


def test_bad_arguments_of_the_stats():
    with pytest.raises(ValueError, match="grow must be a finite radius"):
        sigma_clipped_stats(np.ones(3), grow=-1)
    with pytest.raises(ValueError, match="mask must broadcast to data's shape"):
        sigma_clipped_stats(np.ones(3), np.ones(2, bool))
    with pytest.raises(ValueError, match="mask_value must be a scalar"):
        sigma_clipped_stats(np.ones(3), mask_value=np.ones(3))
