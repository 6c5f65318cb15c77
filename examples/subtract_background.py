"""Takes an image from hot pixels to a list of sources, on all devices, beside SciPy and astropy.

The image is the Hubble deep field, which is NASA's, in the public domain, and comes with
scikit-image. The hot pixels and a glow across the frame are added to it.
"""

import argparse
import math
import pathlib
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import skimage
from astropy import stats
from matplotlib.figure import Figure
from scipy import ndimage

import jax_gpuops

HOT_RATE = 1e-3
# A pixel that exceeds the median of its neighbours by this much is hot.
HOT = 0.6
# The side of a cell of the background mesh.
CELL = 36
# A source is the brightest pixel within PEAK × PEAK, and this many sigmas above the background.
PEAK, SIGMAS = 15, 25
MOST_SOURCES = 2048


def expose(side: int) -> np.ndarray:
    sky = skimage.color.rgb2gray(skimage.data.hubble_deep_field())[:side, :side]
    rows, columns = np.indices(sky.shape) / side
    glow = 0.3 * np.exp(-3 * (rows**2 + (columns - 0.8) ** 2))
    is_hot = np.random.default_rng(0).random(sky.shape) < HOT_RATE
    return np.float32(sky + glow + 2 * is_hot)


# Each step takes the library that it runs on, and the module of its arrays.


def remove_hot_pixels(library: Any, xp: Any, image: Any) -> Any:
    median = library.median_filter(image, 3)
    return xp.where(image - median > HOT, median, image)


def measure_mesh(library: Any, xp: Any, image: Any) -> Any:
    """The clipped median and spread of each cell."""
    cells = image.reshape(-1, CELL, len(image)).reshape(len(image) // CELL, CELL, -1, CELL)
    return library.sigma_clipped_stats(cells, axis=(1, 3))[1:]


def smooth_mesh(library: Any, xp: Any, mesh: Any) -> Any:
    """Takes out the cells that a galaxy fills."""
    return library.median_filter(mesh, 3)


def subtract_background(library: Any, xp: Any, image: Any, mesh: Any, centers: Any) -> Any:
    return image - library.map_coordinates(mesh, centers, order=3, mode="nearest")


def list_sources(library: Any, xp: Any, image: Any, noise: Any) -> Any:
    is_source = (image == library.rank_filter(image, -1, PEAK)) & (image > SIGMAS * noise)
    if xp is np:
        return np.nonzero(is_source)
    return library.nonzero(is_source, size=MOST_SOURCES, fill_value=-1)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the milliseconds that a call takes once it is compiled."""
    jax.block_until_ready(function(*arguments))
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, 1e3 * (time.perf_counter() - start)


def checked(step: Callable[..., Any], peer: Any, *arrays: Any, tolerance: float = 0) -> Any:
    """Runs a step on the devices and with its peer, and stops the program if they differ."""
    result, ours = timed(jax.jit(lambda *own: step(jax_gpuops, jnp, *own)), *arrays)
    expected, theirs = timed(step, peer, np, *jax.device_get(arrays))
    if step is list_sources:
        result = [indices[indices >= 0] for indices in jax.device_get(result)]
    name, label = step.__name__.replace("_", " "), peer.__name__
    if np.shape(result) != np.shape(expected) or not np.allclose(result, expected, 0, tolerance):
        sys.exit(f"{name}: the result differs from {label}'s")
    agreement = f"within {tolerance:g} of" if tolerance else "the same as"
    print(f"{name}: {ours:.2f} ms, {agreement} {label} in {theirs:.1f} ms")
    return result


def save_picture(raw: Any, background: Any, flat: Any, sources: Any, path: pathlib.Path) -> None:
    figure = Figure(figsize=(15, 5.3), layout="constrained")
    panels = {"raw": raw, "background": background, f"{len(sources[0])} sources": flat}
    for axes, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=0.6)
        axes.set(title=title, xticks=[], yticks=[])
    axes.scatter(*sources[::-1], s=50, facecolors="none", edgecolors="orange", linewidths=0.6)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, default="results/subtract_background.png")
    options = parser.parse_args()
    cells = 24
    raw = expose(cells * CELL)

    devices = jax.make_mesh((math.gcd(cells, jax.device_count()),), ("rows",))
    print(f"{len(raw)} × {len(raw)} pixels on {devices.size} × {devices.devices[0].device_kind}")
    with jax.set_mesh(devices):
        image = jax.device_put(raw, jax.P("rows"))
        # Each pixel's place in the mesh, whose points are the cells' centers.
        places = (np.indices(raw.shape, np.float32) + 0.5) / CELL - 0.5
        centers = jax.device_put(places, jax.P(None, "rows"))

        clean = checked(remove_hot_pixels, ndimage, image)
        levels, spreads = checked(measure_mesh, stats, clean, tolerance=1e-6)
        levels = checked(smooth_mesh, ndimage, levels)
        flat = checked(subtract_background, ndimage, clean, levels, centers, tolerance=1e-6)
        sources = checked(list_sources, ndimage, flat, jax_gpuops.median(spreads))
        background = clean - flat
    print(f"{(np.asarray(clean) != raw).sum()} hot pixels, and {len(sources[0])} sources")
    save_picture(raw, background, flat, sources, options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
