"""The values that the median, rank and percentile filters give."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import jax_gpuops
import oracles
import samples
from checks import assert_matches, assert_same_bits, temporary_bytes
from jax_gpuops import median_filter, percentile_filter, rank_filter
from jax_gpuops._core.boundary import MODES
from jax_gpuops._testing.programs import kernel_inputs

pytestmark = pytest.mark.usefixtures("x64")
NAN = float("nan")
each_mode = pytest.mark.parametrize("mode", MODES)
# On both sides of each switch between kernels.
WINDOWS = [(1, 2), (2, 2), (3, 1), (3, 3), (2, 4), (1, 11), (4, 4), (3, 7), (5, 5), (4, 8), (3, 11)]
WINDOWS += [(7, 7), (9, 9), (8, 16), (12, 11), (15, 15), (1, 101), (40, 1)]


def both(name, x, *arguments, **options):
    """The op's result, and the oracle's."""
    return [getattr(module, name)(x, *arguments, **options) for module in (jax_gpuops, oracles)]


def test_known_results():
    x = np.float32([1, 9, 2, 8, 3])
    assert median_filter(x, 2).tolist() == [1, 9, 9, 8, 8]
    assert median_filter(x, 4, mode="wrap").tolist() == [8, 3, 8, 8, 3]
    assert median_filter(x[:3], 7).tolist() == [2, 2, 2]
    assert rank_filter(x, -1, 3, mode="constant", cval=20).tolist() == [20, 9, 9, 8, 20]
    gap = np.float32([1, NAN, 2, NAN, NAN, NAN, 3])
    np.testing.assert_array_equal(median_filter(gap, 3), [NAN] * 7)
    np.testing.assert_array_equal(median_filter(gap, 3, ignore_nan=True), [1, 1.5, 2, 2, NAN, 3, 3])


@pytest.mark.parametrize("ours", [jax_gpuops, oracles], ids=["op", "oracle"])
@each_mode
def test_scipy_agrees(ours, mode):
    x = samples.normal((7, 2, 9), scale=9)
    choices = [("median_filter",), *(("rank_filter", rank) for rank in (0, 1, -2, -1))]
    choices += [("percentile_filter", each) for each in (0, 10, 33.4, 100, -20)]
    windows = [(3, (0, 2)), ((4, 5), (0, 2)), ((1, 2, 8), None), (6, 0), ((12, 15), (0, -1))]
    for (name, *choice), (size, axes) in itertools.product(choices, windows):
        options = {"mode": mode, "cval": 0.3, "axes": axes}
        expected = getattr(ndimage, name)(x, *choice, size, **options)
        assert_same_bits(
            jax.numpy.asarray(getattr(ours, name)(x, *choice, size, **options)), expected
        )


@pytest.mark.parametrize("mode", ["grid-constant", "grid-wrap", "grid-mirror"])
def test_scipys_other_names_for_the_modes(mode):
    x = samples.normal(9)
    assert_matches(median_filter(x, 5, mode=mode), ndimage.median_filter(x, 5, mode=mode))


@pytest.mark.parametrize("dtype", [bool, np.float32, np.float64, *samples.INTEGERS], ids=str)
def test_scipy_agrees_on_its_dtypes(dtype):
    x = (abs(samples.normal((40, 70), scale=30)) - 9).clip(0).astype(dtype)
    options = {"mode": "constant", "cval": 1 if dtype is bool else 7.9}
    for size in 3, (6, 7):
        assert_same_bits(
            median_filter(x, size, **options), ndimage.median_filter(x, size, **options)
        )


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("size", WINDOWS, ids=str)
def test_every_kernel(size, dtype):
    """Some tiles lie inside and some at each edge. Some hold NaN, and some windows nothing else."""
    x, area = samples.normal((75, 203), dtype, scale=30), size[0] * size[1]
    mode = MODES[area % len(MODES)]
    assert_matches(*both("median_filter", x, size, mode=mode))
    if dtype != np.int8:
        x[40::9, 70:150:23] = x[:9, 150:] = NAN
        for percentile in 0, 50, 100:
            assert_matches(*both("percentile_filter", x, percentile, size, ignore_nan=True))
    for rank in {0, area // 5, area // 2, area - 1}:
        assert_matches(*both("rank_filter", x, rank, size, mode=mode))


@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8, ids=str)
def test_any_bits(dtype):
    x = np.resize(np.random.default_rng(0).permutation(samples.any_bits(dtype, 999)), (40, 70))
    x[:2] = np.resize(samples.special_values(dtype), (2, 70))
    for percentile, size in (50, 3), (30, (2, 3)), (70, 6), (0, 3), (100, 3):
        for ignore_nan in {False, dtype.kind not in "iu"}:
            assert_matches(*both("percentile_filter", x, percentile, size, ignore_nan=ignore_nan))


def test_negative_zero_sorts_first():
    x = np.float32([0.0, -0.0, 0.0])
    assert np.signbit(np.asarray(rank_filter(x, 0, 3))).all()
    assert not np.signbit(np.asarray(median_filter(x, 3))).any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("size", [(1, 2), 2, 3, (1, 32), 5, (6, 7), 13, (47, 46)], ids=str)
def test_ignoring_nan_gives_numpys_nanmedian(size, dtype):
    x = samples.normal((24, 70), dtype)
    x[:12, 30:][samples.normal((12, 40), seed=1) > 0] = NAN
    x[20, 3:5] = -np.inf, np.inf
    expected = ndimage.generic_filter(x.astype(float), np.nanmedian, size).astype(dtype)
    assert_matches(median_filter(x, size, ignore_nan=True), expected)


@pytest.mark.parametrize("dtype", samples.FLOATS + samples.FLOAT8, ids=str)
def test_the_mean_of_two_middles_is_rounded_once(dtype):
    assert median_filter(np.array([2, NAN, 10], dtype), 3, ignore_nan=True)[1] == 6
    x = samples.any_bits(dtype, 3000)[:: 1 + 16 * (dtype.itemsize == 2)]
    for size in 2, 34:
        assert_matches(*both("median_filter", x, size, ignore_nan=True))


@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_hard_data(name):
    x = samples.distributed(name, 70 * 90)
    assert_matches(*both("median_filter", x, 101, ignore_nan=True))
    assert_matches(*both("median_filter", x.reshape(70, 90), 13, ignore_nan=True))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((70, 140, 3), (0, 1)),
        ((2, 70, 2, 140), (1, 3)),
        ((2, 3, 70, 140), (2, 3)),
        ((500, 4, 5), (1, 2)),
        ((3000, 3), (0,)),
        ((3000, 3), (1,)),
        ((3, 20, 9, 70), (1,)),
        ((9000, 1), (0,)),
        ((2, 1, 3, 1, 2, 9, 2, 8), (2, 7)),
    ],
    ids=str,
)
def test_any_layout_takes_one_launch(shape, axes):
    x = samples.normal(shape, np.int16, scale=999)
    for rank, size in (0, 6), (4, 3), (2, 4), (20, 7):
        size = size if len(axes) == 2 else size * size
        assert_matches(*both("rank_filter", x, rank, size, axes=axes, mode="mirror"))
    compiled = jax.jit(lambda x: median_filter(x, 5, axes=axes)).lower(x).compile()
    assert kernel_inputs(compiled) == [x.size]
    assert compiled.memory_analysis().temp_size_in_bytes < 2**10


@given(st.data(), st.sampled_from(samples.DTYPES), st.sampled_from(MODES), st.booleans())
def test_small_arrays_and_windows_larger_than_them(data, dtype, mode, ignore_nan):
    x = data.draw(samples.arrays(dtype, data.draw(samples.shapes(1))))
    axes = sorted(data.draw(st.sets(st.integers(0, x.ndim - 1), max_size=3)))
    longest = 23 if len(axes) < 3 else 7
    size, percentile = (
        [data.draw(st.integers(1, longest)) for _ in axes],
        data.draw(st.floats(0, 100)),
    )
    options = {"mode": mode, "cval": 2, "axes": axes, "ignore_nan": ignore_nan}
    assert_matches(*both("percentile_filter", x, percentile, size, **options))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((50, 70), (46, 46)),
        ((20, 40), (101, 101)),
        ((9, 33), (181, 181)),
        ((700,), (10_001,)),
        ((300,), (2**15,)),
        ((90, 3), (2**14, 2)),
        ((5, 6, 7), (32, 32, 32)),
    ],
    ids=str,
)
def test_the_largest_windows(shape, size, dtype):
    x = abs(samples.normal(shape, scale=50)).astype(dtype)
    for percentile in 0, 40:
        assert_matches(*both("percentile_filter", x, percentile, size, mode="nearest"))


@pytest.mark.parametrize(
    ("shape", "size"), [((700, 900), (61, 61)), ((400_000,), (10_001,))], ids=str
)
def test_many_large_tiles(shape, size):
    x = samples.normal(shape)
    result = np.asarray(median_filter(x, size))
    extended = np.pad(x, [(n // 2, n // 2) for n in size], "symmetric")
    for place in np.random.default_rng(0).integers(0, shape, (300, x.ndim)):
        window = extended[tuple(map(slice, place, place + size))]
        assert result[tuple(place)] == np.median(window)


@each_mode
def test_small_medians_of_random_layouts(mode):
    rng = np.random.default_rng(MODES.index(mode))
    for dtype, size in itertools.product(["float32", "int16", "uint8"], [3, 5, 7]):
        x = samples.normal(samples.random_shape(rng, 12), dtype, scale=30)
        for count in 1, 2:
            axes = sorted(rng.choice(x.ndim, count, replace=False).tolist())
            options = {"mode": mode, "cval": 7, "axes": axes}
            assert_matches(*both("median_filter", x, size, **options))


def test_the_temporary_memory_does_not_grow_with_the_image():
    def needed(side, size, derive=lambda f: f):
        function = derive(lambda x: median_filter(x, size)[0, 0])
        image = jax.ShapeDtypeStruct((side, side), np.float32)
        return temporary_bytes(function, image) - 4 * side**2

    assert needed(4096, 45) < 2**10
    assert needed(4096, 101) == needed(8192, 101) < 2**26
    assert needed(4096, 45, jax.grad) == needed(4096, 3, jax.grad)


@pytest.mark.large
def test_more_than_2_to_the_31_elements():
    x = jax.numpy.zeros((2**16 + 1, 2**15), np.uint8).at[-2:, -2:].set(9)
    for size in 3, (1, 3):
        result = median_filter(x, size)
        assert_matches(result[-5:, -5:], oracles.median_filter(np.asarray(x[-5:, -5:]), size))


def test_a_window_of_one_changes_nothing():
    x = samples.special_values(np.dtype(np.float32))
    assert_same_bits(median_filter(x, 1), x)
    assert median_filter(np.float32(3), 5) == 3


def test_a_cval_keeps_all_its_bits():
    x, cval = np.zeros(1, np.int64), 2**62 + 1

    def beyond(cval):
        return median_filter(x, 3, mode="constant", cval=cval)

    assert beyond(cval).tolist() == jax.jit(beyond)(np.uint64(cval)).tolist() == [cval]


def test_a_cval_for_each_mapped_element():
    x, fills = samples.normal((5, 6)), np.float32([-9, 0, NAN])
    for axes in 0, 1, None:

        def filtered(cval, op=median_filter, axes=axes):
            return op(x, 5, mode="constant", cval=cval, axes=axes)

        expected = np.stack([filtered(fill, oracles.median_filter) for fill in fills])
        assert_matches(jax.vmap(filtered)(fills), expected)


X = np.ones((3, 4, 5), np.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: median_filter(X[..., None], 3), ValueError, "up to 3 axes, not 4; name them"),
        (lambda: median_filter(X, (3, 3)), ValueError, "one value for each of 3 axes"),
        (lambda: median_filter(X, 0), ValueError, "size must be at least 1"),
        (lambda: median_filter(X, 3.0), TypeError, "size must be an integer or a sequence"),
        (lambda: median_filter(X[0], 182), ValueError, "up to 32768 elements, such as 181 × 181"),
        (lambda: median_filter(X, 3, axes=3), ValueError, "axes 3 is out of range"),
        (lambda: median_filter(X, 3, axes=(0, -3)), ValueError, "names a dimension twice"),
        (lambda: median_filter(X, (3, 5), axes=(1, 0)), ValueError, "must be in rising order"),
        (lambda: median_filter(X[0], 3, mode="edge"), ValueError, "mode must be one of"),
        (lambda: median_filter(X[0], 3, mode="constant", cval=-1), ValueError, "holds 0 to 255"),
        (lambda: median_filter(X[0] * 1j, 3), TypeError, "input must have dtype"),
        (lambda: median_filter(X), TypeError, "either a size or a footprint"),
        (lambda: median_filter(X, 3, X), TypeError, "either a size or a footprint"),
        (lambda: median_filter(X, footprint=X[0]), ValueError, "a dimension for each of 3 axes"),
        (lambda: median_filter(X, footprint=0 * X), ValueError, "an element that is not 0"),
        (lambda: jax.jit(lambda f: median_filter(X, None, f))(X), TypeError, "while tracing"),
        (lambda: median_filter(X, 4, origin=2), ValueError, "origin must lie from"),
        (lambda: median_filter(X, 3, mode=["wrap"]), ValueError, "one value for each of 3 axes"),
        (lambda: median_filter(X, 3, where=X[:2]), ValueError, "where must broadcast"),
        (lambda: median_filter(X[0], 3, ignore_nan=1), TypeError, "must be True or False"),
        (lambda: rank_filter(X[0], 9, 3), ValueError, "rank 9 is out of range for a window of 9"),
        (lambda: rank_filter(X[0], -10, 3), ValueError, "rank -10 is out of range"),
        (lambda: percentile_filter(X[0], 101, 3), ValueError, "between -100 and 100, not 101"),
        (lambda: percentile_filter(X[0], NAN, 3), ValueError, "between -100 and 100, not nan"),
        (lambda: jax.jit(lambda p: percentile_filter(X[0], p, 3))(9), TypeError, "while tracing"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
