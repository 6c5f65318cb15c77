"""Prints what each op costs one device of many, beside `jnp`. It compiles, and runs nothing."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from checks import collective_bytes

MESH_SHAPES = (2, 4), (4, 6), (8, 8), (16, 16)
# Batch, sequence, heads and features, of which the first and the third are sharded.
SHARD, SPEC = (8, 1024, 16, 64), jax.P("a", None, "b")


def _vector(x: jax.Array) -> jax.Array:
    """Made of the shards as they lie."""
    mesh = jax.typeof(x).sharding.mesh
    return jax.shard_map(jnp.ravel, mesh=mesh, in_specs=SPEC, out_specs=jax.P(("a", "b")))(x)


Function = Callable[[jax.Array], Any]
JOBS: dict[str, tuple[Function, Function]] = {
    "count": (lambda x: jax_gpuops.notnear_count(x, 0, 3), lambda x: (abs(x) > 3).sum()),
    "select 100": (
        lambda x: jax_gpuops.notnear_select(x, 0, 3, size=100),
        lambda x: jnp.nonzero(abs(x) > 3, size=100),
    ),
    "median": (jax_gpuops.median, jnp.median),
    "median along the sequence": (lambda x: jax_gpuops.median(x, 1), lambda x: jnp.median(x, 1)),
    "median along the batch": (lambda x: jax_gpuops.median(x, 0), lambda x: jnp.median(x, 0)),
    "argsort": (
        lambda x: jax_gpuops.argsort(_vector(x)),
        lambda x: jnp.argsort(_vector(x)),
    ),
}


def size_label(size: int) -> str:
    power = max(size.bit_length() - 1, 0) // 10
    amount = size / 1024**power
    return f"{amount:.{int(power and amount < 10)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def cost(function: Function, mesh_shape: tuple[int, int]) -> tuple[str, float]:
    """The temporary and the communicated bytes, and the seconds that compiling takes."""
    devices = np.reshape(jax.devices()[: math.prod(mesh_shape)], mesh_shape)
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, ("a", "b")), SPEC)
    shape = np.multiply(SHARD, (mesh_shape[0], 1, mesh_shape[1], 1)).tolist()
    start = time.perf_counter()
    compiled = (
        jax.jit(function).lower(jax.ShapeDtypeStruct(shape, "f4", sharding=sharding)).compile()
    )
    seconds = time.perf_counter() - start
    sizes = compiled.memory_analysis().temp_size_in_bytes, collective_bytes(compiled)
    return "; ".join(map(size_label, sizes)), seconds


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(map(math.prod, MESH_SHAPES)))
    # The largest array has 2^31 elements.
    jax.config.update("jax_enable_x64", True)
    counts = [f"{math.prod(shape)} devices" for shape in MESH_SHAPES]
    print("| job | by |", " | ".join(counts), "| compile s |")
    print("| --- " * (len(counts) + 3) + "|")
    for name, functions in JOBS.items():
        for label, who, function in zip((name, ""), ("jax_gpuops", "jnp"), functions, strict=True):
            cells, seconds = zip(*(cost(function, shape) for shape in MESH_SHAPES), strict=True)
            times = f"{min(seconds):.2f} to {max(seconds):.2f}"
            print(f"| {label} | {who} | {' | '.join(cells)} | {times} |")


if __name__ == "__main__":
    main()
