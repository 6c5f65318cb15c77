"""The `jit` through which a public function calls its op."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_gpuops._core import widths
from jax_gpuops._core.reduced import accepting_reduced
from jax_gpuops._core.scalars import HostWords


def jit(*static_argnums: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `jax.jit`, with what every op owes its caller.

    - If an argument is an array or a dtype of 64 bits, the call has x64 on (widths.py).
    - An argument's sharding may have reduced axes.
    - A transfer guard lets scalars, q and sigma pass. They are data only so that new values compile
      nothing, and some are our own defaults. It still sees any array that is on the host.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(accepting_reduced(function), static_argnums=static_argnums)

        def guarded(*arguments: Any) -> Any:
            guard = jax.config.jax_transfer_guard_host_to_device  # type: ignore[attr-defined, unused-ignore]
            if guard is None or _has_host_array(arguments):
                return jitted(*arguments)
            with jax.transfer_guard_host_to_device("allow"):
                return jitted(*arguments)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            wide = () if widths.has_x64() else [*filter(widths.is_wide, jax.tree.leaves(arguments))]
            if not wide:
                return guarded(*arguments)
            arguments = jax.tree.map(widths.settled, arguments)
            with jax.enable_x64(True):
                return widths.narrowed(guarded(*arguments), wide)

        return call

    return decorate


def _has_host_array(arguments: Any) -> bool:
    leaves = jax.tree.leaves(arguments, lambda node: isinstance(node, HostWords))
    return any(isinstance(leaf, np.ndarray) and leaf.ndim for leaf in leaves)
