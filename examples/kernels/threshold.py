"""Runs the kernel of the PyTorch extension threshold.cu, as it is, on every device."""

import pathlib

import jax
import numpy as np
from numpy.typing import NDArray

from jax_gpuops import kernels, testing

threshold = kernels.cuda(
    "threshold",
    "T values, uniform float64 center, uniform float64 radius -> bool outside",
    pathlib.Path(__file__).with_name("threshold.cu"),
    function="threshold_kernel<T>",
    arguments="values, outside, {center, radius}, size",
    cpu="outside = values < center - radius || values > center + radius;",
)


def reference(values: NDArray, center: float, radius: float) -> NDArray:
    return (values.astype(float) < center - radius) | (values.astype(float) > center + radius)


def main() -> None:
    values = np.random.default_rng(0).normal(size=(8 * jax.device_count(), 1000)).astype("float32")
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    sharded = jax.device_put(values, jax.NamedSharding(mesh, jax.P("rows")))
    for shard in threshold(sharded, 0.0, 3.0).addressable_shards:
        print(f"{shard.device} flags {np.count_nonzero(shard.data)} of {shard.data.size}")

    contexts = testing.check_op(threshold, reference, values, 0.0, 3.0)
    print(f"threshold is right in {len(contexts)} contexts")


if __name__ == "__main__":
    main()
