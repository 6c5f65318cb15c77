"""The k largest or smallest elements, in order."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    as_array,
    as_axes,
    as_flag,
    as_integer,
    index_dtype,
    unsigned,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.top import by_sorting, levels
from jax_gpuops._ops.top.merge import top_k_of_shards
from jax_gpuops._ops.top.pick import pick

_SIGNATURE = Signature(
    [Operand("x", "T")],
    [
        Result("values", "T", ("k",), reduced=True),
        Result("indices", "index_dtype", ("k",), reduced=True),
    ],
    {"axes": tuple, "k": int, "largest": bool, "absolute": bool, "index_dtype": np.dtype},
)
_kernel = Op(
    "top_k_list",
    dataclasses.replace(
        _SIGNATURE,
        parameters={**_SIGNATURE.parameters, "levels": int, "group_bits": int},
        workspace=levels.workspace_bytes,
    ),
)


def _on_one_device(call: Call, *, x: jax.Array, **parameters: Any) -> Any:
    plan = levels.best_plan(call)

    def by_kernel(x: jax.Array) -> Arrays:
        return _kernel(x=x, **parameters, **(plan or levels.Plan())._asdict())

    if plan is not None or 0 in (call["k"], *call.loop):
        return by_kernel(x)
    on_gpu = functools.partial(by_sorting.top_k, **parameters)
    return jax.lax.platform_dependent(x, cpu=by_kernel, default=on_gpu)


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    results, x = _top_k(**primals, **parameters), primals["x"]
    if 0 in results["values"].shape:
        return results, {}
    places = {"like": x.view(unsigned(x.dtype)), "indices": results["indices"]}
    return results, {
        "values": pick(**places, moves=tangents["x"], axes=parameters["axes"])["amounts"]
    }


_top_k: Op = Op("top_k", _SIGNATURE, lambda *own, **named: top_k_of_shards(_top_k, *own, **named))
_top_k.define_program(lambda call: functools.partial(_on_one_device, call))
_top_k.define_jvp(_jvp)


@dispatch.jit(1, 2, 3, 4)
def _arranged(x: jax.Array, k: Any, axes: tuple[int, ...], largest: bool, absolute: bool) -> Any:
    numbers = jnp.atleast_1d(x.astype(np.uint8) if x.dtype == bool else x)
    axes = axes or (-1,)
    length = math.prod(numbers.shape[axis] for axis in axes)
    is_short = not isinstance(length, int) or length <= np.iinfo(np.int32).max
    dtype = np.dtype(np.int32) if is_short else index_dtype("x", length)
    results = _top_k(
        x=numbers, k=k, axes=axes, largest=largest, absolute=absolute, index_dtype=dtype
    )
    values, indices = (
        jnp.moveaxis(own.squeeze([axis - 1 for axis in axes]), -1, axes[-1])
        for own in (results["values"], results["indices"])
    )
    return values.astype(x.dtype), indices


def check_k(k: int, length: Any, owner: str) -> None:
    if k < 0 or (isinstance(length, int) and k > length):
        raise ValueError(f"k must lie between 0 and {length}, the length of {owner}, but is {k}")


def top_k(
    x: ArrayLike, k: int, *, axis: int | None = -1, largest: bool = True, absolute: bool = False
) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k`: the k largest elements along an axis and their indices, the largest first.

    Among ties the lower index wins, on every back end and sharding. NaN of either sign is larger
    than infinity, and the two zeros tie. The values are differentiable.

    Args:
      x: an array of floats, integers or bools, with any shape and sharding.
      k: from 0 to the length of the axis.
      axis: the dimension to choose along. With None, the indices are into the flattened array.
      largest: if False, it returns the k smallest, the smallest first.
      absolute: whether to compare magnitudes. The values keep their signs.

    Returns:
      The values and their int32 indices, with extent k in the axis. An axis that is too long for
      int32 needs x64.
    """
    x = as_array("x", x, WITH_BOOL)
    axis = None if axis is None else as_integer("axis", axis, "None or an integer")
    axes = as_axes(axis, x.ndim)
    if not jax.export.is_symbolic_dim(k):
        k = as_integer("k", k)
        check_k(k, math.prod(x.shape[own] for own in axes), "x" if axis is None else f"axis {axis}")
    results: tuple[jax.Array, jax.Array] = _arranged(
        x, k, axes, as_flag("largest", largest), as_flag("absolute", absolute)
    )
    return results
