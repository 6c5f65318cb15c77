"""The op that gives an order statistic of each window (ffi/ops/filter/rank_filter.h)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_gpuops import _native
from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Result
from jax_gpuops._ops.filter import windows
from jax_gpuops._ops.filter.arguments import LARGEST_WINDOW
from jax_gpuops._ops.filter.ties import filtered_tangent
from jax_gpuops._primitives.op import Arrays

INTERPOLATIONS = list(_native.choices["window_interpolation"])
# The percentiles of the lower and the upper middle element, in a window of any size.
_MIDDLES = 50 - 1 / LARGEST_WINDOW, 50.0


class Choice(NamedTuple):
    statistic: str = "element"
    ignore_nan: bool = False
    # For an element. A negative rank stands for the percentile's.
    rank: int = -1
    percentile: float = 50.0
    # For a quantile. Only the median has a derivative here.
    q: float = 0.5
    interpolation: str = "linear"
    min_periods: int = 1


def _workspace_bytes(call: Call) -> Any:
    """For tiles that a GPU's shared memory may not hold. Each has two arrays of keys."""
    constants, cells = _native.constants, math.prod(call["sizes"])
    if cells <= constants["largest_shared_window"]:
        return 0
    tiles = jax.core.min_dim(constants["workspace_tiles"], math.prod(call.loop) // 1024 + 1)
    return tiles * constants["tile_to_window"] * cells * 2 * max(call["T"].itemsize, 4)


_filter = windows.window_op(
    "rank_filter",
    [],
    Result("filtered", "T"),
    Choice.__annotations__
    | {"statistic": list(_native.choices["window_statistic"]), "interpolation": INTERPOLATIONS},
    with_halos=["input"],
    workspace=_workspace_bytes,
)


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    results, window = _filter(**primals, **parameters), windows.PARAMETERS
    filtered, real = results["filtered"], wide_float(results["filtered"].dtype)

    def element(**changes: Any) -> tuple[jax.Array, jax.Array]:
        own = _filter(**primals, **parameters | changes)["filtered"] if changes else filtered
        moved = filtered_tangent(
            primals, tangents, own, **{name: parameters[name] for name in window}
        )
        return own.astype(real), moved

    if parameters["statistic"] not in ("quantile", "mad_std"):
        return results, {"filtered": element()[1].astype(filtered.dtype)}
    middles = (element(statistic="element", percentile=own) for own in _MIDDLES)
    median, tangent = (lower / 2 + upper / 2 for lower, upper in zip(*middles, strict=True))
    if parameters["statistic"] == "mad_std":
        deviants = (element(statistic=f"{own}_deviant") for own in ("lower", "upper"))
        moves = (
            ((value > median).astype(real) - (value < median).astype(real)) * (own - tangent)
            for value, own in deviants
        )
        tangent = _native.constants["mad_to_std"] / 2 * jnp.add(*moves)
    return results, {"filtered": tangent.astype(filtered.dtype)}


_filter.define_jvp(_jvp)


def filtered(
    x: jax.Array, fill: Any, window: windows.Window, choice: Choice, where: Any = None
) -> jax.Array:
    """`fill` is a scalar of x's dtype. `where` has x's rank, and is for floats."""
    if not window.axes and where is None and choice.statistic != "mad_std":
        return x
    if not window.axes:
        single, flags = (
            windows.Window((-1,), (1,), (0,), (0,)),
            None if where is None else where[..., None],
        )
        return filtered(x[..., None], fill, single, choice, flags).squeeze(-1)
    arrays = {"input": x, "where": where, "fill": jax.lax.expand_dims(fill, range(x.ndim))}
    result: jax.Array = _filter(**arrays, **window.arguments(x.ndim), **choice._asdict())[
        "filtered"
    ]
    return result
