"""Plans the levels of maxima through which a GPU finds a slice's top k (ffi/ops/top/top_k.h)."""

import dataclasses
from typing import Any, NamedTuple

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Signature

# Rough costs on an H100, in units of the time to search one key.
_READ_COST = 0.3
_LAUNCH_COST = 2**21
# Of a key in a group whose elements are not neighbours.
_SCATTERED_COST = 4
# Of an element, in the passes that find a threshold and mark what is better.
_THRESHOLD_COST = 2.5
_INTERLEAVED_THRESHOLD_COST = 4.2
# A block holds enough interleaved slices of this length to read them at full speed. It holds half
# as many beyond each further power of two.
_LONGEST_ACROSS = 1024
# With fewer slices than this, or fewer keys in a search, the GPU is no quicker.
_FEWEST_SLICES = 128
_FEWEST_KEYS = 512
# A shorter row leaves some threads of its block idle while they find the maxima.
_FEWEST_READ = 4096
# The maxima may take this share of the data's memory, and so many elements more for each of the k.
_SHARE = 1 / 24
_PER_CHOSEN = 8


class Plan(NamedTuple):
    levels: int = 0
    group_bits: int = 0

    def lengths(self, length: Any) -> list[Any]:
        return [-(-length // 2 ** (self.group_bits * i)) for i in range(1, self.levels + 1)]


def most_searched(dtype: Any) -> int:
    """The elements that one CUDA block can choose among."""
    return int(_native.constants["searched_bytes"] // max(dtype.itemsize, 4))


def for_list(call: Call) -> Plan | None:
    """None if k is too large for any."""
    k = call["k"]
    if not isinstance(k, int) or k * max(call["T"].itemsize, 4) > _native.constants["sorted_bytes"]:
        return None
    costs = _costs(call, k, _PER_CHOSEN * k)
    return min(costs, key=costs.__getitem__, default=None)


def for_mask(call: Call) -> Plan | None:
    """None if a threshold is quicker. Levels need a known k."""
    if not (costs := _costs(call, call["most"], 0)):
        return None
    best = min(costs, key=costs.__getitem__)
    searched = max(call.slice_length, _FEWEST_KEYS) * max(_slices(call), _FEWEST_SLICES)
    each = _THRESHOLD_COST if _step(call) == 1 else _INTERLEAVED_THRESHOLD_COST
    return best if costs[best] <= each * searched + 8 * _LAUNCH_COST else None


def _slices(call: Call) -> int:
    return call.slice_count if isinstance(call.slice_count, int) else _FEWEST_SLICES


def _step(call: Call) -> int:
    return call.slice_step if isinstance(call.slice_step, int) else 1


def _costs(call: Call, k: int, spare: int) -> dict[Plan, float]:
    """Of those that fit, with room for so many `spare` maxima."""
    known, length, slices = _native.constants, call.slice_length, _slices(call)
    if not isinstance(length, int):
        return {}
    step = _step(call)
    read = max(length, _FEWEST_READ) if step == 1 else length
    sizes = range(known["fewest_group_bits"], known["most_group_bits"] + 1)
    plans = [Plan(n, bits) for n in range(1, known["most_levels"] + 1) for bits in sizes if k]
    costs = {}
    for plan in Plan(), *plans:
        maxima = plan.lengths(length)
        top = [length, *maxima][-1]
        searched = max(top, k << plan.group_bits)
        if k > top or searched > most_searched(call["T"]) or sum(maxima) > _SHARE * length + spare:
            continue
        searches: float = (plan.levels + 1) * max(searched, _FEWEST_KEYS)
        if step > 1 and not maxima:
            # A block that holds only one slice reads and writes a sector for each element.
            fetched = step if 2 * length <= most_searched(call["T"]) else max(step, 5)
            searches *= min(fetched, max(2 ** (length - 1).bit_length() / _LONGEST_ACROSS, 1))
        elif step > 1:
            searches += _SCATTERED_COST * k << plan.group_bits
        costs[plan] = (
            max(slices, _FEWEST_SLICES) * searches
            + slices * _READ_COST * (read + 2 * sum(maxima)) * bool(maxima)
            + plan.levels * _LAUNCH_COST
        )
    return costs


def _workspace_bytes(call: Call) -> Any:
    lengths = Plan(call["levels"], call["group_bits"]).lengths(call.slice_length)
    padded = sum(length + _native.constants["level_alignment"] for length in lengths)
    return call.slice_count * padded * call["T"].itemsize + 16 * (len(lengths) + 1)


def with_plan(signature: Signature) -> Signature:
    """That of the kernel, which takes a Plan too."""
    parameters = {**signature.parameters, **dict.fromkeys(Plan._fields, int)}
    return dataclasses.replace(signature, parameters=parameters, workspace=_workspace_bytes)
