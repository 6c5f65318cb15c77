"""The values of the segment ops, beside exact sums and `jax.ops`."""

import fractions
import itertools

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_gpuops
import oracles
import samples
from checks import assert_matches, assert_same_bits, comparable, temporary_bytes
from jax_gpuops import segment_max, segment_mean, segment_min, segment_sum

# Rows, columns and segments, chosen to reach each kernel and each of its ways.
SHAPES = {
    "few segments": (70_001, 1, 16),
    "segments that fill shared memory": (50_000, 1, 3000),
    "many segments": (150_003, 1, 40_000),
    "few columns": (9001, 3, 50),
    "few columns of many segments": (30_000, 5, 20_000),
    "wide, few segments": (3001, 130, 7),
    "wide": (3000, 128, 300),
    "wide and long": (9000, 16, 300),
    "wide and odd": (1999, 67, 90),
    "very wide": (150, 9000, 4),
}
IDS = {
    "shuffled": lambda rng, rows, count: rng.integers(-1, count + 1, rows),
    "sorted": lambda rng, rows, count: np.sort(rng.integers(0, count, rows)),
    "constant": lambda rng, rows, count: np.full(rows, count - 1),
    "Zipf": lambda rng, rows, count: rng.zipf(1.3, rows) % count,
}


def arguments(shape, kind="shuffled", dtype=np.float32, scale=1):
    rows, columns, count = SHAPES[shape]
    ids = IDS[kind](np.random.default_rng(0), rows, count).astype(np.int32)
    return samples.normal((rows, columns), dtype, scale=scale), ids, count


def test_known_sums():
    def total(data, ids, dtype=np.float32):
        return segment_sum(np.array(data, dtype), np.array(ids))

    assert total([1] * 10_000, [0] * 10_000, jnp.bfloat16).tolist() == [9984]
    assert_matches(total([1e30, 1e-30, 2e-30], [0, 1, 1]), np.float32([1e30, 3e-30]))
    assert_matches(total([np.inf, 1, -np.inf, 2], [0, 0, 0, 1]), np.float32([np.nan, 2]))
    assert_matches(total([np.inf, 3e38, -np.inf, 2], [0, 0, 1, 1]), np.float32([np.inf, -np.inf]))
    assert_matches(total([3e38, 3e38, -3e38], [0, 0, 0]), np.float32([3e38]))
    assert_matches(total([3e38, 3e38], [0, 0]), np.float32([np.inf]))
    assert_same_bits(total([1e-45, 1e-45, -0.0], [0, 0, 1]), np.float32([3e-45, 0]))
    assert_matches(total([2**24, 1, 2**-20], [0, 0, 0]), np.float32([2**24 + 2]))
    assert_matches(segment_mean(np.float32([3e38, 3e38]), [1, 1]), np.float32([np.nan, 3e38]))


@pytest.mark.vectorized
@pytest.mark.parametrize(("shape", "kind"), list(itertools.product(SHAPES, IDS)))
def test_every_kernel(shape, kind):
    data, ids, count = arguments(shape, kind)
    assert_same_bits(segment_sum(data, ids, count), oracles.segment_sum(data, ids, count))
    assert_matches(segment_max(data, ids, count), oracles.segment_max(data, ids, count))


@pytest.mark.parametrize("shape", ["few columns", "few columns of many segments", "wide and odd"])
@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8[1:], ids=str)
def test_every_dtype(x64, shape, dtype):
    data, ids, count = arguments(shape, "Zipf", dtype, 1 if dtype.kind in "fV" else 40)
    assert_matches(segment_sum(data, ids, count), oracles.segment_sum(data, ids, count))
    for name in "segment_min", "segment_max":
        theirs = getattr(jax.ops, name)(data.astype(comparable(data).dtype), ids, count)
        assert_matches(getattr(jax_gpuops, name)(data, ids, count), np.asarray(theirs, dtype))


