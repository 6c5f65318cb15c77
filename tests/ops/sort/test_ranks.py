import jax
import jax.scipy.stats
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import samples
import sort_oracles as oracles
from checks import assert_matches
from jax_gpuops import rankdata

METHODS = ["average", "min", "max", "dense", "ordinal"]


@given(st.data(), st.sampled_from(samples.DTYPES + samples.FLOAT8), samples.shapes(1))
def test_any_bits(data, dtype, shape):
    x = data.draw(samples.arrays(dtype, shape))
    choices = METHODS, [None, *range(-x.ndim, x.ndim)], ["propagate", "omit"]
    method, axis, policy = (data.draw(st.sampled_from(own)) for own in choices)
    expected = oracles.rankdata(x, method, axis, policy)
    assert_matches(rankdata(x, method, axis=axis, nan_policy=policy), expected)


@pytest.mark.parametrize("method", METHODS)
def test_as_scipy_and_jax_do(method):
    x = samples.normal((3, 5000), scale=30).round()
    x[1, 7] = np.nan
    for axis in None, 0, 1:
        for policy in "propagate", "omit":
            expected = scipy.stats.rankdata(x, method, axis=axis, nan_policy=policy)
            assert_matches(rankdata(x, method, axis=axis, nan_policy=policy), expected)
    assert_matches(rankdata(x, method, axis=1), jax.scipy.stats.rankdata(x, method, axis=1))


def test_a_slice_beyond_a_gpu_s_cache():
    x = samples.normal((2, 2**20 + 5), scale=1e4).round()
    assert_matches(rankdata(x, axis=1), scipy.stats.rankdata(x, axis=1))


def test_ranks_are_never_merged():
    long = jax.ShapeDtypeStruct((2**24 + 1,), np.int8)
    with pytest.raises(ValueError, match="turn on jax_enable_x64"):
        jax.eval_shape(lambda x: rankdata(x, "ordinal"), long)
    ranks = rankdata(np.zeros(long.shape, long.dtype), "ordinal")
    assert ranks[-2:].tolist() == [2**24, 2**24 + 1]


def test_bad_arguments():
    assert rankdata([2.0, 1], nan_policy="raise").tolist() == [2, 1]
    with pytest.raises(ValueError, match="has a NaN"):
        rankdata([1, np.nan], nan_policy="raise")
    with pytest.raises(TypeError, match="not traced"):
        jax.jit(lambda x: rankdata(x, nan_policy="raise"))(np.ones(2))
    with pytest.raises(ValueError, match="method must be one of"):
        rankdata([1], "first")
