"""Makes a catalogue of the objects in the Hubble deep field, on all devices at once.

The image is NASA's, in the public domain, and comes with scikit-image.
"""

import argparse
import csv
import pathlib

import jax
import numpy as np
import skimage
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy import ndimage

import jax_gpuops
from jax_gpuops import Measurements

DISK = skimage.morphology.disk(2)
CORNERS_TOO = np.ones((3, 3))
# Under jit, a table needs a bound on its rows.
MOST_OBJECTS = 8192


@jax.jit
def find_objects(image: jax.Array) -> tuple[jax.Array, jax.Array, Measurements, tuple]:
    """Only halos, histograms, borders and the table cross between devices."""
    smooth = jax_gpuops.median_filter(image, footprint=DISK)
    sky = jax_gpuops.sigma_clip(smooth, grow=1.5)
    is_outlier = jax_gpuops.notnear_center(smooth, sky.median, 8 * sky.std)
    labels, count = jax_gpuops.label(is_outlier & (smooth > sky.median), CORNERS_TOO)
    table = jax_gpuops.measure(labels, MOST_OBJECTS, image)
    return labels, count, table, (sky.median, 8 * sky.std)


def check_against_scipy(
    image: np.ndarray, limit: float, labels: np.ndarray, table: Measurements
) -> None:
    expected, count = ndimage.label(
        ndimage.median_filter(image, footprint=DISK) > limit, CORNERS_TOO
    )
    np.testing.assert_array_equal(labels, expected)
    each, inside = (expected, np.arange(1, count + 1)), expected > 0
    boxes = [[(own.start, own.stop) for own in box] for box in ndimage.find_objects(expected)]
    np.testing.assert_array_equal(table.box, boxes)
    np.testing.assert_array_equal(table.area, ndimage.sum_labels(inside, *each))
    np.testing.assert_allclose(table.centroid, ndimage.center_of_mass(inside, *each), 1e-7)
    np.testing.assert_allclose(table.sum, ndimage.sum_labels(image, *each), 1e-7)
    np.testing.assert_array_equal(table.peak, ndimage.maximum(image, *each))
    np.testing.assert_array_equal(table.peak, image[tuple(table.peak_position.T)])


def save_catalogue(table: Measurements, path: pathlib.Path) -> None:
    names = "label row column area sum peak first_row end_row first_column end_column"
    columns = *table.centroid.T, table.area, table.sum, table.peak, *table.box.reshape(-1, 4).T
    with path.open("w", newline="") as file:
        rows = zip(range(1, len(table.area) + 1), *columns, strict=True)
        csv.writer(file).writerows([names.split(), *rows])


def save_picture(
    image: np.ndarray, labels: np.ndarray, table: Measurements, path: pathlib.Path
) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    left.imshow(np.sqrt(image), cmap="gray")
    left.set_title("The 50 brightest objects")
    for (top, bottom), (first, end) in table.box[np.argsort(-table.sum)[:50]] - 0.5:
        left.add_patch(Rectangle((first, top), end - first, bottom - top, fill=False, ec="lime"))
    right.imshow(skimage.color.label2rgb(labels))
    right.set_title(f"All {len(table.area)} labels")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, default="results/bright_sources.png")
    picture = parser.parse_args().output

    image = skimage.color.rgb2gray(skimage.data.hubble_deep_field()).astype(np.float32)
    image = image[: len(image) // jax.device_count() * jax.device_count()]
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    sharded = jax.device_put(image, jax.NamedSharding(mesh, jax.P("rows")))
    labels, count, table, bounds = find_objects(sharded)
    for shard in labels.addressable_shards:
        first, end, _ = shard.index[0].indices(len(image))
        print(f"rows {first}-{end - 1} on {shard.device} ({shard.device.device_kind})")

    labels, table = np.asarray(labels), jax.tree.map(lambda a: np.asarray(a)[: int(count)], table)
    check_against_scipy(image, sum(map(np.float64, bounds)), labels, table)
    print(f"{count} objects, as SciPy finds and measures them. The brightest:")
    for i in np.argsort(-table.sum)[:3]:
        (row, column), area = table.centroid[i], table.area[i]
        print(f"  {table.sum[i]:.0f} in {area} pixels around row {row:.1f}, column {column:.1f}")

    picture.parent.mkdir(parents=True, exist_ok=True)
    save_catalogue(table, picture.with_suffix(".csv"))
    save_picture(image, labels, table, picture)
    print(f"Saved {picture.with_suffix('.csv')} and {picture}")


if __name__ == "__main__":
    main()
