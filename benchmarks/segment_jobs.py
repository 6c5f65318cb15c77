"""Jobs for the segment ops, an embedding's gradient, and weighted and joint histograms."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import (
    OURS,
    Contender,
    Job,
    jitted,
    normal,
    on_gpu,
    scaled,
    size_label,
    with_cupy,
    with_numpy,
    with_torch,
)

KINDS = "shuffled", "sorted", "constant", "Zipf"


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def ids_of(kind: str, rows: int, count: int) -> jax.Array:
    uniform = jax.random.uniform(jax.random.key(1), (rows,))
    rising = jnp.arange(rows) / rows
    # With Zipf's, an id's share falls as one over its rank.
    reals = {"shuffled": count * uniform, "sorted": count * rising, "Zipf": count**uniform - 1}
    return reals.get(kind, 0 * uniform).astype(np.int32).clip(0, count - 1)


def is_close(ours: Any, data: Any, ids: Any, count: int) -> bool:
    with jax.enable_x64(True):
        wide = data.astype(np.float64)
        exact, size = (jax.ops.segment_sum(own, ids, count) for own in (wide, abs(wide)))
        slack = float(jnp.finfo(ours.dtype).eps) * abs(exact) + 2**-30 * size
        return bool((abs(ours.astype(np.float64) - exact) <= slack).all())


def deterministic(plain: Callable[..., Any], *arguments: Any) -> dict[str, Contender | None]:
    own = jitted(plain, *arguments, xla_gpu_deterministic_ops=True) if on_gpu() else None
    return {"deterministic jnp": own}


def summed(shape: tuple[int, ...], count: int, dtype: str, kind: str) -> Job:
    data, ids = normal(shape, dtype), ids_of(kind, shape[0], count)

    def plain(data: Any, ids: Any) -> Any:
        return jax.ops.segment_sum(data, ids, count)

    def of_torch(torch: Any, data: Any, ids: Any) -> Any:
        return data.new_zeros((count, *shape[1:])).index_add_(0, ids, data)

    contenders = {
        OURS: jitted(lambda data, ids: jax_gpuops.segment_sum(data, ids, count), data, ids),
        "PyTorch": with_torch(of_torch, data, ids),
    }
    # On a GPU, JAX's scatter of 16 bits takes up to minutes if ids collide.
    if dtype == "float32" or kind == "shuffled":
        contenders["jnp"] = jitted(plain, data, ids)
    contenders |= deterministic(plain, data, ids)
    if len(shape) == 1:
        contenders["NumPy"] = with_numpy(lambda np, x, ids: np.bincount(ids, x, count), data, ids)
    moved = data.nbytes + ids.nbytes + data.nbytes // shape[0] * count
    return Job(moved, contenders, lambda own: is_close(own, data, ids, count))


def embedding_gradient() -> Job:
    tokens = vocabulary = scaled(17)
    cotangent, ids = normal((tokens, scaled(12))), ids_of("Zipf", tokens, vocabulary)

    def gradient(take: Any, cotangent: Any, ids: Any) -> Any:
        table = jnp.zeros((vocabulary, scaled(12)), np.float32)
        return jax.vjp(lambda own: take(own, ids, 0), table)[1](cotangent)[0]

    def of_torch(torch: Any, cotangent: Any, ids: Any) -> Any:
        return torch.ops.aten.embedding_dense_backward(cotangent, ids, vocabulary, -1, False)

    contenders = {
        OURS: jitted(functools.partial(gradient, jax_gpuops.take), cotangent, ids),
        "jnp": jitted(functools.partial(gradient, jnp.take), cotangent, ids),
        "PyTorch": with_torch(of_torch, cotangent, ids),
    }
    return Job(
        2 * cotangent.nbytes,
        contenders,
        lambda own: is_close(own[:, :64], cotangent[:, :64], ids, vocabulary),
    )


def histogram(is_joint: bool) -> Job:
    x, y = (normal((scaled(26),), seed=seed) for seed in range(2))

    def of(library: Any, x: Any, y: Any) -> Any:
        if is_joint:
            return library.histogram2d(x, y, 256, [(-4, 4)] * 2)[0]
        return library.histogram(x, 256, (-4, 4), weights=y)[0]

    contenders = {
        OURS: jitted(functools.partial(of, jax_gpuops), x, y),
        "jnp": jitted(functools.partial(of, jnp), x, y),
        **deterministic(functools.partial(of, jnp), x, y),
        "CuPy": with_cupy(of, x, y),
        "NumPy": with_numpy(of, x, y),
    }
    return Job(
        2 * x.nbytes, contenders, lambda own: jnp.allclose(own, of(jnp, x, y), rtol=1e-3, atol=0.5)
    )


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    flat, rows = (scaled(26),), (scaled(19), 128)
    shapes = [(flat, count, "float32") for count in (16, 1024, 2**20)]
    shapes += [(rows, 4096, dtype) for dtype in ("float32", "bfloat16")]
    for (shape, count, dtype), kind in itertools.product(shapes, KINDS):
        yield (
            f"segment_sum into {size_label(count)}, {kind} ids, {dtype}, {size_label(*shape)}",
            functools.partial(summed, shape, count, dtype, kind),
        )
    yield f"embedding's gradient, {size_label(scaled(17), scaled(12))}", embedding_gradient
    yield f"weighted histogram, 256 bins, {size_label(*flat)}", functools.partial(histogram, False)
    yield f"histogram2d, 256 × 256 bins, {size_label(*flat)}", functools.partial(histogram, True)
