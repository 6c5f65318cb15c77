"""Plans the levels of maxima through which a GPU finds a slice's top k (ffi/ops/top/top_k.h)."""

from typing import Any, NamedTuple

from jax_gpuops import _native
from jax_gpuops._core.call import Call

# Rough costs on an H100, in units of the time to search one key.
_READ_COST = 0.3
_LAUNCH_COST = 2**21
# With fewer slices than this, or fewer keys in a search, the GPU is no quicker.
_FEWEST_SLICES = 128
_FEWEST_KEYS = 512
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


def best_plan(call: Call) -> Plan | None:
    """None if k is too large for any."""
    known, length, k = _native.constants, call.slice_length, call["k"]
    if not isinstance(length * k, int) or k * max(call["T"].itemsize, 4) > known["sorted_bytes"]:
        return None
    slices = call.slice_count if isinstance(call.slice_count, int) else _FEWEST_SLICES
    sizes = range(known["fewest_group_bits"], known["most_group_bits"] + 1)
    plans = [Plan(n, bits) for n in range(1, known["most_levels"] + 1) for bits in sizes]
    costs = {}
    for plan in Plan(), *plans:
        maxima = plan.lengths(length)
        top = [length, *maxima][-1]
        searched = max(top, k << plan.group_bits)
        fits = k <= top and searched <= most_searched(call["T"])
        if fits and sum(maxima) <= _SHARE * length + _PER_CHOSEN * k:
            searches = (plan.levels + 1) * max(searched, _FEWEST_KEYS)
            costs[plan] = (
                max(slices, _FEWEST_SLICES) * searches
                + slices * _READ_COST * (length + 2 * sum(maxima)) * bool(maxima)
                + plan.levels * _LAUNCH_COST
            )
    return min(costs, key=costs.__getitem__, default=None)


def workspace_bytes(call: Call) -> Any:
    lengths = Plan(call["levels"], call["group_bits"]).lengths(call.slice_length)
    padded = sum(length + _native.constants["level_alignment"] for length in lengths)
    return call.slice_count * padded * call["T"].itemsize + 16 * (len(lengths) + 1)
