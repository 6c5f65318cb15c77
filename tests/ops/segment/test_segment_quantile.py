import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jax_gpuops
import samples
from checks import assert_close, assert_matches, assert_same_bits
from jax_gpuops import segment_median, segment_quantile

Q = [0, 0.3, 0.5, 1]


def ids_for(shape, count):
    """Some are out of range, and the segment 1 is empty."""
    ids = np.random.default_rng(0).integers(-1, count + 1, shape, np.int32)
    return np.where(ids == 1, 0, ids)


def one_by_one(data, ids, q, count, ignore_nan=False, **options):
    quantile = jax_gpuops.nanquantile if ignore_nan else jax_gpuops.quantile
    spread, axes = ids.reshape(ids.shape + (1,) * (data.ndim - ids.ndim)), tuple(range(ids.ndim))
    each = [quantile(data, q, axes, where=spread == own, **options) for own in range(count)]
    return (jnp if isinstance(data, jax.core.Tracer) else np).stack(each, np.ndim(q))


@pytest.mark.parametrize("method", samples.METHODS)
def test_as_numpy_does(method):
    data, ids = samples.normal((200, 3), np.float64), ids_for(200, 5)
    found = segment_quantile(data, ids, Q, 5, method=method)
    assert np.isnan(found[:, 1]).all()
    for own in 0, 2, 3, 4:
        expected = np.quantile(data[ids == own], Q, 0, method=method)
        np.testing.assert_allclose(found[:, own], expected, 0, 1e-15)


def test_as_pandas_does():
    data, ids = samples.distributed("mostly NaN", 60_000, np.float64), abs(ids_for(60_000, 300))
    expected = pd.Series(data).groupby(ids).median().reindex(range(301))
    assert_matches(segment_median(data, ids, ignore_nan=True), expected.to_numpy())


@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8, ids=str)
def test_the_bits_of_quantile(dtype):
    data, ids = samples.tricky((6, 9, 2), dtype), ids_for((6, 9), 4)
    for options in {}, {"ignore_nan": True}, {"ignore_nan": True, "method": "higher"}:
        expected = one_by_one(data, ids, Q, 4, **options)
        assert_same_bits(segment_quantile(data, ids, Q, 4, **options), expected)


def test_the_zeros_are_in_the_order_of_quantile():
    data, ids = np.float32([0, -0.0, 0, -0.0]), np.zeros(4, np.int32)
    assert_same_bits(segment_quantile(data, ids, Q, 1), one_by_one(data, ids, Q, 1))


def test_where_and_masks():
    data, ids = np.float32([[1, 2], [3, 4], [5, 9]]), [0, 0, 0]
    assert segment_median(data, ids, where=[True, True, False]).tolist() == [[2, 3]]
    assert segment_median(np.ma.masked_equal(data, 1), ids).tolist() == [[4, 4]]


@pytest.mark.parametrize(("rows", "count", "columns"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_empty(rows, count, columns):
    found = segment_quantile(np.ones((rows, columns), np.float32), np.zeros(rows, int), Q, count)
    assert_matches(found, np.full((4, count, columns), np.nan))


def test_the_derivatives_of_quantile():
    data, ids = samples.normal((40, 2), scale=2).round(), ids_for(40, 4)

    def loss(op, point):
        return (jnp.nan_to_num(op(point[0], ids, point[1], 4)) ** 2).sum()

    point = data, np.float32([0.2, 0.5, 0.77])
    for derive in jax.grad, jax.jacfwd:
        ours, theirs = (
            derive(functools.partial(loss, op)) for op in (segment_quantile, one_by_one)
        )
        assert_close(jax.jit(ours)(point), jax.jit(theirs)(point))
