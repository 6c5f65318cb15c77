"""For ops that reach some way along one axis: a shard with its halos, and taking from nearby."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import raveled
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.segment.stages import reduce_rows
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding import halo
from jax_gpuops._sharding.shard import Shard

PARAMETERS = {"axes": tuple, "before": int, "after": int}


class HaloedShard:
    """A shard's part of the call's one axis."""

    def __init__(self, shard: Shard, before: int, after: int) -> None:
        self._shard, (self._axis,) = shard, shard.call.axes
        self.before, self.after = (min(own, shard.call.loop[self._axis]) for own in (before, after))

    def extended(self, array: jax.Array, fill: Any) -> jax.Array:
        """With its halos, and with `fill` beyond the ends of the axis."""
        widths = self.before, self.after
        return halo.padded(self._shard, array, self._axis, widths, "constant", fill)

    def own_part(self, array: jax.Array) -> jax.Array:
        start, axis = self.before, self._axis
        return jax.lax.slice_in_dim(array, start, start + self._shard.shape[axis], axis=axis)


def _take(shard: Shard | None, moves: Any, offsets: Any, axes: Any, **reach: int) -> Arrays:
    axis = moves.ndim + axes[0]
    sources = jax.lax.broadcasted_iota(np.int32, offsets.shape, axis) + offsets
    if shard:
        haloed = HaloedShard(shard, **reach)
        moves, sources = haloed.extended(moves, 0), sources + haloed.before
    return {"taken": jnp.take_along_axis(moves[..., None], sources, axis, mode="clip")}


def _give(shard: Shard | None, taken: Any, offsets: Any, axes: Any, **reach: int) -> Arrays:
    """Each device adds up what lands in its own part, so nothing goes back."""
    *shape, _ = taken.shape
    axis, skipped = len(shape) + axes[0], 0
    if shard:
        haloed = HaloedShard(shard, reach["after"], reach["before"])
        taken, offsets = haloed.extended(taken, 0), haloed.extended(offsets, 0)
        skipped = haloed.before
    *indices, _ = jnp.indices(taken.shape, np.int32, sparse=True)
    indices[axis] = indices[axis] + offsets - skipped
    ids = jnp.where(
        (indices[axis] >= 0) & (indices[axis] < shape[axis]), raveled(indices, shape), -1
    )
    options = {"counts": None, "reduction": "sum", "dtype": taken.dtype}
    sums = reduce_rows(taken.reshape(-1, 1), ids.ravel(), math.prod(shape), None, **options)
    return {"moves": sums.reshape(shape)}


def _op(name: str, operand: Operand, result: Result, program: Any) -> Op:
    def checked(call: Call) -> Any:
        if isinstance(size := math.prod(call.loop), int) and size >= 2**30:
            raise ValueError(f"a derivative takes fewer than 2^30 elements on a device, not {size}")
        return functools.partial(program, None)

    operands = [operand, Operand("offsets", np.int32, (2,))]
    op = Op(name, Signature(operands, [result], PARAMETERS, broadcasts=False), program)
    op.define_program(checked)
    return op


_taking = _op("take_nearby", Operand("moves", "T"), Result("taken", "T", (2,)), _take)
_giving = _op("give_nearby", Operand("taken", "T", (2,)), Result("moves", "T"), _give)
_taking.define_linear(_giving)
_giving.define_linear(_taking)


def taken(moves: jax.Array, offsets: jax.Array, **reach: Any) -> Any:
    """For each place, the elements that lie its two offsets further along the axis."""
    return _taking(moves=jnp.broadcast_to(moves, offsets.shape[:-1]), offsets=offsets, **reach)[
        "taken"
    ]
