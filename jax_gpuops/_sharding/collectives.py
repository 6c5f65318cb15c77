"""Primitives for per-shard programs. They name devices by partition id, and so need no mesh."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from numpy.typing import NDArray

# The partition ids of each group of devices that communicate.
Groups = tuple[tuple[int, ...], ...]


def all_reduce(x: jax.Array, groups: Groups, combine: str = "add") -> jax.Array:
    """The sum over the group, or its "maximum"."""
    return _all_reduce(x, groups=groups, combine=combine)


def all_gather(x: jax.Array, groups: Groups) -> jax.Array:
    """The group's arrays, stacked."""
    return _all_gather(jax.lax.expand_dims(x, [0]), groups=groups)


def all_to_all(x: jax.Array, groups: Groups) -> jax.Array:
    """Sends `x[i]` to the group's i-th device, and stacks what arrives."""
    # XLA's CPU compiler rejects parts whose layouts differ, and a vector has only one layout.
    return _all_to_all(x.ravel(), groups=groups).reshape(x.shape)


def permute(x: jax.Array, pairs: Groups) -> jax.Array:
    """Sends x from the first device of each pair to the second."""
    return _permute(x, groups=pairs)


def own_row(table: NDArray[Any]) -> jax.Array:
    """The row that this device's partition id names."""
    return row(constant(table), _partition_id())


def row(stacked: jax.Array, index: jax.Array) -> jax.Array:
    """`stacked[index]`, for an index that is known to be in range."""
    return jax.lax.dynamic_slice_in_dim(stacked, index, 1).squeeze(0)


def constant(array: NDArray[Any]) -> jax.Array:
    """JAX may turn an ordinary constant into an argument, which XLA would not pass."""
    return _constant(data=array.tobytes(), aval=ShapedArray(array.shape, array.dtype))


def _primitive(
    name: str, result_type: Callable[..., ShapedArray], lower: Callable[..., Any]
) -> Callable[..., jax.Array]:
    primitive = Primitive(f"jax_gpuops_{name}")
    primitive.def_abstract_eval(result_type)
    mlir.register_lowering(primitive, lower)
    return primitive.bind


def _among(groups: Groups, name: str = "replica_groups") -> dict[str, Any]:
    return {
        name: ir.DenseIntElementsAttr.get(np.array(groups, np.int64).data),
        # A channel makes them partition ids. XLA gives each collective a number of its own.
        "channel_handle": stablehlo.ChannelHandle.get(handle=1, type=1),
    }


def _lower_all_reduce(
    ctx: mlir.LoweringRuleContext, x: Any, *, groups: Groups, combine: str
) -> Any:
    op = stablehlo.AllReduceOp([x.type], [x], use_global_device_ids=True, **_among(groups))
    element = ir.RankedTensorType.get([], x.type.element_type)
    body = op.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(body):
        stablehlo.return_([getattr(stablehlo, combine)(*body.arguments)])
    return op.results


def _lower_all_gather(ctx: mlir.LoweringRuleContext, x: Any, *, groups: Groups) -> Any:
    result = ir.RankedTensorType.get([len(groups[0]), *x.type.shape[1:]], x.type.element_type)
    op = stablehlo.AllGatherOp([result], [x], 0, use_global_device_ids=True, **_among(groups))
    return op.results


def _lower_all_to_all(ctx: mlir.LoweringRuleContext, x: Any, *, groups: Groups) -> Any:
    return stablehlo.AllToAllOp([x], 0, 0, len(groups[0]), **_among(groups)).results


def _lower_permute(ctx: mlir.LoweringRuleContext, x: Any, *, groups: Groups) -> Any:
    return stablehlo.CollectivePermuteOp(x, **_among(groups, "source_target_pairs")).results


def _lower_constant(ctx: mlir.LoweringRuleContext, *, data: bytes, aval: ShapedArray) -> Any:
    return [mlir.ir_constant(np.frombuffer(data, aval.dtype).reshape(aval.shape))]


_all_reduce = _primitive("all_reduce", lambda x, **_: x, _lower_all_reduce)
_all_gather = _primitive(
    "all_gather",
    lambda x, groups: ShapedArray((len(groups[0]), *x.shape[1:]), x.dtype),
    _lower_all_gather,
)
_all_to_all = _primitive("all_to_all", lambda x, groups: x, _lower_all_to_all)
_permute = _primitive("permute", lambda x, groups: x, _lower_permute)
_constant = _primitive("constant", lambda data, aval: aval, _lower_constant)
_partition_id = _primitive(
    "partition_id", lambda: ShapedArray((), np.uint32), lambda ctx: [stablehlo.partition_id()]
)
