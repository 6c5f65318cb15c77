"""The part of a call's sharding that JAX keeps in types: Explicit axes, and varying manual ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from jax_gpuops._core.call import Buffer, Call


def result_types(call: Call, operands: Sequence[ShapedArray]) -> list[ShapedArray]:
    """A result is sharded as the operands are, in the dimensions that it shares with them."""
    entries, template = _loop_entries(call, operands), _template(operands)
    traded: dict[str, Any] = {}
    for buffer, aval in zip(call.operands, operands, strict=True):
        for name, axis in buffer.traded:
            traded[name] = traded.get(name) or entries_of(aval)[axis]
    return [
        template.update(
            shape=result.shape,
            dtype=result.dtype,
            weak_type=False,
            sharding=template.sharding.update(spec=_spec(call, operands, entries, traded, result)),
        )
        for result in call.results
    ]


def aligned(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Converts the operands in the open, so that autodiff gives each cotangent the right type."""
    types = [jax.typeof(operand) for operand in operands]
    entries, template, rank = _loop_entries(call, types), _template(types), len(call.loop)
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in types))
    converted = []
    for operand, aval, buffer in zip(operands, types, call.operands, strict=True):
        if missing := varying - aval.manual_axis_type.varying:
            operand = jax.lax.pcast(operand, tuple(sorted(missing)), to="varying")
        own = entries_of(aval)
        loop = own[:rank] if call.signature.broadcasts else entries
        stays = range(len(own)) if buffer.splits_core else dict(buffer.traded).values()
        wanted = (*loop, *(own[axis] if axis in stays else None for axis in range(rank, len(own))))
        if wanted != own:
            operand = jax.reshard(operand, template.sharding.update(spec=PartitionSpec(*wanted)))
        converted.append(operand)
    return converted


def for_vmap(arrays: Sequence[Any], rank: int) -> list[Any]:
    """Shards each of the first dimensions alike in all arrays that span it, as `vmap` demands."""
    types = [jax.typeof(array) for array in arrays]
    entries, mesh = list(map(entries_of, types)), _template(types).sharding.mesh
    loop = [next(filter(None, (own[axis] for own in entries)), None) for axis in range(rank)]
    converted = []
    for array, own in zip(arrays, entries, strict=True):
        wanted = (
            *(None if n == 1 else a for a, n in zip(loop, array.shape, strict=False)),
            *own[rank:],
        )
        sharding = jax.NamedSharding(mesh, PartitionSpec(*wanted))
        converted.append(array if wanted == own else jax.reshard(array, sharding))
    return converted


def constrained(
    ctx: mlir.LoweringRuleContext, values: Sequence[Any], types: Sequence[Any]
) -> list[Any]:
    """Tells XLA the Explicit shardings of lowered values."""
    pairs = zip(values, types, strict=True)
    return [lower_with_sharding_in_types(ctx, value, aval) for value, aval in pairs]


def _template(operands: Sequence[ShapedArray]) -> ShapedArray:
    """The operand from which results take their mesh and their varying manual axes."""
    return next((aval for aval in operands if not aval.sharding.mesh.empty), operands[0])


def entries_of(aval: ShapedArray) -> tuple[Any, ...]:
    """For each dimension, the tuple of mesh axes that shard it, or None."""
    spec = (*aval.sharding.spec, *[None] * aval.ndim)[: aval.ndim]
    return tuple((entry,) if isinstance(entry, str) else entry or None for entry in spec)


def _loop_entries(call: Call, operands: Sequence[ShapedArray]) -> tuple[Any, ...]:
    entries = [entries_of(aval) for aval in operands]
    choices = [{own[axis] for own in entries} - {None} for axis in range(len(call.loop))]
    names = [name for choice in choices for axes in choice for name in axes]
    if any(len(choice) > 1 for choice in choices) or len(set(names)) < len(names):
        specs = ", ".join(str(a.sharding.spec) for a in operands if any(a.sharding.spec))
        raise ValueError(
            f"the arguments must be sharded alike or replicated, but have {specs}; "
            "use jax.reshard on one of them"
        )
    return tuple(choice.pop() if choice else None for choice in choices)


def _spec(
    call: Call,
    operands: Sequence[ShapedArray],
    entries: Sequence[Any],
    traded: Mapping[str, Any],
    result: Buffer,
) -> PartitionSpec:
    triples = zip(entries, result.loop, call.loop, strict=True)
    spec = [entry if own == extent else None for entry, own, extent in triples]
    if result.like is not None:
        used = {each for entry in spec for each in entry or ()}
        core = entries_of(operands[result.like])[len(spec) :]
        spec += [entry if used.isdisjoint(entry or ()) else None for entry in core]
    if result.spread and (names := [name for a in call.axes for name in entries[a] or ()]):
        devices = math.prod(_template(operands).sharding.mesh.shape[name] for name in names)
        spec += [tuple(names)] * (result.core[0] % devices == 0)
    for name, axis in result.traded:
        used = {each for entry in spec for each in entry or ()}
        if traded[name] and used.isdisjoint(traded[name]):
            spec += [*[None] * (axis - len(spec)), traded[name]]
    return PartitionSpec(*spec)
