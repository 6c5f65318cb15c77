"""Converts arguments that carry a unit, such as astropy's quantities, without importing astropy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jax_gpuops._core.arguments import attribute


def unit_of(value: Any) -> Any:
    """None if there is none. astropy calls it `unit`, and unyt and pint `units`."""
    unit = attribute(value, "unit")
    return attribute(value, "units") if unit is None else unit


def scaled(name: str, array: NDArray[Any], own: Any, units: Sequence[Any]) -> NDArray[Any]:
    """Converts from the unit `own` to the first of `units` that it can. None stands for no unit."""
    targets = ["" if unit is None else unit for unit in units]
    for target in targets:
        if own == target:
            return array
        if factor := _factor(own, target):
            return np.asarray(array.astype(np.float64) * factor)
    wanted = " or ".join(f"'{target}'" if str(target) else "no unit" for target in targets)
    raise ValueError(
        f"{name} has the unit '{own}', which does not scale to {wanted}; convert it, and pass "
        "plain numbers"
    )


def _factor(unit: Any, target: Any) -> float | None:
    """None unless the conversion is a factor: any other would not serve a radius."""
    try:
        with np.errstate(all="ignore"):
            zero, one, two = unit.to(target, np.arange(3.0))
    except (AttributeError, TypeError, ValueError):
        return None
    return float(one) if zero == 0 and two == 2 * one else None
