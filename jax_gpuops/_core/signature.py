"""What an op declares about its kernel. Batching, sharding and the checks of a call follow from it.

As in NumPy's gufuncs, every operand and result has the call's *loop* dimensions and then *core*
dimensions of its own. In a loop dimension it either *spans* the call's extent, or has extent 1.
"""

import dataclasses
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any

import jax
import numpy as np

# A dtype or a size: a constant, the name of one, or a function of the Call. A name is that of a
# parameter, or one that an operand's dtype or core dimension has.
Rule = Any
# The parameters of a call, in a form that can be hashed.
Parameters = tuple[tuple[str, Any], ...]


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    # A dtype, a name for whichever the operands of that name share, or None for any.
    dtype: Any = None
    # Sizes, or names for them. These reach the kernel whole. With `...` there may be any number,
    # and they stay sharded, for the per-shard program to combine.
    core: tuple[int | str, ...] | EllipsisType = ()
    optional: bool = False
    # Whether it is a list of arrays.
    variadic: bool = False
    # Whether its core dimensions may be sharded, for the devices to trade by all-to-all.
    trades_core: bool = False
    # Whether they stay sharded, as with `...`.
    splits_core: bool = False
    # Whether it keeps its sharding even against larger operands.
    stays: bool = False


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    # For a list, the rule may give one for each array.
    dtype: Rule
    core: tuple[Rule, ...] = ()
    # Whether it has extent 1 in the loop dimensions that the parameter `axes` names.
    reduced: bool = False
    # The length of a result that is a list of arrays.
    count: Rule = None
    # A bool parameter without which it is left out.
    when: str | None = None
    # An operand of the same type, whose memory and contents it takes over if the call has it.
    updates: str | None = None
    # A list of operands. This is then a list too, with their core dimensions and sharding.
    like: str | None = None
    # How many of the last loop dimensions the kernel writes inside the core dimensions. An op that
    # then moves the core dimensions there costs no transposition.
    inner: Rule = 0
    # Whether its one core dimension is shared out among the devices that split the `axes`.
    spread: Rule = False
    # Whether a result that would span the `axes` has them flattened into such a dimension.
    flat: Rule = False

    @property
    def is_list(self) -> bool:
        return self.count is not None or self.like is not None


@dataclasses.dataclass(frozen=True)
class Signature:
    operands: Sequence[Operand]
    results: Sequence[Result]
    # Each one's type: bool, int, float, str, np.dtype, tuple for integers, or a list of strings to
    # choose from. `axes` counts from the end of the loop dimensions, so that `vmap` leaves it be.
    parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Maps the Call to the bytes of scratch memory that the kernel gets.
    workspace: Callable[[Any], Any] | None = None
    # Whether the kernel reads operands that do not span the loop. If not, they are expanded for it.
    broadcasts: bool = True
    # Whether the kernel also takes `**shard.padding` (ffi/slices/padding.h).
    skips_padding: bool = False

    @property
    def all_operands(self) -> list[Operand]:
        padding = Operand("valid_extents", np.int64, ("uneven_count",), optional=True)
        return [*self.operands, *[padding] * self.skips_padding]

    def flatten(
        self, arguments: Mapping[str, Any]
    ) -> tuple[list[Any], tuple[int, ...], Parameters]:
        """Splits keyword arguments into the arrays, their number per operand, and the rest."""
        arrays: list[Any] = []
        rest, counts = dict(arguments), []
        for operand in self.all_operands:
            given = rest.pop(operand.name, None)
            if given is None and not operand.optional:
                raise TypeError(f"the operand {operand.name} is missing")
            own = [] if given is None else given if operand.variadic else [given]
            arrays += own
            counts.append(len(own))
        return arrays, tuple(counts), self.checked(rest)

    def checked(self, parameters: Mapping[str, Any]) -> Parameters:
        types = dict(self.parameters)
        if self.skips_padding:
            types["uneven_axes"] = tuple
            parameters = {"uneven_axes": (), **parameters}
        if parameters.keys() != types.keys():
            raise TypeError(f"the parameters must be {sorted(types)}, not {sorted(parameters)}")
        return tuple((name, _checked(name, kind, parameters[name])) for name, kind in types.items())


def _is_int64(value: Any) -> bool:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_integer and -(2**63) <= value < 2**63


def _checked(name: str, kind: Any, value: Any) -> Any:
    """Converts only what loses nothing."""
    if isinstance(kind, list):
        if not isinstance(value, str) or value not in kind:
            raise ValueError(f"{name} must be one of {kind}, not {value!r}")
        return str(value)
    if kind is int and jax.export.is_symbolic_dim(value):
        return value
    if kind is tuple and isinstance(value, tuple | list) and all(map(_is_int64, value)):
        return tuple(map(int, value))
    if (
        (kind is bool and isinstance(value, bool | np.bool_))
        or (kind is int and _is_int64(value))
        or (kind is float and isinstance(value, float | np.floating))
        or (kind is float and _is_int64(value) and float(value) == int(value))
        or (kind is str and isinstance(value, str))
        or (kind is np.dtype and isinstance(value, np.dtype | type | str))
    ):
        return kind(value)
    wanted = {int: "an integer of 64 bits", tuple: "a tuple of integers"}
    raise TypeError(f"{name} must be {wanted.get(kind, f'a {kind.__name__}')}, not {value!r}")
