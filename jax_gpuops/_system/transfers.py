"""Copies between host arrays and GPU buffers, for all devices at once."""

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._system import driver, pinned

# One core cannot fill a pinned chunk as fast as the link empties it, so several threads take turns.
# Each has one chunk at a time, which bounds the staging memory. Smaller chunks queue for the GIL.
CHUNK_BYTES = 2**24
MOST_THREADS = 12


class Transfer(NamedTuple):
    host: NDArray[Any]
    # A row-major array on one GPU, with the host array's shape.
    buffer: jax.Array
    ordinal: int


def run(transfers: Sequence[Transfer], *, to_device: bool) -> None:
    """Returns once every byte has arrived."""
    queues = [list(_steps(transfer, to_device)) for transfer in transfers]
    steps = [step for turn in itertools.zip_longest(*queues) for step in turn if step]
    if len(steps) <= 1:
        for step in steps:
            step()
        return
    threads = min(MOST_THREADS, max(os.cpu_count() or 1, len(transfers)))
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for future in [pool.submit(step) for step in steps]:
            future.result()


def _steps(transfer: Transfer, to_device: bool) -> Iterator[Callable[[], None]]:
    host, buffer, ordinal = transfer
    system, dtype = driver.get(), buffer.dtype
    start = buffer.block_until_ready().unsafe_buffer_pointer()

    def copy(array: NDArray[Any], address: int) -> None:
        ends = (address, array.ctypes.data) if to_device else (array.ctypes.data, address)
        system.copy(ordinal, *ends, array.nbytes)

    def stage(piece: NDArray[Any], address: int) -> None:
        chunk = pinned.empty((CHUNK_BYTES // dtype.itemsize,), dtype, ordinal)
        staged = chunk[: piece.size].reshape(piece.shape)
        if to_device:
            np.copyto(staged, piece, "unsafe")
        copy(staged, address)
        if not to_device:
            np.copyto(piece, staged)

    ends = host.ctypes.data, host.ctypes.data + host.nbytes - 1
    if (
        host.flags.c_contiguous
        and host.dtype == dtype
        and all(system.is_pinned(ordinal, end) for end in ends)
    ):
        yield functools.partial(copy, host, start)
        return
    for piece in _pieces(host, CHUNK_BYTES // dtype.itemsize):
        yield functools.partial(stage, piece, start)
        start += piece.size * dtype.itemsize


def _pieces(array: NDArray[Any], most: int) -> Iterator[NDArray[Any]]:
    """Views of at most `most` elements that cover the array in row-major order."""
    if array.size <= most:
        yield array
    elif rows := most // (array.size // len(array)):
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    else:
        for row in array:
            yield from _pieces(row, most)
