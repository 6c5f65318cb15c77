"""Calls a kernel once on each shard, from code that is traced while an op is lowered.

XLA splits a "batch partitionable" call along the leading dimensions of *all* its buffers, and
cannot replicate one. So where a buffer does not span the frame, it is laid out on a *grid* that is
fine enough to give every possible shard a cell. docs/architecture.md has the whole story.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_gpuops._core.custom_call import batch_partitionable_call
from jax_gpuops._core.frame import Frame, Shape, kernel_attributes


@dataclasses.dataclass(frozen=True)
class Grid:
    frame: Frame
    # The number of devices over which XLA may shard as it sees fit.
    auto_devices: int
    # The dimensions that the kernel must see whole, counted from the end.
    whole: tuple[int, ...] = ()

    @property
    def shape(self) -> Shape:
        """The cells in each dimension. No shard ever holds both real cells and padding."""
        pairs = zip(self.frame.reduced(self.whole), self.frame.shards, strict=True)
        return tuple(shards * self._auto_cells(extent // shards) for extent, shards in pairs)

    def _auto_cells(self, extent: int) -> int:
        splits = [n for n in range(1, self.auto_devices + 1) if self.auto_devices % n == 0]
        even = (n for n in splits if all(n % split == 0 for split in splits if split < n))
        return next((n for n in even if n >= extent), self.auto_devices)

    def fewest_cells(self, axes: Sequence[int]) -> int:
        """The fewest cells that a shard can hold in these dimensions."""
        cells = math.prod(self.shape[axis] // self.frame.shards[axis] for axis in axes)
        return -(-cells // self.auto_devices)

    def cell_size(self, axes: Sequence[int]) -> int:
        """The most elements that a shard can hold per cell in these dimensions."""
        return math.prod(-(-self.frame.shape[axis] // self.shape[axis]) for axis in axes)

    def call(
        self,
        name: str,
        operands: Sequence[jax.Array],
        results: Sequence[ShapedArray],
        *,
        located: bool = False,
        **params: Any,
    ) -> list[jax.Array]:
        """Returns the results on the grid: a shard has its own cells wherever one has extent 1.

        A `located` kernel also learns where its shard lies (see ffi/runtime/shard.h).
        """
        rank = self.frame.rank
        types = [jax.typeof(operand) for operand in operands]
        spread = [
            jax.lax.broadcast_in_dim(operand, self._laid_out(aval).shape, range(aval.ndim))
            for operand, aval in zip(operands, types, strict=True)
        ]
        if located:
            cells = jnp.indices(self.shape, np.int32, sparse=True)
            spread.append(jnp.stack(jnp.broadcast_arrays(*cells), axis=-1))
            types.append(ShapedArray((1,) * rank + (rank,), np.int32))
            params |= {"whole": self.frame.shape, "grid": self.shape}
        outputs = batch_partitionable_call(
            name,
            spread,
            [self._laid_out(aval) for aval in results],
            self.frame.shape,
            # Explicit shardings are pinned, so only an Auto one could split a whole dimension.
            self.whole if self.auto_devices > 1 else (),
            kernel_attributes(self.frame, [*types, *results], params),
        )
        pairs = zip(outputs, results, strict=True)
        return [output if aval.ndim > rank else output[..., 0] for output, aval in pairs]

    def _laid_out(self, aval: ShapedArray) -> ShapedArray:
        choices = zip(aval.shape, self.shape, self.frame.spans(aval.shape), strict=False)
        leading = (extent if spans else cells for extent, cells, spans in choices)
        # JAX up to 0.11.2 gathers a buffer that has only batch dimensions.
        tail = aval.shape[self.frame.rank :] or (1,)
        return ShapedArray((*leading, *tail), aval.dtype)
