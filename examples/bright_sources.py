"""Finds the bright sources in the Hubble deep field, on all devices at once.

The image is NASA's, in the public domain, and comes with scikit-image.
"""

import argparse
import pathlib

import jax
import numpy as np
import skimage
from jax.sharding import NamedSharding, PartitionSpec
from matplotlib.figure import Figure

import jax_gpuops


def load_image(row_multiple: int) -> np.ndarray:
    image = skimage.color.rgb2gray(skimage.data.hubble_deep_field()).astype(np.float32)
    return image[: len(image) // row_multiple * row_multiple]


def save_picture(image: np.ndarray, mask: np.ndarray, path: pathlib.Path) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    panels = {"Hubble deep field": np.sqrt(image), "outside center ± radius": mask}
    for axes, (title, pixels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(pixels, cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, default="results/bright_sources.png")
    output = parser.parse_args().output

    image = load_image(row_multiple=jax.device_count())
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    rows = PartitionSpec("rows")
    sharded = jax.device_put(image, NamedSharding(mesh, rows))

    background = jax_gpuops.sigma_clip(sharded)
    center, radius = float(background.median), 5 * float(background.std)
    exact = image.astype(np.float64)
    expected = (exact < center - radius) | (exact > center + radius)

    def find_sources(pixels: jax.Array) -> jax.Array:
        return jax_gpuops.notnear_center(pixels, center, radius)

    per_shard = jax.shard_map(find_sources, mesh=mesh, in_specs=rows, out_specs=rows)
    for name, function in (("jit", find_sources), ("shard_map", per_shard)):
        mask = jax.jit(function)(sharded)
        np.testing.assert_array_equal(mask, expected)
        print(
            f"{name}: {expected.sum()} pixels outside {center:.4f} ± {radius:.4f}, as NumPy finds"
        )
        for shard in mask.addressable_shards:
            first, end, _ = shard.index[0].indices(len(image))
            print(f"  rows {first}-{end - 1} on {shard.device} ({shard.device.device_kind})")

    (ys, xs), values, count = jax_gpuops.notnear_select(sharded, center, radius)
    np.testing.assert_array_equal([ys, xs], np.nonzero(expected))
    print(f"Listed all {count}. The brightest:")
    for value, y, x in sorted(zip(*jax.device_get([values, ys, xs]), strict=True))[:-4:-1]:
        print(f"  {value:.3f} in row {y}, column {x}")

    save_picture(image, np.asarray(mask), output)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
