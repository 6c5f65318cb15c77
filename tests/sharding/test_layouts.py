"""Any shape in any sharding gives what one device gives, even where the arguments disagree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops
import samples
from checks import assert_clips_alike
from meshes import cube, put

pytestmark = pytest.mark.sharded


def any_spec(random, rank):
    owners = random.integers(0, rank + 1, 3)
    names = random.permutation(list("abc")).tolist()
    return P(
        *(
            tuple(n for n, o in zip(names, owners, strict=True) if o == i) or None
            for i in range(rank)
        )
    )


def outliers(x, center, radius, axes):
    bounds = center, abs(radius)
    return (
        jax_gpuops.notnear_center(x, *bounds),
        jax_gpuops.notnear_count(x, *bounds, axis=axes),
        jax_gpuops.notnear_select(x, *bounds, size=9),
        jax_gpuops.tree_notnear_count([x, center, radius], 0, 1),
    )


def statistics(x, center, radius, axes):
    """Each row of x, or all of it, has a fraction and a sigma of its own."""

    def of_row(x, own):
        own = abs(own.ravel()[0])
        inner = [axis for axis in axes if axis >= -x.ndim]
        clipped = jax_gpuops.sigma_clip(x, 1 + own, axis=inner, maxiters=None)
        return jax_gpuops.quantile(x, jnp.stack([own % 1, 0.5]), inner), clipped

    return jax.vmap(of_row, (0 if len(center) == len(x) else None, 0))(x, center)


@pytest.mark.slow
@pytest.mark.parametrize("function", [outliers, statistics])
@pytest.mark.parametrize("seed", range(12))
def test_any_layout(function, seed):
    random, mesh = np.random.default_rng(seed), cube("auto")
    shape = random.choice([1, 2, 3, 4, 7, 8], random.integers(2, 5))
    if seed % 3 == 0:
        # Long enough for histograms.
        shape[-1] = 2**15 + random.integers(0, 2)
    axes = tuple(axis for axis in range(-len(shape), 0) if random.random() < 0.6)
    shapes = [shape, *np.where(random.random((2, len(shape))) < 0.5, shape, 1)]
    data = [samples.normal(tuple(own), seed=(seed, i)) for i, own in enumerate(shapes)]
    shardings = [NamedSharding(mesh, any_spec(random, len(shape))) for _ in data]

    def sharded(*arrays):
        return function(*jax.lax.with_sharding_constraint(list(arrays), shardings), axes)

    actual = jax.jit(sharded)(*(put(array, mesh, P()) for array in data))
    assert_clips_alike(actual, jax.device_get(jax.jit(function, static_argnums=3)(*data, axes)))
