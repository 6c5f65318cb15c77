"""The values that the quantiles and mad_std give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
import samples
from checks import assert_matches, temporary_bytes
from jax_gpuops import (
    export_disabled_checks,
    mad_std,
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from order_oracles import as_meant

NAN, INF = float("nan"), float("inf")
METHODS = ["linear", "lower", "higher", "midpoint", "nearest"]
FRACTIONS = [0, 0.03, 0.5, 0.77, 1]


@pytest.mark.parametrize(
    ("a", "q", "method", "expected"),
    [
        ([1, 2, INF], 0.5, "linear", 2),
        ([1, 2, INF], 0.75, "linear", INF),
        ([-INF, 2], 0.75, "linear", -INF),
        ([INF, INF], 0.3, "linear", INF),
        ([-INF, INF], 0.5, "linear", NAN),
        ([-(2.0**127), 2.0**127], 0.75, "linear", 2.0**126),
        ([10, 20, 30, 40, 50], 0.375, "nearest", 30),
        ([10, 20, 30, 40, 50], 0.125, "nearest", 10),
        ([10, 20, 30, 40, 50], 0.3, "midpoint", 25),
        ([2.0**-149, 3 * 2.0**-149], 0.5, "linear", 2.0**-148),
        ([1, -NAN, 3], 0, "lower", NAN),
        ([], 0.5, "higher", NAN),
        ([1, 2, 3, 4], 0.25, "hazen", 1.5),
        ([1, 2, 3, 4], 0.5, "averaged_inverted_cdf", 2.5),
    ],
)
def test_edges(a, q, method, expected):
    assert_matches(quantile(np.float32(a), q, method=method), np.float32(expected))


@pytest.mark.usefixtures("x64")
def test_float64_does_not_overflow_and_int64_stays_exact():
    assert median(np.array([1.7e308, 1.7e308 / 2])) == 1.7e308 * 0.75
    assert quantile(np.array([-1.6e308, 1.6e308]), 0.75) == pytest.approx(0.8e308, rel=1e-15)
    assert quantile(2**62 + np.arange(5), 0.75, method="lower").item() == 2**62 + 3


def test_ranks_beyond_float32():
    assert median(np.repeat(np.float32([0, 1]), 2**23 + 1)) == 0.5
    assert quantile(np.arange(2**24), 0.999, method="lower") == 16760437
    assert percentile(np.arange(2**24), 99.9, method="lower") == 16760437


def test_nans_of_either_sign_are_ignored():
    a = np.float32([[NAN, 4, -NAN, 2], [NAN] * 4])
    assert_matches(nanmedian(a, 1), np.float32([3, NAN]))
    assert_matches(nanpercentile(a, [0, 100]), np.float32([2, 4]))


@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
@pytest.mark.parametrize("x64", [False, True])
def test_shapes_and_dtypes_are_those_of_jnp(dtype, x64):
    with jax.enable_x64(x64):
        a = np.zeros((2, 3, 4), dtype)
        for q, axis, keepdims in (
            (0.5, None, True),
            (np.ones(1), (0, -1), False),
            (np.ones(3), 1, True),
        ):
            ours, theirs = (
                jax.eval_shape(lambda a, f=f, q=q, x=axis, k=keepdims: f(a, q, x, keepdims=k), a)
                for f in (quantile, jnp.quantile)
            )
            is_wider = x64 and dtype in (np.int32, np.uint32)
            assert (ours.shape, ours.dtype) == (theirs.shape, float if is_wider else theirs.dtype)


@st.composite
def reductions(draw):
    a = draw(samples.arrays(draw(st.sampled_from(samples.DTYPES)), draw(samples.shapes())))
    flags = {"keepdims": draw(st.booleans()), "ignore_nan": draw(st.booleans())}
    return a, {"axis": draw(samples.axes(a.ndim)), **flags}


@settings(max_examples=150)
@given(
    reductions(), st.floats(0, 1) | st.lists(st.floats(0, 1), max_size=3), st.sampled_from(METHODS)
)
def test_any_dtypes_shapes_and_bits(reduction, q, method):
    a, options = reduction
    method = method if a.size else "linear"
    expected = oracles.quantile(a, q, method=method, **options)
    with jax.enable_x64(True):
        op = nanquantile if options.pop("ignore_nan") else quantile
        assert_matches(op(a, q, method=method, **options), expected)


@given(reductions())
def test_mad_std_of_any_dtypes_shapes_and_bits(reduction):
    a, options = reduction
    with jax.enable_x64(True):
        assert_matches(mad_std(a, **options), oracles.mad_std(a, **options))


def check_all(a, axis=None, q=FRACTIONS):
    actual = jax.jit(
        lambda a: [nanquantile(a, q, axis), nanmedian(a, axis), mad_std(a, axis, ignore_nan=True)]
    )(a)
    expected = [oracles.nanquantile(a, each, axis) for each in (q, 0.5)]
    assert_matches(actual, [*expected, oracles.mad_std(a, axis, ignore_nan=True)])


@pytest.mark.exhaustive
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", samples.LENGTHS)
def test_each_length_along_each_axis(length, dtype):
    a = samples.normal((length, 3 if length > 16385 else 19), dtype)
    a[::7, 1] = NAN
    check_all(a, 0)
    check_all(a.T.copy(), 1)


@pytest.mark.gpu
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("length", "dtype"), [(2, "float32"), (3, "float64"), (4, "int16"), (7, "float32")]
)
def test_threads_that_take_several_tiny_slices(length, dtype):
    """They do so from 2^21 slices on."""
    a = samples.normal((2**20 + 77, length, 5), scale=99).astype(dtype)
    if a.dtype.kind == "f":
        a[::1001, 0] = NAN
    assert_matches(quantile(a, 0.7, axis=1, method="lower"), np.quantile(a, 0.7, 1, method="lower"))


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_any_bits_at_each_scale(dtype):
    bits = np.random.default_rng(0).permutation(samples.any_bits(dtype, 300_000))
    for length in (21, 3001, 300_001):
        check_all(np.resize(bits, length))


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", [1000, 2**20 + 2])
@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_difficult_data(name, length):
    check_all(samples.distributed(name, length))


@pytest.mark.parametrize("length", [20_011, 70_001])
def test_difficult_data_in_strided_slices(length):
    """These slices are bracketed from the smallest samples."""
    check_all(samples.distributed_columns(length), 0)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize("length", [150, 700, 6000, 17_001])
def test_a_few_quantiles_of_difficult_slices(length, dtype):
    with np.errstate(all="ignore"):
        columns = samples.distributed_columns(length)
        a = np.hstack([columns, np.maximum(columns, 0), 1e5 * columns]).astype(dtype)
    where = samples.normal(a.shape, seed=1) > -1
    for q in [0.5], [0, 0.25], [0.999, 0.5, 0.75, 1]:
        assert_matches(nanquantile(a, q, 0), oracles.nanquantile(a, q, 0))
        expected = oracles.quantile(a, q, 0, where=where)
        assert_matches(quantile(a, q, 0, where=where), expected)
        assert_matches(quantile(a.T, q, 1, where=where.T), expected)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3100, 2203), 0),
        ((75, 17_001), 1),
        ((70, 17_001, 2), 1),
        ((400_001, 5), 0),
        ((9, 800_001), 1),
    ],
)
def test_a_few_quantiles_of_enough_long_slices_to_fill_a_gpu(shape, axis):
    columns = samples.distributed_columns(shape[axis])
    others = (*shape[:axis], *shape[axis + 1 :])
    kinds = np.arange(np.prod(others)).reshape(others) % columns.shape[1]
    a = np.moveaxis(columns[:, kinds], 0, axis)
    for q in [0.5], np.linspace(0, 1, 8).tolist():
        assert_matches(nanquantile(a, q, axis), oracles.nanquantile(columns, q, 0)[:, kinds])


def test_a_sample_that_misleads():
    """Only a few elements are numbers, so the sample holds too few of them to bracket anything."""
    a = np.full(2**20, NAN, np.float32)
    a[5::100_000] = samples.normal(11)
    check_all(a)


@pytest.mark.parametrize("between", [0, 1, 3])
def test_ranks_beside_heavy_ties(between):
    """A bracket ends in two huge groups of ties, and the ranks fall on each side of each edge."""
    ties = 2**19
    a = np.concatenate([np.zeros(ties), 1 + np.arange(between), np.full(ties, 5)])
    a = np.random.default_rng(0).permutation(a.astype(np.float32))
    check_all(a, q=(ties + np.arange(-2, between + 1, 0.5)) / (len(a) - 1))


@pytest.mark.vectorized
@pytest.mark.parametrize("count", [3, 12, 13, 17, 101, 600, 3100])
@pytest.mark.parametrize("length", [77, 5001, 2**19 + 3])
def test_many_quantiles(length, count):
    """In any order, and with repeats. These counts reach each way of finding them."""
    q = np.random.default_rng(0).integers(0, 2001, count) / 2000
    names = "normal", "few values", "mostly NaN"
    a = np.stack([samples.distributed(name, length) for name in names])
    assert_matches(nanquantile(a, q, 1), oracles.nanquantile(a, q, 1))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("count", [40, 1000])
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_many_quantiles_of_any_bits(dtype, count):
    """XLA sorts for the larger count, from keys that Python makes."""
    a = np.resize(np.random.default_rng(0).permutation(samples.any_bits(dtype, 70_000)), 70_001)
    q = np.linspace(0, 1, count)
    for options in {}, {"absolute": True, "where": samples.normal(len(a)) > -1}:
        actual = nanquantile(a, q, method="nearest", **options)
        assert_matches(actual, oracles.nanquantile(a, q, method="nearest", **options))


def test_sorting_serves_any_axes_under_vmap():
    a, q = samples.normal((2, 9, 3, 11)), np.linspace(0, 1, 4000)
    where = samples.normal(11) > -1
    actual = jax.vmap(lambda a: quantile(a, q, (0, 2), where=where), out_axes=1)(a)
    assert_matches(actual, oracles.quantile(a, q, (1, 3), where=where))


def test_many_quantiles_of_long_interleaved_slices():
    """XLA transposes these."""
    a, q = samples.normal((150, 2, 120, 3, 1)), np.linspace(0, 1, 13)
    where, weights = samples.normal((120, 1, 1)) > -1, abs(samples.normal(a.shape, seed=1))
    actual = jax.vmap(lambda a: quantile(a, q, (0, 1), where=where), in_axes=1, out_axes=1)(a)
    assert_matches(actual, oracles.quantile(a, q, (0, 2), where=where))
    options = {"method": "inverted_cdf", "weights": np.rint(9 * weights).astype(int)}
    assert_matches(quantile(a, q, (0, 2), **options), np.quantile(a, q, (0, 2), **options))
    by_op, by_sort = (
        jax.grad(lambda a, of=of: of(a, np.float32([0, 1] * 7), (0, 2)).sum())(a)
        for of in (quantile, jnp.quantile)
    )
    assert_matches(by_op, np.asarray(by_sort))


@pytest.mark.parametrize("shape", [(5, 3, 7), (30, 3, 41), (401, 3, 701)], ids=str)
def test_axes_that_are_not_adjacent(shape):
    check_all(samples.normal(shape), (0, 2))


@pytest.mark.parametrize("shape", [(70_000, 5), (70_000, 67), (300, 17_000), (70, 2**18)], ids=str)
def test_many_slices(shape):
    a = samples.normal(shape)
    expected = np.median(a.astype(np.float64), 1).astype(np.float32)
    assert_matches([median(a, 1), median(a.T.copy(), 0)], [expected] * 2)


def test_a_traced_q():
    def traced(a, q, **options):
        return jax.jit(lambda a, q: quantile(a, q, **options))(a, np.float32(q)).tolist()

    a = np.arange(5)
    np.testing.assert_array_equal(traced(a, [0.125, 1.5, -1, NAN]), [0.5, NAN, NAN, NAN])
    assert traced(a, [-1, 1.5], method="lower") == [0, 4]
    assert jax.jit(lambda q: quantile(a, [q, 1.0]))(0).tolist() == [0, 4]


@pytest.mark.parametrize("length", [11, 1001, 100_001])
@pytest.mark.parametrize("method", ["lower", "higher", "midpoint"])
def test_jit_does_not_change_a_rank(method, length):
    a = np.arange(length, dtype=np.float32)
    for op, peer, top in (quantile, np.quantile, 1), (percentile, np.percentile, 100):
        q = [
            float(f"{top * each / 1000:.3f}") for each in range(0, 1001, 37 if length > 2000 else 1)
        ]
        q += [0.9 * top]

        def ranks(q, op=op):
            return op(a, q, method=method)

        expected = peer(a, q, method=method).astype(np.float32)
        assert_matches(
            [ranks(q), ranks(np.float32(q)), jax.jit(ranks)(np.float32(q))], [expected] * 3
        )


def test_a_float32_q_is_read_as_a_decimal_of_up_to_six_digits():
    assert jax.jit(lambda q: quantile(np.arange(11.0), q, method="lower"))(0.9) == 9
    random = np.random.default_rng(0)
    digits = zip(random.integers(1, 10**6, 500), random.integers(6, 20, 500), strict=True)
    decimals = [float(f"{whole}e-{places}") for whole, places in digits]
    others = random.random(500, np.float32)
    assert 0 < (as_meant(others) != others).mean() < 0.2
    with jax.enable_x64(True):
        # Between 0 and 1, a quantile is its q.
        ends = np.array([0.0, 1.0])
        for op in quantile, jax.jit(quantile):
            assert op(ends, np.float32(decimals)).tolist() == decimals
            assert_matches(op(ends, others), as_meant(others))
        listed = jax.jit(lambda q: quantile(ends, [q, 0.25]))(np.float32(0.9))
        assert listed.tolist() == quantile(ends, [np.float32(0.9), 0.25]).tolist() == [0.9, 0.25]


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**26,), None), ((16, 2**22), 0), ((2**20, 64), 0), ((64, 2**20), 1)]
)
def test_temporary_memory(shape, axis):
    a = jax.ShapeDtypeStruct(shape, np.float32)
    assert temporary_bytes(lambda a: median(a, axis), a) <= 0.05 * 4 * a.size


def test_export_with_symbolic_shapes():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    export = jax.export.export(jax.jit(median), disabled_checks=export_disabled_checks())
    a = samples.normal((9000, 3))
    assert_matches(export(shape).call(a), oracles.median(a))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: quantile(a, 1.5), ValueError, "q must lie between 0 and 1, but is 1.5"),
        (lambda a: quantile(a, jnp.array([0, NAN])), ValueError, "between 0 and 1"),
        (lambda a: percentile(a, -1), ValueError, "between 0 and 100"),
        (lambda a: quantile(a, "half"), TypeError, "q must have dtype"),
        (lambda a: quantile(a, 0, method="mean"), ValueError, "method must be one of 'linear'"),
        (lambda a: quantile(a[:0], 0, method="lower"), ValueError, "a has empty slices"),
        (lambda a: median(a, 1), ValueError, "axis 1 is out of range"),
        (lambda a: mad_std(a > 0), TypeError, "a must have dtype"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.arange(3))


@pytest.mark.large
def test_more_than_2_to_the_32_elements():
    a = np.full(2**32 + 8, 9, np.int8)
    a[: 2**31 + 4] = 2
    assert median(a) == 5.5
