"""Ties go to the same elements however an array is cut, and little crosses between devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES, HISTOGRAMS
from checks import assert_matches, assert_never_gathered, assert_same_bits, collective_count
from jax_gpuops import top_k, top_k_mask, tree_quantile, tree_top_k_mask
from jax_gpuops._testing.meshes import plane
from meshes import put, shard_size

pytestmark = pytest.mark.sharded


def tied(shape, dtype=np.float32, seed=0):
    return samples.normal(shape, seed=seed).round().astype(dtype)


def cut(x, shape, spec):
    """An uneven array, with live values in its padding."""
    part = x[tuple(map(slice, shape))]
    return jax.lax.with_sharding_constraint(part, jax.NamedSharding(plane("auto"), spec))


def whole(results):
    return jax.lax.with_sharding_constraint(results, jax.NamedSharding(plane("auto"), P()))


@pytest.mark.parametrize(
    "spec",
    [P(("b", "a")), P(None, "a", "b"), P("b", None, "a"), P(None, None, ("a", "b"))],
    ids=str,
)
def test_ties_across_interleaved_shards(spec):
    data = tied((24, 40, 48))
    x = put(data, plane("explicit"), spec)
    assert_same_bits(top_k(x, 700, axis=None), oracles.top_k(data, 700, None))
    compiled = jax.jit(lambda x, k: top_k_mask(x, k, axis=None)).lower(x, 0).compile()
    for k in 0, 1, 5000, 23_456, 31_000, data.size:
        assert_matches(compiled(x, k), oracles.top_k_mask(data, k))
    assert_never_gathered(compiled, shard_size(x), HISTOGRAMS)


def test_a_sharded_vocabulary_sends_candidates_or_counts():
    """There are too few rows to trade."""
    data, k = tied((3, 2**17)), np.int32([0, 50, 90_000])
    x = put(data, plane("explicit"), P(None, ("a", "b")))
    listed = jax.jit(lambda x: top_k(x, 50)).lower(x).compile()
    assert_same_bits(listed(x), oracles.top_k(data, 50))
    assert_never_gathered(listed, shard_size(x), len(data) * DEVICES * 50)
    masked = jax.jit(lambda x: top_k_mask(x, k, axis=1)).lower(x).compile()
    assert_matches(masked(x), oracles.top_k_mask(data, k, 1))
    assert_never_gathered(masked, shard_size(x), len(data) * HISTOGRAMS)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("length", [300, 20_000])
def test_a_sharded_batch_sends_nothing(kind, length):
    data = tied((DEVICES, length))
    x, k = (
        put(own, plane(kind), P(("a", "b"))) for own in (data, np.arange(DEVICES, dtype=np.int32))
    )

    def both(x, k):
        return top_k(x, 9), top_k_mask(x, k, axis=1)

    compiled = jax.jit(both).lower(x, k).compile()
    expected = oracles.top_k(data, 9), oracles.top_k_mask(data, np.arange(DEVICES), 1)
    assert_matches(compiled(x, k), expected)
    assert collective_count(compiled) == 0


@pytest.mark.parametrize(
    ("dtype", "fill", "options"),
    [
        (np.int8, -128, {}),
        (np.int8, -128, {"largest": False, "absolute": True}),
        (np.float32, -np.inf, {}),
        (np.float32, np.nan, {"largest": False}),
        (np.uint16, 0, {"absolute": True}),
    ],
)
def test_padding_loses_even_to_the_worst_elements(dtype, fill, options):
    shape = 4 * DEVICES - 1, 1024 - 3
    data = np.full((4 * DEVICES, 1024), 7, dtype)
    data[: shape[0], : shape[1]] = fill
    data[9, ::100] = 5
    real, k = data[: shape[0], : shape[1]], 3000

    @jax.jit
    def run(x):
        x = cut(x, shape, P("a", "b"))
        masks = (
            top_k_mask(x, k, axis=None, **options),
            tree_top_k_mask([x, x], real.size + k, **options),
        )
        return whole((top_k(x, k, axis=None, **options), top_k(x, 99, **options), masks))

    lists = oracles.top_k(real, k, None, **options), oracles.top_k(real, 99, **options)
    masks = oracles.tree_top_k_mask([real, real], real.size + k, **options)
    expected = lists, oracles.top_k_mask(real, k, **options), masks
    assert_matches(run(put(data, plane("auto"), P("a", "b"))), expected)


@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
def test_leaves_with_different_shardings_and_dtypes(kind):
    specs = [P("a", "b"), P(), P(None, "a"), P(("a", "b")), P("b"), P()]
    dtypes = [np.float32, jnp.bfloat16, np.float16, jnp.float8_e4m3fn, np.float32, np.int32]
    data = [tied((16 * DEVICES, 304), dtype, i) for i, dtype in enumerate(dtypes)]
    data[-1] = data[-1][0, :1].reshape(())
    leaves = [put(leaf, plane(kind), spec) for leaf, spec in zip(data, specs, strict=True)]

    def run(leaves, k):
        return tree_top_k_mask(leaves, k), tree_quantile(leaves, [0.1, 0.7])

    compiled, total = jax.jit(run).lower(leaves, 0).compile(), sum(leaf.size for leaf in data)
    for k in (np.arange(0.31, 0.7, 0.045) * total).astype(np.int32):
        masks, values = compiled(leaves, int(k))
        assert_matches(masks, oracles.tree_top_k_mask(data, k))
    assert_matches(values, oracles.tree_quantile(data, [0.1, 0.7]))
    assert all(
        m.sharding.is_equivalent_to(x.sharding, x.ndim) for m, x in zip(masks, leaves, strict=True)
    )
    assert_never_gathered(compiled, max(map(shard_size, leaves)), HISTOGRAMS)
