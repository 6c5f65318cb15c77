"""The values that tree_notnear_count gives."""

import functools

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
from checks import assert_matches, collective_count
from jax_gpuops import notnear_count, tree_notnear_count
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes, kernel_inputs
from meshes import put

any_leaf = st.builds(samples.arrays, st.sampled_from(samples.DTYPES), samples.shapes()).flatmap(
    lambda strategy: strategy
)


def compile_count(tree):
    return jax.jit(lambda tree: tree_notnear_count(tree, 0, 20)).lower(tree).compile()


@given(st.lists(any_leaf, max_size=5), samples.bounds(()), samples.bounds(()), st.booleans())
def test_any_leaves(leaves, center, radius, flag_nan):
    with jax.enable_x64(True):
        actual = tree_notnear_count(leaves, center, radius, flag_nan=flag_nan)
        assert_matches(actual, oracles.tree_notnear_count(leaves, center, radius, flag_nan))


def test_counts_come_in_the_order_of_the_leaves():
    tree = {"b": (np.arange(5), None, np.float64(7)), "a": np.zeros((3, 0))}
    assert tree_notnear_count(tree, 0, 1).tolist() == [0, 3, 1]
    assert_matches(tree_notnear_count({}, 0, 1), np.zeros(0, int))


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
def test_huge_leaves_among_tiny_ones_take_one_call_and_no_copy():
    leaves = [
        samples.normal(size, dtype, scale=20)
        for dtype in samples.ONE_PER_WIDTH
        for size in (1, 0, 300_007, 15, 65_536)
    ]
    compiled = compile_count(leaves)
    assert_matches(compiled(leaves), oracles.tree_notnear_count(leaves, 0, 20))
    assert len(kernel_inputs(compiled)) == 1
    assert compiled.memory_analysis().temp_size_in_bytes < 2**12


def test_ten_thousand_leaves():
    leaves = [np.full(i % 7, 9, np.float32) for i in range(10_000)]
    assert_matches(tree_notnear_count(leaves, 0, 1), np.arange(10_000) % 7)


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH[:3], ids=str)
def test_nested_vmap_over_some_leaves_and_the_radius(dtype):
    outer, inner = (samples.normal((n, 70_001), dtype, scale=20) for n in (2, 3))
    both, radii = samples.normal((2, 3, 5), dtype, scale=20), np.array([10, 20, 30])
    count = jax.vmap(lambda *a: tree_notnear_count(a[:3], 0, a[3]), (None, 0, 0, 0))
    expected = [
        [
            oracles.tree_notnear_count([outer[i], inner[j], both[i, j]], 0, radii[j])
            for j in range(3)
        ]
        for i in range(2)
    ]
    actual = jax.vmap(count, (0, None, 0, None))(outer, inner, both, radii)
    assert_matches(actual, np.array(expected))


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
def test_leaves_with_different_shardings(kind):
    specs = [P("a", "b"), P(), P(None, "a"), P(("a", "b")), P("b"), P()] * 4
    data = [samples.normal((DEVICES, 5 * DEVICES), seed=i, scale=20) for i in range(len(specs))]
    data[-2:] = data[-2][:, :0], np.array(99, np.int8)
    leaves = [put(leaf, plane(kind), spec) for leaf, spec in zip(data, specs, strict=True)]
    compiled = compile_count(leaves)
    assert_matches(compiled(leaves), oracles.tree_notnear_count(data, 0, 20))
    assert max(collective_sizes(compiled)) <= len(leaves)
    assert (len(kernel_inputs(compiled)), collective_count(compiled)) == (1, 1)


@pytest.mark.sharded
def test_uneven_leaves_beside_even_ones():
    mesh, data = plane("auto"), samples.normal((2 * DEVICES, 4 * DEVICES), scale=40)

    def leaves(x, shard=lambda leaf, spec: leaf):
        return [x, shard(x[:-1], P("a", "b")), x[0], shard(x[:-1, :-3], P("a", "b"))]

    def count(x):
        def shard(leaf, spec):
            return jax.lax.with_sharding_constraint(leaf, jax.NamedSharding(mesh, spec))

        return tree_notnear_count(leaves(x, shard), 0, 20)

    actual = jax.jit(count)(put(data, mesh, P("a", "b")))
    assert_matches(actual, oracles.tree_notnear_count(leaves(data), 0, 20))


@pytest.mark.sharded
def test_mapped_radii_move_rather_than_the_leaves():
    mesh, data = plane("auto"), samples.normal((8 * DEVICES, 8 * DEVICES), scale=20)
    radii = np.arange(4, dtype=np.float32) * 10
    count = jax.jit(jax.vmap(lambda x, radius: tree_notnear_count([x], 0, radius), (None, 0)))
    arguments = put(data, mesh, P("a", "b")), put(radii, mesh, P("a"))
    compiled = count.lower(*arguments).compile()
    expected = [oracles.tree_notnear_count([data], 0, radius) for radius in radii]
    assert_matches(compiled(*arguments), np.array(expected))
    assert max(collective_sizes(compiled)) <= len(radii)


