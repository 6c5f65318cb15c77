"""The `jit` through which a public function calls its op."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_gpuops._core.scalars import HostWords


def jit(*static_argnums: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `jax.jit`, but a transfer guard lets scalars, q and sigma pass.

    They are data only so that new values compile nothing, and some are our own defaults. The guard
    still sees any array that the caller has left on the host.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnums=static_argnums)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            guard = jax.config.jax_transfer_guard_host_to_device  # type: ignore[attr-defined, unused-ignore]
            if guard is None or _has_host_array(arguments):
                return jitted(*arguments)
            with jax.transfer_guard_host_to_device("allow"):
                return jitted(*arguments)

        return call

    return decorate


def _has_host_array(arguments: Any) -> bool:
    leaves = jax.tree.leaves(arguments, lambda node: isinstance(node, HostWords))
    return any(isinstance(leaf, np.ndarray) and leaf.ndim for leaf in leaves)