@pytest.mark.parametrize("dtype", samples.FLOATS + samples.FLOAT8, ids=str)
@pytest.mark.parametrize("width", [1, 16])
@given(data=st.data())
def test_any_floats_beside_rational_sums(dtype, width, data):
    x = data.draw(samples.arrays(dtype, 24))
    ids = np.array(data.draw(st.lists(st.integers(0, 7), min_size=24, max_size=24)))
    wide = np.repeat(x[:, None], width, 1)
    sums = np.asarray(segment_sum(wide, ids, 300))
    assert sums.tobytes() == np.asarray(segment_sum(wide[::-1], ids[::-1], 300)).tobytes()
    limits, share = (
        jnp.finfo(dtype),
        fractions.Fraction(1, 2 ** (59 if dtype.itemsize == 8 else 30)),
    )
    with np.errstate(all="ignore"):
        for own, total in zip(range(8), sums[:, -1].astype(float), strict=False):
            members = x[ids == own].astype(float)
            if not np.isfinite(members).all():
                np.testing.assert_equal(total, members[~np.isfinite(members)].sum())
                continue
            terms = [*map(fractions.Fraction, members)]
            exact, slack = sum(terms), share * sum(map(abs, terms))
            if not np.isfinite(total):
                assert abs(exact) + slack > float(limits.max)
                continue
            ulp = max(abs(exact), fractions.Fraction(float(limits.tiny))) / 2**limits.nmant
            assert abs(fractions.Fraction(total) - exact) <= ulp / 2 + slack


def wide_ranging(shape, dtype=np.float32):
    """So that digits are dropped."""
    data, ids, count = arguments(shape, "Zipf", np.float64)
    return (data * 10 ** samples.normal(data.shape, float, 1, 4)).astype(dtype), ids, count


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
def test_the_same_bits_in_any_order_and_on_the_cpu(x64, shape, dtype):
    data, ids, count = wide_ranging(shape, dtype)
    order = np.random.default_rng(1).permutation(len(ids))
    for op in segment_sum, segment_mean:
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(op(data[order], ids[order], count))
        assert_same_bits(op(data, ids, count), expected)
    # One column takes another kernel than many.
    assert_same_bits(segment_mean(data[:, -1], ids, count), expected[:, -1])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
def test_the_first_rows_may_mislead(x64, dtype):
    """A GPU guesses a long segment's scale from them. Each column has another surprise."""
    limits, powers = jnp.finfo(dtype), 2.0 ** np.arange(-64, 24)
    surprises = [*powers * (2 - float(limits.eps)), np.inf, -np.inf, np.nan, limits.max, 0]
    ids = np.arange(9000) % 3
    for first, usual in (1, 1), (0, 1), (1, 0), (limits.tiny, limits.tiny), (limits.max, 1):
        # All else cancels, so that the least bit shows.
        data = np.outer(
            np.repeat([1, -1], 3).tolist() * 1500, np.full(len(surprises), usual, float)
        )
        data[:6] = np.sign(np.repeat([[1], [-1]], 3, 0)) * float(first)
        data[6000], data[6003] = surprises, 0
        for op in segment_sum, segment_mean:
            own = data.astype(dtype)
            with jax.default_device(jax.devices("cpu")[0]):
                expected = np.asarray(op(own, ids, 100))
            assert_same_bits(op(own, ids, 100), expected)
        if first == usual == 1:
            exact = np.asarray(surprises[64:], dtype)[:-2]
            assert_matches(segment_sum(own, ids, 100)[0, 64:-2], exact)


def test_nan_wins_an_extreme():
    data, ids = np.float32([1, np.nan, -np.nan, 2, -np.inf, np.inf]), [0, 0, 1, 1, 2, 3]
    for op, empty in (segment_min, np.inf), (segment_max, -np.inf):
        assert_matches(op(data, ids, 5), np.float32([np.nan, np.nan, -np.inf, np.inf, empty]))


