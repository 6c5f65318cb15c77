"""Order statistics of slices that are split between devices.

The devices run the kernel's own algorithm a *step* at a time, and add up what each has found
(ffi/solver/step.h). If fewer bytes would cross that way, they trade slices until each has whole
ones.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import is_cheaper_to_trade, on_whole_slices
from jax_gpuops._sharding.shard import Shard

# A slice that is shorter than this crosses in less time than a few steps take.
_SHORTEST_SLICE_BYTES = 2**16
# Histograms shrink rather than move more than so many shards, unless they are only so many bytes.
_MOST_SHARDS, _NEGLIGIBLE_BYTES = 2, 2**20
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


class _Plan(NamedTuple):
    bin_bits: int
    # Those of a step's findings, and of the state that it keeps, for each slice.
    words: int
    solver_bytes: int
    # The steps that are taken unasked, and whether those may be too few.
    steps: int
    may_need_more: bool
    # The ranks are looked for in so many batches.
    batches: int

    @classmethod
    def of(cls, effort: Effort, slices: int, devices: int, bin_bits: int) -> "_Plan":
        words, solver_bytes, most_ranks = _native.step_sizes(bin_bits, devices)
        batches = -(-effort.ranks // most_ranks)
        plan = cls(bin_bits, words, solver_bytes, effort.usual_steps, True, batches)
        if batches == 1 and effort.most_steps:
            most = effort.most_steps(bin_bits)
            within_bytes = _MOST_UNCHECKED_BYTES // (8 * slices << bin_bits)
            if most <= min(_MOST_UNCHECKED_STEPS, within_bytes):
                return plan._replace(steps=most, may_need_more=False)
        return plan

    def bytes_per_slice(self) -> int:
        """What usually crosses."""
        return 8 * self.words * self.batches * (self.steps + self.may_need_more * _STEPS_PER_CHECK)


def _plan(effort: Effort, slices: int, own_bytes: int, devices: int, is_weighted: bool) -> _Plan:
    """A histogram may take a quarter of the data's size, and must fit any GPU's shared memory."""
    fewest = int(_native.constants["fewest_bin_bits"])
    wants_more = (effort.ranks > 4 or slices <= _FEW_SLICES) and not is_weighted
    most = max(min((own_bytes // 32).bit_length() - 1, 11 + wants_more), fewest)
    plans = [_Plan.of(effort, slices, devices, bits) for bits in range(most, fewest - 1, -1)]
    # More batches would take more steps, and as many bytes in all.
    plans = [plan for plan in plans if plan.batches == plans[0].batches]
    affordable = max(_MOST_SHARDS * own_bytes, _NEGLIGIBLE_BYTES // slices)
    return min(plans, key=lambda plan: max(plan.bytes_per_slice(), affordable))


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
        plan = _plan(effort, local.slice_count, own_bytes, shard.group_size, "weights" in arguments)
        assert self.signature.workspace
        given = {
            "device": shard.rank_in_group().astype(np.int64).reshape((1,) * len(local.loop)),
            "devices": shard.group_size,
            "length": length,
            "bin_bits": plan.bin_bits,
            "words": plan.words,
            "workspace_bytes": plan.solver_bytes
            + self.signature.workspace(local) // local.slice_count,
        }
        results = self._loop(
            shard, arguments | given | shard.padding, plan.steps, plan.may_need_more
        )
        return {own.name: results[own.name] for own in local.results}

    def _loop(self, shard: Shard, arguments: Arrays, steps: int, may_need_more: bool) -> Any:
        @jax.jit
        def one_step(_: Any, last: Arrays) -> Arrays:
            carried = {f"last_{name}": last[name] for name in last.keys() - {"findings", "busy"}}
            return self._step(**arguments, **carried, totals=shard.sum(last["findings"]))

        def several(count: int, last: Arrays) -> Any:
            return jax.lax.fori_loop(0, count, one_step, last, unroll=True)

        results = several(steps, self._step(**arguments))
        if may_need_more:
            more = functools.partial(several, _STEPS_PER_CHECK)
            results = jax.lax.while_loop(lambda last: last["busy"].any(), more, results)
        return results


def statistic_op(steps: Steps, effort_of: Callable[[Call], Effort]) -> Op:
    def per_shard(shard: Shard, **arguments: Any) -> Arrays:
        call, effort = shard.call, effort_of(shard.call)
        if should_trade(shard, effort):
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


def should_trade(shard: Shard, effort: Effort) -> bool:
    """Whether that is cheaper than steps. The slices are the loop's, so no tree's."""
    call, slices = shard.call, shard.slice_count
    if not slices:
        return True
    is_weighted = bool(call.buffers("weights"))
    plan = _plan(effort, slices, part_bytes(shard), shard.group_size, is_weighted)
    is_short = call.slice_length * call["T"].itemsize < plan.batches * _SHORTEST_SLICE_BYTES
    return is_short or is_cheaper_to_trade(shard, slices * plan.bytes_per_slice())


def _step_signature(statistic: Signature) -> Signature:
    """Each step updates the results in place, since it may write only some of them."""
    carried = [*statistic.results, _STATE]
    sizes = "length", "devices", "bin_bits", "words", "workspace_bytes"
    return Signature(
        [
            *statistic.operands,
            Operand("device", np.int64),
            Operand("totals", np.int64, ("words",), optional=True),
            *(Operand(f"last_{own.name}", core=own.core, optional=True) for own in carried),
        ],
        [
            *(dataclasses.replace(own, updates=f"last_{own.name}") for own in carried),
            Result("findings", np.int64, ("words",), reduced=True),
            Result("busy", bool, reduced=True),
        ],
        {**statistic.parameters, **dict.fromkeys(sizes, int)},
        skips_padding=True,
    )
