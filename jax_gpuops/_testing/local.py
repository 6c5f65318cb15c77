"""The contexts that need only one device."""

import concurrent.futures
import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.extension import export_disabled_checks
from jax_gpuops._testing.programs import kernel_inputs
from jax_gpuops._testing.trial import Trial, stack

_IN_A_GRAPH = {"xla_gpu_graph_min_graph_size": 1}


def _eager(trial: Trial) -> Any:
    return trial.op(*trial.arrays)


def _jit(trial: Trial) -> Any:
    return jax.jit(trial.op)(*trial.arrays)


def _disable_jit(trial: Trial) -> Any:
    with jax.disable_jit():
        return _eager(trial)


def _checkpoint(trial: Trial) -> Any:
    return jax.jit(jax.checkpoint(trial.op))(*trial.arrays)  # type: ignore[attr-defined, unused-ignore]


def _zeros(trial: Trial) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(trial.op, *trial.arrays))


def _cond(trial: Trial) -> Any:
    zeros = _zeros(trial)
    return jax.jit(lambda taken: jax.lax.cond(taken, lambda: _eager(trial), lambda: zeros))(True)


def _while_loop(trial: Trial) -> Any:
    both = stack([trial.member(1), trial.arrays])

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, trial.op(*(jnp.asarray(array)[state[0]] for array in both))

    return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, _zeros(trial)))[1]


def _transposed(trial: Trial) -> Any:
    flipped = (array.T.copy() for array in trial.arrays)
    return jax.jit(lambda *flipped: trial.op(*(array.T for array in flipped)))(*flipped)


def _sliced(trial: Trial) -> Any:
    pairs = zip(trial.member(1), trial.arrays, strict=True)
    interleaved = (np.stack(pair, axis=-1) for pair in pairs)
    return jax.jit(lambda *both: trial.op(*(array[..., 1] for array in both)))(*interleaved)


def exported(function: Callable[..., Any], *arrays: Any) -> Callable[..., Any]:
    """The function, once it has been serialized and read back."""
    export = jax.export.export(jax.jit(function), disabled_checks=export_disabled_checks())
    return jax.export.deserialize(export(*arrays).serialize()).call


def _export(trial: Trial) -> Any:
    return exported(trial.op, *trial.arrays)(*trial.arrays)


def _giving_the_result(run: Callable[[Trial], Any]) -> Callable[[Trial], None]:
    return lambda trial: trial.check(run(trial), trial.expected)


def _scan(trial: Trial) -> None:
    """XLA may pass slices in place, and so unaligned. Runs after the first replay any graph."""

    def scan(*batches: Any) -> Any:
        return jax.lax.scan(lambda _, arrays: (None, trial.op(*arrays)), None, batches)[1]

    batch = trial.batch(3)
    settings: list[Any] = [{"xla_gpu_enable_command_buffer": ""}]
    if jax.default_backend() == "gpu":
        settings += [_IN_A_GRAPH, {"xla_gpu_enable_dynamic_slice_fusion": True}]
    for options in settings:
        compiled = jax.jit(scan).lower(*batch[0]).compile(options)
        for shift in range(3):
            arrays, expected = jax.tree.map(functools.partial(np.roll, shift=shift, axis=0), batch)
            trial.check(compiled(*arrays), expected)


def _graph(trial: Trial) -> None:
    compiled = jax.jit(trial.op).lower(*trial.arrays).compile(_IN_A_GRAPH)  # type: ignore[arg-type, unused-ignore]
    for arrays in map(trial.member, range(4)):
        trial.check(compiled(*arrays), trial.expect(arrays))


def _launches_and_loops(function: Callable[..., Any], arrays: Any) -> tuple[Any, tuple[int, int]]:
    traced = jax.jit(function).trace(*arrays)
    compiled = traced.lower().compile()
    loops = re.findall(r"\b(?:scan|while)\[", str(traced.jaxpr))
    return compiled, (len(kernel_inputs(compiled)), len(loops))


def _vmap(trial: Trial) -> None:
    """Each array is mapped alone, then all but it, and then all, along changing axes."""
    _, alone = _launches_and_loops(trial.op, trial.arrays)
    count = len(trial.arrays)
    choices = [
        tuple((i == j) == only for j in range(count))
        for i in range(count)
        for only in (True, False)
    ]
    for turn, mapped in enumerate([*filter(any, dict.fromkeys(choices)), (True,) * count]):
        arrays, expected = trial.batch(3, mapped)
        axes = [(turn + 1) % a.ndim if m else None for a, m in zip(arrays, mapped, strict=True)]
        arrays = [
            np.moveaxis(a, 0, axis) if axis else a for a, axis in zip(arrays, axes, strict=True)
        ]
        compiled, together = _launches_and_loops(jax.vmap(trial.op, axes), arrays)
        trial.check(compiled(*arrays), expected)
        if together != alone:
            raise AssertionError(
                f"a batch takes {together[0]} kernel calls and {together[1]} loops, but one "
                f"element {alone[0]} and {alone[1]}"
            )
    for size in 0, 1:
        arrays, expected = jax.tree.map(operator.itemgetter(slice(size)), trial.batch(1))
        trial.check(jax.vmap(trial.op)(*arrays), expected)


def _nested_vmap(trial: Trial) -> None:
    """The outer map takes the last array and the inner one the first, which may be the same."""
    first, *others = trial.arrays
    if others:
        firsts = np.stack([trial.member(index)[0] for index in range(3)])
        lasts = np.stack([trial.member(index)[-1] for index in range(2)])
        inner: Any = jax.vmap(lambda a, z: trial.op(a, *others[:-1], z), (0, None))
        actual = jax.vmap(inner, (None, 0))(firsts, lasts)
        expected = [[trial.expect([a, *others[:-1], z]) for a in firsts] for z in lasts]
    else:
        grid = trial.batch(6)[0][0].reshape(2, 3, *first.shape)
        actual = jax.vmap(jax.vmap(trial.op))(grid)
        expected = [[trial.expect([a]) for a in row] for row in grid]
    trial.check(actual, stack(list(map(stack, expected))))


def _threads(trial: Trial) -> None:
    """Each has a device of its own if there are enough, on which its results must stay."""
    devices, x64 = jax.local_devices()[::-1], jax.config.jax_enable_x64  # type: ignore[attr-defined, unused-ignore]
    members = [(arrays, trial.expect(arrays)) for arrays in map(trial.member, range(5))]

    def drive(thread: int) -> None:
        device = devices[thread % len(devices)]
        for arrays, expected in 2 * (members[thread:] + members[:thread]):
            with jax.enable_x64(x64):
                result = trial.op(*jax.device_put(arrays, device))
                trial.check(result, expected)
            if any(leaf.devices() != {device} for leaf in jax.tree.leaves(result)):
                raise AssertionError(f"the arguments are on {device}, but a result is not")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))


CONTEXTS: dict[str, Callable[[Trial], None]] = {
    "eager": _giving_the_result(_eager),
    "jit": _giving_the_result(_jit),
    "disable_jit": _giving_the_result(_disable_jit),
    "checkpoint": _giving_the_result(_checkpoint),
    "cond": _giving_the_result(_cond),
    "while_loop": _giving_the_result(_while_loop),
    "transposed": _giving_the_result(_transposed),
    "sliced": _giving_the_result(_sliced),
    "export": _giving_the_result(_export),
    "scan": _scan,
    "graph": _graph,
    "vmap": _vmap,
    "nested vmap": _nested_vmap,
    "threads": _threads,
}
