"""The contexts that need several devices. They also run as the ranks of one job."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from jax_gpuops._testing.local import exported
from jax_gpuops._testing.meshes import placed, plane
from jax_gpuops._testing.programs import assert_never_gathered
from jax_gpuops._testing.trial import Arrays, Trial

# For each dimension of the leading array, the mesh axes that shard it.
_Layout = tuple[tuple[str, ...], ...]
_BOTH = "a", "b"


def _ways(mesh: Mesh, axes: Sequence[str]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)


def _layouts(trial: Trial, mesh: Mesh) -> list[_Layout]:
    """Each dimension alone, as finely as it divides, and then the first and the last together."""
    shape = trial.arrays[trial.lead].shape
    last = len(shape) - 1

    def is_even(layout: _Layout) -> bool:
        return all(n and n % _ways(mesh, axes) == 0 for n, axes in zip(shape, layout, strict=True))

    def cut(axes: dict[int, tuple[str, ...]]) -> _Layout:
        return tuple(axes.get(dimension, ()) for dimension in range(len(shape)))

    layouts = []
    for dimension in range(len(shape)):
        finest = [
            cut({dimension: axes}) for axes in (_BOTH, ("b",), ("a",)) if _ways(mesh, axes) > 1
        ]
        layouts += list(filter(is_even, finest))[:1]
    layouts += filter(is_even, [cut({0: ("a",), last: ("b",)}), cut({0: ("b",), last: ("a",)})])
    # With replicas, which also serves an array that nothing divides.
    return list(dict.fromkeys([*layouts, *filter(is_even, [cut({0: ("b",)})])])) or [cut({})]


def _specs(trial: Trial, layout: _Layout, *leading: Any) -> list[PartitionSpec]:
    """An array is sharded in the dimensions that it shares with the leading one."""
    shape = trial.arrays[trial.lead].shape
    specs = []
    for index, array in enumerate(trial.arrays):
        start = len(shape) - array.ndim
        follows = index not in trial.uniform
        entries = [
            layout[dimension] or None if follows and extent == shape[dimension] else None
            for dimension, extent in enumerate(array.shape, start)
        ]
        specs.append(PartitionSpec(*leading, *entries))
    return specs


def _put(arrays: Arrays, mesh: Mesh, specs: Sequence[PartitionSpec]) -> list[jax.Array]:
    return [placed(array, mesh, spec) for array, spec in zip(arrays, specs, strict=True)]


def _allowed(trial: Trial) -> int:
    """Unless told, the arguments and results whose shape is not the leading array's may cross."""
    if trial.exchanged is not None:
        return trial.exchanged
    devices, shape = jax.device_count(), trial.arrays[trial.lead].shape
    others = (a for a in jax.tree.leaves([trial.arrays, trial.expected]) if a.shape != shape)
    # Each device's few partial results are gathered, and many are padded to equal shares.
    sizes = (a.size * devices if a.size < devices else a.size + devices for a in others)
    return max(sizes, default=0)


def _largest_part(shape: Sequence[int], ways: Sequence[int], trades: bool) -> int:
    """The elements of a shard. An op that `trades` slices may round them up to equal shares."""
    local = [-(-extent // own) for extent, own in zip(shape, ways, strict=True)]
    parts = [math.prod(local)]
    for extent, own_extent, own_ways in zip(shape, local, ways, strict=True):
        if trades and extent > 1:
            group = math.prod(ways) // own_ways
            parts.append(parts[0] // own_extent * -(-own_extent // group) * group)
    return max(parts)


def _check_compiled(
    trial: Trial, compiled: Any, shapes: Any, shardings: Any, local: bool, least: int = 0
) -> None:
    """With `local`, each device has whole arguments of the op, so only `least` may cross."""
    trades, parts = trial.trades_slices and not local, []
    for shape, sharding in zip(shapes, shardings, strict=True):
        whole = (jax.device_count(),) * len(shape)
        ways = np.divide(whole, sharding.shard_shape(whole)).astype(int).tolist()
        parts.append(_largest_part(shape, ways, trades))
    exchanged = max(0 if local else _allowed(trial), least)
    assert_never_gathered(compiled, max(*parts, _allowed(trial)), exchanged, trades, trial.spare)


def _check_gathers_nothing(
    trial: Trial,
    function: Callable[..., Any],
    arrays: Sequence[jax.Array],
    expected: Any,
    local: bool,
) -> None:
    compiled = jax.jit(function).lower(*arrays).compile()
    trial.check(compiled(*arrays), expected)
    _check_compiled(trial, compiled, [a.shape for a in arrays], [a.sharding for a in arrays], local)


@contextlib.contextmanager
def _described(specs: Sequence[PartitionSpec]) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"sharded as {', '.join(map(str, specs))}, {error}") from None


def _mesh(kind: str, trial: Trial) -> None:
    for turn, layout in enumerate(_layouts(trial, plane(kind))):
        mesh, specs = plane(kind, permuted=turn == 1), _specs(trial, layout)
        arrays, expected = _put(trial.arrays, mesh, specs), trial.expected
        with _described(specs), jax.set_mesh(mesh) if turn % 2 == 0 else contextlib.nullcontext():
            _check_gathers_nothing(trial, trial.op, arrays, expected, local=False)


def _sharded_export(trial: Trial) -> None:
    for mesh in plane("auto"), plane("explicit"):
        specs = _specs(trial, _layouts(trial, mesh)[-2:][0])
        arrays, expected = _put(trial.arrays, mesh, specs), trial.expected
        with _described(specs), jax.set_mesh(mesh):
            _check_gathers_nothing(
                trial, exported(trial.op, *arrays), arrays, expected, local=False
            )


def _sharded_batch(trial: Trial) -> None:
    data, expected = trial.batch(jax.device_count())
    for mesh in plane("auto"), plane("explicit"):
        arrays = _put(data, mesh, [PartitionSpec(_BOTH)] * len(data))
        _check_gathers_nothing(trial, jax.vmap(trial.op), arrays, expected, local=True)


def _shard_map(trial: Trial) -> None:
    mesh, spec = plane("explicit"), PartitionSpec(_BOTH)
    data, expected = trial.batch(2 * jax.device_count())
    mapped = jax.shard_map(jax.vmap(trial.op), mesh=mesh, in_specs=spec, out_specs=spec)
    _check_gathers_nothing(
        trial, mapped, _put(data, mesh, [spec] * len(data)), expected, local=True
    )


def _partly_manual(trial: Trial) -> None:
    mesh, spec = plane("auto"), PartitionSpec("a")
    data, expected = trial.batch(mesh.shape["a"])

    def on_one(*arrays: jax.Array) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], trial.op(*(array[0] for array in arrays)))

    mapped = jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, axis_names={"a"})
    layout = tuple(("b",) * ("b" in axes) for axes in _layouts(trial, mesh)[-2:][0])
    with _described(specs := _specs(trial, layout, "a")):
        _check_gathers_nothing(trial, mapped, _put(data, mesh, specs), expected, local=False)


