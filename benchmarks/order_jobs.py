"""Jobs for the quantiles."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import (
    OURS,
    Job,
    Shape,
    jitted,
    normal,
    on_gpu,
    optional,
    scaled,
    size_label,
    with_cupy,
    with_numpy,
    with_torch,
)

Axis = int | Shape

DISTRIBUTIONS = {
    "constant": jnp.ones_like,
    "sorted": jnp.sort,
    "two-valued": lambda x: (x > 0).astype(x.dtype),
    "heavy-tailed": lambda x: x / jnp.roll(x, 1),
    "periodic": lambda x: jnp.tile(x[:1024], len(x) // 1024),
    "skewed": jnp.exp,
    "uint8": lambda x: (128 + 20 * x).astype(np.uint8),
    "uint16": lambda x: (10_000 + 100 * x).astype(np.uint16),
}
IMAGE = "a real image"


def data(shape: Shape, kind: str) -> Any:
    """`kind` is a distribution, a float dtype, or the Hubble deep field over and over."""
    if kind in DISTRIBUTIONS:
        return jax.jit(DISTRIBUTIONS[kind])(normal((math.prod(shape),))).reshape(shape)
    if kind != IMAGE:
        return normal(shape, kind)
    sky = optional("skimage.data").hubble_deep_field().astype(np.float32).mean(-1)
    return jnp.resize(sky, shape) + normal(shape) / 3


@functools.partial(jax.jit, static_argnums=1)
def _sorted_rows(x: jax.Array, axis: Axis) -> jax.Array:
    axes = np.atleast_1d(axis).tolist()
    moved = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return jnp.sort(moved.reshape(*moved.shape[: -len(axes)], -1))


def _lie_between_their_neighbors(values: jax.Array, x: jax.Array, q: Any, axis: Axis) -> bool:
    """`jnp.quantile` is no oracle, since its positions are float32."""
    rows = _sorted_rows(x, axis)
    position = np.multiply(q, rows.shape[-1] - 1)
    below, above = (rows[..., own(position).astype(int)] for own in (np.floor, np.ceil))
    values = jnp.moveaxis(values, 0, -1) if np.ndim(q) else values
    return bool(((below <= values) & (values <= above)).all())


def median(shape: Shape, axis: Axis, kind: str = "float32", all_peers: bool = False) -> Job:
    x = data(shape, kind)
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.median(x, axis), x),
        "jnp": jitted(lambda x: jnp.median(x, axis), x),
        "NumPy": with_numpy(lambda np, x: np.median(x, axis), x),
    }
    if all_peers:
        whole = x.ndim == 1
        contenders |= {
            "PyTorch": with_torch(lambda _, x: x.median() if whole else x.median(axis), x),
            "CuPy": with_cupy(lambda cupy, x: cupy.median(x, None if whole else axis), x),
        }
    check = functools.partial(_lie_between_their_neighbors, x=x, q=0.5, axis=axis)
    written = x.nbytes // int(np.prod(np.take(shape, axis)))
    return Job(x.nbytes + written, contenders, check, on_gpu_clock=x.size <= 2**22)


def median_with(shape: Shape, axis: Axis, kind: str, option: str) -> Job:
    """A `where` of the data's shape, a `map` that its first dimension shares, or `absolute`."""
    x = data(shape, kind)
    where = None if option == "absolute" else normal(shape[option == "map" :], seed=1) > -1.5

    def replaced(library: Any, x: Any, where: Any) -> Any:
        return abs(x) if where is None else library.where(where, x.astype("float32"), np.nan)

    contenders = {
        OURS: jitted(
            lambda x, w: jax_gpuops.median(x, axis, where=w, absolute=w is None), x, where
        ),
        "plain job": jitted(lambda x: jax_gpuops.median(x, axis), x),
        "jnp": jitted(lambda *own: jnp.nanmedian(replaced(jnp, *own), axis), x, where),
        "NumPy": with_numpy(lambda np, *own: np.nanmedian(replaced(np, *own), axis), x, where),
    }
    expected = jax_gpuops.nanmedian(replaced(jnp, x, where), axis)
    moved = x.nbytes + (0 if where is None else where.nbytes)
    return Job(moved, contenders, lambda values: jnp.array_equal(values, expected, equal_nan=True))


