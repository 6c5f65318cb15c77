"""What an op costs each device, at any device count and rank. These only compile.

The number of devices is fixed when JAX starts, so each test runs this file as a script.
"""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops
import ranks
from checks import collective_bytes
from jax_gpuops._testing.meshes import AXIS_TYPES
from jax_gpuops._testing.programs import kernel_inputs

MESH_SHAPES = {6: (2, 3), 12: (3, 4), 64: (8, 8), 256: (16, 16)}
# For each rank, the shape of a shard and which mesh axes split the array.
SHARDS = [
    ((2**20,), P(("a", "b"))),
    ((16, 2**16), P("a", "b")),
    ((16, 2**10, 64), P("a", None, "b")),
    ((16, 256, 4, 64), P("a", None, "b")),
    ((16, 4, 16, 4, 256), P("a", None, None, "b")),
]
SHARD_SIZE = 2**20
SHARD_BYTES = 4 * SHARD_SIZE
LISTED = 100


class Cost(NamedTuple):
    temporary: int
    traded: int
    # In the other collectives.
    exchanged: int
    kernel_inputs: list[int]


def cost_on(kind, function, *arguments):
    """Each argument is a shape and a spec."""
    devices = np.reshape(jax.devices(), MESH_SHAPES[jax.device_count()])
    mesh = Mesh(devices, ("a", "b"), axis_types=AXIS_TYPES[kind])
    types = [jax.ShapeDtypeStruct(s, "f4", sharding=NamedSharding(mesh, p)) for s, p in arguments]
    compiled = jax.jit(function).lower(*types).compile()
    traded = collective_bytes(compiled, ["all-to-all"])
    temporary = compiled.memory_analysis().temp_size_in_bytes
    return Cost(temporary, traded, collective_bytes(compiled) - traded, kernel_inputs(compiled))


def assert_costs(function, *arguments, temporary=2**16, traded=0, exchanged=0, largest=SHARD_SIZE):
    """Auto, Explicit and mixed meshes cost the same, and at most this."""
    # JAX itself gathers a result that an Explicit and an Auto axis split in one dimension.
    kinds = AXIS_TYPES if len(arguments[0][0]) > 1 else ["auto", "explicit"]
    cost, *others = (cost_on(kind, function, *arguments) for kind in kinds)
    context = function, arguments, cost, others
    assert all(other == cost for other in others), context
    assert cost.temporary <= temporary, context
    assert cost.traded <= traded, context
    assert cost.exchanged <= exchanged, context
    assert max(cost.kernel_inputs) <= largest, context
    return cost


def temporary_alone(function, shape):
    compiled = jax.jit(function).lower(jax.ShapeDtypeStruct(shape, "f4")).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def check_rank(shard, spec):
    devices = jax.device_count()
    a, b = MESH_SHAPES[devices]
    spec = (*spec, *[None] * (len(shard) - len(spec)))
    ways = [{None: 1, "a": a, "b": b, ("a", "b"): devices}[entry] for entry in spec]
    shape = tuple(n * each for n, each in zip(shard, ways, strict=True))
    x = shape, P(*spec)
    rows = (shape[0], *[1] * (len(shape) - 1)), P(spec[0])
    pixels = shape[1:], P(*spec[1:])

    assert_costs(jax_gpuops.notnear_center, x, pixels, x)
    assert_costs(jax_gpuops.notnear_count, x, rows, pixels, exchanged=4)
    mapped = jax.vmap(jax_gpuops.notnear_count, (None, None, 0))
    assert_costs(mapped, x, pixels, ((3,), P()), exchanged=12)
    assert_costs(
        lambda x: jax_gpuops.notnear_select(x, 0, 1, size=LISTED),
        x,
        temporary=2**14 + 16 * devices * LISTED,
        exchanged=4 + 8 * devices * LISTED,
    )
    cost = assert_costs(
        lambda *leaves: jax_gpuops.tree_notnear_count(leaves, 0, 1), x, rows, pixels, exchanged=12
    )
    assert len(cost.kernel_inputs) == 1
    for statistic, all_reduces in (jax_gpuops.median, 7), (jax_gpuops.sigma_clip, 14):
        beside_histograms = temporary_alone(statistic, shard) + 2**17
        assert_costs(statistic, x, temporary=beside_histograms, exchanged=all_reduces * 8 * 4100)
    assert_costs(lambda y, image: jax_gpuops.map_coordinates(image, [y, y], 1), x, ((99, 99), P()))
    # Two elements on each side, along the last axis, which may be split.
    halo = 16 * SHARD_SIZE // shard[-1]
    filtered = functools.partial(jax_gpuops.median_filter, size=5, axes=-1)
    assert_costs(filtered, x, temporary=3 * halo + 2**12, exchanged=halo)
    if whole := tuple(axis for axis, entry in enumerate(spec) if entry is None):
        median = functools.partial(jax_gpuops.median, axis=whole)
        cost = assert_costs(median, x, temporary=temporary_alone(median, shard))
        assert cost.kernel_inputs == [SHARD_SIZE]
    if len(shape) > 1:
        # Short slices, of which each device gets an equal number.
        slices = -(-math.prod(shard[1:]) // a) * a
        assert_costs(
            lambda x: jax_gpuops.median(x, 0),
            x,
            temporary=3 * SHARD_BYTES,
            traded=4 * slices * shard[0],
            exchanged=4 * slices,
            largest=slices * shard[0],
        )


def check_special_cases():
    a, b = MESH_SHAPES[jax.device_count()]
    replicated = assert_costs(
        lambda x: jax_gpuops.notnear_count(x, 0, 1), ((3,) * 8, P()), temporary=256
    )
    assert replicated.kernel_inputs == [3**8]
    # Short slices that are split in two dimensions.
    slices, size = 64 * a * b, 64 * a * b * 4 * 4
    cost = cost_on(
        "auto", lambda x: jax_gpuops.median(x, (1, 2)), ((slices, 4 * a, 4 * b), P(None, "a", "b"))
    )
    assert cost.temporary <= 3 * 4 * size, cost
    assert cost[1:] == (4 * size, 4 * slices, [size]), cost


@pytest.mark.slow
@pytest.mark.parametrize(
    "devices",
    [
        6,
        pytest.param(12, marks=pytest.mark.exhaustive),
        pytest.param(64, marks=pytest.mark.exhaustive),
        256,
    ],
)
def test_cost_per_device(devices):
    environment = ranks.ON_THE_CPU | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    process = ranks.run_python(__file__, **environment, JAX_NUM_CPU_DEVICES=str(devices))
    assert process.stdout.split() == [str(len(shard)) for shard, _ in SHARDS]


if __name__ == "__main__":
    check_special_cases()
    for shard, spec in SHARDS:
        check_rank(shard, spec)
        print(len(shard))
