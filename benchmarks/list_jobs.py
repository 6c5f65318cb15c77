"""Jobs for counting and listing outliers."""

import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from cub_peer import with_cub_select
from harness import (
    OURS,
    Contender,
    Job,
    agrees_with,
    array_peers,
    jitted,
    normal,
    scaled,
    size_label,
    with_cupy,
    with_numpy,
    with_torch,
)
from mask_jobs import outside

RADII = {"no": 99.0, "0.27%": 3.0, "10%": 1.645, "50%": 0.6745, "100%": -1.0}


def count(shape: tuple[int, ...], dtype: str, axis: int | None, radius: float = 3.0) -> Job:
    x = normal(shape, dtype)
    contenders = {OURS: jitted(lambda x: jax_gpuops.notnear_count(x, 0, radius, axis=axis), x)}
    contenders |= array_peers(lambda _, x: outside(x, 0, radius).sum(axis), x)
    contenders["NumPy"] = with_numpy(lambda np, x: np.count_nonzero(outside(x, 0, radius), axis), x)
    written = 0 if axis is None else 4 * x.size // shape[axis]
    return Job(x.nbytes + written, contenders, agrees_with(contenders["jnp"]))


def select(shape: tuple[int, ...], hits: str) -> Job:
    x = normal(shape)
    radius = float(np.float32(RADII.get(hits, 99.0)))
    if hits == "clustered":
        x = _with_cluster(x)
    size = max(int(outside(x, 0, radius).sum()), 1024)

    contenders = {
        OURS: jitted(lambda x: jax_gpuops.notnear_select(x, 0, radius, size=size), x),
        "jnp": jitted(lambda x: jnp.nonzero(outside(x, 0, radius), size=size, fill_value=shape), x),
        "PyTorch": with_torch(lambda _, x: outside(x, 0, radius).nonzero(), x),
        "CuPy": with_cupy(lambda _, x: outside(x, 0, radius).nonzero(), x),
        "CUB": with_cub_select(x, radius, size) if x.ndim == 1 else None,
        "NumPy": with_numpy(lambda _, x: outside(x, 0, radius).nonzero(), x),
    }

    def check(found: jax_gpuops.Outliers) -> bool:
        values = x.at[found.indices].get(mode="fill", fill_value=0)
        return agrees_with(contenders["jnp"])(found.indices) and (values == found.values).all()

    return Job(x.nbytes + 4 * (x.ndim + 1) * size, contenders, check)


def _with_cluster(x: jax.Array) -> jax.Array:
    """As many hits as lie beyond three standard deviations, side by side."""
    return x.at[len(x) // 2 : len(x) // 2 + len(x) // 370].add(1000)


def flatnonzero(length: int, hits: str) -> Job:
    mask = outside(normal((length,)), 0, RADII[hits])
    size = int(mask.sum())
    contenders = {
        OURS: jitted(lambda a: jax_gpuops.flatnonzero(a, size=size), mask),
        "jnp": jitted(lambda a: jnp.flatnonzero(a, size=size), mask),
        "PyTorch": with_torch(lambda _, a: a.nonzero(), mask),
        "NumPy": with_numpy(lambda np, a: np.flatnonzero(a), mask),
    }
    return Job(mask.nbytes + 4 * size, contenders, agrees_with(contenders["jnp"]))


def dispatch_alone(leaves: list[jax.Array]) -> Contender:
    """A call that takes all the leaves and reads one element."""
    compiled = jax.jit(lambda leaves: leaves[-1][0], keep_unused=True).lower(leaves).compile()
    return Contender(lambda: compiled(leaves))


def tree() -> Job:
    """64 layers of eight leaves: two matrices, and six vectors of different lengths."""
    shapes = [(512, 768), (512, 512), *((n,) for n in (256, 512, 768, 1024, 2048, 3584))] * 64
    leaves = [normal(shape) + 0 for shape in shapes]
    contenders = {
        OURS: jitted(lambda leaves: jax_gpuops.tree_notnear_count(leaves, 0, 3), leaves),
        "jnp": jitted(lambda leaves: jnp.stack([outside(x, 0, 3).sum() for x in leaves]), leaves),
        "dispatch": dispatch_alone(leaves),
    }
    return Job(sum(x.nbytes for x in leaves), contenders, agrees_with(contenders["jnp"]))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(28)
    side = math.isqrt(size)
    counts = [((size,), None), ((side, side), 1), ((side, side), 0)]
    counts = [(shape, dtype, axis) for dtype in ("float32", "bfloat16") for shape, axis in counts]
    for shape in ((side + 1, side - 1), (size // 16, 16), (16, size // 16)):
        counts += [(shape, "float32", axis) for axis in (1, 0)]
    for shape, dtype, axis in counts:
        along = "" if axis is None else f" along axis {axis}"
        name = f"count{along}, {dtype}, {size_label(*shape)}"
        yield name, functools.partial(count, shape, dtype, axis)
    for axis in (1, 0):
        name = f"count along axis {axis}, 100% hits, float32, {size_label(side + 1, side - 1)}"
        yield name, functools.partial(count, (side + 1, side - 1), "float32", axis, RADII["100%"])
    for shape, hits in (
        *(((size,), hits) for hits in (*RADII, "clustered")),
        ((side, side), "0.27%"),
    ):
        yield f"select, {hits} hits, {size_label(*shape)}", functools.partial(select, shape, hits)
    for hits in ("0.27%", "50%"):
        name = f"flatnonzero, {hits} hits, bool, {size_label(size)}"
        yield name, functools.partial(flatnonzero, size, hits)
    yield "tree count, 512 leaves, 162 MiB", tree
