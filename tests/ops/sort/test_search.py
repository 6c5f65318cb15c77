import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import samples
import sort_oracles as oracles
from checks import assert_matches
from jax_gpuops import searchsorted

DTYPES = [*samples.DTYPES, *samples.FLOAT8]
SIDES = "left", "right"


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
def test_each_size(dtype, x64):
    sizes = (0, 5), (1, 3000), (2, 1), (7, 17), (1024, 9001), (8191, 70_001), (100_003, 50_001)
    sizes += ((2**22 // dtype.itemsize + 21, 2**19 // dtype.itemsize),)
    for (length, count), side in itertools.product(sizes, SIDES):
        a, v = oracles.sort(samples.tricky(length, dtype)), samples.tricky(count, dtype, 1)
        assert_matches(searchsorted(a, v, side), oracles.searchsorted(a, v, side))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_other_dtypes_are_compared_exactly(dtype):
    with np.errstate(all="ignore"):
        a = oracles.sort(np.append(samples.special_values(dtype), np.arange(-3, 4).astype(dtype)))
    for other, side in itertools.product(map(np.dtype, ("f8", "f4", "i4", "u1")), SIDES):
        with np.errstate(all="ignore"):
            near = np.array([-1000, -128.5, -0.5, 0.7, 2, 127.5, 255.5, 1000]).astype(other)
        v = np.append(samples.special_values(other), near)
        assert_matches(searchsorted(a, v, side), oracles.searchsorted(a, v, side))


def test_integers_of_64_bits():
    a = np.uint64([0, 2**63 - 1, 2**63, 2**64 - 1])
    assert searchsorted(a, np.array([-1, 2**63 - 2, 2**63 - 1]), "right").tolist() == [0, 1, 2]


@pytest.mark.parametrize("side", SIDES)
def test_as_numpy_and_jax_do(side):
    a, v = samples.normal(50).round(), samples.normal((4, 9), seed=1).round()
    a[3] = v[0, 0] = np.nan
    for library in np, jnp:
        assert_matches(searchsorted(np.sort(a), v, side), library.searchsorted(np.sort(a), v, side))
        sorter = np.argsort(a)
        assert_matches(searchsorted(a, v, side, sorter), library.searchsorted(a, v, side, sorter))
    assert (
        searchsorted(np.float32([0.7]), 0.7, side) == np.searchsorted(np.float32([0.7]), 0.7) == 1
    )


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("count", [3, 5000])
def test_a_batch(axes, count):
    a, v = np.sort(samples.normal((5, 100))), samples.normal((5, count), seed=1)
    a, v = (own[0] if axis is None else own for own, axis in zip((a, v), axes, strict=True))
    assert_matches(*(jax.vmap(own, axes)(a, v) for own in (searchsorted, jnp.searchsorted)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="one dimension"):
        searchsorted([[1]], 1)
    with pytest.raises(ValueError, match="side must be"):
        searchsorted([1], 1, "middle")
    with pytest.raises(ValueError, match="sorter must have"):
        searchsorted([1], 1, sorter=[0, 1])
