"""Order statistics of slices that are split between devices.

Long slices stay where they are. In each pass every device counts its part into histograms, and all
draw the same conclusion from their sum. Short ones are traded until each device has whole slices.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._sharding.exchange import on_whole_slices
from jax_gpuops._sharding.shard import Shard

# Per search, histograms would outweigh a slice that is shorter than this, or a device's part of it
# that is shorter than that.
_SHORTEST_SLICE_BYTES = 2**16
_SHORTEST_PART_BYTES = 2**12
_FEWEST_BIN_BITS = 4

_X = Operand("x", "T")
_STATE_CORE = "searches", _native.constants["distributed_state_bytes"]
_STATE = Operand("state", np.uint8, _STATE_CORE)


def _histogram_words(bin_bits: int) -> int:
    """The size of a HistogramShape, which the kernels check."""
    return 2 * (1 << bin_bits) + 1


_HISTOGRAMS_CORE = "searches", lambda call: _histogram_words(call["bin_bits"])
_histogram = Op(
    "order_histogram",
    Signature(
        [_X, _STATE],
        [Result("histograms", np.float64, _HISTOGRAMS_CORE, reduced=True)],
        {"axes": tuple, "bin_bits": int},
        skips_padding=True,
    ),
)
_mask = Op("sigma_clip_mask", Signature([_X, _STATE], [Result("mask", bool)], {"axes": tuple}))


def statistic_op(
    name: str, signature: Signature, searches: Callable[[Call], int] | None = None
) -> Op:
    """`searches` is their number in each slice. Without it, the data decides how many follow."""
    advance = Op(f"{name}_advance", _advance_signature(signature))

    def per_shard(shard: Shard, **arguments: Any) -> Arrays:
        call = shard.call
        count = searches(call) if searches else 1
        slice_bytes = call.slice_length * call["T"].itemsize // count
        part_bytes = slice_bytes // shard.group_size
        slices = math.prod(n for axis, n in enumerate(shard.shape) if axis not in call.axes)
        if slice_bytes < _SHORTEST_SLICE_BYTES or (
            part_bytes < _SHORTEST_PART_BYTES and slices >= shard.group_size
        ):
            return on_whole_slices(shard, op, **arguments)
        bin_bits = _bin_bits(part_bytes, 8 * call["T"].itemsize)
        return _by_histograms(shard, advance, count, bin_bits, searches is None, arguments)

    op = Op(name, signature, per_shard)
    return op


def _advance_signature(statistic: Signature) -> Signature:
    return dataclasses.replace(
        statistic,
        operands=[
            *statistic.operands,
            _STATE,
            Operand("histograms", np.float64, ("searches", "histogram_words")),
        ],
        results=[
            *(result for result in statistic.results if result.reduced),
            Result("state", np.uint8, _STATE_CORE, reduced=True),
            Result("busy", bool, ("searches",), reduced=True),
        ],
        parameters={**statistic.parameters, "length": int, "bin_bits": int},
        workspace=None,
    )


def _bin_bits(part_bytes: int, key_bits: int) -> int:
    """As few passes as two histograms of doubles allow in a quarter of the data's size."""
    affordable = (part_bytes // 64).bit_length() - 1
    most = min(max(affordable, _FEWEST_BIN_BITS), _native.constants["most_bin_bits"])
    return math.ceil(key_bits / math.ceil(key_bits / most))


def _by_histograms(
    shard: Shard, advance: Op, searches: int, bin_bits: int, until_done: bool, arguments: Arrays
) -> Arrays:
    call, x, axes = shard.call, arguments["x"], arguments["axes"]
    # The devices of a group must agree on when to stop, in the slices that are padding too.
    for name in (own.name for own in call.operands if own.name != "x"):
        arguments[name] = shard.without_padding(arguments[name], name)
    arguments |= {"length": call.slice_length, "bin_bits": bin_bits}
    padding = shard.padding

    def one_pass(last: Arrays) -> Arrays:
        own = _histogram(x=x, state=last["state"], axes=axes, bin_bits=bin_bits, **padding)
        return advance(**arguments, state=last["state"], histograms=shard.sum(own["histograms"]))

    shape = *(1 if axis in call.axes else n for axis, n in enumerate(shard.shape)), searches
    results = advance(
        **arguments,
        state=jnp.zeros((*shape, _STATE_CORE[1]), np.uint8),
        histograms=jnp.zeros((*shape, _histogram_words(bin_bits)), np.float64),
    )
    if until_done:
        results = jax.lax.while_loop(lambda last: last["busy"].any(), one_pass, results)
    else:
        passes = math.ceil(8 * x.dtype.itemsize / bin_bits)
        results = jax.lax.fori_loop(0, passes, lambda _, last: one_pass(last), results)
    if any(own.name == "mask" for own in call.results):
        results |= _mask(x=x, state=results["state"], axes=axes)
    return {own.name: results[own.name] for own in call.results}
