"""What a per-shard program knows of the whole call, and how it reaches the other devices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jax_gpuops._core.call import Buffer, Call
from jax_gpuops._core.indexing import raveled, unraveled
from jax_gpuops._sharding import collectives
from jax_gpuops._sharding.layout import Layout, Split, Tiling, local_shape, tile_assignment, ways


class Shard:
    """One device's part of a call. Its *group* are the devices that share its slices.

    All devices run one program, on shards of one shape. So what differs between them is traced,
    and where a dimension does not divide evenly, the last shards end in arbitrary values.
    """

    def __init__(
        self,
        call: Call,
        loop: Layout,
        layouts: Sequence[Layout],
        partitions: NDArray[Any],
        group: Sequence[Split] | None = None,
        alike: Sequence[Split] = (),
    ) -> None:
        """`layouts` are those of the operands and the results. `partitions` has the devices'
        partition ids, with a row for each manual shard. Those of a group have the same pieces of
        the loop's other splits, and of any that are `alike`.
        """
        self._loop, self._layouts, self._partitions = loop, layouts, partitions
        self._operands = layouts[: len(call.operands)]
        self._devices = partitions.shape[1]
        #: The call on the whole arrays.
        self.call = call
        #: The loop shape on this device.
        self.shape = local_shape(call.loop, loop)
        #: For each reduced axis that is split, the number of its pieces.
        self.ways = {axis: ways(loop[axis]) for axis in call.axes if loop[axis]}
        self._splits = list(group or filter(None, (loop[axis] for axis in call.axes)))
        #: The shape of the group, with a dimension for each way in which it cuts its slices.
        self.group_shape = tuple(map(ways, self._splits))
        self.group_size = math.prod(self.group_shape)
        others = [split for split in (*loop, *alike) if split and split not in self._splits]
        devices = tile_assignment((*others, *self._splits), self._devices)
        self._groups = np.moveaxis(devices, -1, len(others)).reshape(-1, self.group_size)

    @property
    def is_split(self) -> bool:
        """Whether any result needs the data of several devices."""
        return bool(self.ways or self._core_splits())

    @property
    def interleaves(self) -> bool:
        """Whether some of a device's elements of a slice come between another's."""
        last = max(self.ways, default=0)
        return any(self.call.loop[axis] > 1 for axis in self.call.axes if axis < last)

    def split_axes(self, index: int) -> list[int | None]:
        """For each dimension of the group, the axis that it cuts of the call's i-th buffer."""
        layout = self._layouts[index]
        return [layout.index(split) if split in layout else None for split in self._splits]

    def over_cores(self) -> "Shard | None":
        """The shard whose group shares its core dimensions, if they are split."""
        own = self.call, self._loop, self._layouts, self._partitions
        return Shard(*own, splits) if (splits := self._core_splits()) else None

    def along(self, axes: Sequence[int]) -> "Shard":
        """The shard whose group shares just these split axes."""
        splits = [split for axis in axes if (split := self._loop[axis])]
        return Shard(self.call, self._loop, self._layouts, self._partitions, splits)

    def sharing(self, split: Split, alike: Sequence[Split]) -> "Shard":
        """The shard whose group has each piece of one core dimension once."""
        return Shard(self.call, self._loop, self._layouts, self._partitions, [split], alike)

    def _core_splits(self) -> list[Split]:
        cores = (split for own in self._operands for split in own[len(self._loop) :])
        return list(dict.fromkeys(filter(None, cores)))

    def offset(self, axis: int) -> jax.Array:
        """Where the shard starts in a loop dimension."""
        split = self._loop[axis]
        return self.own(np.multiply(split.pieces, self.shape[axis])) if split else jnp.int64(0)

    def in_whole_slice(self, indices: jax.Array, extents: Sequence[Any]) -> jax.Array:
        """From flat indices into this device's part, of these extents, to ones into the slice."""
        axes, local = self.call.axes, unraveled(indices, extents)
        moved = [i + self.offset(a).astype(i.dtype) for a, i in zip(axes, local, strict=True)]
        return raveled(moved, [self.call.loop[axis] for axis in axes])

    def valid_extent(self, axis: int) -> jax.Array:
        return jnp.clip(self.call.loop[axis] - self.offset(axis), 0, self.shape[axis])

    @property
    def padding(self) -> dict[str, Any]:
        """The arguments that keep a kernel with `skips_padding` to the valid part of each slice."""
        axes = [axis for axis in self._uneven_axes() if axis in self.call.axes]
        if not axes:
            return {}
        rank, valid = len(self.shape), self.slice_tiling().valid_extents()
        extents = self.own(valid[:, [self.call.axes.index(axis) for axis in axes]])
        return {
            "uneven_axes": tuple(axis - rank for axis in axes),
            "valid_extents": jax.lax.expand_dims(extents, range(rank)),
        }

    def without_padding(self, array: jax.Array, operand: str, fill: int = 0) -> jax.Array:
        """Puts `fill` where an operand's loop dimensions are padding."""
        (buffer,) = self.call.buffers(operand)
        for axis in filter(buffer.spans, self._uneven_axes()):
            array = jnp.where(self._is_valid(array, axis), array, jnp.full_like(array, fill))
        return array

    def with_copies_as_padding(self, array: jax.Array, buffer: Buffer) -> jax.Array:
        """Fills the padding of the kept dimensions with the shard's first element along each."""
        for axis in filter(buffer.spans, self._uneven_axes(kept=True)):
            first = jax.lax.slice_in_dim(array, 0, 1, axis=axis)
            array = jnp.where(self._is_valid(array, axis), array, first)
        return array

    @property
    def slice_count(self) -> int:
        """Of those that this device has a part of."""
        return math.prod(n for axis, n in enumerate(self.shape) if axis not in self.call.axes)

    def has_elements(self) -> jax.Array | None:
        """Whether it is more than padding in the kept dimensions. None if all shards are."""
        checks = [
            self.valid_extent(axis) > 0
            for axis in self._uneven_axes(kept=True)
            if (ways(self._loop[axis]) - 1) * self.shape[axis] >= self.call.loop[axis]
        ]
        return jnp.stack(checks).all() if checks else None

    def _uneven_axes(self, kept: bool = False) -> list[int]:
        uneven = (i for i, extent in enumerate(self.call.loop) if extent % ways(self._loop[i]))
        return [axis for axis in uneven if not (kept and axis in self.call.axes)]

    def _is_valid(self, array: jax.Array, axis: int) -> jax.Array:
        return jax.lax.broadcasted_iota(np.int64, array.shape, axis) < self.valid_extent(axis)

    def rank_in_group(self) -> jax.Array:
        return self.own(np.argsort(self._groups, None) % self.group_size)

    def sum(self, x: jax.Array) -> jax.Array:
        return collectives.all_reduce(x, self._ids(self._groups))

    def max(self, x: jax.Array) -> jax.Array:
        return collectives.all_reduce(x, self._ids(self._groups), "maximum")

    def gather(self, x: jax.Array) -> jax.Array:
        """Stacks the group's arrays, in the row-major order of their pieces."""
        return collectives.all_gather(x, self._ids(self._groups))

    def sum_before(self, x: jax.Array) -> jax.Array:
        """Over the group's earlier devices. Each adds up a share, so none holds all the arrays."""
        shares = jnp.pad(x.ravel(), (0, -x.size % self.group_size)).reshape(self.group_size, -1)
        of_each = self.all_to_all(shares)
        sums = self.all_to_all(of_each.cumsum(0, x.dtype) - of_each)
        return sums.ravel()[: x.size].reshape(x.shape)

    def all_to_all(self, x: jax.Array) -> jax.Array:
        return collectives.all_to_all(x, self._ids(self._groups))

    def permute(self, x: jax.Array, pairs: Sequence[tuple[int, int]]) -> jax.Array:
        """Sends x from the first of each pair of ranks to the second. The others get zeros."""
        return collectives.permute(x, self._ids(self._groups[:, pairs].reshape(-1, 2)))

    def slice_tiling(self) -> Tiling:
        """How each slice is cut."""
        axes, everywhere = self.call.axes, np.ones(self._devices, bool)
        shape = tuple(self.call.loop[axis] for axis in axes)
        return Tiling(shape, tuple(self._loop[axis] for axis in axes), everywhere)

    def core_tilings(self, operand: str) -> list[Tiling]:
        """How the core dimensions of each of an operand's arrays are cut."""

        @functools.cache
        def is_first(core: Layout) -> NDArray[Any]:
            firsts = tile_assignment(self._loop + core, self._devices)[..., 0]
            return np.isin(np.arange(self._devices), firsts)

        pairs = zip(self.call.operands, self._operands, strict=True)
        cores = [(a.core, layout[len(self._loop) :]) for a, layout in pairs if a.name == operand]
        return [Tiling(shape, core, is_first(core)) for shape, core in cores]

    def across_cores(self) -> "Shard":
        """The shard whose group has all devices with this part of the loop, replicas too."""
        groups = tile_assignment(self._loop, self._devices)
        size = groups.shape[-1]
        split = Split(size, tuple((np.argsort(groups, None) % size).tolist()))
        return Shard(self.call, self._loop, self._layouts, self._partitions, [split])

    def is_not_padding(self, tiling: Tiling) -> jax.Array | None:
        """A flag for each element of this device's tile. None if no tile has any padding."""
        if tiling.is_even:
            return None
        extents, shape = self.own(tiling.valid_extents()), tiling.local_shape
        inside = (jax.lax.broadcasted_iota(np.int64, shape, i) < n for i, n in enumerate(extents))
        flags: jax.Array = functools.reduce(jnp.logical_and, inside)
        return flags

    def own(self, of_each_device: ArrayLike) -> jax.Array:
        """This device's row of a table."""
        devices = np.argsort(self._partitions, None) % self._devices
        return collectives.own_row(np.asarray(of_each_device)[devices])

    def _ids(self, groups: NDArray[Any]) -> collectives.Groups:
        return tuple(map(tuple, self._partitions[:, groups].reshape(-1, groups.shape[1]).tolist()))
