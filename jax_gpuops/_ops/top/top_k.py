"""The k largest or smallest elements, in order."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import WITH_BOOL, as_axes, as_flag, as_integer, unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_flags, both, read
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import index_dtype
from jax_gpuops._ops.top import by_sorting, levels
from jax_gpuops._ops.top.amount import check_k
from jax_gpuops._ops.top.merge import top_k_of_shards
from jax_gpuops._ops.top.pick import pick
from jax_gpuops._ops.top.scores import scores_of
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op

_listed = functools.partial(
    Result, core=("k",), reduced=True, inner=lambda call: -1 - call["axes"][-1]
)
_SIGNATURE = Signature(
    [Operand("x", "T")],
    [_listed("values", "T"), _listed("indices", "index_dtype")],
    {"axes": tuple, "k": int, "largest": bool, "absolute": bool, "index_dtype": np.dtype},
)
_kernel = Op("top_k_list", levels.with_plan(_SIGNATURE))


def _on_one_device(call: Call, *, x: jax.Array, **parameters: Any) -> Any:
    plan = levels.for_list(call)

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


def _among(x: jax.Array, where: jax.Array, largest: bool, absolute: bool, **options: Any) -> Arrays:
    (scores,), axes = scores_of([x], [where], largest, absolute), options["axes"]
    best = _top_k(x=scores, largest=True, absolute=False, **options)
    length = jnp.asarray(math.prod(x.shape[axis] for axis in axes), options["index_dtype"])
    indices = jnp.where(best["values"] > 0, best["indices"], length)
    if 0 in indices.shape:
        return {"values": jnp.zeros_like(indices, x.dtype), "indices": indices}
    values = pick(like=scores, indices=indices, moves=x, axes=axes)["amounts"]
    return {"values": values, "indices": indices}


@dispatch.jit(2, 3, 4, 5, 6)
def _arranged(
    x: jax.Array,
    where: Any,
    k: Any,
    axes: tuple[int, ...],
    dtype: Any,
    largest: bool,
    absolute: bool,
) -> Any:
    numbers = jnp.atleast_1d(x.astype(np.uint8) if x.dtype == bool else x)
    axes = axes or (-1,)
    choose = _top_k if where is None else functools.partial(_among, where=where)
    results = choose(
        x=numbers, k=k, axes=axes, largest=largest, absolute=absolute, index_dtype=dtype
    )
    values, indices = (
        jnp.moveaxis(own, -1, axes[-1]).squeeze([axis - 1 for axis in axes])
        for own in (results["values"], results["indices"])
    )
    return values.astype(x.dtype), indices


def top_k(
    x: ArrayLike,
    k: int,
    *,
    axis: int | None = -1,
    largest: bool = True,
    absolute: bool = False,
    where: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k`: the k largest elements along an axis and their indices, the largest first.

    Among ties the lower index wins, on every back end and sharding. NaN of either sign is larger
    than infinity, and the two zeros tie. The values are differentiable.

    Args:
      x: an array of floats, integers or bools, with any shape and sharding. It may be masked.
      k: from 0 to the length of the axis, less what is masked.
      axis: the dimension to choose along. With None, the indices are into the flattened array.
      largest: if False, it returns the k smallest, the smallest first.
      absolute: whether to compare magnitudes. The values keep their signs.
      where: true for the elements that may be chosen. If those are too few, the unused slots hold
        the value 0, and the length of the axis as their index.

    Returns:
      The values and their indices, with extent k in the axis. The indices are int32 if that holds
      them.

    Example:
      >>> print(*jax_gpuops.top_k([3, -7, 3, 5], 3, absolute=True))
      [-7  5  3] [1 3 0]
    """
    x, unmasked, _ = read("x", x, WITH_BOOL)
    where = unmasked if where is None else both(unmasked, as_flags("where", where, "x", x))
    axis = None if axis is None else as_integer("axis", axis, "None or an integer")
    axes, flags = (
        as_axes(axis, x.ndim),
        (as_flag("largest", largest), as_flag("absolute", absolute)),
    )
    length, owner = math.prod(x.shape[own] for own in axes), "x" if axis is None else f"axis {axis}"
    if not jax.export.is_symbolic_dim(k):
        k = as_integer("k", k)
        check_k(k, length if unmasked is None else unmasked.sum(axes), owner)
    is_short = not isinstance(length, int) or length <= np.iinfo(np.int32).max
    dtype = np.dtype(np.int32) if is_short else index_dtype("x", length)
    values, indices = _arranged(x, where, k, axes, dtype, *flags)
    return values, indices
