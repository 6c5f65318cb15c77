"""Jobs for `label` and `measure`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import (
    OURS,
    Job,
    Jobs,
    Shape,
    jitted,
    ndimage_peers,
    normal,
    optional,
    scaled,
    size_label,
    with_numpy,
)


@functools.partial(jax.jit, static_argnums=(0, 1))
def noise(shape: Shape, share: float) -> jax.Array:
    return jax.random.uniform(jax.random.key(0), shape) < share


@functools.partial(jax.jit, static_argnums=(0, 1))
def blobs(shape: Shape, spacing: float) -> jax.Array:
    """Where a smooth field, with a random value every `spacing` pixels, is in its top 16%."""
    coarse = normal(tuple(int(n / spacing) for n in shape))
    field = jax.image.resize(coarse, shape, "cubic")
    return field > field.std()


def labelled(make: Callable[[], jax.Array], corners: bool = False) -> Job:
    x = make()
    structure = np.ones((3,) * x.ndim) if corners else None

    def run(library: Any, x: Any) -> Any:
        return library.label(x, structure)

    def is_right(result: Any) -> bool:
        return all(map(np.array_equal, result, run(optional("scipy.ndimage"), np.asarray(x))))

    contenders = {OURS: jitted(functools.partial(run, jax_gpuops), x), **ndimage_peers(run, x)}
    return Job(5 * x.size, contenders, is_right)


def measured(make: Callable[[], jax.Array], with_image: bool) -> Job:
    labels, count = jax_gpuops.label(make())
    count, images = int(count), [normal(labels.shape)] * with_image

    def ours(labels: jax.Array, *image: jax.Array) -> Any:
        return jax_gpuops.measure(labels, count, *image)

    def sums_alone(_: Any, labels: Any, image: Any = None) -> Any:
        each = np.arange(1, count + 1)
        return optional("scipy.ndimage").sum_labels(
            labels if image is None else image, labels, each
        )

    def is_right(found: Any) -> Any:
        areas = jax_gpuops.bincount(labels.ravel(), length=count + 1)[1:]
        sums = (jax_gpuops.segment_sum(image, labels - 1, count) for image in images)
        return (found.area == areas).all() and all((found.sum == own).all() for own in sums)

    # CuPy takes most of a minute for a million objects.
    scipys = with_numpy(sums_alone, labels, *images)
    contenders = {OURS: jitted(ours, labels, *images), "SciPy's sums": scipys}
    written = sum(own.nbytes for own in jax.tree.leaves(ours(labels, *images)))
    moved = labels.nbytes * (1 + with_image) + written
    return Job(moved, contenders, is_right, remark=f"labels: {count}")


def jobs() -> Jobs:
    image, volume = (math.isqrt(scaled(26)),) * 2, (scaled(26) // 2**18, 512, 512)
    scenes = {
        "0.1% noise": functools.partial(noise, image, 0.001),
        "blobs over 16%": functools.partial(blobs, image, 8),
        "60% noise": functools.partial(noise, image, 0.6),
        "all set": functools.partial(jnp.ones, image, bool),
    }
    for name, make in scenes.items():
        yield f"label, {size_label(*image)}, {name}", functools.partial(labelled, make)
    make_volume = functools.partial(noise, volume, 0.3)
    yield f"label, {size_label(*volume)}, 30% noise", functools.partial(labelled, make_volume)
    objects = {"all set": scenes["all set"], "small blobs": functools.partial(blobs, image, 2.5)}
    for name, make in objects.items():
        for with_image in False, True:
            job = functools.partial(measured, make, with_image)
            yield f"measure{' an image' * with_image}, {size_label(*image)}, {name}", job


def sweep() -> Jobs:
    """Other structures, and shapes with short rows."""
    size = scaled(26)
    image, volume = (math.isqrt(size),) * 2, (size // 2**18, 512, 512)
    for shape, share in (image, 0.4), (volume, 0.1), (volume, 0.5):
        job = functools.partial(labelled, functools.partial(noise, shape, share), corners=True)
        yield f"sweep: label with corners, {size_label(*shape)}, {share:.0%} noise", job
    for shape, share in ((size,), 0.9), ((size // 4, 4), 1), ((size // 125, 5, 25), 0.3):
        make = functools.partial(noise, shape, share)
        name = f"{size_label(*shape)}, {share:.0%} noise"
        yield f"sweep: label, {name}", functools.partial(labelled, make)
        yield f"sweep: measure an image, {name}", functools.partial(measured, make, True)
