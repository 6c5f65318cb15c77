"""An op beside its reference, with the samples that they are compared on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

_TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 1e-5, "complex64": 1e-5}
_WIDE_TOLERANCE = 1e-12


@dataclasses.dataclass
class Trial:
    # Both take just the arrays among the arguments.
    op: Callable[..., Any]
    reference: Callable[..., Any]
    samples: Sequence[Arrays]
    # The indices of the arrays that every device needs whole.
    uniform: Sequence[int]
    rtol: float | None
    atol: float | None
    exchanged: int | None
    trades_slices: bool
    spare: int

    @property
    def arrays(self) -> Arrays:
        return self.samples[0]

    @functools.cached_property
    def expected(self) -> Any:
        return self.expect(self.arrays)

    @functools.cached_property
    def lead(self) -> int:
        """The array whose dimensions are sharded. The others follow it."""
        indices = range(len(self.arrays))
        return max(indices, key=lambda i: (i not in self.uniform, self.arrays[i].ndim))

    def expect(self, arrays: Arrays) -> Any:
        # Outside a mesh, which a reference in jax.numpy would take up.
        with jax.set_mesh(None):
            return jax.tree.map(np.asarray, self.reference(*arrays))

    def member(self, index: int) -> Arrays:
        """One of the samples, or past those one with its rows rotated, which keeps it valid."""
        turns, which = divmod(index, len(self.samples))
        shape = self.arrays[self.lead].shape

        def rotated(position: int, array: NDArray[Any]) -> NDArray[Any]:
            has_rows = array.ndim > 1 or (array.ndim and array.shape == shape)
            return np.roll(array, turns, 0) if has_rows and position not in self.uniform else array

        return [rotated(*pair) for pair in enumerate(self.samples[which])]

    def batch(self, size: int, mapped: Sequence[bool] | None = None) -> tuple[Arrays, Any]:
        """Arrays with a leading dimension where `mapped`, and the results that they must give."""
        mapped = mapped or [True] * len(self.arrays)
        members = [self.mixed(self.member(index), mapped) for index in range(size)]
        return self.mixed(stack(members), mapped), stack(list(map(self.expect, members)))

    def mixed(self, arrays: Arrays, chosen: Sequence[bool]) -> Arrays:
        triples = zip(arrays, self.arrays, chosen, strict=True)
        return [new if is_chosen else old for new, old, is_chosen in triples]

    def check(self, actual: Any, expected: Any) -> None:
        """Compares shard by shard, since other processes may hold the rest."""
        results, wanted = jax.tree.leaves(actual), jax.tree.leaves(expected)
        if len(results) != len(wanted):
            raise AssertionError(
                f"there are {len(results)} results, but {len(wanted)} are expected"
            )
        for index, (result, own) in enumerate(zip(results, wanted, strict=True)):
            if result.shape != own.shape:
                raise AssertionError(f"result {index} has shape {result.shape}, not {own.shape}")
            # JAX 0.10.2 misreports the shards of an empty array.
            for shard in jnp.asarray(result).addressable_shards if result.size else ():
                self._compare(np.asarray(shard.data), own[shard.index], own, f"result {index}")

    def _compare(self, actual: Any, expected: Any, whole: Any, label: str) -> None:
        if not jnp.issubdtype(actual.dtype, jnp.inexact):
            return np.testing.assert_array_equal(actual, expected, label)
        rtol = (
            _TOLERANCES.get(actual.dtype.name, _WIDE_TOLERANCE) if self.rtol is None else self.rtol
        )
        # NumPy's assertions do not see the NaNs of bfloat16.
        with np.errstate(invalid="ignore"):
            actual, expected, whole = (
                np.asarray(a, complex if np.iscomplexobj(a) else float)
                for a in (actual, expected, whole)
            )
        if (atol := self.atol) is None:
            finite = np.abs(whole[np.isfinite(whole)])
            atol = rtol * np.median(finite) if finite.size else 0
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=label)


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
