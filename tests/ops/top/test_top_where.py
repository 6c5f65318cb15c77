import jax
import numpy as np
import pytest

import oracles
import samples
from checks import assert_matches, assert_same_bits
from jax_gpuops import top_k, top_k_mask, tree_top_k_mask


@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8, ids=str)
def test_as_if_the_others_were_not_there(dtype, x64):
    x = np.tile(samples.special_values(dtype), 2)
    where = np.random.default_rng(0).random(x.size) < 0.7
    kept, k = np.flatnonzero(where), int(where.sum()) - 1
    for largest, absolute in (True, False), (False, False), (True, True), (False, True):
        options = {"largest": largest, "absolute": absolute}

        @jax.jit
        def chosen(x, where, options=options):
            return top_k(x, k, where=where, **options), top_k_mask(x, k, where=where, **options)

        values, indices = oracles.top_k(x[where], k, **options)
        mask = np.isin(np.arange(x.size), kept[indices])
        assert_same_bits(chosen(x, where), (values, kept[indices].astype(np.int32), mask))


def test_too_few_and_fractions():
    x, where = np.float32([[5, 1, 3, 2], [4, 6, 0, 7]]), np.array([[0, 1, 0, 0], [1, 1, 1, 1]])
    assert [own.tolist() for own in top_k(x, 2, where=where)] == [
        [[1, 0], [7, 6]],
        [[1, 4], [3, 1]],
    ]
    assert top_k_mask(x, 2, axis=1, where=where).tolist() == [[0, 1, 0, 0], [0, 1, 0, 1]]
    assert top_k_mask(x, fraction=0.75, axis=1, where=where).sum(1).tolist() == [1, 3]
    assert top_k_mask(x, fraction=0.5, axis=1, where=[1, 1, 0, 0]).sum(1).tolist() == [1, 1]
    gradient = jax.grad(lambda x: top_k(x, 2, where=where)[0].sum())(x)
    assert gradient.tolist() == [[0, 1, 0, 0], [0, 1, 0, 1]]


def test_a_tree():
    tree = {"a": np.float32([1e-45, -np.inf, 9]), "b": np.int32([0, 8]), "c": np.uint8([0])}
    where = {"a": [1, 1, 0], "b": np.array([True, False]), "c": None}
    for k, expected in enumerate(([0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 1])):
        a, b, c = tree_top_k_mask(tree, k, where=where).values()
        assert [*a[:2], b[0], c[0]] == expected
    every = {"a": np.bool_([1, 1, 0]), "b": np.bool_([1, 0]), "c": np.bool_([1])}
    assert_matches(tree_top_k_mask(tree, 6, where=where), every)
    assert_matches(tree_top_k_mask(tree, fraction=1.0, where=where), every)
    with pytest.raises(ValueError, match="the tree's structure"):
        tree_top_k_mask(tree, 1, where=True)
