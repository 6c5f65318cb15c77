"""Order statistics of slices that are split between devices.

Long slices stay where they are. The devices run the kernel's own algorithm a *step* at a time, and
add up what each has found (ffi/ops/order/step.h). Short ones are traded until each device has whole
slices.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._sharding.exchange import on_whole_slices
from jax_gpuops._sharding.shard import Shard

# Histograms would outweigh a slice that is shorter than this, or a device's part of it that is
# shorter than that.
_SHORTEST_SLICE_BYTES = 2**16
_SHORTEST_PART_BYTES = 2**13
# As Budget::within has it.
_BINS_PER_RANK = 16
# The histograms of so few slices are small enough for latency to set the time of their sum.
_FEW_SLICES = 8
# What a step passes on to the next, apart from the statistic's own results.
_STATE = Result("workspace", np.uint8, ("workspace_bytes",), reduced=True)
# To learn whether the loop goes on, the host must wait for a GPU, which takes as long as several
# steps with nothing to do. So it first takes the usual number unasked, and then a few at a time.
_STEPS_PER_CHECK = 3
# It never asks if the worst case is no more steps than this, and their findings no more bytes.
_MOST_UNCHECKED_STEPS = 12
_MOST_UNCHECKED_BYTES = 2**24


class Effort(NamedTuple):
    """What a statistic takes, in each slice."""

    ranks: int
    usual_steps: int
    # For histograms of so many bits, if there is a limit.
    most_steps: Callable[[int], int] | None = None


class Steps:
    """Takes a statistic through its steps, with the devices of a shard's group."""

    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self._step = Op(f"{name}_step", _step_signature(signature))

    def run(
        self, shard: Shard, arguments: Arrays, effort: Effort, length: int, own_bytes: int
    ) -> Arrays:
        """`length` is that of a whole slice, of which this device holds `own_bytes`."""
        arrays, counts, parameters = self.signature.flatten(arguments)
        local = Call(self.signature, counts, parameters, arrays)
        bin_bits = _bin_bits(effort, local.slice_count, own_bytes, "weights" in arguments)
        steps, may_need_more = effort.usual_steps, True
        if _batches(effort, bin_bits) == 1 and effort.most_steps:
            most = effort.most_steps(bin_bits)
            affordable = _MOST_UNCHECKED_BYTES // (8 * local.slice_count << bin_bits)
            if most <= min(_MOST_UNCHECKED_STEPS, affordable):
                steps, may_need_more = most, False
        device = shard.rank_in_group().astype(np.int64).reshape((1,) * len(local.loop))
        given = (
            _sizes(shard, bin_bits, local) | shard.padding | {"device": device, "length": length}
        )
        results = self._loop(shard, arguments | given, steps, may_need_more)
        return {own.name: results[own.name] for own in local.results}

    def _loop(self, shard: Shard, arguments: Arrays, steps: int, may_need_more: bool) -> Any:
        unmasked = arguments | {"with_mask": False} if "with_mask" in arguments else arguments

        def after(last: Arrays, given: Arrays, totals: jax.Array) -> Arrays:
            carried = {f"last_{name}": last[name] for name in last.keys() - {"findings", "busy"}}
            return self._step(**given, **carried, totals=totals)

        @jax.jit
        def one_step(_: Any, last: Arrays) -> Arrays:
            return after(last, unmasked, shard.sum(last["findings"]))

        def several(count: int, last: Arrays) -> Any:
            return jax.lax.fori_loop(0, count, one_step, last, unroll=True)

        results = several(steps, self._step(**unmasked))
        if may_need_more:
            more = functools.partial(several, _STEPS_PER_CHECK)
            results = jax.lax.while_loop(lambda last: last["busy"].any(), more, results)
        if arguments.get("with_mask"):
            results = after(results, arguments, results["findings"])
        return results


def statistic_op(steps: Steps, effort_of: Callable[[Call], Effort]) -> Op:
    def per_shard(shard: Shard, **arguments: Any) -> Arrays:
        call, effort = shard.call, effort_of(shard.call)
        bin_bits = _bin_bits(effort, _slices(shard), part_bytes(shard), "weights" in arguments)
        batches = _batches(effort, bin_bits)
        is_short = call.slice_length * call["T"].itemsize // batches < _SHORTEST_SLICE_BYTES
        if is_short or has_short_parts(shard, batches):
            return on_whole_slices(shard, op, **arguments)
        # The devices of a group must agree on when to stop, in the slices that are padding too.
        for name in (own.name for own in call.operands if own.core):
            arguments[name] = shard.without_padding(arguments[name], name)
        return steps.run(shard, arguments, effort, call.slice_length, part_bytes(shard))

    op = Op(steps.name, steps.signature, per_shard)
    return op


def part_bytes(shard: Shard) -> int:
    """Of each slice, on this device."""
    return int(shard.call.slice_length * shard.call["T"].itemsize // shard.group_size)


def has_short_parts(shard: Shard, batches: int = 1) -> bool:
    """Whether histograms would outweigh them, and there are enough slices to trade instead."""
    is_short = part_bytes(shard) // batches < _SHORTEST_PART_BYTES
    return is_short and _slices(shard) >= shard.group_size


def _slices(shard: Shard) -> int:
    return math.prod(n for axis, n in enumerate(shard.shape) if axis not in shard.call.axes)


def _step_signature(statistic: Signature) -> Signature:
    """Each step updates the results in place, since it may write only some of them."""
    carried = [*(own for own in statistic.results if own.reduced), _STATE]
    sizes = "length", "devices", "bin_bits", "words", "workspace_bytes"
    return Signature(
        [
            *statistic.operands,
            Operand("device", np.int64),
            Operand("totals", np.int64, ("words",), optional=True),
            *(Operand(f"last_{own.name}", core=own.core, optional=True) for own in carried),
        ],
        [
            *(own for own in statistic.results if not own.reduced),
            *(dataclasses.replace(own, updates=f"last_{own.name}") for own in carried),
            Result("findings", np.int64, ("words",), reduced=True),
            Result("busy", bool, reduced=True),
        ],
        {**statistic.parameters, **dict.fromkeys(sizes, int)},
        skips_padding=True,
    )


def _batches(effort: Effort, bin_bits: int) -> int:
    return -(-effort.ranks * _BINS_PER_RANK >> bin_bits)


def _bin_bits(effort: Effort, slices: int, own_bytes: int, is_weighted: bool) -> int:
    """A histogram may take a quarter of the data's size, and must fit any GPU's shared memory."""
    wants_more = (effort.ranks > 4 or slices <= _FEW_SLICES) and not is_weighted
    affordable = (own_bytes // 32).bit_length() - 1
    return max(min(affordable, 11 + wants_more), int(_native.constants["fewest_bin_bits"]))


def _sizes(shard: Shard, bin_bits: int, local: Call) -> dict[str, Any]:
    known, bins = _native.constants, 2**bin_bits
    words = max(known["first_bin"] + bins, known["first_sum"] + 2 * shard.group_size)
    solver = known["solver_bytes"] + bins // _BINS_PER_RANK * known["target_bytes"] + 8 * words
    assert local.signature.workspace
    share = local.signature.workspace(local) // local.slice_count
    return {
        "devices": shard.group_size,
        "bin_bits": bin_bits,
        "words": words,
        "workspace_bytes": solver + share,
    }
