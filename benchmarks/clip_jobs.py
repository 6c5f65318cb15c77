"""Jobs for sigma_clip and mad_std."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jax_gpuops
from harness import OURS, Job, jitted, normal, optional, scaled, with_numpy
from order_jobs import IMAGE, Axis, Shape, data, four_dimensions, label


def _mad_std(x: jax.Array, axis: Axis, keepdims: bool = False) -> jax.Array:
    deviations = abs(x - jnp.nanmedian(x, axis, keepdims=True))
    return 1.4826022 * jnp.nanmedian(deviations, axis, keepdims=keepdims)


def _clip_loop(x: jax.Array, where: Any, axis: Axis, stdfunc: str) -> jax.Array:
    x = x.astype(jnp.float32) if where is None else jnp.where(where, x, jnp.nan)
    spread = _mad_std if stdfunc == "mad_std" else jnp.nanstd

    def one_round(_: Any, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        center = jnp.nanmedian(state[0], axis, keepdims=True)
        outside = ~(abs(x - center) <= 3 * spread(state[0], axis, keepdims=True))
        return jnp.where(outside, jnp.nan, state[0]), outside

    return jax.lax.fori_loop(0, 5, one_round, (x, jnp.zeros(x.shape, bool)))[1]


def sigma_clip(shape: Shape, axis: Axis, kind: str, stdfunc: str, has_where: bool) -> Job:
    x, where = data(shape, kind), normal(shape, seed=1) > -1.5 if has_where else None
    rule: dict[str, Any] = {"axis": None if len(shape) == 1 else axis, "stdfunc": stdfunc}
    loop = jitted(functools.partial(_clip_loop, axis=axis, stdfunc=stdfunc), x, where)
    contenders = {
        OURS: jitted(lambda x, where: jax_gpuops.sigma_clip(x, where=where, **rule), x, where),
        "jnp": loop,
    }
    if stats := optional("astropy.stats"):
        contenders["astropy"] = with_numpy(
            lambda np, x, w: stats.sigma_clip(x if w is None else np.ma.array(x, mask=~w), **rule),
            x,
            where,
        )

    def check(clipped: jax_gpuops.SigmaClip) -> Any:
        # The loop's float32 ranks and bounds move a few elements across them.
        return (clipped.mask != loop.call()).mean() < 1e-6

    return Job(x.nbytes + x.size * (1 + has_where), contenders, check)


def mad_std(size: int) -> Job:
    x = normal((size,))
    peer = jitted(lambda x: _mad_std(x, 0), x)
    contenders = {OURS: jitted(jax_gpuops.mad_std, x), "jnp": peer}
    if stats := optional("astropy.stats"):
        contenders["astropy"] = with_numpy(lambda _, x: stats.mad_std(x), x)
    return Job(x.nbytes, contenders, lambda spread: jnp.isclose(spread, peer.call()))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(26)
    yield f"mad_std{label((size,), 0)}", functools.partial(mad_std, size)
    whole: list[tuple[Shape, Axis, str]] = [((size,), 0, k) for k in ("float32", "skewed", IMAGE)]
    whole.append(((2 * size,), 0, "uint16"))
    stacks = [((n, size // n), 0, "float32") for n in (16, size // 512)]
    for own in (*whole, *stacks, (four_dimensions(), (1, 3), "float32")):
        yield f"sigma clip{label(*own)}", functools.partial(sigma_clip, *own, "std", False)
    for own in whole:
        yield (
            f"sigma clip by mad_std{label(*own)}",
            functools.partial(sigma_clip, *own, "mad_std", False),
        )
    yield (
        f"sigma clip with where{label(*whole[0])}",
        functools.partial(sigma_clip, *whole[0], "std", True),
    )
