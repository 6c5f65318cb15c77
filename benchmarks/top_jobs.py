"""Jobs for top-k, its masks, and the ops on whole models."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import OURS, Job, agrees_with, jitted, normal, on_gpu, scaled, with_numpy, with_torch
from order_jobs import Shape, data, label

HARD = "sorted", "constant", "two-valued"


def _by_partition(np: Any, x: Any, k: int, axis: int) -> Any:
    """NumPy's quickest way, which is not stable."""
    best = np.argpartition(x, -k, axis).take(range(-k, 0), axis)
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, axis), axis), axis)


def top_k(shape: Shape, axis: int, k: int, kind: str = "float32", all_peers: bool = True) -> Job:
    x = data(shape, kind)
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.top_k(x, k, axis=axis), x),
        "jnp": jitted(lambda x: tuple(jax.lax.top_k(x, k, axis=axis)), x),
        "NumPy": with_numpy(functools.partial(_by_partition, k=k, axis=axis), x),
    }
    if all_peers and on_gpu():
        contenders["PyTorch"] = with_torch(lambda _, x: x.topk(k, axis), x)
    if all_peers and "is_stable" in inspect.signature(jax.lax.top_k).parameters:
        contenders["jnp, unstable"] = jitted(
            lambda x: jax.lax.top_k(x, k, axis=axis, is_stable=False), x
        )
    written = x.size // shape[axis] * k * (x.dtype.itemsize + 4)
    return Job(x.nbytes + written, contenders, agrees_with(contenders["jnp"]), x.size <= 2**23)


def _by_indices(x: jax.Array, k: int, axis: int) -> jax.Array:
    indices = jax.lax.top_k(x, k, axis=axis)[1]
    return jnp.put_along_axis(jnp.zeros(x.shape, bool), indices, True, axis, inplace=False)


def mask(shape: Shape, axis: int, k: int, kind: str = "float32") -> Job:
    x = data(shape, kind)
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.top_k_mask(x, k, axis=axis), x),
        "jnp": jitted(functools.partial(_by_indices, k=k, axis=axis), x),
        "NumPy": with_numpy(lambda np, x: x >= np.partition(x, -k, axis).take([-k], axis), x),
    }
    return Job(x.nbytes + x.size, contenders, agrees_with(contenders["jnp"]))


def model(kind: str) -> list[jax.Array]:
    """Sixteen layers, whose matrices differ in scale, with biases and norms."""
    width = 768 if on_gpu() else 192
    shapes = [(width, 3 * width), (width, width), (width, 2 * width), (2 * width, width)]
    shapes += [(3 * width,), (width,), (2 * width,), (width,)]
    leaves = [normal(shape, seed=i) * (1 + i % 5) for i, shape in enumerate(shapes * 16)]
    if kind == "float32":
        return leaves
    return [
        *(leaf.astype(jnp.bfloat16) if leaf.ndim == 2 else leaf for leaf in leaves[1:]),
        jnp.int32(9),
    ]


def _joined(library: Any, leaves: Any) -> Any:
    return library.concatenate([leaf.ravel().astype(np.float32) for leaf in leaves])


def tree_quantile(kind: str) -> Job:
    leaves = model(kind)
    contenders = {
        OURS: jitted(lambda *own: jax_gpuops.tree_quantile(own, 0.9), *leaves),
        "jnp": jitted(lambda *own: jnp.quantile(_joined(jnp, own), 0.9), *leaves),
        "NumPy": with_numpy(lambda np, *own: np.quantile(_joined(np, own), 0.9), *leaves),
    }
    expected = jax_gpuops.quantile(_joined(jnp, leaves), 0.9)
    moved = sum(leaf.nbytes for leaf in leaves)
    return Job(moved, contenders, lambda value: value == expected, True, f"{moved / 2**20:.0f} MiB")


def tree_mask(kind: str) -> Job:
    leaves = model(kind)
    k = sum(leaf.size for leaf in leaves) // 10
    contenders = {
        OURS: jitted(lambda *own: jax_gpuops.tree_top_k_mask(own, k, absolute=True), *leaves),
        "jnp": jitted(lambda *own: _by_indices(abs(_joined(jnp, own)), k, 0), *leaves),
    }
    moved, agrees = sum(leaf.nbytes + leaf.size for leaf in leaves), agrees_with(contenders["jnp"])
    return Job(moved, dict(contenders), lambda masks: agrees(_joined(jnp, masks) > 0), True)


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    large, rows = scaled(28), scaled(10)
    long, logits, short = ((large,), 0, 100), ((rows, 2**17), 1, 50), ((scaled(16), 1024), 1, 32)
    for shape, axis, k, *kind in (
        long,
        logits,
        (*logits, "bfloat16"),
        ((rows, 2**17), 1, 2048),
        ((rows, 50_257), 1, 50),
        ((2**17, rows), 0, 50),
        ((scaled(6), 2**17), 1, 50),
        ((1, 2**17), 1, 50),
        ((4 * rows, 2**15), 1, 128),
        short,
        ((scaled(18), 256), 1, 8),
    ):
        yield f"top {k}{label(shape, axis, *kind)}", functools.partial(top_k, shape, axis, k, *kind)
    for shape, axis, k in long, logits, ((rows, 2**17), 1, 2048), short, ((scaled(18), 256), 1, 8):
        for kind in HARD:
            yield (
                f"top {k}{label(shape, axis, kind)}",
                functools.partial(top_k, shape, axis, k, kind, False),
            )
    for shape, axis, k, *kind in (
        *(((large,), 0, large // 10, kind) for kind in ("float32", "bfloat16", *HARD)),
        logits,
        ((2**17, rows), 0, 50),
        short,
        ((scaled(24), 4), 1, 2),
    ):
        yield (
            f"top-k mask, k = {k}{label(shape, axis, *kind)}",
            functools.partial(mask, shape, axis, k, *kind),
        )
    for kind in "float32", "bfloat16, float32 and int32":
        yield f"tree quantile, 128 leaves, {kind}", functools.partial(tree_quantile, kind)
        yield f"tree top-k mask, 10% of 128 leaves, {kind}", functools.partial(tree_mask, kind)


def sweep() -> Iterator[tuple[str, Callable[[], Job]]]:
    """Row lengths from 4 up, each with k from 1 to all."""
    size = scaled(26)
    for length in 4, 32, 256, 1025, 4096, 2**14 + 1, 2**17, size:
        for shape in dict.fromkeys([(size // length, length), (1, length)]):
            ks = {1, 16, 1024, 4097, length // 2, length}
            for k in sorted(k for k in ks if 0 < k <= length):
                yield (
                    f"sweep: top {k}{label(shape, 1)}",
                    functools.partial(top_k, shape, 1, k, all_peers=False),
                )
