"""The values that notnear_select, nonzero and flatnonzero give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES
from checks import assert_matches, assert_never_gathered, temporary_bytes
from jax_gpuops import export_disabled_checks, flatnonzero, nonzero, notnear_select
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes
from meshes import put, shard_size


def test_padding_does_not_look_like_a_hit_at_index_0():
    none, one = (notnear_select(np.float32([first, 0, 0]), 0, 1, size=2) for first in (0, 4))
    assert (none.indices[0].tolist(), none.values.tolist(), none.count) == ([3, 3], [0, 0], 0)
    assert (one.indices[0].tolist(), one.values.tolist(), one.count) == ([0, 3], [4, 0], 1)


def test_unused_slots_are_dropped_by_a_scatter():
    x = jnp.array([[1.0, 9.0], [2.0, 3.0]])
    cleaned = x.at[notnear_select(x, 0, 5, size=3).indices].set(0, mode="drop")
    assert cleaned.tolist() == [[1, 0], [2, 3]]


@given(samples.predicates(min_dims=1), st.none() | st.integers(0, 30))
def test_any_dtypes_shapes_and_sizes(arguments, size):
    *operands, flag_nan = arguments
    with jax.enable_x64(True):
        actual = notnear_select(*operands, size=size, flag_nan=flag_nan)
        assert_matches(actual, oracles.notnear_select(*operands, size, flag_nan))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_broadcast_bounds(layout, dtype):
    arguments = samples.layout_arguments(layout, dtype)
    assert_matches(notnear_select(*arguments), oracles.notnear_select(*arguments))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize("size", [1000, 700_000])
def test_any_density(dtype, size):
    noise = np.random.default_rng(0).random(600_011)
    clustered = np.arange(noise.size) // 5000 == 77
    for hits in (noise < 0, noise < 0.003, noise < 0.5, noise < 1, clustered):
        x = (hits * (2 + 99 * noise)).astype(dtype)
        indices = oracles.nonzero(hits, size, x.size)
        expected = indices, np.append(x, dtype.type(0))[indices], hits.sum()
        assert_matches(notnear_select(x, 0, 1, size=size), expected)


@pytest.mark.parametrize("length", [2**26 + 5, pytest.param(2**28 + 5, marks=pytest.mark.large)])
def test_an_array_long_enough_for_long_spans(length):
    scattered = np.random.default_rng(0).integers(0, length, 100_000)
    hits = np.union1d(scattered, np.r_[300_000:500_000, 700_000:900_000:13])
    x = np.zeros(length, np.float32)
    x[hits] = hits % 7 + 2
    assert_matches(notnear_select(x, 0, 1), ((hits,), x[hits], len(hits)))
    # Room for many makes the spans short again.
    (indices,), values, _ = notnear_select(x, 0, 1, size=length // 3)
    assert_matches([indices[: len(hits)], values[: len(hits)]], [hits, x[hits]])


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize("shape", [(70_000, 3), (5, 4095), (3, 50_001)], ids=str)
def test_vmap_over_unaligned_members(shape, dtype):
    x = samples.normal(shape, dtype, scale=20)
    size = min(shape[1], 600)
    hits = abs(x.astype(np.float32)) > 50
    first = np.sort(np.where(hits, np.arange(shape[1]), shape[1]))[:, :size]
    values = np.take_along_axis(np.pad(x, ((0, 0), (0, 1))), first, 1)
    actual = jax.vmap(lambda row: notnear_select(row, 0, 50, size=size))(x)
    assert_matches(actual, (first, values, hits.sum(1)))


def test_gradient_reaches_only_the_listed_elements():
    def loss(x):
        return (notnear_select(x, 0, 1, size=2).values * jnp.array([10, 20])).sum()

    assert jax.grad(loss)(np.float32([[0, 5], [-3, 7]])).tolist() == [[0, 10], [20, 0]]
    assert jax.grad(loss)(np.float32([[0, 0], [0, 7]])).tolist() == [[0, 0], [0, 10]]
    assert jax.grad(loss)(np.zeros((0, 2), np.float32)).shape == (0, 2)


def test_gradient_with_no_size_and_with_integer_data():
    x = np.float32([0, 5, -3])
    assert jax.grad(lambda x: notnear_select(x, 0, 1).values.sum())(x).tolist() == [0, 1, 1]
    assert jax.grad(lambda c: c * notnear_select(np.arange(4), c, 1).values.sum())(0.0) == 5


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_sharded_derivatives_gather_nothing(kind):
    mesh, data = plane(kind), samples.normal((8 * DEVICES, 8 * DEVICES))
    x = put(data, mesh, P("a", "b"))
    indices, values, _ = oracles.notnear_select(data, 0, 2, DEVICES)
    gradient = np.zeros_like(data)
    gradient[indices] = 2 * values

    def listed(x):
        return notnear_select(x, 0, 2, size=DEVICES).values

    for function, expected in (
        (jax.grad(lambda x: (listed(x) ** 2).sum()), gradient),
        (lambda x: jax.jvp(listed, (x,), (2 * x,))[1], 2 * values),
    ):
        with jax.set_mesh(mesh):
            compiled = jax.jit(function).lower(x).compile()
            assert_matches(compiled(x), expected)
        assert_never_gathered(compiled, shard_size(x), DEVICES**2)


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("size", [0, 128, 10_000, None])
def test_sharded_rank_3_keeps_every_bit_and_exchanges_only_candidates(kind, size):
    shape = 3, 4 * DEVICES, 4 * DEVICES
    data = np.resize(samples.any_bits(np.dtype(np.float32), 99), shape)
    x = put(data, plane(kind), P(None, "b", "a"))
    actual = notnear_select(x, 0, 0, size=size, flag_nan=True)
    assert_matches(actual, oracles.notnear_select(data, 0, 0, size, flag_nan=True))
    if size == 128:
        compiled = jax.jit(lambda x: notnear_select(x, 0, 0, size=size)).lower(x).compile()
        assert max(collective_sizes(compiled)) <= DEVICES * size


def test_temporary_memory():
    x = jax.ShapeDtypeStruct((4096, 4096), np.int8)
    assert temporary_bytes(lambda x: notnear_select(x, 0, 1, size=2**22), x) < x.size / 100


def test_export_with_symbolic_shapes():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    function = jax.jit(lambda x: notnear_select(x, 0, 1, size=x.shape[0]))
    exported = jax.export.export(function, disabled_checks=export_disabled_checks())(shape)
    x = samples.normal((9, 3))
    assert_matches(exported.call(x), oracles.notnear_select(x, 0, 1, 9))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [*samples.DTYPES, np.dtype(bool)], ids=str)
def test_nonzero_of_special_values(dtype):
    a = samples.normal(60) > 0 if dtype.kind == "b" else samples.special_values(dtype)
    a = np.resize(a, (3, 5, 7))
    assert_matches(nonzero(a), oracles.nonzero(a))
    assert_matches(flatnonzero(a), oracles.flatnonzero(a))


@pytest.mark.parametrize("size", [None, 0, 2, 9])
@pytest.mark.parametrize("fill_value", [None, -1, (7, np.int8(8))], ids=str)
@pytest.mark.parametrize("a", [np.eye(3, 4), np.zeros((3, 0))], ids=["eye", "empty"])
def test_nonzero_is_a_drop_in(a, size, fill_value):
    options = {"size": size, "fill_value": fill_value}
    expected = oracles.nonzero(a, size, fill_value or 0)
    assert_matches(nonzero(a, **options), expected)
    if a.size:
        assert_matches(jnp.nonzero(a, **options), expected)


def test_a_traced_fill_value():
    listed = jax.vmap(lambda fill: flatnonzero(np.eye(2), size=3, fill_value=fill))(np.arange(2))
    assert_matches(listed, np.array([[0, 3, 0], [0, 3, 1]]))


def test_flatnonzero_of_a_scalar():
    assert (flatnonzero(3).tolist(), flatnonzero(False).tolist()) == ([0], [])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nonzero(1), ValueError, "a must have 1 to 32 dimensions"),
        (lambda: notnear_select(1.0, 0, 1), ValueError, "x must have 1 to 32 dimensions"),
        (
            lambda: notnear_select(np.ones(2, bool), 0, 1),
            TypeError,
            "x must have dtype float8_e4m3fn",
        ),
        (lambda: nonzero(np.ones(2, complex)), TypeError, "a must have dtype bool, float8_e4m3fn"),
        (lambda: nonzero(np.ones(2), size=-1), ValueError, "size must not be negative"),
        (lambda: nonzero(np.ones(2), size=1.5), TypeError, "size must be an integer"),
        (lambda: jax.jit(lambda n: nonzero(np.ones(2), size=n))(1), TypeError, "a traced value"),
        (lambda: jax.jit(nonzero)(np.ones(2)), TypeError, "size must be given under jit"),
        (lambda: jax.vmap(nonzero)(np.eye(2)), TypeError, "size must be given under jit"),
        (lambda: nonzero(np.eye(2), fill_value=(1,)), ValueError, "one integer or 2 of them"),
        (lambda: nonzero(np.eye(2), fill_value=0.5), TypeError, "fill_value must be an integer"),
        (lambda: nonzero(np.eye(2), fill_value=2**40), ValueError, "indices of int32 cannot hold"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.large
@pytest.mark.parametrize(("length", "x64"), [(2**31 - 2, False), (2**32 + 8, True)])
def test_both_ends_of_a_huge_array(length, x64):
    x = np.zeros(length, np.int8)
    x[[0, -1]] = 5, 6
    with jax.enable_x64(x64):
        outliers = notnear_select(x, 0, 1, size=3)
        assert_matches(outliers, (np.array([0, length - 1, length]), np.int8([5, 6, 0]), 2))
