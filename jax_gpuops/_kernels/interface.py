"""A declaration with its dtypes fixed. It is plain data, from which the op's signature follows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Rule, Signature
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item


class Interface(NamedTuple):
    declaration: Declaration
    # For each operand, the dtype in which it arrives.
    stored: tuple[str, ...]
    reduces: bool = False

    @classmethod
    def from_data(cls, data: Sequence[Any]) -> "Interface":
        (name, *sides, static, left_out), stored, reduces = data
        operands, results, absent = (
            tuple(Item(name, type, tuple(core), *marks) for name, type, core, *marks in side)
            for side in (*sides, left_out)
        )
        declaration = Declaration(name, operands, results, tuple(map(tuple, static)), absent)
        return cls(declaration, tuple(stored), reduces)

    @property
    def signature(self) -> Signature:
        """`static` has the bits of the static parameters, and `attributes` is for `from_ffi`."""
        pairs = zip(self.declaration.operands, self.stored, strict=True)
        return Signature(
            [self._operand(*pair) for pair in pairs],
            list(map(self._result, self.declaration.results)),
            {"static": tuple, "attributes": str, "axes": tuple},
            skips_padding=self.reduces,
        )

    def extents(self, call: Call) -> dict[str, Any]:
        own = self.declaration
        named = (size for item in own.operands for size in item.core if isinstance(size, str))
        return own.extents({name: call[_dimension(name)] for name in named}, call["static"])

    def of_partial_results(self) -> "Interface":
        """That of the op which only combines."""
        operands, results = (
            tuple(
                Item(f"{name}_{i}", item.type, tuple(f"n_{i}_{j}" for j in range(len(item.core))))
                for i, item in enumerate(self.declaration.results)
            )
            for name in ("partial", "total")
        )
        declaration = Declaration(self.declaration.name, operands, results)
        return Interface(declaration, tuple(item.type for item in results), True)

    def _operand(self, item: Item, stored: str) -> Operand:
        core = tuple(_dimension(size) if isinstance(size, str) else size for size in item.core)
        return Operand(key(item), DTYPES[stored], core, trades_core=not item.uniform)

    def _result(self, item: Item) -> Result:
        def rule(axis: int, size: int | str) -> Rule:
            # A name may be sharded as an operand's is, but a total is combined whole.
            if self.reduces or not any(size in own.core for own in self.declaration.operands):
                return lambda call: item.shape(self.extents(call))[axis]
            return _dimension(size) if isinstance(size, str) else size

        core = tuple(map(rule, range(len(item.core)), item.core))
        return Result(result_key(item), DTYPES[item.type], core, self.reduces)


def key(operand: Item) -> str:
    """Keeps a user's names apart from ours."""
    return f"'{operand.name}'"


def result_key(result: Item) -> str:
    return f"the result '{result.name}'"


def _dimension(text: str) -> str:
    return f"'{text}'"