def _uneven_shards(trial: Trial) -> None:
    """A batch of one more than the devices leaves short shards, and ones of padding alone."""
    mesh, count = plane("auto"), jax.device_count() + 1
    data, expected = trial.batch(count)
    shape = trial.arrays[trial.lead].shape
    _check_uneven(
        trial, jax.vmap(trial.op), data, [PartitionSpec(_BOTH)] * len(data), expected, True
    )
    for dimension, extent in enumerate(shape):
        if extent > 1 and extent % mesh.size:
            specs = _specs(trial, tuple(_BOTH * (i == dimension) for i in range(len(shape))))
            _check_uneven(trial, trial.op, trial.arrays, specs, trial.expected, False)


def _check_uneven(
    trial: Trial,
    function: Callable[..., Any],
    data: Arrays,
    specs: Sequence[Any],
    expected: Any,
    local: bool,
) -> None:
    """An uneven array exists only inside a jit. Cut from a longer one, it keeps that one's end."""
    mesh = plane("auto")
    replicated = NamedSharding(mesh, PartitionSpec())

    def cut_and_call(*longer: jax.Array) -> Any:
        arrays = [
            jax.lax.with_sharding_constraint(
                own[tuple(map(slice, array.shape))], NamedSharding(mesh, spec)
            )
            for own, array, spec in zip(longer, data, specs, strict=True)
        ]
        return function(*arrays)

    def summarized(*longer: jax.Array) -> Any:
        """Whole results could leave only by a gather."""
        return jax.tree.map(lambda leaf: leaf.astype(bool).any(), cut_and_call(*longer))

    longer = [_with_poison(array, spec, mesh.size) for array, spec in zip(data, specs, strict=True)]
    arrays = _put(longer, mesh, specs)
    with _described(specs):
        trial.check(jax.jit(cut_and_call, out_shardings=replicated)(*arrays), expected)
        compiled = jax.jit(summarized).lower(*arrays).compile()
        shardings = [array.sharding for array in arrays]
        # XLA may send the flags of all the summaries together.
        flags = len(jax.tree.leaves(compiled.out_info))
        _check_compiled(trial, compiled, [array.shape for array in data], shardings, local, flags)


def _with_poison(array: NDArray[Any], spec: PartitionSpec, devices: int) -> NDArray[Any]:
    """Pads the sharded dimension with what would spoil a result, or be a wild index."""
    entries = (*spec, *[None] * array.ndim)
    shape = [
        n + -n % devices if entry else n for n, entry in zip(array.shape, entries, strict=False)
    ]
    poison = np.nan if jnp.issubdtype(array.dtype, jnp.inexact) else True
    longer = np.full(
        shape, np.iinfo(array.dtype).max if array.dtype.kind in "iu" else poison, array.dtype
    )
    longer[tuple(map(slice, array.shape))] = array
    return longer


def _pmap(trial: Trial) -> None:
    arrays, expected = trial.batch(jax.local_device_count())
    result = jax.pmap(trial.op)(*arrays)
    trial.check(jax.tree.map(np.asarray, result), expected)
    if any(leaf.devices() != set(jax.local_devices()) for leaf in jax.tree.leaves(result)):
        raise AssertionError("a result is not spread over this process's devices")


CONTEXTS: dict[str, Callable[[Trial], None]] = {
    "pmap": _pmap,
    "shard_map": _shard_map,
    "partly manual shard_map": _partly_manual,
    "Auto mesh": functools.partial(_mesh, "auto"),
    "Explicit mesh": functools.partial(_mesh, "explicit"),
    "mixed mesh": functools.partial(_mesh, "mixed"),
    "sharded vmap": _sharded_batch,
    "uneven shards": _uneven_shards,
    "sharded export": _sharded_export,
}
