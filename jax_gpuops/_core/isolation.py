"""Traces a program apart from whatever the caller is in the middle of."""

import concurrent.futures
import threading
from collections.abc import Callable

import jax


def in_isolation(function: Callable[[], bytes], x64: bool) -> bytes:
    """Runs it on a new thread, which has no mesh, no trace in progress and no other context."""
    outcome: concurrent.futures.Future[bytes] = concurrent.futures.Future()

    def run() -> None:
        try:
            with (
                jax.enable_x64(x64),
                jax.disable_jit(False),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
            ):
                outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor would refuse once the main thread has ended, though others may still compile.
    threading.Thread(target=run).start()
    return outcome.result()
