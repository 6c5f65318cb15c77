"""astropy's `grow`: each round of a clip also rejects the neighbours of what it rejects."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.images import MOST_AXES
from jax_gpuops._core.scalars import as_known_float
from jax_gpuops._ops.filter.arguments import LARGEST_WINDOW, as_window
from jax_gpuops._ops.filter.statistics import Choice, filtered
from jax_gpuops._primitives.op import Arrays


def as_radius(grow: Any) -> float:
    """0 if it does not grow."""
    if grow is None or isinstance(grow, bool | np.bool_):
        return float(bool(grow))
    radius = as_known_float("grow", grow, "pix")
    if not 0 <= radius < math.inf:
        raise ValueError(f"grow must be a finite radius that is not negative, not {grow}")
    return radius


def _dilated(flags: jax.Array, axes: tuple[int, ...], squared_radius: int) -> jax.Array:
    """By a ball. One that is too large for a window is put together from smaller ones."""
    radius = math.isqrt(squared_radius)
    reaches = [jax.core.min_dim(radius, flags.shape[axis] - 1) for axis in axes]
    reaches = [max(own, 0) if isinstance(own, int) else radius for own in reaches]

    fits = len(axes) <= MOST_AXES and math.prod(2 * n + 1 for n in reaches) <= LARGEST_WINDOW
    if fits:
        steps = np.ix_(*(np.arange(-own, own + 1) ** 2 for own in reaches))
        ball = np.asarray(sum(steps)) <= squared_radius
        window = as_window(flags.ndim, None, ball, 0, "constant", axes)
        return filtered(flags, np.uint8(0), window, Choice(rank=window.taps - 1))
    if len(axes) == 1:
        half = reaches[0] // 2
        return _dilated(_dilated(flags, axes, half**2), axes, (reaches[0] - half) ** 2)
    grown = jnp.zeros_like(flags)
    for step in range(reaches[0] + 1):
        across = _dilated(flags, axes[1:], squared_radius - step**2)
        grown |= _dilated(across, axes[:1], step**2)
    return grown


def with_growth(
    one_round: Callable[[Any], Arrays], kept: jax.Array, axes: Any, radius: float, rounds: int
) -> Arrays:
    """The last bounds, and what is kept. `one_round(kept)` clips, and 0 rounds means no limit."""

    def step(state: Arrays) -> Arrays:
        found = one_round(state["kept"])
        rejected = found["mask"] & state["kept"]
        grown = _dilated(rejected.astype(np.uint8), axes, int(radius**2))
        bounds = {name: found[name] for name in ("lower", "upper")}
        progress = {"round": state["round"] + 1, "has_changed": rejected.any()}
        return {"kept": state["kept"] & (grown == 0), **bounds, **progress}

    def goes_on(state: Arrays) -> Any:
        return state["has_changed"] & (state["round"] < min(rounds or math.inf, 2**31 - 1))

    return jax.lax.while_loop(goes_on, step, step({"kept": kept, "round": np.int32(0)}))
