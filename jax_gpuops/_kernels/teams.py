"""Chooses the CUDA threads that share a row of a `rowwise` body (ffi/ops/user/headers/rows.h)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax_gpuops._kernels.cpp import stored_type
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item

_PACK_BYTES, _SECTOR_BYTES = 16, 32
# Enough loads in flight for memory speed, and few enough to stay in registers.
_THREAD_ELEMENTS = 16
_MOST_THREADS = 1024


class Team(NamedTuple):
    """At a time, each thread takes `steps` packs of `lanes` neighbouring elements."""

    threads: int
    lanes: int
    steps: int

    def as_cpp(self) -> str:
        threads = f"gpuops::user::Threads<{self.threads}>"
        return f"gpuops::user::Team<{threads}, {self.lanes}, {self.steps}>"

    def array(self, index: int, item: Item, is_result: bool, extents: Mapping[str, Any]) -> str:
        length, width = item.shape(extents)[-1], DTYPES[item.type].itemsize
        lanes = math.gcd(length, self.lanes) if isinstance(length, int) else 1
        element = "const " * (not is_result) + stored_type(item)
        return f"RowArray<{index}, {element}, {min(lanes * width, _PACK_BYTES)}>"


def for_rows(own: Declaration, extents: Mapping[str, Any]) -> Team:
    """It suits the longest dimension that differs from row to row."""
    arrays = [item for item in own.items if item.core]
    arrays = [item for item in arrays if not item.uniform] or arrays
    lengths = [length for item in arrays for length in item.shape(extents)]
    if not all(isinstance(length, int) for length in lengths):
        return Team(256, 1, 4)
    length = max([*lengths, 1])
    widths = [DTYPES[item.type].itemsize for item in arrays if length in item.shape(extents)]
    width = max(widths, default=_PACK_BYTES)
    lanes = math.gcd(length, _PACK_BYTES // width)
    packs = length // lanes
    # Together, the threads fetch whole sectors.
    fewest = min(packs, _SECTOR_BYTES // (lanes * width))
    wanted = max(-(-length // _THREAD_ELEMENTS), fewest)
    threads = min(1 << (wanted - 1).bit_length(), _MOST_THREADS)
    return Team(threads, lanes, min(-(-packs // threads), _THREAD_ELEMENTS // lanes))
