"""Reads the kernels and collectives of a compiled program."""

import functools
import math
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jax_gpuops._core import extension
from jax_gpuops._ops.outliers.mask import notnear_center
from jax_gpuops._testing.meshes import plane

GATHERING = (
    "all-gather",
    "all-reduce",
    "collective-broadcast",
    "collective-permute",
    "reduce-scatter",
)
COLLECTIVES = *GATHERING, "all-to-all"

# The number of elements in each array, and the bytes in each element.
_Arrays = list[tuple[int, int]]


def _unreadable(what: str) -> AssertionError:
    return AssertionError(
        f"the check cannot read {what} in what JAX {jax.__version__} has compiled"
    )


def _arrays(hlo_type: str) -> _Arrays:
    found = re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", hlo_type)
    if not found or len(found) != hlo_type.count("["):
        raise _unreadable(f"the type {hlo_type!r}")
    return [
        (math.prod(int(extent) for extent in shape.split(",") if extent), -(-int(bits or 8) // 8))
        for bits, shape in found
    ]


def kernel_inputs(compiled: Any) -> list[int]:
    """For each kernel call on a device, the size of its first operand that is not empty."""
    targets = "|".join([r"jax_gpuops_\w+", *map(re.escape, extension.foreign_targets)])
    pattern = rf'target="(?:{targets})"(?:, operand_layout_constraints=(.*?[]}}])}}(?:, \w+=|$))?'
    found = re.findall(pattern, compiled.as_text(), re.MULTILINE)
    return [next((size for size, _ in _arrays(operands) if size), 0) for operands in found]


def collective_results(compiled: Any, kinds: Iterable[str]) -> list[tuple[str, _Arrays]]:
    """An asynchronous one counts where it is done, since its start also lists its operands."""
    pattern = rf" = (.*) (?:ragged-)?({'|'.join(kinds)})(?:-done)?\("
    return [(kind, _arrays(result)) for result, kind in re.findall(pattern, compiled.as_text())]


@functools.cache
def check_that_gathers_show() -> None:
    """XLA's text may change, and a pattern that finds nothing would then pass every op."""
    mesh, size = plane("auto"), 8 * jax.device_count()

    def gathering(x: jax.Array) -> jax.Array:
        whole = jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P()))
        return jax.shard_map(
            lambda x: notnear_center(x, 0, 1), mesh=mesh, in_specs=jax.P(), out_specs=jax.P()
        )(whole)

    x = jax.ShapeDtypeStruct(
        (size,), np.float32, sharding=jax.NamedSharding(mesh, jax.P(("a", "b")))
    )
    with jax.set_mesh(mesh):
        compiled = jax.jit(gathering).lower(x).compile()
    if size not in kernel_inputs(compiled) or size not in collective_sizes(compiled, GATHERING):
        raise _unreadable("a gather")


def collective_sizes(compiled: Any, kinds: Iterable[str] = COLLECTIVES) -> list[int]:
    """The number of elements in each result of each collective."""
    sizes = []
    for kind, arrays in collective_results(compiled, kinds):
        own = [size for size, _ in arrays]
        # On the CPU, XLA cuts an all-to-all's array into one for each device.
        sizes += [sum(own)] if kind == "all-to-all" else own
    return sizes


def assert_exchanges_at_most(compiled: Any, limit: int, kinds: Iterable[str] = COLLECTIVES) -> None:
    for kind in kinds:
        if (size := max(collective_sizes(compiled, [kind]), default=0)) > limit:
            raise AssertionError(
                f"it gathers, since too much is exchanged: an {kind} gives a device {size} "
                f"elements, and {limit} are allowed"
            )


def assert_never_gathered(
    compiled: Any, shard: int, exchanged: int, trades_slices: bool, spare: int = 0
) -> None:
    """No kernel sees more than a shard, and no collective moves more than `exchanged` elements.

    The all-to-all of an op that trades slices may move a shard. A shard may have `spare` room.
    """
    check_that_gathers_show()
    shard += spare
    if (size := max(kernel_inputs(compiled), default=0)) > shard:
        raise AssertionError(
            f"it gathers, since a kernel sees too much: {size} elements, of a shard of {shard}"
        )
    assert_exchanges_at_most(compiled, max(shard * trades_slices, exchanged), ["all-to-all"])
    assert_exchanges_at_most(compiled, exchanged, GATHERING)
