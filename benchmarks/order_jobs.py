"""Jobs for the quantiles and sigma_clip."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jax_gpuops
from harness import (
    OURS,
    Job,
    jitted,
    normal,
    optional,
    scaled,
    size_label,
    with_cupy,
    with_numpy,
    with_torch,
)

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
DISTRIBUTIONS = {
    "constant": jnp.ones_like,
    "sorted": jnp.sort,
    "two-valued": lambda x: (x > 0).astype(x.dtype),
    "heavy-tailed": lambda x: x / jnp.roll(x, 1),
    "periodic": lambda x: jnp.tile(x[:1024], len(x) // 1024),
}


@functools.partial(jax.jit, static_argnums=(1, 2))
def _by_sorting(x: jax.Array, q: float, axis: int) -> jax.Array:
    """`jnp.quantile` is no oracle, since its positions are float32."""
    position = q * (x.shape[axis] - 1)
    ordered = jnp.sort(x, axis).astype(jnp.float32)
    below, above = (jnp.take(ordered, int(position) + step, axis, mode="clip") for step in (0, 1))
    return jnp.stack([below, above if position % 1 else below])


def _lies_between_its_neighbors(value: jax.Array, x: jax.Array, q: float, axis: int) -> bool:
    below, above = _by_sorting(x, q, axis)
    return bool(((below <= value) & (value <= above)).all())


def median(shape: tuple[int, ...], axis: int, kind: str = "float32", all_peers: bool = True) -> Job:
    x = (
        jax.jit(DISTRIBUTIONS[kind])(normal(shape))
        if kind in DISTRIBUTIONS
        else normal(shape, kind)
    )
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.median(x, axis), x),
        "jnp": jitted(lambda x: jnp.median(x, axis), x),
    }
    if all_peers:
        whole = x.ndim == 1
        contenders |= {
            "PyTorch": with_torch(lambda _, x: x.median() if whole else x.median(axis), x),
            "CuPy": with_cupy(lambda cupy, x: cupy.median(x, None if whole else axis), x),
            "NumPy": with_numpy(lambda np, x: np.median(x, axis), x),
        }
    check = functools.partial(_lies_between_its_neighbors, x=x, q=0.5, axis=axis)
    return Job(x.nbytes + x.nbytes // shape[axis], contenders, check)


def five_quantiles(length: int) -> Job:
    x = normal((length,))
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.quantile(x, QUANTILES), x),
        "jnp": jitted(lambda x: jnp.quantile(x, jnp.array(QUANTILES)), x),
        "NumPy": with_numpy(lambda np, x: np.quantile(x, QUANTILES), x),
    }

    def check(values: jax.Array) -> bool:
        pairs = zip(values, QUANTILES, strict=True)
        return all(_lies_between_its_neighbors(value, x, q, 0) for value, q in pairs)

    return Job(x.nbytes, contenders, check)


def _clip_loop(x: jax.Array) -> jax.Array:
    def one_round(_: Any, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        center, reach = jnp.nanmedian(state[0], 0), 3 * jnp.nanstd(state[0], 0)
        outside = (x < center - reach) | (x > center + reach)
        return jnp.where(outside, jnp.nan, state[0]), outside

    return jax.lax.fori_loop(0, 5, one_round, (x, jnp.zeros(x.shape, bool)))[1]


def sigma_clip(shape: tuple[int, ...]) -> Job:
    x = normal(shape)
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.sigma_clip(x, axis=0), x),
        "jnp": jitted(_clip_loop, x),
    }
    if stats := optional("astropy.stats"):
        axis = None if x.ndim == 1 else 0
        contenders["astropy"] = with_numpy(lambda _, x: stats.sigma_clip(x, axis=axis), x)

    def check(clipped: jax_gpuops.SigmaClip) -> bool:
        # The loop rounds its bounds to float32, which moves a few elements across them.
        return (clipped.mask != contenders["jnp"].call()).mean() < 1e-6

    return Job(x.nbytes + x.size, contenders, check)


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    large, size = scaled(28), scaled(26)
    yield f"median, float32, {size_label(large)}", functools.partial(median, (large,), 0)
    for kind in ("bfloat16", *DISTRIBUTIONS):
        yield (
            f"median, {kind}, {size_label(large)}",
            functools.partial(median, (large,), 0, kind, False),
        )
    yield f"five quantiles, {size_label(large)}", functools.partial(five_quantiles, large)
    shapes = [((n, size // n), 0) for n in (16, 64, 4096)]
    for shape, axis in (*shapes, ((size // 4096, 4096), 1), ((64, size // 64), 1)):
        yield (
            f"median along axis {axis}, {size_label(*shape)}",
            functools.partial(median, shape, axis),
        )
    clipped = max(size, 2**24)
    for shape in ((clipped,), (16, clipped // 16), (clipped // 512, 512)):
        yield f"sigma clip along axis 0, {size_label(*shape)}", functools.partial(sigma_clip, shape)


def sweep() -> Iterator[tuple[str, Callable[[], Job]]]:
    """Slice lengths from 3 up, with the first length of each kernel."""
    size = scaled(26)
    for length in (3, 9, 33, 65, 129, 1025, 2**14, 2**14 + 1, 2**17, 2**20, size // 4, size):
        for axis, shape in enumerate([(length, size // length), (size // length, length)]):
            name = f"sweep: median along axis {axis}, {size_label(*shape)}"
            yield name, functools.partial(median, shape, axis, all_peers=False)
