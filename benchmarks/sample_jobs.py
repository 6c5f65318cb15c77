"""Jobs for map_coordinates."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import ndimage

import jax_gpuops
from harness import (
    OURS,
    Job,
    jitted,
    normal,
    on_gpu,
    optional,
    scaled,
    size_label,
    with_cupy,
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

    def in_cupy(_: Any, *arrays: Any) -> Any:
        return optional("cupyx.scipy.ndimage").map_coordinates(
            *arrays, order=1, mode="grid-constant"
        )

    def in_torch(torch: Any, *tensors: Any) -> Any:
        return torch.nn.functional.grid_sample(*tensors, align_corners=True)

    contenders = {
        OURS: jitted(ours, image, coordinates),
        "jnp": jitted(lambda i, c: ndimage.map_coordinates(i, list(c), 1), image, coordinates),
        "PyTorch": with_torch(in_torch, image[None, None], grid),
        "CuPy": with_cupy(in_cupy, image, coordinates),
    }
    tolerance = 4 * abs(image).max() / 256 if hardware_filter else 1e-5
    exact = contenders["jnp"].call()
    return Job(4 * image.nbytes, contenders, lambda result: abs(result - exact).max() <= tolerance)


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    side = math.isqrt(scaled(26))
    yield f"rotation, {size_label(side, side)}", functools.partial(rotate, side, False)
    if on_gpu():
        yield (
            f"rotation, hardware filter, {size_label(side, side)}",
            functools.partial(rotate, side, True),
        )
