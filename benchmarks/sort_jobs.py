"""Jobs for sorting and what is built on it, and for top-p."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.stats

import jax_gpuops
from harness import (
    OURS,
    Job,
    Shape,
    agrees_with,
    jitted,
    normal,
    optional,
    scaled,
    size_label,
    with_cupy,
    with_numpy,
    with_torch,
)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def integers(shape: Shape, end: int, dtype: str = "int32") -> jax.Array:
    return jax.random.randint(jax.random.key(1), shape, 0, end, dtype)


def sorting(name: str, shape: Shape, axis: int, kind: str) -> Job:
    with jax.enable_x64(kind == "int64"):
        ends = {"int64": (2**63 - 1, kind), "ids under 256": (256,)}
        x = integers(shape, *ends[kind]) if kind in ends else normal(shape, kind)

        def of(library: Any, x: Any) -> Any:
            return getattr(library, name)(x, axis)

        contenders = {
            OURS: jitted(functools.partial(of, jax_gpuops), x),
            "jnp": jitted(functools.partial(of, jnp), x),
            "PyTorch": with_torch(lambda _, x: x.sort(dim=axis, stable=True), x),
            "CuPy": with_cupy(of, x) if len(shape) == 1 else None,
            "NumPy": with_numpy(of, x),
        }
    return Job(2 * x.nbytes, contenders, agrees_with(contenders["jnp"]))


def distinct(wanted: str, end: int) -> Job:
    x, options = integers((scaled(26),), end), {f"return_{wanted}": True}

    def of(library: Any, x: Any, **size: int) -> Any:
        return library.unique(x, **options, **size)

    contenders = {
        OURS: jitted(functools.partial(of, jax_gpuops, size=min(end, x.size)), x),
        "jnp": jitted(functools.partial(of, jnp, size=min(end, x.size)), x),
        "PyTorch": with_torch(of, x),
        "NumPy": with_numpy(of, x),
    }
    return Job(x.nbytes, contenders, agrees_with(contenders["jnp"]))


def ranks() -> Job:
    x = normal((scaled(26),))
    contenders = {
        OURS: jitted(jax_gpuops.rankdata, x),
        "jnp": jitted(jax.scipy.stats.rankdata, x),
        "SciPy": with_numpy(lambda _, x: optional("scipy.stats").rankdata(x), x),
    }
    # JAX rounds twice.
    return Job(
        2 * x.nbytes, contenders, lambda own: jnp.allclose(own, jax.scipy.stats.rankdata(x), 3e-7)
    )


def searches(length: int) -> Job:
    arrays = jnp.sort(normal((length,), seed=1)), normal((scaled(26),))

    def of(library: Any, a: Any, v: Any) -> Any:
        return library.searchsorted(a, v)

    contenders = {
        OURS: jitted(jax_gpuops.searchsorted, *arrays),
        "jnp": jitted(jnp.searchsorted, *arrays),
        "PyTorch": with_torch(of, *arrays),
        "NumPy": with_numpy(of, *arrays),
    }
    return Job(2 * arrays[1].nbytes, contenders, agrees_with(contenders["jnp"]))


def medians(count: int) -> Job:
    arrays = normal((scaled(26),)), integers((scaled(26),), count)

    def plain(data: Any, ids: Any) -> Any:
        ids, data = jax.lax.sort((ids, data), num_keys=2)
        starts = jnp.searchsorted(ids, jnp.arange(count + 1))
        twice = starts[:-1] + starts[1:]
        return (data[(twice - 1) // 2] + data[twice // 2]) / 2

    contenders = {
        OURS: jitted(functools.partial(jax_gpuops.segment_median, num_segments=count), *arrays),
        "jnp": jitted(plain, *arrays),
    }
    return Job(2 * arrays[0].nbytes, contenders, agrees_with(contenders["jnp"]))


def top_p(shape: Shape) -> Job:
    x, p = jax.nn.softmax(normal(shape, scale=3)), 0.9

    def by_sorting(x: Any) -> Any:
        falling = -jnp.sort(-x)
        last = (falling.cumsum(-1) >= p).argmax(-1, keepdims=True)
        return x >= jnp.take_along_axis(falling, last, -1)

    def by_quantile(x: Any) -> Any:
        return -x <= jax_gpuops.quantile(-x, p, -1, method="inverted_cdf", weights=x, keepdims=True)

    contenders = {
        OURS: jitted(lambda x: jax_gpuops.top_p_mask(x, p), x),
        "jnp": jitted(by_sorting, x),
        "weighted quantile": jitted(by_quantile, x),
    }
    # The others mark all ties.
    return Job(5 * x.size, dict(contenders), lambda own: (own != by_quantile(x)).sum() <= len(x))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(26)
    vectors = [(size, kind) for kind in ("float32", "bfloat16", "int64", "ids under 256")]
    sorts: list[tuple[str, Shape, int, str]] = [("sort", (size,), 0, "float32")]
    sorts += [("argsort", (n,), 0, kind) for n, kind in (*vectors, (4 * size, "float32"))]
    sorts += [("argsort", (size // n, n), 1, "float32") for n in (32, 256, 4096, 2**17)]
    sorts += [("argsort", (size // n, n), 0, "float32") for n in (4096, size // 64)]
    for name, shape, axis, kind in sorts:
        along = f" along axis {axis}" * (len(shape) > 1)
        yield (
            f"{name}{along}, {kind}, {size_label(*shape)}",
            functools.partial(sorting, name, shape, axis, kind),
        )
    for wanted, end in itertools.product(("counts", "inverse"), (1000, 2**30)):
        yield (
            f"unique with {wanted}, ids under {size_label(end)}, {size_label(size)}",
            functools.partial(distinct, wanted, end),
        )
    yield f"rankdata, {size_label(size)}", ranks
    for length in 1024, size // 4:
        yield (
            f"searchsorted, {size_label(size)} in {size_label(length)}",
            functools.partial(searches, length),
        )
    yield f"segment_median, 1024 segments, {size_label(size)}", functools.partial(medians, 1024)
    shape = scaled(8), 2**17
    yield f"top_p_mask, {size_label(*shape)}", functools.partial(top_p, shape)