@pytest.mark.parametrize("name", ["segment_sum", "segment_min", "segment_max"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_segments": 3},
        {"num_segments": 0},
        {"num_segments": 9, "indices_are_sorted": False, "unique_indices": False, "bucket_size": 2},
        {"num_segments": 3, "mode": "clip"},
        {"num_segments": 3, "mode": "drop"},
        {"num_segments": 3, "mode": jax.lax.GatherScatterMode.CLIP},
        {"num_segments": 3, "mode": jax.lax.GatherScatterMode.FILL_OR_DROP},
    ],
    ids=str,
)
def test_it_is_a_drop_in(name, options):
    data, ids = samples.normal((7, 2, 3), scale=9).round(), np.int32([4, -1, 0, 0, 2, -9, 4])
    for own in (data, data.astype(np.int8), data > 0)[: 2 + (name != "segment_sum")]:
        expected = getattr(jax.ops, name)(own, ids, **options)
        assert_matches(getattr(jax_gpuops, name)(own, ids, **options), expected)


def test_a_wrong_hint_changes_nothing():
    data, ids, count = arguments("many segments")
    assert_same_bits(segment_sum(data, ids, count, True, True), segment_sum(data, ids, count))


@pytest.mark.parametrize("dtype", [*samples.INTEGERS, np.dtype(bool)], ids=str)
def test_ids_of_any_dtype_never_wrap(dtype):
    ends = [] if dtype == np.bool_ else [np.iinfo(dtype).max, np.iinfo(dtype).min or 2]
    ids = np.array([0, 1, 1, *ends, *[2**32 + 1] * (dtype.itemsize == 8)], dtype)
    expected = [sum(int(own) == i for own in ids) for i in range(300)]
    assert segment_sum(np.ones(len(ids), np.int32), ids, 300).tolist() == expected


def test_a_label_image():
    image, labels = samples.normal((40, 50, 3)), np.arange(2000).reshape(40, 50) % 7
    assert_matches(segment_mean(image, labels), oracles.segment_mean(image, labels, 7))
    assert_matches(segment_sum(image[0, 0], 1), np.stack([np.zeros(3, np.float32), image[0, 0]]))


@pytest.mark.parametrize("shape", [(0,), (0, 40), (5, 0)])
def test_nothing_to_reduce(shape):
    data, ids = np.zeros(shape, np.float32), np.zeros(shape[0], int)
    assert_matches(segment_max(data, ids, 200), np.full((200, *shape[1:]), -np.inf, np.float32))


def test_the_dtype_of_a_sum():
    ids = np.zeros(1000, int)
    assert_matches(segment_sum(np.full(1000, 200, np.uint8), ids), np.uint8([200_000 % 256]))
    assert_matches(segment_sum(np.full(1000, -99, np.int8), ids, dtype="i4"), np.int32([-99_000]))
    assert_matches(segment_sum(np.ones(1000, bool), ids), np.int32([1000]))
    assert_matches(segment_sum(np.ones(999, jnp.bfloat16), ids[1:], dtype="f4"), np.float32([999]))
    assert_matches(segment_sum(np.full(1000, 2**40), ids), np.int64([1000 * 2**40]))
    assert_matches(
        segment_sum(np.float32([1, 2**-50]), ids[:2], dtype=float), np.array([1 + 2**-50])
    )
    assert_matches(segment_mean(np.uint8([1, 2]), ids[:2]), np.float32([1.5]))
    assert_matches(segment_mean(np.complex64([1j, 2]), ids[:2]), np.complex64([1 + 0.5j]))


