"""How many bytes cross between devices for a statistic, at any shape. These only compile."""

import functools
import math

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops
import samples
from cases import DEVICES
from checks import collective_bytes, kernel_inputs
from meshes import line

STATISTICS = {
    "median": jax_gpuops.median,
    "percentiles": functools.partial(jax_gpuops.percentile, q=[1, 50, 99.9]),
    "mad_std": jax_gpuops.mad_std,
    "sigma_clip": jax_gpuops.sigma_clip,
    "top_k_mask": functools.partial(jax_gpuops.top_k_mask, fraction=0.01),
    "top_k": lambda x, axis: jax_gpuops.top_k(x, -(-x.shape[axis] // 20), axis=axis),
}
# Below this, latency sets the time.
NEGLIGIBLE_BYTES = 2**20


def assert_moves_at_most_two_shards(statistic, shape, axis, dtype):
    sharding = NamedSharding(line("auto"), P(*[None] * axis, "a"))
    x = jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)
    function = jax.jit(functools.partial(STATISTICS[statistic], axis=axis))
    # Each device ends up with all the results that are not masks, and a share of padding.
    results = (own for own in jax.tree.leaves(function.eval_shape(x)) if own.shape != shape)
    slices = math.prod(shape) // shape[axis]
    padded = -(-slices // DEVICES) * DEVICES
    replicated = sum(own.size * own.dtype.itemsize for own in results) // slices * padded
    shard = math.prod(shape) * x.dtype.itemsize // DEVICES
    crossing = collective_bytes(function.lower(x).compile())
    assert crossing <= 2 * shard + replicated + NEGLIGIBLE_BYTES, (shape, axis, dtype)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_many_slices_of_medium_length(statistic):
    assert_moves_at_most_two_shards(statistic, (256, 2**14 * DEVICES), 1, "float32")
    assert_moves_at_most_two_shards(statistic, (2**13 * DEVICES, 4096), 0, "bfloat16")


@pytest.mark.exhaustive
@pytest.mark.parametrize("statistic", STATISTICS)
def test_random_shapes(statistic):
    rng = np.random.default_rng(list(STATISTICS).index(statistic))
    for _ in range(12):
        shape = list(samples.random_shape(rng, rng.uniform(18, 26), ranks=(2, 3)))
        axis = int(rng.integers(len(shape)))
        shape[axis] *= DEVICES
        dtype = str(rng.choice(["uint8", "bfloat16", "float32"]))
        assert_moves_at_most_two_shards(statistic, tuple(shape), axis, dtype)


@pytest.mark.parametrize(
    "function",
    [
        jax_gpuops.quantile,
        lambda x, sigma: jax_gpuops.sigma_clip(x, sigma).mean,
        lambda x, share: jax_gpuops.top_k_mask(x, fraction=share),
    ],
    ids=["quantile", "sigma_clip", "top_k_mask"],
)
def test_a_map_over_a_setting_does_not_gather_the_data(function):
    """It makes enough slices to go round, but they all have the same elements."""
    sharding = NamedSharding(line("auto"), P("a"))
    x = jax.ShapeDtypeStruct((2**18 * DEVICES,), "float32", sharding=sharding)
    settings = jax.ShapeDtypeStruct((2 * DEVICES,), "float32")
    compiled = jax.jit(jax.vmap(function, (None, 0))).lower(x, settings).compile()
    assert max(kernel_inputs(compiled)) == x.size // DEVICES
