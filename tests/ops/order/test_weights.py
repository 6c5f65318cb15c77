"""Weighted quantiles, beside NumPy's and JAX's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops
import samples
from checks import assert_matches

NAN, INF = float("nan"), float("inf")
Q = np.array([0, 0.125, 0.3, 0.5, 0.99, 1])
# These reach the kernels that sort, stage and stream.
each_scale = pytest.mark.parametrize("repeats", [1, 300, 30_000])
weighted = functools.partial(jax_gpuops.quantile, method="inverted_cdf")


def repeated(a, weights, q, repeats, op=weighted):
    a, weights = (np.tile(np.float32(each), repeats) for each in (a, weights))
    # Known weights would be refused if they are invalid.
    return jax.jit(lambda weights: op(a, q, weights=weights))(weights)


@each_scale
@pytest.mark.parametrize(
    ("a", "weights", "q", "expected"),
    [
        ([1, 2, 3, 4], [1, 1, 0, 2], 0.5, 2),
        ([1, 2, 3], [0, 1, 1], 0, 2),
        ([1, 2, 3], [1, 1, -0.0], 1, 2),
        ([1, 2, 3], [1e-44, 3e38, 3e38], 0, 1),
        ([1, 2, 3], [1e-44, 1e-44, 4e-44], 0.5, 3),
        ([1, 2, 3], [0, 0, 0], 0.5, NAN),
        ([1, 2, 3], [1, -1, 1], 0.5, NAN),
        ([1, 2, 3], [1, INF, 1], 0.5, NAN),
        ([1, 2, 3], [1, NAN, 1], 0.5, NAN),
        ([1, NAN, 3], [1, 0, 1], 0.5, NAN),
    ],
)
def test_edges(a, weights, q, expected, repeats):
    assert_matches(repeated(a, weights, q, repeats), np.float32(expected))


@each_scale
def test_the_weight_of_what_is_left_out_does_not_matter(repeats):
    ignoring = functools.partial(jax_gpuops.nanquantile, method="inverted_cdf")
    assert repeated([1, NAN, 3], [1, NAN, 2], 0.5, repeats, ignoring) == 3
    leaving = functools.partial(weighted, where=np.tile([True, False, True], repeats))
    assert repeated([1, 2, 3], [1, -1, 2], 0.5, repeats, leaving) == 3


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("length", [1, 32, 42, 43, 256, 257, 5000, 16385, 2**19 + 1])
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_beside_numpy_at_each_length(dtype, length):
    random = np.random.default_rng(length)
    a = samples.normal((3, length), dtype, scale=30)
    counts = random.integers(0, 4, a.shape) + np.eye(1, length, dtype=int)
    for weights in counts, random.random(a.shape, np.float32), random.lognormal(0, 4, length):
        expected = np.quantile(a, Q[:-1], 1, method="inverted_cdf", weights=weights)
        assert_matches(weighted(a, Q[:-1], 1, weights=weights), expected)
    expected = np.quantile(a, Q, 1, method="inverted_cdf", weights=counts)
    assert_matches(weighted(a.T.copy(), Q, 0, weights=np.float32(counts.T.copy())), expected)


@pytest.mark.parametrize("length", [20, 2000, 200_000])
def test_many_quantiles_with_equal_weights_are_the_plain_ones(length):
    a, q = samples.normal(length), np.arange(301) / 512
    assert_matches(weighted(a, q, weights=np.full(length, 0.25)), weighted(a, q))


@pytest.mark.parametrize("dtype", [*samples.DTYPES, np.dtype(bool)], ids=str)
def test_weights_of_any_dtype(dtype):
    with jax.enable_x64(True):
        assert weighted(np.arange(5), 0.6, weights=np.array([1, 0, 1, 1, 0], dtype)) == 2


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("repeats", [1, 300, 9000])
@pytest.mark.parametrize("dtype", [own for own in samples.DTYPES if own.itemsize < 8], ids=str)
def test_narrow_weights_act_as_their_float64_values(dtype, repeats):
    """Each slice has neighbouring bits: around zero, the least normal, the limits and the sign."""
    top = 2 ** (8 * dtype.itemsize - 1)
    starts = [0, 1, top // 256 - 1, top // 256 * 255 - 3, top // 3, top - 3, top - 1, top, top + 1]
    bits = np.add.outer(np.maximum(starts, 0), [0, 1, 2]).astype(f"u{dtype.itemsize}")
    weights = np.tile(np.vstack([bits, bits[:, :1].repeat(3, 1)]).view(dtype), repeats)
    weights[-2, 1::3] = 1
    a = np.broadcast_to(np.resize(np.float32([1, 2, 3]), weights.shape[1]), weights.shape)
    along_rows = jax.jit(lambda own: weighted(a, np.linspace(0, 1, 13), 1, weights=own))
    with np.errstate(invalid="ignore"):
        assert_matches(along_rows(weights), along_rows(weights.astype(np.float64)))


@pytest.mark.parametrize("axis", [None, 1, -1, (0, 2), (2, 0)], ids=str)
@pytest.mark.parametrize("name", ["quantile", "percentile", "nanquantile", "nanpercentile"])
def test_shapes_beside_numpy_and_jax(name, axis):
    a = samples.normal((3, 4, 5))
    q = np.array([0.13, 0.77]) * (100 if "percentile" in name else 1)
    own = a.shape if axis is None else np.take(a.shape, np.atleast_1d(axis))
    for shape in a.shape, own:
        weights = np.random.default_rng(0).integers(1, 9, shape)
        options = {"method": "inverted_cdf", "weights": weights, "keepdims": True}
        ours = getattr(jax_gpuops, name)(a, q, axis, **options)
        # NumPy's nan forms fail on weights for the axes alone, and a has no NaN.
        assert_matches(ours, getattr(np, name.removeprefix("nan"))(a, q, axis, **options))
        if axis != (2, 0):
            assert_matches(ours, getattr(jnp, name)(a, q, axis, **options))


def test_nans_beside_numpy():
    a, weights = samples.normal((4, 500)), np.random.default_rng(0).integers(1, 9, (4, 500))
    a[1:, ::3] = NAN
    for name in "quantile", "nanquantile":
        ours, theirs = (
            getattr(each, name)(a, Q, 1, method="inverted_cdf", weights=weights)
            for each in (jax_gpuops, np)
        )
        assert_matches(ours, theirs)


def test_one_heavy_weight_does_not_drown_many_light_ones():
    weights = np.full(2**20 + 1, 2.0**-20, np.float32)
    weights[0] = 1
    assert weighted(np.arange(len(weights)), [0.5, 0.75], weights=weights).tolist() == [0, 2**19]


@pytest.mark.parametrize("holder", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "closed over"])
def test_known_weights_are_checked_where_they_count(holder, wrap):
    a = holder(np.float32([[1, NAN, 3], [4, 5, 6]]))

    def median(weights, function=jax_gpuops.nanquantile, **options):
        weights = holder(np.float32(weights))
        return wrap(
            lambda: function(a, 0.5, 1, method="inverted_cdf", weights=weights, **options)
        )()

    for weights in [[1, 1, 1], [0, 0, 0]], [[0, 1, 0], [1, 1, 1]]:
        with pytest.raises(ValueError, match="weights must not be all zero in a slice"):
            median(weights)
    for bad in -1e-44, INF, NAN:
        weights = [[1, bad, 1e-44], [0, 0, 1e-44]]
        assert median(weights).tolist() == [1, 6]
        assert median(weights, jax_gpuops.quantile, where=np.array([1, 0, 1])).tolist() == [1, 6]
        with pytest.raises(ValueError, match="weights must be finite and not negative"):
            median(weights, jax_gpuops.quantile)
    for weights in [1, 1, -1], [[1], [-1]], -1:
        with pytest.raises(ValueError, match="weights must be finite and not negative"):
            median(weights, where=holder(np.array([True, False, True])))
    masked = np.ma.masked_equal(np.float32([1, 9, -1]), 9)
    for weights, where in (masked.data, np.int32([1, 0, 1])), (masked, np.ones(3, bool)):
        options = {"method": "inverted_cdf", "weights": weights, "where": holder(where)}
        with pytest.raises(ValueError, match="weights must be finite and not negative"):
            wrap(lambda options=options: jax_gpuops.quantile(a, 0.5, 1, **options))()
    assert np.isnan(median([[1], [0]], where=np.array([[1], [0]]))[1])


def test_weights_broadcast_and_may_be_masked():
    a, weights = samples.normal((4, 5, 6)), abs(samples.normal((4, 1, 6), seed=1))
    for own, axis in (weights, 0), (weights[0], None), (weights[..., :1], (0, 2)), (2, 1):
        expected = weighted(a, 0.3, axis, weights=np.broadcast_to(own, a.shape))
        assert_matches(weighted(a, 0.3, axis, weights=own), expected)
    assert weighted([1, 2, 3], 0.5, weights=np.ma.array([-9, 1, 2], mask=[1, 0, 0])) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones((2, 3)), "method": "linear"}, "weights need method='inverted_cdf'"),
        ({"weights": np.ones(2)}, r"broadcast to a's shape \(2, 3\), but have shape \(2,\)"),
        ({"weights": np.ones(4), "axis": 0}, r"or have the shape \(2,\) of the axes"),
        ({"weights": -np.ones((2, 3))}, "weights must be finite and not negative"),
        ({"weights": np.full((2, 3), NAN)}, "weights must be finite and not negative"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        weighted(np.ones((2, 3)), 0.5, **options)
