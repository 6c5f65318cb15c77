"""Chooses the CUDA threads that share a row of a `rowwise` body (ffi/ops/user/headers/rows.h)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax_gpuops._kernels.cpp import stored_type
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item

_PACK_BYTES, _SECTOR_BYTES = 16, 32
# Enough loads in flight for memory speed, and few enough to stay in registers.
_THREAD_ELEMENTS, _THREAD_BYTES = 32, 128
_MOST_THREADS = 1024


class Team(NamedTuple):
    """At a time, each thread takes `steps` packs of `lanes` neighbouring elements."""

    threads: int
    lanes: int
    steps: int
    # The arrays that pass through registers, and their length.
    rows: tuple[Item, ...] = ()
    length: int = 0

    def tiles(self) -> str:
        threads = f"gpuops::user::Threads<{self.threads}>"
        return f"gpuops::user::Tiles<{threads}, {self.lanes}, {self.steps}>"

    def row(self, index: int, item: Item, is_result: bool) -> str:
        fits = self.length <= self.threads * self.lanes * self.steps
        flags = f"{int(is_result)}, {self.length}, {int(fits and not (is_result or item.uniform))}"
        return f"Row<{index}, {stored_type(item)}, {flags}, {self.tiles()}>"


def for_rows(own: Declaration, extents: Mapping[str, Any]) -> Team:
    """It suits the longest dimension that differs from row to row."""
    arrays = [item for item in own.items if item.core]
    arrays = [item for item in arrays if not item.uniform] or arrays
    lengths = [length for item in arrays for length in item.shape(extents)]
    if not all(isinstance(length, int) for length in lengths):
        return Team(256, 1, 4)
    length = max([*lengths, 1])
    longest = [item for item in arrays if length in item.shape(extents)]
    width = max(map(_width, longest), default=_PACK_BYTES)
    is_flat = all(len(item.core) == 1 for item in longest)
    lanes = math.gcd(length, _PACK_BYTES // width) if is_flat else 1
    rows = tuple(item for item in own.items if item.shape(extents) == (length,))
    packs = length // lanes
    # Together, the threads fetch whole sectors.
    fewest = min(packs, _SECTOR_BYTES // (lanes * width))
    elements = min(_THREAD_ELEMENTS, _THREAD_BYTES // width)
    wanted = max(-(-length // elements), fewest)
    threads = min(1 << (wanted - 1).bit_length(), _MOST_THREADS)
    # The largest block leaves each thread half as many registers.
    elements //= 1 + (threads == _MOST_THREADS)
    return Team(threads, lanes, min(-(-packs // threads), elements // lanes), rows, length)


def _width(item: Item) -> int:
    return DTYPES[item.type].itemsize
