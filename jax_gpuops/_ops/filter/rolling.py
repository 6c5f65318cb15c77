"""pandas' rolling median and quantiles (ffi/ops/filter/rolling.h)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    as_axes,
    as_choice,
    as_flag,
    as_integer,
    wide_float,
)
from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_data, with_rank
from jax_gpuops._core.scalars import as_known_float
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.filter import lines
from jax_gpuops._ops.filter.statistics import INTERPOLATIONS, Choice, filtered
from jax_gpuops._ops.filter.windows import Window
from jax_gpuops._ops.order.keys import filled, largest_number
from jax_gpuops._ops.order.statistics import median_dtype
from jax_gpuops._ops.sort import local
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import as_bits
from jax_gpuops._sharding.shard import Shard

# Up to this length, a filter sorts each window in registers.
_LONGEST_FILTERED = 32
_LONGEST = 2**28
_TILE = int(_native.constants["rolling_tile"])
_QUANTILE = {"q": float, "interpolation": INTERPOLATIONS, "min_periods": int, "with_sources": bool}


def _workspace_bytes(call: Call) -> Any:
    """A GPU's wavelet trees, and the two arrays of ranks that it builds them with."""
    length = call["block_length"]
    levels = max((length - 1).bit_length(), 5)
    pitch, arrays = (2**levels, 1) if length <= _TILE else (length + -length % _TILE, 2)
    return (math.prod(call.loop) * call["blocks"] * pitch + _TILE) * (4 * arrays + levels // 4 + 1)


def _results(*core: str) -> list[Result]:
    return [
        Result("rolled", "T", core),
        Result("offsets", np.int32, (*core, 2), when="with_sources"),
        Result("weights", lambda call: wide_float(call["T"]), (*core, 2), when="with_sources"),
    ]


_BLOCKS = "blocks", "block_length"
_of_blocks = Op(
    "rolling_quantile",
    Signature(
        [Operand("sorted", "T", _BLOCKS), Operand("order", np.int32, _BLOCKS)],
        _results("length"),
        {"length": int, "step": int, "window": int, "before": int, "lead": int, **_QUANTILE},
        workspace=_workspace_bytes,
    ),
)


def _of_rows(rows: jax.Array, before: int, after: int, **quantile: Any) -> Arrays:
    """Cuts them into blocks of several windows, so that few elements are sorted twice."""
    length, window = rows.shape[-1], before + after + 1
    most = max(1 << (4 * window - 1).bit_length(), 512)
    if isinstance(length, int) and length <= most:
        blocks, step, skipped = rows[..., None, :], length, before
    else:
        count = -(-length // (step := most - window + 1))
        step, skipped = -(-length // count) if isinstance(length, int) else step, 0

        def cut(bits: jax.Array) -> jax.Array:
            ends = [(0, 0, 0)] * (bits.ndim - 1) + [
                (before, (count + 1) * step - before - length, 0)
            ]
            parts = jax.lax.pad(bits, _nan(rows.dtype).view(bits.dtype), ends)
            parts = parts.reshape(*bits.shape[:-1], count + 1, step)
            return jnp.concatenate([parts[..., :-1, :], parts[..., 1:, : window - 1]], -1)

        blocks = as_bits(cut, rows)
    found = local.sort(blocks, order_dtype=np.int32)
    sizes = {"length": length, "step": step, "window": window, "before": skipped, "lead": before}
    return _of_blocks(sorted=found.x, order=found.order, **sizes, **quantile)


def _nan(dtype: Any) -> Any:
    return np.array(np.nan, dtype)


def _on_device(x: jax.Array, axes: tuple[int], before: int, after: int, **quantile: Any) -> Arrays:
    (axis,), length = axes, x.shape[axes[0]]
    if isinstance(length, int):
        before, after = (min(own, max(length - 1, 0)) for own in (before, after))
    if before + after < _LONGEST_FILTERED and not quantile["with_sources"]:
        window = Window(axes, (before + after + 1,), (before,), (MODES.index("constant"),))
        options = {name: quantile[name] for name in _QUANTILE if name in Choice._fields}
        return {"rolled": filtered(x, _nan(x.dtype), window, Choice("quantile", True, **options))}
    found = _of_rows(as_bits(jnp.moveaxis, x, axis, -1), before, after, **quantile)
    back = x.ndim - 1, x.ndim + axis
    return {name: as_bits(jnp.moveaxis, own, *back) for name, own in found.items()}


def _program(shard: Shard | None, x: jax.Array, where: Any = None, **parameters: Any) -> Arrays:
    bits = x.view(f"u{x.dtype.itemsize}")
    counts = bits << 1 < largest_number(x.dtype).view(bits.dtype) << 1
    x = filled(x, counts if where is None else counts & where, _nan(x.dtype))
    if shard is None:
        return _on_device(x, **parameters)
    haloed = lines.HaloedShard(shard, parameters["before"], parameters["after"])
    found = _on_device(haloed.extended(x, _nan(x.dtype)), **parameters)
    return {name: haloed.own_part(own) for name, own in found.items()}


_rolling = Op(
    "rolling",
    Signature(
        [Operand("x", "T"), Operand("where", bool, optional=True)],
        _results(),
        {**lines.PARAMETERS, **_QUANTILE},
    ),
    _program,
)
_rolling.define_program(lambda call: functools.partial(_program, None))


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    """A result moves with the one or two elements that it was made of."""
    found = _rolling(**primals, **parameters | {"with_sources": True})
    reach, weights = {name: parameters[name] for name in lines.PARAMETERS}, found["weights"]
    moves = lines.taken(tangents["x"].astype(weights.dtype), found["offsets"], **reach)
    moved = jnp.where(weights > 0, moves, jnp.zeros_like(moves)) * jax.lax.stop_gradient(weights)
    results = found if parameters["with_sources"] else {"rolled": found["rolled"]}
    return results, {"rolled": moved.sum(-1).astype(found["rolled"].dtype)}


_rolling.define_jvp(_jvp)


@dispatch.jit(2, 3)
def _rolled(x: jax.Array, where: Any, dtype: Any, parameters: tuple[tuple[str, Any], ...]) -> Any:
    where = with_rank(where, x.ndim)
    return _rolling(x=x.astype(dtype), where=where, with_sources=False, **dict(parameters))[
        "rolled"
    ]


def rolling_quantile(
    x: ArrayLike,
    window: int,
    q: float,
    *,
    axis: int = -1,
    center: bool = False,
    min_periods: int | None = None,
    interpolation: str = "linear",
    where: ArrayLike | None = None,
) -> jax.Array:
    """pandas' `rolling(window).quantile(q)`. A sharded array exchanges only halos.

    As in pandas, windows skip NaN and the infinities. The cost barely grows with their length.

    Args:
      x: an array of any rank. It may be a masked array.
      window: the number of elements in a window, up to 2^28.
      q: from 0 to 1, and known while tracing.
      axis: the one along which the window moves.
      center: whether a result lies in the middle of its window, rather than at its end.
      min_periods: a window with fewer numbers gives NaN. The default is `window`.
      interpolation: "linear", "lower", "higher", "midpoint" or "nearest".
      where: bools or integers that broadcast to x, and are true for the elements that count.

    Returns:
      An array with x's shape and sharding, and the dtype of `median(x)`. Each result's gradient
      goes to the one or two elements that it was made of.

    Example:
      >>> print(jax_gpuops.rolling_quantile(np.float32([1, 9, 2, 8]), 3, 0.25, min_periods=1))
      [1.  3.  1.5 5. ]
    """
    array, where, _ = as_data("x", x, where, WITH_BOOL)
    window, known = as_integer("window", window), as_known_float("q", q)
    least = window if min_periods is None else as_integer("min_periods", min_periods)
    if not 1 <= window <= _LONGEST:
        raise ValueError(f"window must be from 1 to {_LONGEST}, not {window}")
    if not 0 <= least <= window:
        raise ValueError(f"min_periods must be from 0 to the window's {window}, not {least}")
    if not 0 <= known <= 1:
        raise ValueError(f"q must lie between 0 and 1, not {q}")
    after = (window - 1) // 2 * as_flag("center", center)
    parameters = {
        "axes": as_axes(as_integer("axis", axis), array.ndim),
        "before": window - 1 - after,
        "after": after,
        "q": known,
        "interpolation": as_choice("interpolation", interpolation, INTERPOLATIONS),
        "min_periods": least,
    }
    result: jax.Array = _rolled(array, where, median_dtype(array), tuple(parameters.items()))
    return result


def rolling_median(
    x: ArrayLike,
    window: int,
    *,
    axis: int = -1,
    center: bool = False,
    min_periods: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """pandas' `rolling(window).median()`: `rolling_quantile` at 0.5.

    Example:
      >>> print(jax_gpuops.rolling_median([1, np.nan, 5, 3], 3, min_periods=2))
      [nan nan  3.  4.]
    """
    options: dict[str, Any] = {"axis": axis, "center": center, "min_periods": min_periods}
    return rolling_quantile(x, window, 0.5, where=where, **options)
