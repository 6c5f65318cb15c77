"""What crosses between devices, and that the bits stay the same."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops
import oracles
import samples
from cases import DEVICES, each_context, labels
from checks import assert_same_bits, collective_count
from jax_gpuops import segment_mean, segment_min, segment_sum, take, testing
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes
from meshes import line, put

pytestmark = pytest.mark.sharded
each_kind = pytest.mark.parametrize("kind", ["auto", "explicit"])


def data_and_ids(rows, columns, count):
    data = samples.normal((rows, columns)) * 10 ** samples.normal((rows, columns), seed=1, scale=4)
    return data, np.random.default_rng(0).integers(-1, count, rows, np.int32)


@each_kind
@pytest.mark.parametrize("spec", [P("a", "b"), P(("a", "b")), P(None, ("a", "b"))], ids=str)
def test_only_partial_results_cross(kind, spec):
    (data, ids), mesh = data_and_ids(4096, 128, 40), plane(kind)
    arguments = put(data, mesh, spec), put(ids, mesh, P(spec[0]))
    for op in segment_sum, segment_mean, segment_min:
        compiled = jax.jit(op, static_argnums=2).lower(*arguments, 40).compile()
        assert_same_bits(compiled(*arguments), np.asarray(op(data, ids, 40)))
        assert collective_count(compiled) == collective_count(compiled, ["all-reduce"])
        assert max(collective_sizes(compiled), default=0) <= (2 * 40 * 128 + 40) * bool(spec[0])


def test_uneven_shards():
    (data, ids), mesh = data_and_ids(1001, 7, 11), plane("auto")

    @jax.jit
    def total(data, ids):
        data = jax.lax.with_sharding_constraint(data, NamedSharding(mesh, P("b", "a")))
        sums = jax.lax.with_sharding_constraint(
            segment_sum(data, ids, 11), NamedSharding(mesh, P("b"))
        )
        return sums, take(sums, ids)

    sums = np.asarray(segment_sum(data, ids, 11))
    assert_same_bits(total(put(data, mesh, P()), put(ids, mesh, P())), (sums, sums[ids]))


@each_kind
@pytest.mark.parametrize(
    ("of_table", "of_ids"),
    [(P("a"), P()), (P("a"), P("b")), (P("a"), P("a")), (P("a", "b"), P("b")), (P(), P("a"))],
    ids=str,
)
def test_a_table_is_never_gathered(kind, of_table, of_ids):
    mesh, table = plane(kind), samples.normal((4096, 32))
    weights, ids = data_and_ids(64, 32, 4096)
    ids = abs(ids) // 9 * 9

    @jax.jit
    def both(table, ids, weights):
        taken, pull = jax.vjp(lambda own: take(own, ids), table)
        return taken, pull(weights + 0 * taken)[0]

    arguments = put(table, mesh, of_table), put(ids, mesh, of_ids), put(weights, mesh, P())
    compiled = both.lower(*arguments).compile()
    taken, gradient = compiled(*arguments)
    assert_same_bits((taken, gradient), (table[ids], np.asarray(segment_sum(weights, ids, 4096))))
    assert gradient.sharding.is_equivalent_to(arguments[0].sharding, 2)
    if of_table != P():
        # Devices with the same rows of the table and other ids add up their partial results.
        adds_up = of_ids == P("b") and of_table == P("a")
        kinds = ["all-gather", "all-to-all", *["all-reduce"] * (not adds_up)]
        assert max(collective_sizes(compiled, kinds), default=0) <= weights.size
        assert "[4096," not in compiled.as_text().partition("\n")[2].replace("sharding", "")


@each_context
def test_rows_with_features_keep_the_contract(context):
    def on_rows(module, x, y):
        return module.segment_sum(x, labels(y[:, 0]), 2)

    ours, oracle = (functools.partial(on_rows, module) for module in (jax_gpuops, oracles))
    x, y = samples.normal((2, 16 * DEVICES, 24))
    testing.check_op(ours, oracle, x, y[:, :1], exchanged=96, contexts=[context])


def test_out_sharding():
    mesh, (data, ids) = line("explicit"), data_and_ids(64, 3, 16)
    arguments = put(data.round(), mesh, P("a")), put(abs(ids), mesh, P("a"))
    sums = segment_sum(*arguments, 16, out_sharding=P("a"))
    taken = take(sums, arguments[1], out_sharding=NamedSharding(mesh, P()))
    assert (sums.sharding.spec[0], taken.sharding.is_fully_replicated) == ("a", True)
    assert_same_bits(taken, oracles.segment_sum(data.round(), abs(ids), 16)[abs(ids)])
