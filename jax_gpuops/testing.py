"""Checks an op against the contract that this library's own ops meet. It needs no test runner."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jax_gpuops._core.arguments import device_dtype
from jax_gpuops._kernels.kernel import declaration_of, has_rules
from jax_gpuops._testing import differences, local, sharded
from jax_gpuops._testing.trial import Arrays, Trial

__all__ = ["CONTEXTS", "SHARDED_CONTEXTS", "check_op"]

_RUNS = local.CONTEXTS | sharded.CONTEXTS
#: The names of all contexts, and of those that need several devices.
CONTEXTS = tuple(_RUNS)
SHARDED_CONTEXTS = tuple(sharded.CONTEXTS)


def check_op(
    op: Callable[..., Any],
    reference: Callable[..., Any],
    /,
    *arguments: Any,
    rtol: float | None = None,
    atol: float | None = None,
    contexts: Iterable[str] | None = None,
    more_samples: Iterable[Sequence[Any]] = (),
    exchanged: int | None = None,
    trades_slices: bool = True,
    spare: int = 0,
    derivatives: int | None = None,
    **keywords: Any,
) -> list[str]:
    """Runs `op` in each context that the devices allow, and returns the names of those.

    Args:
      op: a kernel, or any function that JAX can trace.
      reference: the same function of NumPy arrays. It is called many times, so keep them small.
      *arguments: for both. The arrays are traced, mapped and sharded, and the rest stay as they
        are. The first array of the highest rank is sharded in each dimension that the devices
        divide, and the others follow it.
      rtol: for float results. By default, a few roundings of their dtype.
      atol: by default, `rtol` times the median size of the expected values.
      contexts: some of `CONTEXTS`.
      more_samples: further arguments, with arrays of the same shapes, to make up batches. Without
        them, a batch holds the arrays with their rows rotated.
      exchanged: the most elements that a collective may give a device. By default, those of the
        largest argument or result that does not have the sharded array's shape.
      trades_slices: whether an all-to-all may move a whole shard all the same.
      spare: by how many elements that, and a kernel's input, may exceed a shard. A sort's do by
        the square of the number of devices, for each slice.
      derivatives: up to which order, 0 to 2, to hold the derivatives in the float arrays against
        finite differences of `reference`, which then gets float64. By default 1 for a kernel that
        was given `vjp` or `jvp`, and else 0.
      **keywords: for both.

    Raises:
      AssertionError: naming the first context in which the op failed, or gathered an array.

    Example:
      >>> x = np.float32([[1, 9, 2], [8, 3, 7]])
      >>> jax_gpuops.testing.check_op(jax_gpuops.median, np.median, x, contexts=["jit", "vmap"])
      ['jit', 'vmap']
    """
    order = int(has_rules(op)) if derivatives is None else derivatives
    if order not in (0, 1, 2):
        raise ValueError(f"derivatives must be 0, 1 or 2, not {derivatives!r}")
    runs = {name: _RUNS[name] for name in _chosen(contexts)}
    if order:
        runs["derivatives"] = functools.partial(differences.check, order=order)
    leaves, structure = jax.tree.flatten(arguments)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]
    if not positions:
        raise ValueError("check_op needs an array among the arguments")

    def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            given = dict(zip(positions, arrays, strict=True))
            filled = [given.get(i, leaf) for i, leaf in enumerate(leaves)]
            return function(*jax.tree.unflatten(structure, filled), **keywords)

        return call

    samples = [_arrays(jax.tree.leaves(own), positions) for own in (arguments, *more_samples)]
    if len({tuple((a.shape, a.dtype) for a in sample) for sample in samples}) > 1:
        raise ValueError("more_samples must have the shapes and dtypes of the arguments")
    own = declaration_of(op)
    whole = [i for i, item in enumerate(own.operands) if item.uniform] if own else []
    uniform = [i for i, position in enumerate(positions) if position in whole]
    trial = Trial(
        on_arrays(op),
        on_arrays(reference),
        samples,
        uniform,
        rtol,
        atol,
        exchanged,
        trades_slices,
        spare,
    )
    # An error of the reference's own is not the op's failure.
    _ = trial.expected
    for name, run in runs.items():
        try:
            run(trial)
        except Exception as error:
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            label = getattr(op, "__name__", "the op")
            raise AssertionError(f"{label} fails in the context {name!r}: {kind}{error}") from error
    return list(runs)


def _chosen(contexts: Iterable[str] | None) -> list[str]:
    possible = [name for name in CONTEXTS if jax.device_count() > 1 or name not in SHARDED_CONTEXTS]
    if contexts is None:
        return possible
    names = [contexts] if isinstance(contexts, str) else list(contexts)
    for name in names:
        if name not in CONTEXTS:
            raise ValueError(f"there is no context {name!r}; choose from {', '.join(CONTEXTS)}")
        if name not in possible:
            raise ValueError(f"the context {name!r} needs several devices; set JAX_NUM_CPU_DEVICES")
    return names


def _arrays(leaves: Sequence[Any], positions: Sequence[int]) -> Arrays:
    """As JAX would take them, so that the reference sees what the op does."""
    arrays = [np.asarray(leaves[position]) for position in positions]
    return [array.astype(device_dtype("an argument", array)) for array in arrays]
