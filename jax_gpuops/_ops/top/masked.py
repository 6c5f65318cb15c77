"""Top-k of a masked array, which lies on the host."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._ops.order.keys import worst_bits


class MaskedLast:
    """Moves each slice's masked elements to its end, and makes them the worst.

    Ties go to the lower index, so they then lose to every other element.
    """

    def __init__(
        self, x: Any, where: NDArray[Any], axes: tuple[int, ...], largest: bool, absolute: bool
    ) -> None:
        self._where = where
        moved = np.moveaxis(np.arange(x.size).reshape(x.shape), axes, range(-len(axes), 0))
        kept = moved.shape[: x.ndim - len(axes)]
        places = moved.reshape(*kept, math.prod(moved.shape[len(kept) :]))
        #: Each slice as a row: where in it the elements have come from.
        self.order = np.argsort(~where.ravel()[places], kind="stable")
        # For each element of x, its flat index in the new array.
        self._targets = np.empty(x.size, np.intp)
        self._targets[np.take_along_axis(places, self.order, -1)] = places
        dtype = np.dtype(np.uint8) if x.dtype == bool else x.dtype
        worst = worst_bits(dtype, largest, absolute).view(dtype).astype(x.dtype)
        self.array = np.empty(x.shape, x.dtype)
        self.array.reshape(-1)[self._targets] = np.where(where, x, worst).ravel()

    def restored(self, mask: Any) -> Any:
        """From a mask of the new array to one of x."""
        return jnp.take(mask.ravel(), self._targets, mode="clip").reshape(mask.shape) & self._where
