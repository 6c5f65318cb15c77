"""The same bits on any mesh and any data, and what crosses between devices."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops as ops
import samples
import sort_oracles as oracles
from cases import DEVICES
from checks import assert_matches, assert_same_bits, collective_bytes, collective_count
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import GATHERING, collective_sizes, kernel_inputs
from meshes import line, put

pytestmark = pytest.mark.sharded
each_kind = pytest.mark.parametrize("kind", ["auto", "explicit"])
SHARD = 2**13
SIZE = DEVICES * SHARD


def arrangements(size):
    ramp = np.arange(size, dtype=np.float32)
    periodic = ramp % DEVICES, ramp % SHARD
    skewed = np.where(ramp < 0.9 * size, np.float32(np.nan), ramp)
    return [samples.tricky(size, np.float32), ramp, -ramp, 0 * ramp, *periodic, skewed]


def everything(x):
    """Of a vector or a matrix."""
    ids = (x.view(np.uint32) % 7).astype(np.int32)
    probabilities = jnp.nan_to_num(abs(x), posinf=0)
    return {
        "sort": ops.sort(x, None, descending=True),
        "argsort": ops.argsort(x, None),
        "sort_key_val": ops.sort_key_val(x, [ids.astype(np.int8), x], 0),
        "average": ops.rankdata(x, nan_policy="omit"),
        "dense": ops.rankdata(ids, "dense", axis=0),
        "propagated": ops.rankdata(x, "max"),
        "few": ops.unique(x, True, True, True, size=9),
        "few values": ops.unique(x, return_counts=True, size=9),
        "many": ops.unique(x, True, False, True, size=x.size // 3, equal_nan=False),
        "medians": ops.segment_median(x, ids - 1, 5, ignore_nan=True),
        "top-p": ops.top_p_mask(probabilities, 0.7, axis=None),
    }


def cut_and_sharded(function, shape, mesh, spec):
    """An uneven array can neither enter a jit nor leave it, and its padding has live values."""

    def whole(x):
        own = x[tuple(map(slice, shape))]
        return function(jax.lax.with_sharding_constraint(own, NamedSharding(mesh, spec)))

    return jax.jit(whole, out_shardings=NamedSharding(mesh, P()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "shape", "spec"),
    [
        ((DEVICES, 1), (4096,), P("a")),
        ((3, 1), (4001,), P("a")),
        ((DEVICES // 2 - 1, 2), (801, 3), P("a", "b")),
        ((2, DEVICES // 2), (6, 800), P(None, ("b", "a"))),
    ],
    ids=str,
)
def test_the_bits_of_one_device(devices, shape, spec):
    # Every process must have a device in the mesh.
    if jax.process_count() > 1 and math.prod(devices) < DEVICES:
        devices = DEVICES // 2, 2
    mesh = Mesh(np.reshape(jax.devices()[: math.prod(devices)], devices), ("a", "b"))
    padded = tuple(-(-n // 24) * 24 for n in shape)
    sharded, alone = cut_and_sharded(everything, shape, mesh, spec), jax.jit(everything)
    for x in arrangements(math.prod(padded)):
        x = x.reshape(padded)
        expected = jax.device_get(alone(x[tuple(map(slice, shape))]))
        assert_same_bits(sharded(put(x, mesh, spec)), expected)


def compiled_for(function, *arguments, shard=SHARD):
    """No device holds more than a few shards."""
    compiled = jax.jit(function).lower(*arguments).compile()
    assert max(kernel_inputs(compiled) + collective_sizes(compiled)) <= 2.1 * shard
    return compiled


@each_kind
def test_the_data_cross_twice(kind):
    x = samples.tricky(SIZE, np.float32)
    sharded = put(x, line(kind), P("a"))
    for op, oracle, arrays in (ops.sort, oracles.sort, 1), (ops.argsort, oracles.argsort, 2):
        compiled = compiled_for(op, sharded)
        result = compiled(sharded)
        assert_same_bits(result, oracle(x).astype(result.dtype))
        assert result.sharding.is_equivalent_to(sharded.sharding, 1)
        assert collective_bytes(compiled, ["all-to-all"]) <= arrays * 4 * (2 * SHARD + DEVICES**2)
        assert collective_count(compiled, GATHERING) <= 9
        assert max(collective_sizes(compiled, GATHERING)) <= 256 * DEVICES


@pytest.mark.parametrize(
    ("kind", "spec"),
    [("explicit", P("a", "b")), ("auto", P(("a", "b"))), ("auto", P(None, ("a", "b")))],
    ids=str,
)
def test_flattened_results_stay_sharded(kind, spec):
    x = samples.normal((DEVICES * 4, SHARD // 4))
    sharded = put(x, plane(kind), spec)

    def flattened(x):
        return ops.sort(x, None), ops.rankdata(x), *ops.unique(x, True, size=2**17)

    compiled = jax.jit(flattened).lower(sharded).compile()
    results = compiled(sharded)
    assert_matches(results, (np.sort(x, None), oracles.rankdata(x), *oracles.unique(x, 2**17)[:2]))
    assert all(own.addressable_data(0).size == own.size // DEVICES for own in results)
    assert max(collective_sizes(compiled, GATHERING)) <= 256 * DEVICES


@pytest.mark.slow
@each_kind
def test_a_short_unique_sends_only_candidates(kind):
    x = samples.normal((DEVICES * 4, SHARD // 4), np.int32, scale=5)
    sharded = put(x, plane(kind), P("a", "b"))
    compiled = compiled_for(lambda x: ops.unique(x, True, False, True, size=20), sharded)
    values, firsts, inverse, counts = oracles.unique(x, 20)
    assert_matches(compiled(sharded), (values, firsts, counts))
    assert max(collective_sizes(compiled)) <= 21 * DEVICES
    assert_matches(ops.unique(sharded, return_inverse=True), (np.unique(x), inverse))
    columns = put(x.T[:, :2] // 9, line(kind), P("a"))
    assert_matches(ops.unique(columns, axis=0), np.unique(x.T[:, :2] // 9, axis=0))


@each_kind
@pytest.mark.parametrize(
    ("length", "count", "of_a", "of_v"),
    [
        (SIZE, SHARD, P(("a", "b")), P()),
        (SHARD, SIZE, P(), P(("a", "b"))),
        (SIZE // 4, SIZE // 4, P("a"), P("b")),
        (SIZE, 8 * DEVICES, P(("a", "b")), P(("a", "b"))),
        (8 * DEVICES, SIZE, P(("a", "b")), P(("a", "b"))),
        (SIZE, SIZE, P(("a", "b")), P(("b", "a"))),
        (SIZE // 8, SIZE // 8, P("b"), P(("a", "b"))),
    ],
    ids=str,
)
def test_searchsorted(kind, length, count, of_a, of_v):
    mesh, compiled = plane(kind), None

    def both_sides(a, v):
        return ops.searchsorted(a, v), ops.searchsorted(a, v, "right")

    for a, v in zip(arrangements(length), arrangements(count)[::-1], strict=True):
        a = oracles.sort(a)
        arguments = put(a, mesh, of_a), put(v, mesh, of_v)
        compiled = compiled or compiled_for(both_sides, *arguments)
        places = compiled(*arguments)
        assert_matches(places, [oracles.searchsorted(a, v, side) for side in ("left", "right")])
        assert places[0].sharding.is_equivalent_to(arguments[1].sharding, 1)


@pytest.mark.parametrize("count", [5, 3001])
def test_searchsorted_in_uneven_shards(count):
    a, v = oracles.sort(samples.tricky(4096, np.int8)), samples.tricky(4096, np.int8, 1)
    a[4001:], mesh = 0, line("auto")

    def search(both):
        sharded = jax.lax.with_sharding_constraint
        a, v = sharded([both[0, :4001], both[1, :count]], NamedSharding(mesh, P("a")))
        return ops.searchsorted(a, v, "right")

    found = cut_and_sharded(search, (2, 4096), mesh, P())(put(np.stack([a, v]), mesh, P()))
    assert_matches(found, np.searchsorted(a[:4001], v[:count], "right"))


@each_kind
@pytest.mark.parametrize("spec", [P(("a", "b")), P("a", "b")], ids=str)
def test_long_lists_follow_the_shard_and_the_result(kind, spec):
    shard, compiled = 2 * SHARD, None

    def lists(x):
        return ops.top_k(x, shard, axis=None), ops.notnear_select(x, 0, 1, size=shard)

    for x in arrangements(DEVICES * shard)[:4]:
        x = x.reshape(4 * DEVICES, -1)
        sharded = put(x, plane(kind), spec)
        compiled = compiled or compiled_for(lists, sharded, shard=shard)
        assert_same_bits(compiled(sharded), jax.device_get(lists(x)))


@each_kind
def test_top_k_where(kind):
    x = samples.tricky((4 * DEVICES, SHARD // 4), np.int32)

    def chosen(x):
        where = x % 3 == 0
        masks = ops.tree_top_k_mask([x, x.astype(np.int8)], 9, where=[where, None])
        mask = ops.top_k_mask(x, fraction=0.1, axis=None, where=where)
        return ops.top_k(x, 9, axis=None, where=where, largest=False), mask, masks

    sharded = put(x, plane(kind), P("a", "b"))
    assert_matches(compiled_for(chosen, sharded)(sharded), jax.device_get(jax.jit(chosen)(x)))


def test_a_few_rows_at_once():
    x = samples.tricky((3, 2048), np.float32)
    sharded = put(x, line("auto"), P(None, "a"))
    mapped = jax.jit(jax.vmap(everything), out_shardings=NamedSharding(line("auto"), P()))
    assert_same_bits(mapped(sharded), jax.device_get(jax.jit(jax.vmap(everything))(x)))


@each_kind
def test_gradients(kind):
    x, weights = samples.normal((2, 64, 128), scale=50).round()

    def loss(axis, x):
        return (ops.sort(x, axis) ** 2 * (weights.ravel() if axis is None else weights)).sum()

    mesh = plane(kind)
    for axis in None, 1:
        gradient = jax.jit(jax.grad(functools.partial(loss, axis)))
        expected = np.asarray(gradient(x))
        with jax.set_mesh(mesh):
            assert_matches(gradient(put(x, mesh, P("a", "b"))), expected)
            columns = gradient.lower(put(x, mesh, P(None, ("a", "b")))).compile()
        assert max(collective_sizes(columns)) < 2 * x.size // DEVICES
