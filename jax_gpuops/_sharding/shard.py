"""What a per-shard program knows of the whole call, and how it reaches the other devices."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jax_gpuops._core.call import Call, Shape
from jax_gpuops._sharding import collectives
from jax_gpuops._sharding.layout import Layout, local_shape, tile_assignment, ways


class Shard:
    """One device's part of a call. Its *group* are the devices that share its slices.

    All devices run one program, on shards of one shape. So what differs between them is traced,
    and where a dimension does not divide evenly, the last shards end in arbitrary values.
    """

    def __init__(
        self, call: Call, loop: Layout, operands: Sequence[Layout], partitions: NDArray[Any]
    ) -> None:
        """`partitions` has the devices' partition ids, with a row for each manual shard."""
        self._loop, self._operands, self._partitions = loop, operands, partitions
        self._devices = partitions.shape[1]
        #: The call on the whole arrays.
        self.call = call
        #: The loop shape on this device.
        self.shape = local_shape(call.loop, loop)
        #: For each reduced axis that is split, the number of its pieces.
        self.ways = {axis: ways(loop[axis]) for axis in call.axes if loop[axis]}
        self.group_size = math.prod(self.ways.values())
        devices = tile_assignment(loop, self._devices)
        last = range(-len(self.ways), 0)
        self._groups = np.moveaxis(devices, list(self.ways), last).reshape(-1, self.group_size)

    @property
    def is_split(self) -> bool:
        """Whether any result needs the data of several devices."""
        return bool(self.ways) or any(any(own[len(self._loop) :]) for own in self._operands)

    def offset(self, axis: int) -> jax.Array:
        """Where the shard starts in a loop dimension."""
        split = self._loop[axis]
        return self._own(np.multiply(split.pieces, self.shape[axis])) if split else jnp.int64(0)

    def valid_extent(self, axis: int) -> jax.Array:
        return jnp.clip(self.call.loop[axis] - self.offset(axis), 0, self.shape[axis])

    @property
    def padding(self) -> dict[str, Any]:
        """The arguments that keep a kernel with `skips_padding` to the valid part of each slice."""
        return self._padding(self.call.loop, self._loop, self.call.axes)

    def without_padding(self, array: jax.Array, operand: str) -> jax.Array:
        """Puts zeros where an operand's loop dimensions are padding."""
        (buffer,) = self.call.buffers(operand)
        for axis, extent in enumerate(buffer.loop):
            if buffer.spans(axis) and extent % ways(self._loop[axis]):
                index = jax.lax.broadcasted_iota(np.int64, array.shape, axis)
                array = jnp.where(index < self.valid_extent(axis), array, jnp.zeros_like(array))
        return array

    def rank_in_group(self) -> jax.Array:
        return self._own(np.argsort(self._groups, None) % self.group_size)

    def sum(self, x: jax.Array) -> jax.Array:
        return collectives.all_reduce(x, self._ids(self._groups))

    def gather(self, x: jax.Array) -> jax.Array:
        """Stacks the group's arrays, in the row-major order of their pieces."""
        return collectives.all_gather(x, self._ids(self._groups))

    def all_to_all(self, x: jax.Array) -> jax.Array:
        return collectives.all_to_all(x, self._ids(self._groups))

    # The rest is for an operand whose core dimensions stay sharded, each array in its own way.

    def core_paddings(self, operand: str) -> list[dict[str, Any]]:
        """For each array, `padding` for a call that takes its core dimensions as reduced ones."""
        return [
            self._padding(shape, layout, range(len(self._loop), len(shape)))
            for shape, layout in self._arrays(operand)
        ]

    def sum_over_cores(self, operand: str, totals: jax.Array) -> jax.Array:
        """Adds up `totals[..., i]` over the tiles of the i-th array, all in one collective."""
        cores = [layout[len(self._loop) :] for _, layout in self._arrays(operand)]
        distinct = {core: index for index, core in enumerate(dict.fromkeys(cores))}
        # Of the devices that hold replicas of a tile, only the first counts.
        firsts = np.zeros((self._devices, len(distinct)), totals.dtype)
        for core, index in distinct.items():
            firsts[tile_assignment(self._loop + core, self._devices)[..., 0], index] = 1
        counted = self._own(firsts)[collectives.constant(np.array([distinct[c] for c in cores]))]
        tiles = math.prod(map(ways, self._loop))
        groups = tile_assignment(self._loop, self._devices).reshape(tiles, -1)
        own = totals * jnp.broadcast_to(counted, totals.shape)
        return collectives.all_reduce(own, self._ids(groups))

    def _arrays(self, operand: str) -> list[tuple[Shape, Layout]]:
        pairs = zip(self.call.operands, self._operands, strict=True)
        return [(buffer.shape, layout) for buffer, layout in pairs if buffer.name == operand]

    def _padding(self, shape: Shape, layout: Layout, axes: Sequence[int]) -> dict[str, Any]:
        local, valid = local_shape(shape, layout), {}
        for axis in axes:
            if (split := layout[axis]) and shape[axis] % split.ways:
                left = shape[axis] - np.multiply(split.pieces, local[axis])
                valid[axis - len(shape)] = left.clip(0, local[axis])
        if not valid:
            return {}
        extents = self._own(np.stack(list(valid.values()), axis=-1))
        operand = jax.lax.expand_dims(extents, range(len(shape)))
        return {"uneven_axes": tuple(valid), "valid_extents": operand}

    def _own(self, of_each_device: ArrayLike) -> jax.Array:
        devices = np.argsort(self._partitions, None) % self._devices
        return collectives.own_row(np.asarray(of_each_device)[devices])

    def _ids(self, groups: NDArray[Any]) -> collectives.Groups:
        return tuple(map(tuple, self._partitions[:, groups].reshape(-1, groups.shape[1]).tolist()))
