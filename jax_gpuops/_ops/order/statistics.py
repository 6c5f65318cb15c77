"""The primitive behind the quantiles, mad_std and sigma_clip, and its form on several devices."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_gpuops import _native
from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.exchange import on_whole_slices
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.op import Op

# These two are numbered as in ffi/ops/order/question.h.
Statistic = enum.IntEnum("Statistic", "QUANTILE MAD_STD SIGMA_CLIP", start=0)
METHODS = ("linear", "lower", "higher", "midpoint", "nearest")
INTERPOLATING = ("linear", "midpoint")

# The workspace holds the candidates of a long slice, and what its CUDA blocks tell each other.
_WORKSPACE_PER_MILLE = 47
_WORKSPACE_EXTRA_BYTES = 2**18
# For less than this per slice and quantile, histograms would outweigh the data.
SHORTEST_SPREAD_BYTES = 2**16
_FEWEST_BIN_BITS = 4


def inexact(dtype: Any) -> np.dtype[Any]:
    """The dtype of `jnp.median`."""
    return np.dtype(dtype) if jnp.issubdtype(dtype, jnp.floating) else wide_float(dtype)


def _tasks_per_slice(frame: Frame, parameters: Sequence[Any], statistic: Statistic) -> Any:
    return parameters[0].shape[frame.rank] if statistic == Statistic.QUANTILE else 1


def _answers(frame: Frame, x: Any, *parameters: Any, **params: Any) -> list[ShapedArray]:
    """The results that have one number per slice, in the order of ffi/ops/order/question.cc."""
    shape, statistic = frame.reduced(params["axes"]), params["statistic"]
    if statistic == Statistic.QUANTILE:
        shape += (_tasks_per_slice(frame, parameters, statistic),)
        dtypes = [inexact(x.dtype) if METHODS[params["method"]] in INTERPOLATING else x.dtype]
        bits = np.dtype(f"u{x.dtype.itemsize}")
        dtypes += [bits, bits, *[wide_float(x.dtype)] * 3] * params["with_neighbors"]
    elif statistic == Statistic.MAD_STD:
        dtypes = [inexact(x.dtype)]
    else:
        dtypes = [wide_float(x.dtype)] * 5
        dtypes.append(np.dtype(f"i{params['index_bytes']}"))
    return [frame.array(shape, dtype) for dtype in dtypes]


def _results(frame: Frame, *operands: Any, **params: Any) -> list[ShapedArray]:
    masks = [frame.array(frame.shape, bool)] * (params["statistic"] == Statistic.SIGMA_CLIP)
    return [*_answers(frame, *operands, **params), *masks]


def _length(frame: Frame, axes: Sequence[int]) -> Any:
    return math.prod(frame.shape[axis] for axis in axes)


def _room(frame: Frame, axes: Sequence[int], data_bytes: Any, cells: int = 1) -> ShapedArray:
    """The workspace of one of at least `cells` cells, each of which has this much data."""
    length = _length(frame, axes)
    is_staged = isinstance(length, int) and length <= _native.longest_staged_slice
    size = data_bytes // 1000 * _WORKSPACE_PER_MILLE + _WORKSPACE_EXTRA_BYTES // cells
    return ShapedArray((1,) * frame.rank + (1 if is_staged else size,), np.uint8)


def _workspace(frame: Frame, x: ShapedArray, *parameters: Any, **params: Any) -> list[ShapedArray]:
    return [_room(frame, params["axes"], math.prod(frame.shape) * x.dtype.itemsize)]


def _on_several_devices(grid: Grid, *operands: jax.Array, **params: Any) -> Sequence[jax.Array]:
    frame, axes = grid.frame, params["axes"]
    tasks = _tasks_per_slice(frame, operands[1:], params["statistic"])
    bytes_per_task = _length(frame, axes) * operands[0].dtype.itemsize // max(tasks, 1)
    cells = math.prod(grid.shape[axis] for axis in axes)
    if cells == 1 or tasks == 0 or bytes_per_task < SHORTEST_SPREAD_BYTES:
        return on_whole_slices(grid, axes, operands, functools.partial(_whole_slices, **params))
    # The tallies are float64, whatever the caller's setting.
    with jax.enable_x64(True):
        bin_bits = _bin_bits(bytes_per_task // cells, 8 * operands[0].dtype.itemsize)
        return _spread_slices(grid, *operands, bin_bits=bin_bits, **params)


def _whole_slices(grid: Grid, *operands: jax.Array, **params: Any) -> Sequence[jax.Array]:
    every = range(grid.frame.rank)
    cell_bytes = grid.cell_size(every) * operands[0].dtype.itemsize
    room = _room(grid.frame, params["axes"], cell_bytes, grid.fewest_cells(every))
    results = _results(grid.frame, *operands, **params)
    return grid.call("statistics", operands, [*results, room], **params)[:-1]


def _bin_bits(bytes_per_cell: int, key_bits: int) -> int:
    """As few passes as two histograms of doubles allow in a quarter of the data's size."""
    affordable = (bytes_per_cell // 64).bit_length() - 1
    passes = math.ceil(key_bits / min(max(affordable, _FEWEST_BIN_BITS), _native.most_bin_bits))
    return math.ceil(key_bits / passes)


def _spread_slices(
    grid: Grid, x: jax.Array, *parameters: jax.Array, **params: Any
) -> Sequence[jax.Array]:
    """Each shard tallies its part of a slice, and all devices draw the same conclusion."""
    frame, axes, statistic = grid.frame, params["axes"], params["statistic"]
    per_slice = Grid(frame.reduced_frame(axes), grid.auto_devices)
    shape, tasks = per_slice.frame.shape, _tasks_per_slice(frame, parameters, statistic)
    relays = ShapedArray((*shape, tasks * _native.relay_bytes), np.uint8)
    tallies = ShapedArray((*shape, tasks * (2 * 2 ** params["bin_bits"] + 1)), np.float64)
    state = [*_answers(frame, x, *parameters, **params), relays, ShapedArray((*shape, tasks), bool)]
    of_dtype = jnp.zeros((1,) * frame.rank, x.dtype)

    def advance(*progress: jax.Array) -> list[jax.Array]:
        operands = of_dtype, *parameters, *progress
        length = _length(frame, axes)
        return per_slice.call("statistics_advance", operands, state, length=length, **params)

    def one_pass(carried: list[jax.Array]) -> list[jax.Array]:
        operands = x, carried[-2]
        (partial,) = grid.call("statistics_tally", operands, [tallies], located=True, **params)
        return advance(carried[-2], partial.sum([frame.rank + a for a in axes], keepdims=True))

    start = advance(*(jnp.zeros(aval.shape, aval.dtype) for aval in (relays, tallies)))
    if statistic == Statistic.QUANTILE:
        passes = math.ceil(8 * x.dtype.itemsize / params["bin_bits"])
        *answers, done, _ = jax.lax.fori_loop(0, passes, lambda _, c: one_pass(c), start)
    else:
        *answers, done, _ = jax.lax.while_loop(lambda carried: carried[-1].any(), one_pass, start)
    if statistic == Statistic.SIGMA_CLIP:
        answers += grid.call(
            "statistics_mask", (x, done), [ShapedArray(frame.shape, bool)], **params
        )
    return list(answers)


def statistics_op() -> Op:
    """The statistics share their kernels, but each has a primitive for its own derivatives."""
    return Op("statistics", _results, workspace=_workspace, sharded=_on_several_devices)
