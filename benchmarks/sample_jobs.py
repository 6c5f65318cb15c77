"""Jobs for map_coordinates."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import ndimage

import jax_gpuops
from harness import (
    OURS,
    Job,
    jitted,
    ndimage_peers,
    normal,
    on_gpu,
    optional,
    scaled,
    size_label,
    with_torch,
)


@functools.partial(jax.jit, static_argnums=0)
def rotation(side: int) -> jax.Array:
    middle, cosine, sine = (side - 1) / 2, math.cos(math.pi / 6), math.sin(math.pi / 6)
    y, x = jnp.indices((side, side), jnp.float32) - middle
    return middle + jnp.stack([cosine * y - sine * x, sine * y + cosine * x])


def rotate(side: int, hardware_filter: bool) -> Job:
    image, coordinates = normal((side, side)), rotation(side)
    ours = functools.partial(jax_gpuops.map_coordinates, order=1, hardware_filter=hardware_filter)
    grid = jnp.moveaxis(coordinates[::-1], 0, -1)[None] * (2 / (side - 1)) - 1

    def in_torch(torch: Any, *tensors: Any) -> Any:
        return torch.nn.functional.grid_sample(*tensors, align_corners=True)

    contenders = {
        OURS: jitted(ours, image, coordinates),
        "jnp": jitted(lambda i, c: ndimage.map_coordinates(i, list(c), 1), image, coordinates),
        "PyTorch": with_torch(in_torch, image[None, None], grid),
        **ndimage_peers(
            lambda nd, *a: nd.map_coordinates(*a, order=1, mode="grid-constant"), image, coordinates
        ),
    }
    tolerance = 4 * abs(image).max() / 256 if hardware_filter else 1e-5
    exact = contenders["jnp"].call()
    return Job(4 * image.nbytes, contenders, lambda result: abs(result - exact).max() <= tolerance)


def rotate_in_mode(side: int, order: int, mode: str, prefilter: bool) -> Job:
    image, coordinates = normal((side, side)), rotation(side)

    def sample(library: Any, *arrays: Any) -> Any:
        return library.map_coordinates(*arrays, order=order, mode=mode, prefilter=prefilter)

    def is_right(result: jax.Array) -> bool:
        if order == 1:
            points = np.asarray(coordinates[:, ::61, ::61])
            expected = sample(optional("scipy.ndimage"), np.asarray(image), points)
            return abs(result[::61, ::61] - expected).max() < 1e-5
        # Near the middle of the top edge, where SciPy's prefilter needs only a part of the image.
        left = side // 2 - 200
        part = np.asarray(image[:400, left : left + 400])
        points = np.asarray(coordinates) - np.float32([0, left])[:, None, None]
        near = (abs(points - 200) < [[[300]], [[100]]]).all(0) & (points[0] < 300)
        expected = sample(optional("scipy.ndimage"), part, points[:, near])
        return near.any() and abs(np.asarray(result)[near] - expected).max() < 1e-5

    contenders = {OURS: jitted(functools.partial(sample, jax_gpuops), image, coordinates)}
    return Job(4 * image.nbytes, contenders | ndimage_peers(sample, image, coordinates), is_right)


def warp_gradient(side: int, zoom: int) -> Job:
    """Of a rotation that also enlarges, in the image and the coordinates."""
    image = normal((side // zoom, side // zoom))
    arguments = image, rotation(side) / zoom, normal((side, side), seed=1)

    def gradient(sample: Callable[..., Any]) -> Callable[..., Any]:
        return jax.grad(
            lambda image, points, weights: (sample(image, points) * weights).sum(), (0, 1)
        )

    contenders = {
        OURS: jitted(gradient(lambda i, c: jax_gpuops.map_coordinates(i, c, 1)), *arguments),
        "jnp": jitted(gradient(lambda i, c: ndimage.map_coordinates(i, list(c), 1)), *arguments),
    }

    def is_right(result: Any) -> bool:
        pairs = zip(result, contenders["jnp"].call(), strict=True)
        # A pixel's gradient is a sum of about zoom² terms.
        return all(abs(ours - theirs).max() < 1e-4 * zoom for ours, theirs in pairs)

    return Job(2 * image.nbytes + 5 * arguments[2].nbytes, contenders, is_right)


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    side = math.isqrt(scaled(26))
    yield f"rotation, {size_label(side, side)}", functools.partial(rotate, side, False)
    if on_gpu():
        yield (
            f"rotation, hardware filter, {size_label(side, side)}",
            functools.partial(rotate, side, True),
        )
    for name, order, mode, prefilter in [
        *(
            (f"rotation, {own}", 1, own, True)
            for own in ("nearest", "grid-wrap", "mirror", "reflect")
        ),
        ("cubic rotation", 3, "grid-constant", True),
        *((f"cubic rotation, {own}", 3, own, True) for own in ("nearest", "mirror", "reflect")),
        ("cubic rotation, no prefilter", 3, "grid-constant", False),
    ]:
        job = functools.partial(rotate_in_mode, side, order, mode, prefilter)
        yield f"{name}, {size_label(side, side)}", job
    side //= 2
    for name, zoom in ("rotation's gradient", 1), ("rotation's gradient, 16-fold zoom", 16):
        yield f"{name}, {size_label(side, side)}", functools.partial(warp_gradient, side, zoom)
