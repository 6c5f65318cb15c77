"""Aligns and averages 16 noisy exposures, without cosmic-ray hits or bad pixels, on all devices.

The frames are uint16, as a detector gives them, and are never copied as floats. They are made from
the Hubble deep field, which is NASA's, in the public domain, and comes with scikit-image.
"""

import argparse
import functools
import math
import pathlib
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import skimage
from jax.scipy import ndimage
from matplotlib.figure import Figure

import jax_gpuops

FRAMES = 16
BIAS, GAIN, NOISE = 1000, 5000, 100
HIT_RATE = BAD_RATE = 1e-3
FULL = np.uint16(2**16 - 1)
SIGMA = 3
ROUNDS = 5


def expose(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the frames, how far each is shifted, the detector's bad pixels, and the hits."""
    sky = skimage.color.rgb2gray(skimage.data.hubble_deep_field())[:side, :side]
    random = np.random.default_rng(0)
    shifts = random.uniform(-4, 4, (FRAMES, 2)).astype(np.float32)
    moves = (skimage.transform.EuclideanTransform(translation=-shift[::-1]) for shift in shifts)
    light = np.stack([skimage.transform.warp(sky, move, mode="edge") for move in moves])
    hits = random.random(light.shape) < HIT_RATE
    frames = random.normal(BIAS + GAIN * (light + hits * random.uniform(2, 6, light.shape)), NOISE)
    bad = random.random(sky.shape) < BAD_RATE
    bad[:, side // 3 : side // 3 + 2] = True
    return np.where(bad, FULL, frames.astype(np.uint16)), shifts, bad, hits


def align(
    sample: Callable[..., jax.Array], frames: jax.Array, shifts: jax.Array, bad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the aligned frames, and where no bad pixel has a part in them."""
    rows, columns = jnp.ogrid[: frames.shape[1], : frames.shape[2]]

    def one(frame: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        places = [rows + shift[0], columns + shift[1]]
        return sample(frame, places, 1, "nearest"), sample(bad * FULL, places, 1, "nearest") == 0

    return jax.vmap(one)(frames, shifts)


@jax.jit
def stack(frames: jax.Array, shifts: jax.Array, bad: jax.Array) -> tuple[jax.Array, jax.Array]:
    aligned, good = align(jax_gpuops.map_coordinates, frames, shifts, bad)
    clipped = jax_gpuops.sigma_clip(aligned, SIGMA, maxiters=ROUNDS, axis=0, where=good)
    return clipped.mean, clipped.mask


@jax.jit
@functools.partial(jax.sharding.auto_axes, out_sharding=jax.P())
def stack_in_plain_jax(
    frames: jax.Array, shifts: jax.Array, bad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`jnp.nanmedian` refuses an Explicit axis, so this lets XLA gather it."""
    counts, good = align(ndimage.map_coordinates, frames, shifts, bad)
    aligned = kept = jnp.where(good, counts.astype(jnp.float32), jnp.nan)
    for _ in range(ROUNDS):
        mask = abs(aligned - jnp.nanmedian(kept, 0)) > SIGMA * jnp.nanstd(kept, 0)
        kept = jnp.where(mask, jnp.nan, kept)
    return jnp.nanmean(jnp.where(mask, jnp.nan, aligned), 0), mask


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the milliseconds that a call takes once it is compiled."""
    jax.block_until_ready(function(*arguments))
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, 1e3 * (time.perf_counter() - start)


def recovered_share(mask: np.ndarray, hits: np.ndarray, shifts: np.ndarray) -> float:
    frames, *places = np.nonzero(hits)
    rows, columns = np.rint(places - shifts[frames].T).astype(int)
    seen = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < mask.shape[1])
    return float(mask[frames[seen], rows[seen], columns[seen]].mean())


def save_picture(panels: dict[str, Any], path: pathlib.Path) -> None:
    figure = Figure(figsize=(15, 5.3), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(pixels, cmap="gray", vmin=BIAS, vmax=BIAS + 0.4 * GAIN)
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=864, help="of the frames, up to 872")
    parser.add_argument("--output", type=pathlib.Path, default="results/stack_frames.png")
    options = parser.parse_args()
    exposures, offsets, bad, hits = expose(options.side)

    mesh = jax.make_mesh((math.gcd(FRAMES, jax.device_count()),), ("frames",))
    by_frame = jax.NamedSharding(mesh, jax.P("frames"))
    frames, shifts = (jax_gpuops.host.to_device(each, by_frame) for each in (exposures, offsets))
    bad_map = jax_gpuops.host.to_device(bad, jax.NamedSharding(mesh, jax.P()))
    with jax.set_mesh(mesh):
        (clipped, mask), ours = timed(stack, frames, shifts, bad_map)
        (plain, _), theirs = timed(stack_in_plain_jax, frames, shifts, bad_map)
        mean = align(jax_gpuops.map_coordinates, frames, shifts, bad_map)[0].mean(0)
        agreement = float(jnp.isclose(clipped, plain, atol=0.1).mean())

    share = recovered_share(jax_gpuops.host.to_host(mask), hits, offsets)
    print(f"{share:.1%} of the hits were rejected; {agreement:.1%} of the pixels match plain JAX's")
    hardware = f"{mesh.size} × {mesh.devices[0].device_kind}"
    print(f"{ours:.2f} ms, and {theirs:.2f} ms in plain JAX, on {hardware}")
    panels = {"one frame": exposures[0], "plain mean": mean, "clipped mean": clipped}
    save_picture(panels, options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
