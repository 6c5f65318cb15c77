"""Checks the weights of a quantile."""

from typing import Any

import numpy as np

from jax_gpuops._core.arguments import (
    FLOAT_DTYPES,
    WITH_BOOL,
    Array,
    as_axis_tuple,
    broadcasts,
    limits,
    unsigned,
)
from jax_gpuops._core.inputs import both, read, with_rank
from jax_gpuops._core.isolation import are_known, evaluate_now, kept_known
from jax_gpuops._ops.order.statistics import Axis


def as_weights(value: Any, a: Array, where: Any, axis: Axis) -> tuple[Array, Any]:
    """Weights that broadcast to a, and a `where` that also leaves out those that are masked."""
    weights, own_where, _ = read("weights", value, WITH_BOOL)
    axes = None if axis is None else [each % a.ndim for each in as_axis_tuple(axis)]
    of_axes = axes and tuple(a.shape[each] for each in axes)

    def lined_up(array: Any) -> Any:
        if not axes or array.shape != of_axes or array.shape == a.shape:
            return array
        shape = tuple(n if each in axes else 1 for each, n in enumerate(a.shape))
        return kept_known(_in_order, array, axes=tuple(axes), shape=shape)

    if weights.shape != of_axes and not broadcasts(weights.shape, a.shape):
        other = f", or have the shape {of_axes} of the axes" if axes else ""
        raise ValueError(
            f"weights must broadcast to a's shape {a.shape}{other}, but have shape {weights.shape}"
        )
    return lined_up(weights), where if own_where is None else both(where, lined_up(own_where))


def _in_order(weights: Any, axes: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    return weights.transpose(np.argsort(axes).tolist()).reshape(shape)


def check_weights(weights: Array, a: Array, where: Any, axes: Any, ignore_nan: bool) -> None:
    """Raises if they are known to be invalid. An element that is left out may have any."""
    numbers = a if ignore_nan and a.dtype in FLOAT_DTYPES else None
    if 0 in a.shape or not are_known(weights, where, numbers):
        return
    is_invalid, is_zero = evaluate_now(faults, weights, where, numbers, axes=axes, rank=a.ndim)
    if is_invalid:
        raise ValueError("weights must be finite and not negative")
    if is_zero:
        raise ValueError("weights must not be all zero in a slice")


@np.errstate(invalid="ignore")
def faults(weights: Any, where: Any, numbers: Any, axes: Any, rank: int) -> tuple[Any, Any]:
    """Whether any weight that counts is invalid, and whether a slice has only zeros."""
    weights = with_rank(weights, rank)
    if weights.dtype in FLOAT_DTYPES:
        # As bits, since XLA may flush subnormals.
        bits = weights.view(unsigned(weights.dtype))
        largest, minus_zero = np.array([limits(weights.dtype).max, -0.0], weights.dtype).view(
            bits.dtype
        )
        is_nonzero = (bits != 0) & (bits != minus_zero)
        is_invalid = (bits > largest) & (bits != minus_zero)
    else:
        is_nonzero, is_invalid = weights != 0, weights < 0
    counts = both(
        where, np.ones((1,) * weights.ndim, bool) if numbers is None else numbers == numbers
    )
    is_zero = counts.any(axes) & ~(counts & is_nonzero).any(axes)
    return (counts & is_invalid).any(), is_zero.any()
