import jax
import numpy as np
import pytest

import samples
import sort_oracles as oracles
from checks import assert_matches
from jax_gpuops import top_p_mask

# The first is sorted, and the second searched for.
each_length = pytest.mark.parametrize("length", [10, 9000])


def padded(values, length, dtype=np.float32):
    return np.pad(np.array(values, dtype), (0, length - len(values)))


@each_length
def test_the_shortest_run(length):
    x = padded([0.25, 0.5, 0.25], length)
    chosen = [np.flatnonzero(top_p_mask(x, p)).tolist() for p in (0, 0.5, 0.75, 1)]
    assert chosen == [[1], [1], [0, 1], [0, 1, 2]]
    assert top_p_mask(padded([0.5, 0.25, 0.125, 0.125], length), 0.75).sum() == 2
    assert np.flatnonzero(top_p_mask(0 * x, 0.5)).tolist() == [0]


@each_length
def test_p_is_the_number_that_was_meant(length):
    for parts, p, count in (10, 0.9, 9), (10, 0.1, 1), (6, 5 / 6, 5), (10, 0.9000001, 10):
        assert top_p_mask(padded([0.1] * parts, length), p).sum() == count
    assert jax.jit(top_p_mask)(padded([0.1] * 10, length), np.float32(0.3)).sum() == 3


@each_length
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_sum_is_rounded(length, dtype):
    limits = np.finfo(dtype)
    x = padded([limits.smallest_subnormal, limits.max, limits.max], length, dtype)
    assert [top_p_mask(x, p).sum() for p in (5e-324, 0.5, 1)] == [1, 2, 3]


@pytest.mark.parametrize("dtype", samples.FLOATS + samples.FLOAT8, ids=str)
@pytest.mark.parametrize(("shape", "axis"), [((5, 300), 1), ((700, 5), 0), ((5, 2, 9001), (1, 2))])
def test_as_integers_add_up(dtype, shape, axis):
    p = np.array([1e-3, 0.3, 0.75, 0.999999, 1])
    with np.errstate(invalid="ignore"):
        any_size = abs(samples.tricky(shape, dtype))
        any_size[~np.isfinite(any_size.astype(float))] = 0
    for x in any_size, np.exp(samples.normal(shape)).astype(dtype):
        assert_matches(top_p_mask(x, p, axis=axis), oracles.top_p_mask(x, p, axis))


def test_a_vocabulary_beside_a_sort():
    x = np.asarray(jax.nn.softmax(samples.normal((3, 150_001), scale=3)))
    falling = -np.sort(-x.astype(float))
    counts = 1 + (falling.cumsum(-1) < 0.9 * falling.sum(-1, keepdims=True)).sum(-1)
    assert top_p_mask(x, 0.9).sum(-1).tolist() == counts.tolist()
    assert top_p_mask(np.ones(2**19, np.float32), 0.75).sum() == 3 * 2**17


@each_length
def test_counts_and_where(length):
    x = padded([2**30, 2**30 + 1, 5], length, np.int32)
    assert np.flatnonzero(top_p_mask(x, 0.1)).tolist() == [1]
    assert np.flatnonzero(top_p_mask(x, 0.9, where=x < 9)).tolist() == [2]
    assert not top_p_mask(x, 0.9, where=False).any()


@each_length
def test_traced_values_that_are_invalid(length):
    traced = jax.jit(top_p_mask)
    x = padded([-9, 1, 2], length)
    assert [np.flatnonzero(traced(x, p)).tolist() for p in (-1.0, np.nan, 2.0)] == [
        [2],
        [2],
        [1, 2],
    ]
    assert np.flatnonzero(traced(padded([1, -np.nan], length), 0.9)).tolist() == [1]


def test_bad_arguments():
    for x in [0.5, -1], [np.inf], [np.nan]:
        with pytest.raises(ValueError, match="finite and not negative"):
            top_p_mask(x, 0.5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        top_p_mask([1], 90)
    with pytest.raises(ValueError, match="one for each slice"):
        top_p_mask(np.ones((2, 3)), [0.1, 0.2, 0.3])
