"""kernels.reduction, beside NumPy's."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import samples
from checks import assert_matches
from jax_gpuops import kernels, testing
from user_kernels import count_above, run

summary = kernels.reduction(
    "summary",
    "T x -> T total, T low, T high, bool some, bool every",
    "total = low = high = x; some = x > 2; every = x > -2;",
    combine=["sum", "min", "max", "any", "all"],
)


def summarized(x, **options):
    wide = x.astype(np.float64) if x.dtype in samples.FLOATS else x
    limits = (
        (-np.inf, np.inf)
        if x.dtype in samples.FLOATS
        else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    numbers = (
        wide.sum(**options),
        wide.min(initial=limits[1], **options),
        wide.max(initial=limits[0], **options),
    )
    return (
        *(own.astype(x.dtype) for own in numbers),
        (wide > 2).any(**options),
        (wide > -2).all(**options),
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint16, jnp.bfloat16, np.float32, np.int64, np.float64]
)
def test_each_way_to_combine(x64, dtype):
    x = samples.normal((301, 1027), scale=1.2).round().astype(int).astype(dtype)
    for axis in None, 0, 1:
        assert_matches(run(summary, x, axis=axis), summarized(x, axis=axis))


@pytest.mark.parametrize(
    "shape",
    [(3, 4, 5, 6), (1, 70, 1, 33), (17, 2, 300, 3), (5, 0, 3, 2), (2, 4096, 2, 64)],
    ids=str,
)
def test_any_axes(shape):
    x = samples.normal(shape).round()
    for count in range(5):
        for axis in itertools.combinations(range(4), count):
            options = {"axis": axis, "keepdims": count % 2 == 1}
            assert_matches(summary(x, **options), summarized(x, **options))


@pytest.mark.parametrize(
    "shape", [(2**21 + 3,), (3, 2**19 + 1), (2**19 + 1, 3), (2**15, 65)], ids=str
)
def test_long_slices_with_a_broadcast_operand(shape):
    x, limit = samples.normal(shape), samples.normal(shape[-1:], seed=1)
    for axis in None, 0, -1:
        assert_matches(count_above(x, limit, axis=axis), (x > limit).sum(axis))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_short_and_odd_rows(dtype):
    moments = kernels.reduction(
        "moments",
        "T x -> int32 n, int32 sums[2]",
        "n = x > 0; sums[0] = x; sums[1] = x * x;",
        combine="sum",
    )
    shapes = [(1, 4099, 3), (2, 2049, 6), (3, 1025, 15), (5, 37, 67), (2, 3, 4101)]
    shapes += [(4, 2049, 2), (3, 1025, 4), (47, 9, 15)]
    for shape in shapes:
        x = samples.normal(shape, scale=9).round().astype(int)
        for axis in 0, 1, 2, (0, 2):
            expected = (x > 0).sum(axis), np.stack([x.sum(axis), (x * x).sum(axis)], -1)
            assert_matches(moments(x.astype(dtype), axis=axis), tuple(map(np.int32, expected)))


@pytest.mark.vectorized
def test_nan_wins_a_minimum_and_a_maximum():
    x = samples.normal((3, 5000))
    x[0, 0] = x[1, -1] = np.nan
    assert_matches(summary(x, axis=1)[1:3], (x.min(1), x.max(1)))


def test_a_float_sum_is_accurate_and_the_same_on_every_run():
    x = samples.normal(2**23) + 1
    totals = {summary(jnp.array(x))[0].item() for _ in range(5)}
    assert len(totals) == 1
    np.testing.assert_allclose(totals.pop(), x.sum(dtype=float), 1e-6)
    assert summary(np.ones(4096, jnp.bfloat16))[0] == 4096


def test_an_expression_with_an_identity():
    own = kernels.reduction(
        "own",
        "int32 x, complex64 z -> int32 divisor, uint32 bits, complex64 product",
        "divisor = x; bits = x; product = z;",
        combine=["gcd(a, b)", "a & b", "a * b"],
        identity=[0, "~0u", 1],
        preamble="int gcd(int a, int b) { while (b) { int r = a % b; a = b; b = r; } return a; }",
    )
    x = np.int32([[12, 28, 44] * 3001, [7, 7, 14] * 3001])
    assert_matches(
        run(own, x, 1j, axis=1), (np.int32([4, 7]), np.uint32([12, 6]), np.complex64([-1j] * 2))
    )
    assert_matches(own(x[:0], 1j), (np.int32(0), np.uint32(2**32 - 1), np.complex64(1)))


def test_operands_with_core_dimensions():
    longest = kernels.reduction(
        "longest",
        "T v[n] -> T square",
        "for (int i = 0; i < n; ++i) square += v[i] * v[i];",
        combine="max",
    )
    v = samples.normal((40, 700, 3), scale=9).round()
    for axis in None, 0, -1:
        assert_matches(run(longest, v, axis=axis), (v * v).sum(-1).max(axis))


def test_a_scalar_and_a_mapped_axis():
    assert count_above(3, 1) == 1
    x = samples.normal((4, 5, 6))
    assert_matches(jax.vmap(lambda x: count_above(x, 0, axis=0), 1)(x), (x > 0).sum(0))


@pytest.mark.large
def test_more_than_2_to_the_32_elements():
    x = jnp.zeros((2**16 + 1, 2**16), np.int8).at[-1, -2:].set(7)
    assert count_above(x, 1) == 2
    assert count_above(x, 1, axis=0)[-3:].tolist() == [0, 1, 1]


argmax = kernels.reduction(
    "argmax",
    "T x, int32 i -> T best, int32 at",
    "best = x; at = i;",
    merge="if (b.best > a.best || (b.best == a.best && b.at < a.at)) a = b;",
    identity=["-INFINITY", 2**31 - 1],
)
moments = kernels.reduction(
    "moments",
    "T x[k] -> int32 n, T mean[k], T squares[k, k]",
    "n = 1; for (int i = 0; i < k; ++i) mean[i] = x[i];",
    merge="""
    if (b.n == 0) return;
    const T share = T(b.n) / (a.n + b.n);
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) {
        const T apart = (b.mean[i] - a.mean[i]) * (b.mean[j] - a.mean[j]);
        a.squares[i][j] += b.squares[i][j] + a.n * share * apart;
      }
    }
    for (int i = 0; i < k; ++i) a.mean[i] += share * (b.mean[i] - a.mean[i]);
    a.n += b.n;""",
    identity=0,
)


def moments_of(x, axis):
    x, axes = x.astype(float), tuple(range(x.ndim - 1)) if axis is None else axis
    away = x - x.mean(axes, keepdims=True)
    squares = (away[..., None] * away[..., None, :]).sum(axes)
    return np.ones(x.shape[:-1], int).sum(axes), x.mean(axes), squares


@pytest.mark.parametrize("shape", [(3, 300007), (70001, 5), (300, 1028)], ids=str)
def test_results_that_combine_together(shape):
    x = samples.normal(shape, scale=3).round()
    for axis in 0, 1:
        i = np.expand_dims(np.arange(shape[axis], dtype="i4"), 1 - axis)
        assert_matches(run(argmax, x, i, axis=axis), (x.max(axis), x.argmax(axis)))


@pytest.mark.parametrize("k", [1, 5])
def test_welfords_moments_of_vectors(k):
    x = 100 + samples.normal((130, 700, k))
    for axis in None, 0, 1:
        for own, expected in zip(run(moments, x, axis=axis), moments_of(x, axis), strict=True):
            np.testing.assert_allclose(own, expected, 0, 1e-4 * abs(expected).max())


def test_array_results_combine_by_element():
    tally = kernels.reduction(
        "tally",
        "uint8 i, T x -> int32 counts[bins], T highest[2], bool seen[bins]",
        "counts[i % bins] = seen[i % bins] = 1; highest[0] = x; highest[1] = -x;",
        combine=["sum", "max", "any"],
        static={"bins": int},
    )
    x = samples.normal((3, 50001), jnp.bfloat16)
    i = np.ma.masked_less((9 * abs(x)).astype("u1"), 2)
    counts = np.stack([np.bincount(row.compressed() % 40, minlength=40) for row in i])
    highest = np.stack([x.max(1), (-x).max(1)], 1)
    assert_matches(run(tally, i, x, axis=1, bins=40), (counts, highest, counts > 0))
    with pytest.raises(ValueError, match=r"402 elements for each slice, but .* up to 256"):
        tally(i, x, bins=200)


@pytest.mark.sharded
@pytest.mark.parametrize("axis", [None, 0])
def test_joint_and_array_results_keep_the_contract(axis):
    contexts = ["vmap", "Auto mesh", "Explicit mesh", "uneven shards", "sharded export"]
    x = samples.normal((16, 24, 4))
    options = {"contexts": contexts, "rtol": 1e-4, "exchanged": 21 * 24 * 4}
    assert testing.check_op(moments, moments_of, x, axis=axis, **options)
