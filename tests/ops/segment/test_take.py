"""`take` beside `jnp.take`, and its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracles
import samples
from checks import assert_matches, assert_same_bits
from jax_gpuops import segment_sum, take

TABLE = samples.normal((4, 5, 3), scale=9)
INDICES = np.int32([[0, -1, 2], [7, -4, -70]])


@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize(
    "options", [{}, {"mode": "clip"}, {"mode": "wrap"}, {"mode": "fill", "fill_value": 3}], ids=str
)
def test_it_is_jnp_take(axis, options):
    for indices in INDICES, INDICES[0, 1], INDICES[:0], INDICES.astype(np.uint8):
        expected = jnp.take(TABLE, indices.astype(int), axis, **options)
        assert_matches(take(TABLE, indices, axis, **options), expected)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, jnp.bfloat16, np.complex64])
def test_each_kind_has_its_fill(dtype):
    table = abs(TABLE).astype(dtype)
    assert_matches(take(table, INDICES), jnp.take(table, INDICES, 0))


def test_bits_and_wide_indices_survive():
    table = samples.special_values(np.dtype(np.float32))
    assert_same_bits(take(table, np.arange(len(table))), table)
    assert take(np.int8([5, 6, 7]), [2**32 + 1, 1], fill_value=0).tolist() == [0, 6]
    assert take(np.int8([5, 6, 7]), [2**32 + 1], mode="wrap").tolist() == [7]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_it_and_the_sum_transpose_each_other(axis):
    ids = np.random.default_rng(0).integers(0, 3, (20, 30))
    taken, pull = jax.vjp(lambda table: take(table, ids, axis), TABLE)
    cotangent = samples.normal(taken.shape, seed=1)
    moved = np.moveaxis(cotangent, (axis, axis + 1), (0, 1))
    expected = oracles.segment_sum(moved, ids, TABLE.shape[axis])
    assert_same_bits(pull(cotangent)[0], np.moveaxis(expected, 0, axis))
    (back,) = jax.linear_transpose(lambda x: segment_sum(x, ids, len(expected)), moved)(expected)
    assert_same_bits(back, expected[ids])


def test_a_mapped_gradient_is_one_exact_sum():
    ids, weights = np.arange(600).reshape(20, 30) % 4, samples.normal((20, 30, 5, 3))

    def loss(table):
        return (jax.vmap(take, (None, 0))(table, ids) * weights).sum()

    assert_same_bits(jax.grad(loss)(TABLE), oracles.segment_sum(weights, ids, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: take(TABLE, [0.5]), TypeError, "indices must have"),
        (lambda: take(TABLE, [True]), TypeError, "indices must have"),
        (lambda: take(TABLE, [0], 3), np.exceptions.AxisError, "out of range"),
        (lambda: take(TABLE[:0], [0]), IndexError, "empty"),
        (lambda: take(TABLE, [0], mode="raise"), ValueError, "mode must be one of"),
        (lambda: take(np.int8([1]), [0], fill_value=300), ValueError, "cannot hold"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
