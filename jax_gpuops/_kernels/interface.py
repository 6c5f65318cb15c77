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
        (name, *sides, static), stored, reduces = data
        operands, results = (
            tuple(Item(name, type, tuple(core), *flags) for name, type, core, *flags in side)
            for side in sides
        )
        declaration = Declaration(name, operands, results, tuple(map(tuple, static)))
        return cls(declaration, tuple(stored), reduces)

    @property
    def signature(self) -> Signature:
        """`static` has the bits of the static parameters, and `attributes` is for `from_ffi`."""
        pairs = zip(self.declaration.operands, self.stored, strict=True)
        return Signature(
            [self._operand(*pair) for pair in pairs],
            [
                Result(key(item.name), DTYPES[item.type], self._core(item), self.reduces)
                for item in self.declaration.results
            ],
            {"static": tuple, "attributes": str, "axes": tuple},
            skips_padding=self.reduces,
        )

    def sizes(self, call: Call) -> dict[str, Any]:
        return {name: call[key(name)] for name in self.declaration.dimensions}

    def of_partial_results(self) -> "Interface":
        """That of the op which only combines."""
        results = self.declaration.results
        operands = tuple(item._replace(name=f"partial_{i}") for i, item in enumerate(results))
        renamed = tuple(item._replace(name=f"total_{i}") for i, item in enumerate(results))
        declaration = Declaration(self.declaration.name, operands, renamed)
        return Interface(declaration, tuple(item.type for item in results), True)

    def _operand(self, item: Item, stored: str) -> Operand:
        return Operand(
            key(item.name), DTYPES[stored], self._core(item), trades_core=not item.uniform
        )

    def _core(self, item: Item) -> tuple[Rule, ...]:
        static = list(dict(self.declaration.static))

        def rule(size: int | str) -> Rule:
            if isinstance(size, str) and size in static:
                return lambda call: call["static"][static.index(size)]
            return key(size) if isinstance(size, str) else size

        return tuple(map(rule, item.core))


def key(name: str) -> str:
    """Keeps a user's names apart from ours."""
    return f"'{name}'"