def test_leaves_that_are_not_numbers_count_as_empty():
    others = [np.ones(3, bool), jnp.ones(3, bool), True, jax.random.key(0), "adam", jnp.tanh]
    others += [np.array(["a"]), np.zeros(2, jax.dtypes.float0)]
    assert tree_notnear_count([*others, 7], 0, 0.5).tolist() == [0] * len(others) + [1]
    state = {"key": jax.random.split(jax.random.key(0)), "on": jnp.ones(2, bool), "w": jnp.ones(4)}
    assert jax.jit(lambda state: tree_notnear_count(state, 0, 0.5))(state).tolist() == [0, 0, 4]


def test_a_bound_for_each_leaf():
    x = np.float32([0.1, 1, 2, 3])
    tree = {"a": x, "b": {"c": x, "d": x.astype(np.int16)}}
    for radius in (
        {"a": 0.1, "b": {"c": 1, "d": np.uint8(1)}},
        {"a": 0.1, "b": 1},
        {"a": 0.1, "b": {"c": jnp.bfloat16(1), "d": jnp.int8(1)}},
        [0.1, 1, 1],
        np.array([0.1, 1, 1]),
    ):
        assert tree_notnear_count(tree, 0, radius).tolist() == [4, 2, 2]
    count = jax.jit(lambda center, radius: tree_notnear_count(tree, center, radius))
    assert count(jnp.array([3, 0, -1]), {"a": 0.5, "b": 2}).tolist() == [3, 1, 2]
    mapped = jax.vmap(lambda own: tree_notnear_count(tree, 0, {"a": 0.1, "b": own}))
    assert mapped(np.int32([0, 2])).tolist() == [[4, 4, 3], [4, 1, 1]]


@pytest.mark.usefixtures("x64")
def test_traced_bounds_of_any_dtype_keep_their_value():
    dtypes = samples.DTYPES + samples.FLOAT8
    centers = [samples.any_bits(dtype, 1)[-3] for dtype in dtypes]
    leaves = [samples.any_bits(dtype, 9) for dtype in dtypes]
    actual = jax.jit(lambda centers: tree_notnear_count(leaves, centers, 1))(centers)
    expected = [oracles.notnear_count(x, c, 1) for x, c in zip(leaves, centers, strict=True)]
    assert_matches(actual, np.array(expected))


@pytest.mark.parametrize("kind", [None, pytest.param("auto", marks=pytest.mark.sharded)])
def test_float_counts_are_rounded_once(kind):
    data = np.ones((DEVICES, 515), np.int8)
    x = put(data, plane(kind), P(("a", "b"))) if kind else data
    for dtype in np.float32, jnp.bfloat16, np.uint16:
        expected = np.array(data.size).astype(dtype)
        assert_matches(tree_notnear_count([x], 0, 0, dtype=dtype), expected[None])
        assert_matches(notnear_count(x, 0, 0, dtype=dtype), expected)


def test_the_dtype_must_hold_the_count():
    huge = jax.ShapeDtypeStruct((2**32 + 1,), np.int8)
    for count in (lambda x, *a, **k: tree_notnear_count([x], *a, **k)), notnear_count:
        floats = jax.jit(functools.partial(count, center=0, radius=1, dtype=np.float32))
        assert floats.lower(huge).out_info.dtype == np.float32
        with pytest.raises(ValueError, match="int8 cannot count the 128 elements"):
            count(np.ones(128), 0, 1, dtype=np.int8)
        assert count(np.ones(2), 0, 1, dtype=np.int64).dtype == np.int64
        with pytest.raises(TypeError, match="dtype must be a float or an integer"):
            count(np.ones(2), 0, 1, dtype=bool)


@pytest.mark.large
def test_float32_counts_a_huge_leaf_with_x64_off():
    leaves = [jnp.ones(2**31 + 2**9, np.int8), np.int8([5])]
    assert tree_notnear_count(leaves, 0, 0, dtype=np.float32).tolist() == [2**31 + 2**9, 1]


def test_errors_name_the_leaf():
    with pytest.raises(TypeError, match=r"tree\['w'\]\[1\] must have dtype .* not complex64"):
        tree_notnear_count({"w": [1.0, np.ones(2, np.complex64)]}, 0, 1)
    with pytest.raises(ValueError, match=r"radius must .* each of 1 leaves, but has shape \(2,\)"):
        tree_notnear_count([1.0], 0, np.ones(2))
    with pytest.raises(ValueError, match=r"center must .* or be a prefix of the tree"):
        tree_notnear_count({"a": 1.0, "b": 2.0}, {"a": 0, "c": 0}, 1)
    with pytest.raises(ValueError, match="each radius must be a scalar"):
        tree_notnear_count([np.ones(2)], 0, [np.ones(2)])


@pytest.mark.large
@pytest.mark.usefixtures("x64")
def test_more_than_2_to_the_32_elements():
    leaves = [np.ones(3), np.ones(2**32 + 8, np.int8), np.ones(2)]
    assert tree_notnear_count(leaves, 0, 0).tolist() == [3, 2**32 + 8, 2]
