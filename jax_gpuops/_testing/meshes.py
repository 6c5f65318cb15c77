"""Meshes over all devices, however many processes they belong to."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

AXIS_TYPES = {
    "auto": (AxisType.Auto, AxisType.Auto),
    "explicit": (AxisType.Explicit, AxisType.Explicit),
    "mixed": (AxisType.Explicit, AxisType.Auto),
}


def plane(kind: str, permuted: bool = False) -> Mesh:
    """The axes "a" and "b". The first is as short as it can be, and longer than 1."""
    devices = np.array(jax.devices())
    if permuted:
        devices = np.roll(devices[::-1], 1)
    rows = next((n for n in range(2, devices.size + 1) if devices.size % n == 0), 1)
    return Mesh(devices.reshape(rows, -1), ("a", "b"), axis_types=AXIS_TYPES[kind])


def placed(array: NDArray[Any], mesh: Mesh, spec: PartitionSpec) -> jax.Array:
    sharding = NamedSharding(mesh, spec)
    return jax.make_array_from_callback(
        array.shape, sharding, lambda index: array[index], array.dtype
    )
