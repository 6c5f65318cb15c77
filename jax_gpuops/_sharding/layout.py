"""Which tile of an array each device holds, and which layouts a call's buffers should have."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jax_gpuops._core import jax_internals
from jax_gpuops._core.call import Buffer, Call, Shape


class Split(NamedTuple):
    """How one dimension is cut."""

    ways: int
    # For each device, the number of its piece.
    pieces: tuple[int, ...]


# A Split for each dimension of an array, or None where every device has all of it.
Layout = tuple[Split | None, ...]


def ways(split: Split | None) -> int:
    return split.ways if split else 1


def local_shape(shape: Shape, layout: Layout) -> Shape:
    return tuple(-(-extent // ways(split)) for extent, split in zip(shape, layout, strict=True))


class Tiling(NamedTuple):
    """How some dimensions of an array are cut. Its tables have a row for each device."""

    shape: Shape
    layout: Layout
    # Of the devices in a group that hold replicas of a tile, only the first counts.
    is_first: NDArray[Any]

    @property
    def local_shape(self) -> Shape:
        return local_shape(self.shape, self.layout)

    @property
    def is_even(self) -> bool:
        return not any(n % ways(split) for n, split in zip(self.shape, self.layout, strict=True))

    def pieces(self) -> NDArray[Any]:
        whole = [0] * len(self.is_first)
        columns = [split.pieces if split else whole for split in self.layout]
        return np.array(columns, np.int64).reshape(-1, len(whole)).T

    def valid_extents(self) -> NDArray[Any]:
        local = np.array(self.local_shape, np.int64)
        return np.asarray(np.clip(self.shape - self.pieces() * local, 0, local), np.int64)


def tile_assignment(layout: Layout, devices: int) -> NDArray[Any]:
    """The devices, with an axis for each dimension and a last one for the replicas of a tile."""
    keys = [tuple(range(devices)), *(split.pieces for split in reversed(layout) if split)]
    return np.lexsort(keys).reshape(*map(ways, layout), -1)


@functools.lru_cache(1024)
def from_hlo(sharding: Any, rank: int) -> Layout:
    if not sharding.is_tiled():
        return (None,) * rank
    shape = sharding.tile_assignment_dimensions()
    places = np.argsort(sharding.tile_assignment_devices())
    return tuple(
        Split(n, tuple((places // math.prod(shape[axis + 1 :]) % n).tolist())) if n > 1 else None
        for axis, n in enumerate(shape[:rank])
    )


def to_hlo(layout: Layout) -> Any:
    sharding, kind = jax_internals.sharding_classes()
    if not any(layout):
        return sharding.replicate()
    devices = next(len(split.pieces) for split in layout if split)
    assignment = tile_assignment(layout, devices)
    return sharding.subgroup_with_device_ordering(assignment, [kind.REPLICATED])


def choose(call: Call, given: Sequence[Layout]) -> tuple[Layout, list[Layout]]:
    """Returns the layout of the loop, and those of the operands and results that go with it.

    XLA proposes `given`, which need not agree, and moves whatever we lay out otherwise. So the
    operands that stay have the first say, then the largest, and the results the last.
    """
    buffers, rank = [*call.operands, *call.results], len(call.loop)
    staying = {each.name for each in call.signature.operands if each.stays}
    by_size = sorted(
        range(len(call.operands)),
        key=lambda i: (buffers[i].name not in staying, -_bytes(buffers[i])),
    )
    loop: list[Split | None] = [None] * rank
    cores: list[Layout] = [(None,) * len(each.core) for each in buffers]
    distinct_cores: set[Layout] = {()}
    traded: dict[str, Split] = {}
    for index in [*by_size, *range(len(by_size), len(buffers))]:
        buffer = buffers[index]
        for axis, split in enumerate(given[index][:rank]):
            is_open = split and loop[axis] is None and buffer.spans(axis)
            if is_open and all(are_independent(*loop, split, *own) for own in distinct_cores):
                loop[axis] = split
        if buffer.splits_core:
            cores[index] = _beside(loop, given[index][rank:])
            distinct_cores.add(cores[index])
        for name, axis in buffer.traded if index < len(call.operands) else ():
            if (split := given[index][axis]) and name not in traded:
                distinct = tuple(dict.fromkeys([*traded.values(), split]))
                if are_independent(*loop, *distinct):
                    traded[name] = split
                    distinct_cores.add(distinct)
    for index, buffer in enumerate(buffers):
        if buffer.like is not None:
            cores[index] = cores[buffer.like]
        elif buffer.spread:
            cores[index] = (_combined([loop[axis] for axis in call.axes]),)
        elif buffer.traded:
            wanted = {axis: traded.get(name) for name, axis in buffer.traded}
            # Of two dimensions that want one split, the one that has it keeps it.
            held = {split for axis, split in wanted.items() if split == given[index][axis]}
            wanted = {a: s for a, s in wanted.items() if s == given[index][a] or s not in held}
            cores[index] = _beside(loop, tuple(map(wanted.get, range(rank, len(buffer.shape)))))
    return tuple(loop), [
        (*(split if buffer.spans(axis) else None for axis, split in enumerate(loop)), *core)
        for buffer, core in zip(buffers, cores, strict=True)
    ]


def _combined(layout: Iterable[Split | None]) -> Split | None:
    """Its pieces are the tiles, in row-major order."""
    if not (splits := list(filter(None, layout))):
        return None
    pieces = np.ravel_multi_index([own.pieces for own in splits], list(map(ways, splits)))
    return Split(math.prod(map(ways, splits)), tuple(pieces.tolist()))


def _bytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


def _beside(loop: Iterable[Split | None], wanted: Layout) -> Layout:
    core: Layout = ()
    for split in wanted:
        core += (split if split and are_independent(*loop, *core, split) else None,)
    return core


@functools.lru_cache(1024)
def are_independent(*splits: Split | None) -> bool:
    """Whether every combination of pieces lies on equally many devices."""
    counts = collections.Counter(zip(*(split.pieces for split in splits if split), strict=True))
    return len(counts) == math.prod(map(ways, splits)) and len(set(counts.values())) == 1
