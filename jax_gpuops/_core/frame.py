"""The frame of a call: the shape that its operands broadcast to, and how that is sharded.

Every operand and result starts with one dimension for each of the frame's. There it either *spans*
the frame's extent or has extent 1. Further dimensions are its *tail*, which is never sharded.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jax.core import ShapedArray
from jax.sharding import PartitionSpec

Shape = tuple[int, ...]
MeshAxes = tuple[str, ...]
Attributes = tuple[tuple[str, Any], ...]


@dataclasses.dataclass(frozen=True)
class Frame:
    shape: Shape
    # The Explicit mesh axes along which each dimension is sharded.
    mesh_axes: tuple[MeshAxes, ...]
    # The operand from which results take their mesh and their varying manual axes.
    template: ShapedArray

    @classmethod
    def of(cls, operands: Sequence[ShapedArray], tail_rank: int = 0) -> Self:
        """`tail_rank` is that of the first operand."""
        rank = operands[0].ndim - tail_rank
        shape = tuple(
            next((a.shape[axis] for a in operands if a.shape[axis] != 1), 1) for axis in range(rank)
        )
        template = next((a for a in operands if not a.sharding.mesh.empty), operands[0])
        return cls(shape, _common_mesh_axes(operands, rank), template)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def mesh(self) -> Any:
        return self.template.sharding.mesh

    @property
    def shards(self) -> Shape:
        """The number of Explicit shards in each dimension."""
        return tuple(map(self.shards_along, self.mesh_axes))

    def shards_along(self, axes: Sequence[str]) -> int:
        return math.prod(self.mesh.shape[name] for name in axes)

    def reduced(self, axes: Sequence[int]) -> Shape:
        """The shape with extent 1 in `axes`. These count from the end, so `vmap` leaves them be."""
        return tuple(1 if i - self.rank in axes else n for i, n in enumerate(self.shape))

    def reduced_frame(self, axes: Sequence[int]) -> Self:
        """The frame of the results of a reduction along `axes`."""
        kept = tuple(() if i - self.rank in axes else own for i, own in enumerate(self.mesh_axes))
        return dataclasses.replace(self, shape=self.reduced(axes), mesh_axes=kept)

    def spans(self, shape: Shape) -> list[bool]:
        return [own == extent for own, extent in zip(shape, self.shape, strict=False)]

    def array(self, shape: Shape, dtype: Any) -> ShapedArray:
        """The type of an array that is sharded like the frame wherever it spans it."""
        spec = [
            axes if axes and spans else None
            for axes, spans in zip(self.mesh_axes, self.spans(shape), strict=False)
        ]
        sharding = self.template.sharding.update(spec=PartitionSpec(*spec))
        array: ShapedArray = self.template.update(
            shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding
        )
        return array


def kernel_attributes(
    frame: Frame, buffers: Sequence[ShapedArray], params: dict[str, Any]
) -> Attributes:
    """The parameters, and what ffi/runtime/call.h needs to line the buffers up with the frame."""
    spans = tuple(spans for aval in buffers for spans in frame.spans(aval.shape))
    return *params.items(), ("rank", frame.rank), ("spans", spans)


def mesh_axes_of(entry: str | MeshAxes | None) -> MeshAxes:
    """The axes that one entry of a PartitionSpec names."""
    return (entry,) if isinstance(entry, str) else entry or ()


def _common_mesh_axes(operands: Sequence[ShapedArray], rank: int) -> tuple[MeshAxes, ...]:
    if any(a.sharding.spec.unreduced or a.manual_axis_type.unreduced for a in operands):
        raise ValueError("the arguments must not be unreduced; sum them over the mesh first")
    choices: list[set[MeshAxes]] = [set() for _ in range(rank)]
    for operand in operands:
        for choice, entry in zip(choices, operand.sharding.spec, strict=False):
            if entry:
                choice.add(mesh_axes_of(entry))
    names = [name for choice in choices for axes in choice for name in axes]
    if any(len(choice) > 1 for choice in choices) or len(set(names)) < len(names):
        specs = ", ".join(str(a.sharding.spec) for a in operands if any(a.sharding.spec))
        raise ValueError(
            f"the arguments must be sharded alike or replicated, but have {specs}; "
            "use jax.reshard on one of them"
        )
    return tuple(choice.pop() if choice else () for choice in choices)
