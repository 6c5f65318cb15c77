"""Names the leaves and elements of a sharded gradient that hold a NaN or a spike.

The checks run inside the jitted step, and only counts and a few candidates cross between devices.
"""

import argparse
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops

LIMIT = 100.0
LISTED = 4
RATE = 0.1
# Which element of which gradient goes bad in which step, and how.
FAULTS = {20: (1, "weights", (5, 17), np.nan), 40: (0, "bias", (9,), 1e6)}

Model = list[dict[str, jax.Array]]


def make_model(mesh: jax.sharding.Mesh, widths: list[int]) -> Model:
    random = np.random.default_rng(0)
    layers = [
        {"weights": random.normal(0, n**-0.5, (n, m)), "bias": np.zeros(m)}
        for n, m in itertools.pairwise(widths)
    ]
    return jax.device_put(layers, jax.NamedSharding(mesh, jax.P("shards")))


def loss(model: Model, inputs: jax.Array) -> jax.Array:
    outputs = inputs
    for layer in model:
        # Explicit axes ask where a product should lie. Every device gets all of this one.
        whole = jax.P() if jax.sharding.get_abstract_mesh().explicit_axes else None
        outputs = jnp.tanh(jnp.dot(outputs, layer["weights"], out_sharding=whole) + layer["bias"])
    return jnp.sum((outputs - jnp.sin(inputs) / 2) ** 2) / len(inputs)


def corrupt(gradients: Model, number: jax.Array) -> Model:
    for when, (layer, name, index, value) in FAULTS.items():
        leaf = gradients[layer][name]
        place = np.zeros(leaf.shape, bool)
        place[index] = True
        gradients[layer][name] = jnp.where(place & (number == when), value, leaf)
    return gradients


@jax.jit
def step(model: Model, inputs: jax.Array, number: jax.Array) -> tuple[Any, ...]:
    value, gradients = jax.value_and_grad(loss)(model, inputs)
    gradients = corrupt(gradients, number)
    counts = jax_gpuops.tree_notnear_count(gradients, 0, LIMIT, flag_nan=True)
    outliers = [
        jax_gpuops.notnear_select(leaf, 0, LIMIT, size=LISTED, flag_nan=True)
        for leaf in jax.tree.leaves(gradients)
    ]
    model = jax.tree.map(lambda p, g: jnp.where(counts.any(), p, p - RATE * g), model, gradients)
    return model, value, counts, outliers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--axes", choices=["Explicit", "Auto"], default="Explicit")
    axis_type = jax.sharding.AxisType[parser.parse_args().axes]
    devices = jax.device_count()
    mesh = jax.make_mesh((devices,), ("shards",), axis_types=(axis_type,))
    jax.set_mesh(mesh)
    model = make_model(mesh, [24 * devices, 48 * devices, 24 * devices])
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)]
    inputs = np.random.default_rng(1).normal(size=(256, 24 * devices))

    print(f"Training on {devices} × {jax.devices()[0].device_kind}")
    for number in range(61):
        model, value, counts, outliers = step(model, inputs, number)
        for leaf in np.flatnonzero(counts):
            indices, values, count = jax.device_get(outliers[leaf])
            for *index, bad in itertools.islice(zip(*indices, values, strict=True), count):
                print(f"step {number}: {names[leaf]}{list(map(int, index))} is {bad:.3g}; skipped")
        if number % 30 == 0:
            print(f"step {number}: loss {value:.4f}")


if __name__ == "__main__":
    main()