@pytest.mark.parametrize("name", ["segment_sum", "segment_mean", "segment_min", "segment_max"])
@pytest.mark.parametrize("columns", [3, 40])
def test_where_and_masks(name, columns):
    op, data, ids = getattr(jax_gpuops, name), samples.normal((500, columns)), np.arange(500) % 120
    flags = samples.normal(data.shape, seed=1) > 0
    expected = np.stack([op(x[f], ids[f], 120) for x, f in zip(data.T, flags.T, strict=True)], 1)
    assert_matches(op(np.where(flags, data, np.nan), ids, where=flags), expected)
    assert_matches(op(np.ma.array(data, mask=~flags), ids), expected)
    rows = flags[:, 0]
    expected = op(data[rows], ids[rows], 120)
    assert_matches(op(data, ids, 120, where=rows.astype(int)), expected)
    assert_matches(op(data, np.ma.array(ids, mask=~rows), 120), expected)


@pytest.mark.parametrize("op", [segment_sum, segment_mean, segment_min, segment_max])
def test_derivatives_of_rows_with_features(x64, op):
    data, ids = samples.normal((2, 12, 3), float), np.arange(12) % 5 - 1
    mapped = jax.vmap(lambda x: op(x, ids, 4, where=abs(data[0]) < 1.5) ** 2)
    jax.test_util.check_grads(mapped, [data], order=2, eps=1e-6)


def test_ties_share_a_gradient():
    data, ids = np.float32([3, 1, 3, 7, 5]), np.int32([0, 0, 0, 9, 1])
    gradient = jax.grad(lambda x: segment_max(x, ids, 2) @ np.float32([1, 4]))(data)
    assert gradient.tolist() == [0.5, 0, 0.5, 0, 4]
    gradient = jax.grad(lambda x: segment_mean(x, ids, 3)[:2] @ np.float32([3, 4]))(data)
    assert gradient.tolist() == [1, 1, 1, 0, 4]


@pytest.mark.parametrize(("columns", "count"), [(1, 10**7), (512, 2**15)])
def test_temporaries_grow_as_the_data_and_the_result(columns, count):
    data, ids = jax.ShapeDtypeStruct((2**15, columns), "f4"), jax.ShapeDtypeStruct((2**15,), "i4")
    temporaries = temporary_bytes(lambda *own: segment_sum(*own, count), data, ids)
    assert temporaries <= (0.1 if columns > 1 else 5.1) * 4 * count * columns


def test_symbolic_sizes():
    shapes = jax.export.symbolic_args_specs((np.ones((1, 1), "f4"), np.int32([0])), ("n, d", "n"))
    function = jax.jit(lambda data, ids: segment_mean(data, ids, data.shape[1]))
    checks = jax_gpuops.export_disabled_checks()
    exported = jax.export.export(function, disabled_checks=checks)(*shapes)
    data, ids = samples.normal((50, 4)), np.arange(50, dtype=np.int32) % 5
    assert_matches(exported.call(data, ids), oracles.segment_mean(data, ids, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: segment_sum(x, i[1:]), ValueError, "must start with that of segment_ids"),
        (lambda x, i: segment_sum(x, x), TypeError, "segment_ids must have"),
        (lambda x, i: segment_sum(x, i, -1), ValueError, "num_segments must be from 0"),
        (lambda x, i: segment_sum(x, i, 2**31), ValueError, "num_segments must be from 0"),
        (lambda x, i: jax.jit(segment_sum)(x, i), TypeError, "num_segments must be given"),
        (lambda x, i: segment_sum(x, i, mode="wrap"), ValueError, "mode must be one of"),
        (lambda x, i: segment_sum(x, i, dtype=int), TypeError, "cannot hold a sum"),
        (lambda x, i: segment_sum(1j * x, i, dtype="f4"), TypeError, "must be complex"),
        (lambda x, i: segment_min(1j * x, i), TypeError, "data must have"),
        (lambda x, i: segment_sum(x, i, where=[1, 0]), ValueError, "where must broadcast"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones(3, np.float32), np.arange(3))


@pytest.mark.large
def test_more_than_2_to_the_31_rows():
    size = 2**31 + 2**24
    ids = jnp.zeros(size, np.uint8)
    assert segment_sum(jnp.full(size, 1.5, jnp.bfloat16), ids, 1, dtype="f4") == 1.5 * size
