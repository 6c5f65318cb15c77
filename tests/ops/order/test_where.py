"""The statistics of the elements that `where` includes, and of their magnitudes."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import jax_gpuops
import oracles
import samples
from checks import assert_clips_alike, assert_matches, temporary_bytes
from jax_gpuops import mad_std, median, nanquantile, quantile, sigma_clip

NAN = float("nan")
Q = [0, 0.3, 0.5, 1]


def check_all(a, axis, where):
    def everything(ops, a, where):
        return [
            ops.nanquantile(a, Q, axis, where=where, method="higher"),
            ops.median(a, axis, where=where, absolute=True),
            ops.mad_std(a, axis, where=where, ignore_nan=True),
            ops.sigma_clip(a, 2.1, axis=axis, where=where),
        ]

    *exact, clipped = jax.jit(lambda *arrays: everything(jax_gpuops, *arrays))(a, where)
    *expected, expected_clip = everything(oracles, a, where)
    assert_matches(exact, expected)
    assert_clips_alike(clipped, expected_clip)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("repeats", [1, 300, 30_000])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.uint64])
def test_no_key_stands_for_what_is_left_out(dtype, repeats):
    largest = np.iinfo(dtype).max
    a = np.tile(np.array([largest, 7, 9], dtype), repeats)
    where = np.tile([True, True, False], repeats)
    assert quantile(a, [0, 1], where=where, method="lower").tolist() == [7, largest]
    assert quantile(a, 1, where=~where, method="lower") == 9
    assert sigma_clip(a, where=where).count == 2 * repeats


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("repeats", [1, 300, 30_000])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_the_magnitude_of_the_most_negative_integer(dtype, repeats):
    limits = np.iinfo(dtype)
    a = np.tile(np.array([limits.min, limits.max, 0], dtype), repeats)
    assert quantile(a, 1, absolute=True) == float(-limits.min)
    discrete = quantile(a, [0, 0.5, 1], absolute=True, method="lower")
    assert_matches(discrete, np.array([0, limits.max, -limits.min], f"u{a.itemsize}"))


@pytest.mark.parametrize(
    "shape", [(2, 500, 12), (2, 70, 4100), (1, 3, 700_004), (2, 9, 3002)], ids=str
)
def test_one_map_for_all_the_frames_of_a_slice(shape):
    a, where = (
        samples.normal(shape, np.int16, scale=999),
        samples.normal((shape[0], 1, shape[2])) > 0,
    )
    a += 500 * where
    check_all(a, (1, 2), where)
    counts, edges = jax_gpuops.histogram(a[0], 7, (-3500, 3500), where=where[0])
    assert counts.tolist() == np.histogram(a[0][:, where[0, 0]], np.asarray(edges))[0].tolist()


@pytest.mark.parametrize("length", [3, 1000, 100_000])
def test_a_slice_with_nothing_left(length):
    a, where = np.full((2, length), -5, np.int16), np.array([[True], [False]])
    assert_matches(median(a, 1, where=where), np.float32([-5, NAN]))
    assert_matches(quantile(a, 0.5, 1, where=where, method="lower"), np.int16([-5, 0]))
    assert_matches(mad_std(a, 1, where=where), np.float32([0, NAN]))
    clipped = sigma_clip(a, axis=1, where=where)
    assert_matches(clipped.mask, np.broadcast_to(~where, a.shape))
    assert_matches((clipped.mean, clipped.count), (np.float32([-5, NAN]), np.array([length, 0])))


@pytest.mark.parametrize("length", [3, 1000, 100_000])
def test_only_a_nan_that_counts_spoils_a_slice(length):
    a = np.ones((2, length), np.float32)
    a[:, 1] = NAN
    where = np.stack([a[0] == 1, np.arange(length) > 0])
    assert_matches(median(a, 1, where=where), np.float32([1, NAN]))
    assert_matches(mad_std(a, 1, where=where), np.float32([0, NAN]))


@given(st.data(), samples.shapes(), st.sampled_from(samples.DTYPES), st.booleans())
def test_any_dtypes_shapes_and_broadcasts(data, shape, dtype, absolute):
    a = data.draw(samples.arrays(dtype, shape))
    own = [n if data.draw(st.booleans()) else 1 for n in shape[data.draw(st.integers(0, a.ndim)) :]]
    options = {"where": data.draw(hnp.arrays(bool, tuple(own))), "absolute": absolute}
    options |= {"axis": data.draw(samples.axes(a.ndim)), "method": "lower" if a.size else "linear"}
    with jax.enable_x64(True):
        assert_matches(nanquantile(a, Q, **options), oracles.nanquantile(a, Q, **options))


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize(
    ("shape", "axis", "flags"),
    [
        ((13, 20, 9), 0, (20, 9)),
        ((100, 37), 0, (100, 37)),
        ((5, 4001), 1, (5, 4001)),
        ((3000, 9), 0, (3000, 1)),
        ((3, 200, 512), None, (200, 512)),
        ((3, 201, 511), None, (201, 511)),
        ((2, 300_000), 1, (300_000,)),
        ((64, 3, 128), (0, 2), (128,)),
        ((20_001, 3), 0, (20_001, 3)),
    ],
    ids=str,
)
def test_each_layout_of_the_flags(shape, axis, flags, dtype):
    a = (samples.normal(shape, scale=2.5) ** 3).clip(-128, 127).astype(dtype)
    check_all(a, axis, samples.normal(flags, seed=1) > -0.5)


def test_a_bad_pixel_map_is_not_expanded():
    frames = jax.ShapeDtypeStruct((16, 1024, 1024), np.uint16)
    good = jax.ShapeDtypeStruct(frames.shape[1:], bool)
    assert temporary_bytes(lambda a, w: median(a, 0, where=w), frames, good) < good.size
    assert temporary_bytes(lambda a, w: median(a, where=w), frames, good) < 0.06 * 2 * frames.size


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"where": np.ones(3)},
            TypeError,
            "where must have dtype bool or an integer .* not float64",
        ),
        ({"where": np.ones(2, bool)}, ValueError, r"where must broadcast to a's shape \(3,\)"),
        ({"where": np.ones((1, 3), bool)}, ValueError, "where must broadcast"),
        ({"where": {True}}, TypeError, "where must be an array"),
        ({"absolute": 1}, TypeError, "absolute must be True or False"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        median(np.ones(3), **options)