def quantiles(shape: Shape, axis: int, count: int) -> Job:
    x, q = normal(shape), (np.arange(count) + 0.5) / count
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.quantile(x, q, axis), x),
        "jnp": jitted(lambda x: jnp.quantile(x, q, axis), x),
        "NumPy": with_numpy(lambda np, x: np.quantile(x, q, axis), x),
    }
    check = functools.partial(_lie_between_their_neighbors, x=x, q=q, axis=axis)
    return Job(x.nbytes, contenders, check)


def weighted_median(shape: Shape, axis: int) -> Job:
    x, weights = normal(shape), abs(normal(shape, seed=1))

    def of(library: Any, x: Any, weights: Any) -> Any:
        return library.quantile(x, 0.5, axis, method="inverted_cdf", weights=weights)

    def check(values: jax.Array) -> Any:
        own = jnp.expand_dims(values, axis)
        below, up_to = ((weights * m).sum(axis) / weights.sum(axis) for m in (x < own, x <= own))
        return ((below < 0.5 + 1e-5) & (up_to > 0.5 - 1e-5)).all()

    contenders = {
        OURS: jitted(functools.partial(of, jax_gpuops), x, weights),
        "jnp": jitted(functools.partial(of, jnp), x, weights),
        "NumPy": with_numpy(of, x, weights),
    }
    return Job(2 * x.nbytes, contenders, check)


def label(shape: Shape, axis: Axis, kind: str = "float32") -> str:
    along = f" along {'axis' if isinstance(axis, int) else 'axes'} {axis}" * (len(shape) > 1)
    return f"{along}, {kind}, {size_label(*shape)}"


def four_dimensions() -> Shape:
    return (64 if on_gpu() else 4), 128, 64, 128


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    large, size = scaled(28), scaled(26)
    beside_all = [((large,), 0), *(((n, size // n), 0) for n in (16, 64, 4096))]
    for shape, axis in (*beside_all, ((size // 4096, 4096), 1), ((64, size // 64), 1)):
        yield f"median{label(shape, axis)}", functools.partial(median, shape, axis, all_peers=True)
    others: list[tuple[Shape, Axis, str]] = [
        ((large // 2 if "int" in kind else large,), 0, kind)
        for kind in ("bfloat16", *DISTRIBUTIONS, IMAGE)
    ]
    others += [((2**bits,), 0, "float32") for bits in (10, 14, 17, 20)]
    others += [((size // 512, 384), 0, kind) for kind in ("float32", "bfloat16")]
    for own in (*others, (four_dimensions(), (1, 3), "float32")):
        yield f"median{label(*own)}", functools.partial(median, *own)
    for option, *rest in (
        ("where", (large,), 0, "float32"),
        ("absolute", (large,), 0, "float32"),
        ("where", (size // 4096, 4096), 1, "float32"),
        ("absolute", (size // 4096, 4096), 1, "float32"),
        ("map", (16, size // 16), 0, "uint16"),
        ("map", (16, size // 16), (0, 1), "uint16"),
    ):
        yield f"median with {option}{label(*rest)}", functools.partial(median_with, *rest, option)
    several = [((large,), 0, 5), *(((size,), 0, count) for count in (9, 101, 512, 1024, 10_000))]
    for shape, axis, count in (
        *several,
        ((size // 64, 64), 0, 256),
        ((size // 4096, 4096), 1, 101),
    ):
        yield (
            f"{count} quantiles{label(shape, axis)}",
            functools.partial(quantiles, shape, axis, count),
        )
    for shape, axis in ((size,), 0), ((size // 2**17, 2**17), 1), ((16, size // 64), 0):
        yield (
            f"weighted median{label(shape, axis)}",
            functools.partial(weighted_median, shape, axis),
        )


def sweep() -> Iterator[tuple[str, Callable[[], Job]]]:
    """Slice lengths from 3 up, with the first length of each kernel."""
    size = scaled(26)
    for length in (3, 9, 33, 65, 129, 1025, 2**14, 2**14 + 1, 2**17, 2**20, size // 4, size):
        for axis, shape in enumerate([(length, size // length), (size // length, length)]):
            yield f"sweep: median{label(shape, axis)}", functools.partial(median, shape, axis)
