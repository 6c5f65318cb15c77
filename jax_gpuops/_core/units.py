"""Converts arguments that carry a unit, such as astropy's quantities, without importing astropy."""

from typing import Any

import jax
import numpy as np

from jax_gpuops._core.arguments import check_unmasked


def unit_of(value: Any) -> Any:
    """None if there is none. astropy calls it `unit`, and unyt and pint `units`."""
    if isinstance(value, int | float | jax.Array):
        return None
    unit = getattr(value, "unit", None)
    return getattr(value, "units", None) if unit is None else unit


def in_unit(name: str, value: Any, *units: Any) -> Any:
    """Returns `value` as plain numbers, in the first of `units` that it converts to.

    None stands for no unit. A value that has none is taken to be in the right one already.
    """
    own = unit_of(value)
    if own is None:
        return value
    check_unmasked(name, value)
    targets = ["" if unit is None else unit for unit in units]
    for target in targets:
        if own == target:
            return np.asarray(value)
        if factor := _factor(own, target):
            return np.asarray(value, np.float64) * factor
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
