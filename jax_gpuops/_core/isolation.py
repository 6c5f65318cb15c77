"""Traces or evaluates a function apart from whatever the caller is in the middle of."""

import concurrent.futures
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jax_gpuops._core.reduced import accepting_reduced

_Result = TypeVar("_Result")


def in_isolation(function: Callable[[], _Result], x64: bool) -> _Result:
    """Runs it on a new thread, which has no mesh, no trace in progress and no other context."""
    outcome: concurrent.futures.Future[_Result] = concurrent.futures.Future()

    def run() -> None:
        try:
            with (
                jax.enable_x64(x64),
                jax.disable_jit(False),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
                jax.transfer_guard("allow"),
            ):
                outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor would refuse once the main thread has ended, though others may still compile.
    threading.Thread(target=run).start()
    return outcome.result()


def are_known(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


@functools.cache
def _jitted(function: Callable[..., Any], static: tuple[str, ...]) -> Any:
    return jax.jit(accepting_reduced(function), static_argnames=static)


def kept_known(function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
    """Applies it so that known arrays give known ones, also inside a trace.

    `function` must suit NumPy's arrays and JAX's alike.
    """
    if not any(isinstance(array, jax.Array) for array in arrays):
        return function(*arrays, **static)
    jitted = _jitted(function, tuple(static))
    if not are_known(*arrays):
        return jitted(*arrays, **static)
    return in_isolation(lambda: jitted(*arrays, **static), x64=True)


def evaluate_now(function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
    """Gives a few numbers about known arrays, and gathers none of them."""
    with jax.transfer_guard_device_to_host("allow"):
        return jax.device_get(kept_known(function, *arrays, **static))
