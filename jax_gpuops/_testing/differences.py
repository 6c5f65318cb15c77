"""Holds an op's derivatives against central differences of its reference, in random directions."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._testing.trial import Arrays, Trial

_TOLERANCES = {"bfloat16": 2**-4, "float16": 2**-7, "float32": 1e-3, "float64": 1e-5}
# Relative to each element, for differences of the first order and of the second.
_STEPS = 1e-6, 1e-4
_ROUNDS = 3


def check(trial: Trial, order: int) -> None:
    arrays, random = trial.arrays, np.random.default_rng(0)
    moving = [i for i, array in enumerate(arrays) if _is_float(array)]
    types = jax.tree.leaves(jax.eval_shape(trial.op, *arrays))
    floats = [i for i, own in enumerate(types) if _is_float(own)]
    if not moving or not floats:
        raise AssertionError("it needs an argument and a result that are arrays of floats")
    dtypes = [*(arrays[i].dtype for i in moving), *(types[i].dtype for i in floats)]
    tolerance = max(_TOLERANCES.get(dtype.name, 1) for dtype in dtypes)

    def op(*own: Any) -> list[Any]:
        return [jax.tree.leaves(trial.op(*own))[i] for i in floats]

    def reference(*own: Any) -> list[Any]:
        with jax.enable_x64(True):
            return [jax.tree.leaves(trial.expect(list(own)))[i] for i in floats]

    wide = [array.astype(float) if i in moving else array for i, array in enumerate(arrays)]
    for index in moving * _ROUNDS:
        direction = _direction(random, arrays[index])
        weights = [random.normal(size=types[i].shape).astype(types[i].dtype) for i in floats]
        expected = _difference(reference, index, direction, _STEPS[0])(*wide)
        pushed = functools.partial(_pushed, op, index, direction)
        pulled = functools.partial(_pulled, op, index, weights)
        errors = []
        # A rule may serve one mode alone. JAX refuses forward mode of a custom_vjp as a TypeError.
        try:
            for actual, own in zip(jax.jit(pushed)(*arrays), expected, strict=True):
                _compare(f"the jvp in array {index}", actual, own, tolerance)
        except (NotImplementedError, TypeError) as error:
            errors.append(error)
        with contextlib.nullcontext() if errors else contextlib.suppress(NotImplementedError):
            terms = np.asarray(jax.jit(pulled)(*arrays), float) * direction.astype(float)
            _compare_sums(f"the vjp in array {index}", terms, weights, expected, tolerance)
        for other in moving if order == 2 else ():
            turn = _direction(random, arrays[other])
            first = _difference(reference, index, direction, _STEPS[1])
            expected = _difference(first, other, turn, _STEPS[1])(*wide)
            second = functools.partial(_pulled, pulled, other, direction)
            terms = np.asarray(jax.jit(second)(*arrays), float) * turn.astype(float)
            label = f"the second derivative in arrays {index} and {other}"
            _compare_sums(label, terms, weights, expected, tolerance, _rounding(reference(*wide)))


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _direction(random: np.random.Generator, array: NDArray[Any]) -> NDArray[Any]:
    """In proportion to the elements, so that a step changes no sign."""
    size = np.abs(array.astype(float))
    scale = np.where((size > 0) & np.isfinite(size), size, 1)
    return np.asarray(scale * random.uniform(-1, 1, array.shape)).astype(array.dtype)


def _with(arrays: Any, index: int, array: Any) -> Arrays:
    return [array if i == index else own for i, own in enumerate(arrays)]


def _difference(
    function: Callable[..., list[Any]], index: int, direction: NDArray[Any], step: float
) -> Callable[..., list[Any]]:
    def difference(*arrays: Any) -> list[Any]:
        ends = (arrays[index] + sign * step * direction.astype(float) for sign in (1, -1))
        after, before = (function(*_with(arrays, index, end)) for end in ends)
        return [(a - b) / (2 * step) for a, b in zip(after, before, strict=True)]

    return difference


def _pushed(op: Callable[..., Any], index: int, direction: Any, *arrays: Any) -> Any:
    return jax.jvp(lambda own: op(*_with(arrays, index, own)), [arrays[index]], [direction])[1]


def _pulled(op: Callable[..., Any], index: int, weights: Any, *arrays: Any) -> Any:
    return jax.vjp(lambda own: op(*_with(arrays, index, own)), arrays[index])[1](weights)[0]


def _rounding(values: list[Any]) -> float:
    """What float64 leaves in a sum of second differences."""
    return float(1e-14 / _STEPS[1] ** 2 * np.sqrt(sum(np.square(own).sum() for own in values)))


def _compare(label: str, actual: Any, expected: NDArray[Any], tolerance: float) -> None:
    typical = np.abs(expected[np.isfinite(expected)]).sum() / max(expected.size, 1)
    actual = np.asarray(actual, float)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=label)


def _compare_sums(
    label: str, terms: Any, weights: Arrays, slopes: Arrays, tolerance: float, noise: float = 0
) -> None:
    """Errors in the terms add up as a random walk does."""
    pairs = zip(weights, slopes, strict=True)
    expected = np.concatenate([np.ravel(a.astype(float) * b) for a, b in pairs])
    allowed = tolerance * np.sqrt(np.square(terms).sum() + np.square(expected).sum()) + noise
    if not abs(terms.sum() - expected.sum()) <= allowed:
        raise AssertionError(
            f"along a random direction, {label} gives {terms.sum():.6g}, but finite differences "
            f"give {expected.sum():.6g}"
        )
