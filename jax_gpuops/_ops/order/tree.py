"""Quantiles of all the leaves of a pytree together."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import as_choice, as_flag, unsigned, wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.leaves import read_leaves, shared_unit
from jax_gpuops._core.scalars import Floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Signature
from jax_gpuops._core.widths import real_dtype
from jax_gpuops._ops import trees
from jax_gpuops._ops.order import quantile_op
from jax_gpuops._ops.order.distributed import Steps
from jax_gpuops._ops.order.quantile import Fractions, as_fractions
from jax_gpuops._ops.order.statistics import streaming_bytes
from jax_gpuops._ops.order.ties import tie_totals
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _element_dtype(call: Call) -> Any:
    """That in which the op gives elements of its leaves."""
    return call.buffers("leaves")[0].dtype if call["widening"] == "none" else call["dtype"]


def _workspace_bytes(call: Call) -> Any:
    leaves = call.buffers("leaves")
    data_bytes = call.slice_count * sum(math.prod(a.core) * a.dtype.itemsize for a in leaves)
    return streaming_bytes(data_bytes) + trees.table_bytes(call)


# The kernel shares its parameters with `quantiles`, but is never given weights.
_SIGNATURE = Signature(
    [*trees.LEAVES, quantile_op.Q, Operand("weights", optional=True)],
    quantile_op.results_in(
        lambda call: unsigned(_element_dtype(call)),
        lambda call: wide_float(_element_dtype(call), call["dtype"]),
    ),
    quantile_op.PARAMETERS | {"widening": _native.choices["widening"]},
    workspace=_workspace_bytes,
)
_steps = Steps("tree_quantile", _SIGNATURE)


def on_shards(shard: Shard, **arguments: Any) -> Arrays:
    """The shard may be that of any op with these leaves."""
    group, share = trees.own_share(shard)
    leaves, rank = arguments["leaves"], len(shard.shape)
    part_bytes = sum(math.prod(leaf.shape[rank:]) * leaf.dtype.itemsize for leaf in leaves)
    effort = quantile_op.effort(arguments["q"].shape[-2], trees.compared_dtype(leaves).itemsize)
    return _steps.run(group, arguments | share, effort, trees.elements(shard.call), part_bytes)


def _jvp(
    primals: Arrays, tangents: Arrays, *, with_neighbors: bool, **parameters: Any
) -> tuple[Arrays, Arrays]:
    results = tree_quantiles(**primals, with_neighbors=True, **parameters)
    ties, dtype = quantile_op.neighbor_bits(results), results["weight"].dtype
    sums: list[jax.Array] = []
    counts = jnp.zeros_like(ties, dtype)
    is_moving = any(tangent is not None for tangent in tangents["leaves"])
    for leaf, tangent in (
        zip(primals["leaves"], tangents["leaves"], strict=True) if is_moving else ()
    ):
        core = tuple(range(ties.ndim - 1, leaf.ndim))
        own_sums, own_counts = tie_totals(
            leaf if parameters["widening"] == "none" else leaf.astype(dtype),
            tangent,
            jax.lax.expand_dims(ties, core),
            dtype,
            parameters["absolute"],
            axes=tuple(axis - leaf.ndim for axis in core),
        )
        counts += own_counts.squeeze(core)
        sums += [] if tangent is None else [own_sums.squeeze(core)]
    total = sum(sums[1:], sums[0]) if sums else None
    return results, quantile_op.tangents_of(results, total, counts, tangents["q"])


tree_quantiles: Op = Op(
    "tree_quantile",
    _SIGNATURE,
    # The devices must agree on when to stop, in the slices that are padding too.
    lambda shard, q, **others: on_shards(shard, q=shard.without_padding(q, "q"), **others),
)
tree_quantiles.define_jvp(_jvp)


@dispatch.jit(2, 3, 4, 5, 6)
def _tree_quantile(
    leaves: list[jax.Array],
    q: Floats,
    q_shape: tuple[int, ...],
    method: str,
    absolute: bool,
    ignore_nan: bool,
    dtype: Any,
) -> Any:
    rows, widening = floats_operand(q, 0), trees.widening(leaves)
    if not leaves:
        return jnp.full(q_shape, np.nan, np.float32)
    values = tree_quantiles(
        leaves=leaves,
        q=rows,
        axes=(),
        method=method,
        ignore_nan=ignore_nan,
        absolute=absolute,
        q_divisor=1.0,
        with_neighbors=False,
        widening=widening,
        dtype=dtype,
    )["values"]
    return values.reshape(q_shape)


def tree_quantile(
    tree: Any,
    q: Fractions,
    *,
    method: str = "linear",
    absolute: bool = False,
    ignore_nan: bool = False,
) -> jax.Array:
    """Returns `quantile` of all the elements of all the leaves, without concatenating them.

    Args:
      tree: as for `tree_notnear_count`.
      q: as for `quantile`.
      method: as for `quantile`.
      absolute: whether to take the quantiles of the magnitudes.
      ignore_nan: whether to leave NaNs out. If not, any makes the result NaN.

    Returns:
      An array of q's shape. If the leaves differ in dtype it is float32, or float64 if the median
      of any is. A tree with no elements gives NaN.

    Example:
      >>> model = {"bias": np.float32([1, -4]), "weights": np.float16([[2, 9, -3]])}
      >>> print(jax_gpuops.tree_quantile(model, 0.5, absolute=True))
      3.0
    """
    given, fractions = read_leaves(tree, ranks=True), as_fractions(q)
    shared_unit(given, "a quantile compares their elements")
    leaves, absolute = trees.elements_of(given), as_flag("absolute", absolute)
    method, dtype = as_choice("method", method, _native.choices["method"]), real_dtype(*leaves)
    if leaves and trees.widening(leaves) == "none":
        dtype = quantile_op.value_dtype(leaves[0], method, absolute)
    values: jax.Array = _tree_quantile(
        leaves,
        packed_floats(fractions),
        fractions.shape,
        method,
        absolute,
        as_flag("ignore_nan", ignore_nan),
        dtype,
    )
    return values
