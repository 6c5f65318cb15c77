"""Meshes over all devices, however many processes they belong to."""

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jax_gpuops._testing.meshes import AXIS_TYPES, placed


def line(kind):
    return Mesh(np.array(jax.devices()), ("a",), axis_types=AXIS_TYPES[kind][:1])


def cube(kind):
    """Three axes, over devices that are in no order."""
    devices = np.random.default_rng(0).permutation(jax.devices()).reshape(2, -1, 2)
    return Mesh(devices, ("a", "b", "c"), axis_types=(*AXIS_TYPES[kind], AXIS_TYPES[kind][1]))


def spec_for(array, spec):
    """`spec`, but not on the dimensions that are broadcast."""
    entries = zip(spec, array.shape, strict=False)
    return PartitionSpec(*(entry if extent > 1 else None for entry, extent in entries))


def put(array, mesh, spec):
    return placed(array, mesh, spec_for(array, spec))


def shard_size(array):
    return array.addressable_shards[0].data.size
