"""Weights, densities and several variables, beside NumPy."""

import jax
import numpy as np
import pytest

import samples
from checks import assert_matches
from jax_gpuops import bincount, histogram, histogram2d, histogramdd

X, Y, Z = samples.normal((3, 20_003))
# Every sum of these is exact.
WEIGHTS = samples.normal(X.shape, seed=1, scale=50).round()
EDGES = np.float32([-2, -1, -1, 0.5, 3])


def assert_like_numpy(ours, theirs):
    for own, expected in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(
            own, expected, 2e-5 if own.ndim > 1 or own.dtype.kind == "f" else 0
        )


@pytest.mark.parametrize("bins", [7, 5000, 70_000, EDGES], ids=lambda own: str(np.size(own)))
@pytest.mark.parametrize("ends", [None, (-1, 2.5)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_weights(bins, ends, dtype):
    x = X.astype(dtype)
    expected = np.histogram(x, bins, ends, weights=WEIGHTS)[0]
    assert_matches(histogram(x, bins, ends, weights=WEIGHTS)[0], expected)


@pytest.mark.parametrize("weights", [None, abs(WEIGHTS)], ids=["counted", "weighted"])
def test_density(weights):
    for bins in 9, np.unique(EDGES):
        options = {"weights": weights, "density": True}
        assert_like_numpy(histogram(X, bins, **options), np.histogram(X, bins, **options))


def test_weights_broadcast_and_honour_where_and_masks():
    x, flags = X[:20_000].reshape(4, -1), Y[:5000] > 0
    weights = np.ma.masked_equal(np.float32([[1], [2], [7], [3]]), 7)
    expected = sum(
        w * np.histogram(row[flags], EDGES)[0] for row, w in zip(x, [1, 2, 0, 3], strict=True)
    )
    assert histogram(x, EDGES, weights=weights, where=flags)[0].tolist() == expected.tolist()


def test_traced_edges_that_are_invalid_count_nothing():
    counts = jax.jit(lambda edges: histogram(X, edges, weights=WEIGHTS)[0])(
        np.float32([0, 2, 1, 3])
    )
    assert counts.tolist() == [0, 0, 0]


def test_bincount():
    ids = abs(9 * X).astype(np.int16)
    assert_matches(bincount(ids, WEIGHTS), np.bincount(ids, WEIGHTS).astype(np.float32))
    assert_matches(bincount([-1, 0, 5, 1], np.int8([9, 2, 9, 3]), length=2), np.int8([2, 3]))
    assert jax.grad(lambda w: bincount([0, 1, 1], w) @ np.float32([2, 5]))(X[:3]).tolist() == [
        2,
        5,
        5,
    ]


@pytest.mark.parametrize("bins", [6, [3, 300], EDGES, [EDGES, 4], [EDGES[:2], EDGES]], ids=str)
@pytest.mark.parametrize("ends", [None, [(-1, 2.2), None], np.array([[0, 1], [-3, 3]])], ids=str)
def test_histogram2d(bins, ends):
    for x, y in (X, Y), (X.astype(float), (9 * Y).astype(np.int8)):
        for weights in None, WEIGHTS:
            expected = np.histogram2d(x, y, bins, ends, weights=weights)
            actual = histogram2d(x, y, bins, ends, weights=weights)
            np.testing.assert_array_equal(actual[0], expected[0])
            assert_like_numpy(actual[1:], expected[1:])


@pytest.mark.parametrize(
    "sample", [np.stack([X, Y, Z], 1), [X, Y, Z], X], ids=["rows", "list", "1"]
)
@pytest.mark.parametrize("density", [False, True])
def test_histogramdd(sample, density):
    arguments = sample, 5, None, density, abs(WEIGHTS)
    assert_like_numpy(histogramdd(*arguments), np.histogramdd(*arguments))


def test_a_point_counts_only_if_all_its_variables_do():
    sample = np.ma.masked_equal(np.float32([[0, 0], [1, 9], [9, 1], [1, 1], [np.nan, 0]]), 9)
    assert histogramdd(sample, 2)[0].tolist() == [[1, 0], [0, 1]]
    assert histogram2d(*sample.T, 2, where=[1, 1, 1, 1, 0])[0].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: histogram(X, weights=X[1:]), "weights must broadcast"),
        (lambda: histogram2d(X, Y[1:]), "all of one shape"),
        (lambda: histogram2d(X, Y, 2**16), "bins in all"),
        (lambda: histogramdd([X, Y], [2, 3, 4]), "bins must have an entry for each of 2"),
        (lambda: histogramdd([X, Y], 2, [(0, 1)]), "range must have an entry for each of 2"),
        (lambda: histogramdd(np.ones((2, 2, 2))), "a column for each variable"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
