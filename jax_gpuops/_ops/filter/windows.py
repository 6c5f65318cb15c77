"""What the ops on sliding windows share: their parameters, and the halos of a sharded array."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.halo import halos
from jax_gpuops._sharding.shard import Shard


def window_op(
    name: str,
    operands: Sequence[Operand],
    result: Result,
    parameters: Mapping[str, Any],
    with_halos: Sequence[str],
    workspace: Callable[[Call], Any] | None = None,
) -> Op:
    """An op with the operands `input`, `fill` and these, which must have input's shape.

    The kernel reads windows of those that `with_halos` names. `split_lengths` has the whole length
    of each axis that devices share, and else 0.
    """
    images = ["input", *(own.name for own in operands)]
    signature = Signature(
        [
            Operand("input", "T"),
            Operand("fill", "T"),
            *operands,
            Operand("starts", np.int64, ("axis_count",), optional=True),
            Operand("first_halos", None, ("first_size",), optional=True, variadic=True),
            Operand("second_halos", None, ("second_size",), optional=True, variadic=True),
        ],
        [result],
        {"axes": tuple, "sizes": tuple, "mode": list(MODES), "split_lengths": tuple, **parameters},
        workspace,
    )

    def expanded(shape: tuple[int, ...], arguments: Arrays) -> Arrays:
        given = (name for name in images if name in arguments)
        return arguments | {name: jnp.broadcast_to(arguments[name], shape) for name in given}

    def expanding(call: Call) -> Callable[..., Arrays] | None:
        """`vmap` may map some of the images and not others."""
        if all(each.loop == call.loop for each in call.operands if each.name in images):
            return None
        return lambda **arguments: op(**expanded(call.loop, arguments))

    def on_shard(shard: Shard, **arguments: Any) -> Arrays:
        call, arguments = shard.call, expanded(shard.shape, arguments)
        sizes = dict(zip(call.axes, call["sizes"], strict=True))
        reaches = {axis: sizes[axis] // 2 for axis in shard.ways}
        read = (arguments[name] for name in with_halos if name in arguments)
        of_each = [halos(shard, each, reaches, call["mode"] == "wrap") for each in read]

        def flat(array: jax.Array) -> jax.Array:
            return array.reshape(*[1] * len(shard.shape), array.size)

        for name, own in zip(("first", "second"), zip(*of_each, strict=True), strict=False):
            arguments[f"{name}_halos"] = list(map(flat, own))
        arguments["starts"] = flat(jnp.stack(list(map(shard.offset, call.axes))))
        arguments["split_lengths"] = [call.loop[axis] * (axis in reaches) for axis in call.axes]
        return op(**arguments)

    op = Op(name, signature, on_shard)
    op.define_program(expanding)
    return op
