"""What the ops on sliding windows share: their parameters, and the halos of a sharded array."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.images import MOST_AXES
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.keys import filled
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.halo import Reach, halos
from jax_gpuops._sharding.shard import Shard


class Window(NamedTuple):
    """It has a number for each of its axes, which rise and count from the end."""

    axes: tuple[int, ...]
    sizes: tuple[int, ...]
    # How far it starts before its output.
    befores: tuple[int, ...]
    # Indices into MODES.
    modes: tuple[int, ...]
    # A digit for each cell, which is 1 for a tap. A box has none.
    footprint: str = ""

    @property
    def taps(self) -> int:
        return self.footprint.count("1") or math.prod(self.sizes)

    @property
    def has_fill(self) -> bool:
        return MODES.index("constant") in self.modes

    def arguments(self, rank: int) -> dict[str, Any]:
        """For a window op on arrays of this rank."""
        flags = np.array([digit == "1" for digit in self.footprint], bool).reshape(*[1] * rank, -1)
        return (
            self._asdict() | dict.fromkeys(_SPLITS, ()) | {"flags": flags if flags.size else None}
        )


# On a shard: for each axis, its whole length if devices share it and else 0, and its halo's sides.
_SPLITS = "split_lengths", "halos_before", "halos_after"
PARAMETERS = dict.fromkeys([*Window._fields, *_SPLITS], tuple) | {"footprint": str}


def _reach(shard: Shard, index: int, looks_back: bool) -> Reach:
    call = shard.call
    axis, mode, before = call.axes[index], MODES[call["modes"][index]], call["befores"][index]
    after, whole = call["sizes"][index] - 1 - before, call.loop[axis]
    # Beside a short shard, a reflection can carry a window's longer side across its shorter one.
    is_short = (whole - 1) % shard.shape[axis] < max(before, after)
    if looks_back or (is_short and mode in ("reflect", "mirror")):
        before = after = max(before, after)
    return Reach(min(before, whole), min(after, whole), mode == "wrap")


def window_op(
    name: str,
    operands: Sequence[Operand],
    result: Result,
    parameters: Mapping[str, Any],
    with_halos: Sequence[str],
    looks_back: bool = False,
    workspace: Callable[[Call], Any] | None = None,
) -> Op:
    """An op with the operands `input`, `fill` and these, which must have input's shape.

    The kernel reads windows of those that `with_halos` names. One that `looks_back` also visits the
    outputs whose windows hold an element. Where `where` is false, it finds NaN in the input.
    """
    images = ["input", *(own.name for own in operands)]
    signature = Signature(
        [
            Operand("input", "T"),
            Operand("fill", "T"),
            *operands,
            Operand("where", bool, optional=True),
            Operand("flags", bool, ("cells",), optional=True),
            Operand("starts", np.int64, ("axis_count",), optional=True),
            *(
                Operand(f"halos_{i}", None, (f"size_{i}",), optional=True, variadic=True)
                for i in range(MOST_AXES)
            ),
        ],
        [result],
        {**PARAMETERS, **parameters},
        workspace,
    )

    def expanded(shape: tuple[int, ...], arguments: Arrays) -> Arrays:
        given = (name for name in images if name in arguments)
        own = arguments | {name: jnp.broadcast_to(arguments[name], shape) for name in given}
        if (where := own.pop("where", None)) is not None:
            own["input"] = filled(own["input"], where, np.array(np.nan, own["input"].dtype))
        return own

    def expanding(call: Call) -> Callable[..., Arrays] | None:
        """`vmap` may map some of the images and not others."""
        are_whole = all(each.loop == call.loop for each in call.operands if each.name in images)
        if are_whole and not call.buffers("where"):
            return None
        return lambda **arguments: op(**expanded(call.loop, arguments))

    def on_shard(shard: Shard, **arguments: Any) -> Arrays:
        call, arguments = shard.call, expanded(shard.shape, arguments)
        reaches = {axis: _reach(shard, call.axes.index(axis), looks_back) for axis in shard.ways}
        read = (arguments[name] for name in with_halos if name in arguments)

        def flat(array: jax.Array) -> jax.Array:
            return array.reshape(*[1] * len(shard.shape), array.size)

        for i, own in enumerate(zip(*(halos(shard, each, reaches) for each in read), strict=True)):
            arguments[f"halos_{i}"] = list(map(flat, own))
        arguments["starts"] = flat(jnp.stack(list(map(shard.offset, call.axes))))
        splits = [(call.loop[a], *reaches[a][:2]) if a in reaches else (0, 0, 0) for a in call.axes]
        return op(**arguments | dict(zip(_SPLITS, zip(*splits, strict=True), strict=True)))

    op = Op(name, signature, on_shard)
    op.define_program(expanding)
    return op
