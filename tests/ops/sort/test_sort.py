import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samples
import sort_oracles as oracles
from checks import assert_matches, assert_same_bits
from jax_gpuops import argsort, sort, sort_key_val
from samples import tricky

DTYPES = [*samples.DTYPES, *samples.FLOAT8]


def check(x, axis=-1, descending=False):
    payload = tricky(x.shape, np.float32, 1)

    @jax.jit
    def all_three(x, payload):
        options = {"descending": descending}
        moved = sort_key_val(x, payload, axis, **options)
        return sort(x, axis, **options), argsort(x, axis, **options), moved

    order = oracles.argsort(x, axis, descending)
    values, moved = (np.take_along_axis(own, order, axis) for own in (x, payload))
    assert_same_bits(all_three(x, payload), (values, order, values, moved))


@given(st.data(), st.sampled_from(DTYPES), samples.shapes(), st.booleans())
def test_any_bits(data, dtype, shape, descending):
    x = data.draw(samples.arrays(dtype, shape))
    axis = data.draw(st.sampled_from([None, *range(-x.ndim, x.ndim)]))
    assert_same_bits(sort(x, axis, descending=descending), oracles.sort(x, axis, descending))
    assert_matches(argsort(x, axis, descending=descending), oracles.argsort(x, axis, descending))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
def test_each_length(dtype, x64):
    lengths = 2, 3, 4, 5, 9, 17, 18, 33, 34, 256, 257, 1025, 2048, 2049, 9217, 17409, 33793, 150001
    for turn, length in enumerate(lengths):
        check(tricky((min(70_000 // length + 2, 1100), length), dtype), -1, turn % 2 == 1)


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
def test_interleaved_slices(dtype, x64):
    shapes = (
        (1, 2, 5001),
        (77, 3, 19),
        (301, 5, 3),
        (3, 40, 131),
        (2, 700, 11),
        (1, 2048, 9),
        (2, 2049, 3),
    )
    for turn, shape in enumerate(shapes):
        check(tricky(shape, dtype), 1, turn % 2 == 1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype(dtype, x64):
    for descending, shape in (False, (1, 40_000)), (True, (1, 40_000)), (True, (40, 50)):
        check(tricky(shape, dtype), -1, descending)


@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_distributions(name):
    check(samples.distributed(name, 300_001))


@pytest.mark.parametrize("varying", [0, 0xFF, 0xFF00, 0xFF00FF, 0x7F00FFFF, 0x0FFFFF00], ids=hex)
def test_digits_that_never_vary(varying):
    x = tricky((2, 50_000), np.int32) & np.int32(varying)
    check(x + np.int32([[0], [-(2**31)]]))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_as_jax_does(axis, descending):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -np.inf, -1, -0.0, 0, 2]), (9, 50))
    for ours, theirs in (sort, jnp.sort), (argsort, jnp.argsort):
        assert_matches(ours(x, axis, descending=descending), theirs(x, axis, descending=descending))
    if axis is not None:
        values = samples.normal(x.shape)
        assert_same_bits(sort_key_val(x, values, axis), jax.lax.sort_key_val(x, values, axis))


def test_subnormals_are_kept_apart():
    x = np.float32([3e-45, 0, 1e-45, -1e-45])
    assert argsort(x).tolist() == [3, 1, 2, 0]


def test_a_tree_of_values(x64):
    keys = np.array([True, False, True, False])
    values = {"a": np.arange(4) * 1j, "b": (keys, np.float16([1, 2, 3, 4]), 2**60 + np.arange(4))}
    expected = jax.tree.map(lambda own: own[[1, 3, 0, 2]], (keys, values))
    found = sort_key_val(keys, values)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert_matches(found, expected)
    assert sort_key_val([2, 1], [5, 6])[1].tolist() == [6, 5]
    assert [own.tolist() for own in sort_key_val([2, 1], ([5, 6], [7, 8]))[1]] == [[6, 5], [8, 7]]
    assert sort_key_val([2, 1], {})[1] == {}


def test_64_bits_with_x64_off():
    x = 2**53 + np.array([2, 0, 1])
    assert_matches((sort(x), argsort(x)), (np.sort(x), np.int32([1, 2, 0])))


def test_the_dtype_of_indices():
    assert argsort(np.arange(256), dtype=np.uint8).dtype == np.uint8
    with pytest.raises(ValueError, match="uint8 cannot count"):
        argsort(np.arange(257), dtype=np.uint8)
    with pytest.raises(ValueError, match="turn on jax_enable_x64"):
        jax.eval_shape(argsort, jax.ShapeDtypeStruct((2**31 + 1,), np.int8))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_derivatives_are_jax_s(axis):
    x, weights = samples.normal((2, 7, 5)).round()

    def loss(sort, x):
        return (sort(x, axis).reshape(x.shape) ** 3 * weights).sum()

    for derive in jax.grad, jax.hessian:
        ours, theirs = (derive(functools.partial(loss, own))(x) for own in (sort, jnp.sort))
        assert_matches(ours, theirs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sort([1j]), TypeError, "not complex128"),
        (lambda: sort([1], 1), ValueError, "out of range"),
        (lambda: sort(3), ValueError, "out of range"),
        (lambda: sort([[1]], (0, 1)), TypeError, "None or an integer"),
        (lambda: sort(np.ma.array([1, 2], mask=[0, 1])), TypeError, "masked"),
        (lambda: argsort([1], dtype=float), TypeError, "integer dtype"),
        (lambda: sort_key_val([1, 2], {"a": np.ones(3)}), ValueError, r"values\['a'\] must have"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.large
def test_more_than_2_to_the_31_elements():
    x = jax.jit(lambda: jax.lax.iota(np.uint32, 2**31 + 256).astype(np.uint8))()
    found = np.asarray(sort(x)).reshape(256, -1)
    assert found.min(1).tolist() == found.max(1).tolist() == list(range(256))
