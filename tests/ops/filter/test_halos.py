"""A filter of a sharded array exchanges halos, and nothing else."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES
from checks import assert_close, assert_matches, collective_count
from jax_gpuops import median_filter, rank_filter
from jax_gpuops._core.boundary import MODES
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import COLLECTIVES, collective_sizes, kernel_inputs
from meshes import cube, put, shard_size

pytestmark = pytest.mark.sharded
OTHERS = set(COLLECTIVES) - {"collective-permute"}


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("size", [3, (2, 5), 7, 13], ids=str)
def test_only_halos_cross(kind, size):
    mesh, data = plane(kind), samples.normal((80 * DEVICES, 40 * DEVICES))
    data.view(np.uint32)[::2] >>= 9  # Subnormals, which XLA's own ops might flush.
    x = put(data, mesh, P("a", "b"))
    compiled = jax.jit(lambda x: median_filter(x, size, mode="wrap")).lower(x).compile()
    result = compiled(x)
    assert_matches(result, median_filter(data, size, mode="wrap"))
    assert result.sharding.is_equivalent_to(x.sharding, 2)
    (rows, columns), (taller, wider) = x.sharding.shard_shape(x.shape), np.broadcast_to(size, 2) - 1
    halo = (rows + taller) * (columns + wider) - rows * columns
    assert sum(collective_sizes(compiled)) == halo
    assert kernel_inputs(compiled) == [shard_size(x)]
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * x.itemsize * halo + 2**10


@pytest.mark.parametrize("origin", [-2, 2])
def test_halos_follow_the_origin(origin):
    data = samples.normal((8 * DEVICES, 7))
    x = put(data, plane("explicit"), P(("a", "b")))
    compiled = jax.jit(lambda x: median_filter(x, 5, origin=origin)).lower(x).compile()
    assert_matches(compiled(x), oracles.median_filter(data, 5, origin=origin))
    assert collective_sizes(compiled) == [4 * 7]


def test_an_axis_that_is_not_filtered_exchanges_nothing():
    data = samples.normal((DEVICES, 9, 11))
    x = put(data, plane("explicit"), P(("a", "b")))
    compiled = jax.jit(lambda x: median_filter(x, (1, 3, 3))).lower(x).compile()
    assert_matches(compiled(x), oracles.median_filter(data, (1, 3, 3)))
    assert collective_count(compiled) == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "window", "spec"),
    [
        ((2 * DEVICES - 1, 2 * DEVICES + 1), {"size": (4, 5)}, P("a", "b")),
        ((DEVICES + 1, 3), {"size": (8, 2), "origin": (3, -1)}, P(("b", "a"))),
        ((3, 2 * DEVICES), {"size": (1, 11), "origin": (0, -5)}, P(None, ("a", "b"))),
        ((3, 2, 5), {"size": (10, 1, 4 * DEVICES + 3)}, P("b", None, "a")),
        ((9, 7, 5), {"footprint": np.tri(5, 4)[:, None] * [[1], [0], [1]], "origin": 1}, P(*"cab")),
    ],
    ids=["short shards", "padding alone", "wide halos", "wider than the array", "three axes"],
)
def test_values_and_gradients_on_uneven_shards(shape, window, spec, mode):
    mesh = cube("auto") if "c" in spec else plane("auto", permuted=True)
    whole, own = NamedSharding(mesh, P()), tuple(map(slice, shape))
    data = samples.normal([n + -n % DEVICES for n in shape], scale=3).round()
    weights = samples.normal(shape, seed=1)

    def with_gradient(x):
        result, pull = jax.vjp(lambda x: rank_filter(x, 5, mode=mode, cval=-1, **window), x)
        return result, *pull(weights)

    def cut_and_call(longer):
        return with_gradient(
            jax.lax.with_sharding_constraint(longer[own], NamedSharding(mesh, spec))
        )

    run = jax.jit(cut_and_call, out_shardings=whole)
    compiled = run.lower(put(data, mesh, spec)).compile()
    result, gradient = compiled(put(data, mesh, spec))
    assert_matches(result, oracles.rank_filter(data[own], 5, mode=mode, cval=-1, **window))
    assert_close(gradient, jax.jit(with_gradient)(data[own])[1])
    assert max(kernel_inputs(compiled)) < weights.size


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_the_gradient_exchanges_only_halos(kind):
    mesh, data = plane(kind), samples.normal((8 * DEVICES, 8 * DEVICES), scale=3).round()
    gradient = jax.jit(jax.grad(lambda x: (median_filter(x, 5) * x).sum()))
    expected = jax.device_get(gradient(data))
    with jax.set_mesh(mesh):
        x = put(data, mesh, P("a", "b"))
        compiled = gradient.lower(x).compile()
    assert_close(compiled(x), expected)
    assert collective_count(compiled, OTHERS) == 0
