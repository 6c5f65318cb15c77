"""Finds the *streaks* of equal elements in sorted rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops._ops.order.keys import is_nan, sort_keys
from jax_gpuops._ops.sort.line import Rows


def _shifted(rows: jax.Array, by: int, entering: Any) -> jax.Array:
    """By one place. On a GPU, a concatenation takes several times as long."""
    moved = jax.lax.pad(rows, rows.dtype.type(0), [(0, 0, 0)] * (rows.ndim - 1) + [(by, -by, 0)])
    length = rows.shape[-1]
    return jnp.where(jnp.arange(length) == (0 if by > 0 else length - 1), entering, moved)


class Streaks:
    def __init__(
        self, rows: Rows, x: jax.Array, equal_nan: bool = True, length: Any = None
    ) -> None:
        """A `length` cuts the rows short."""
        self._rows, self._positions = rows, rows.positions()
        self.length = rows.length if length is None else length
        keys = sort_keys(x)
        previous = _shifted(keys, 1, rows.before(keys[..., -1:], jnp.max, 0))
        differs = (keys != previous) | (self._positions == 0)
        #: Whether each element is the first of its streak.
        self.heads = (differs if equal_nan else differs | is_nan(x)) & (
            self._positions < self.length
        )

    def numbers(self) -> jax.Array:
        """Of each element's streak, from 0."""
        own = self.heads.cumsum(-1, self._rows.dtype)
        numbers: jax.Array = own + self._rows.before(own[..., -1:], jnp.sum, 0) - 1
        return numbers

    def starts(self) -> jax.Array:
        own = jax.lax.cummax(jnp.where(self.heads, self._positions, 0), self.heads.ndim - 1)
        return jnp.maximum(own, self._rows.before(own[..., -1:], jnp.max, 0))

    def ends(self) -> jax.Array:
        later = _shifted(self._marks, -1, self.last_end())
        return jax.lax.cummin(later, later.ndim - 1, reverse=True)

    def last_end(self) -> Any:
        """That of the streak in which this device's part ends."""
        first = self._marks.min(-1, keepdims=True)
        return jnp.minimum(self._rows.after(first, jnp.min, self._rows.length), self.length)

    @functools.cached_property
    def _marks(self) -> jax.Array:
        return jnp.where(self.heads, self._positions, self._rows.length)
