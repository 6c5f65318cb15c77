"""Trains a small model on all devices, with kernels for an RMS norm and for its gradient."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import kernels, testing

EPS = 1e-5

backward = kernels.rowwise(
    "rms_norm_gradient",
    "T x[d], uniform T w[d], T dy[d] -> T dx[d], float32 scale",
    """
    scale = rsqrt(row_sum(i, d, x[i] * x[i]) / d + T(eps));
    const T along = row_sum(i, d, dy[i] * w[i] * x[i]) * scale * scale / d;
    row_for(i, d, dx[i] = scale * (dy[i] * w[i] - x[i] * along));
    """,
    static={"eps": float},
)


def pull_back(x: jax.Array, w: jax.Array, d_y: jax.Array, eps: float) -> tuple[Any, Any]:
    """For one row. XLA sums what w gets over all rows, and over the devices."""
    d_x, scale = backward(x, w, d_y, eps=eps)
    return d_x, d_y * x * scale


rms_norm = kernels.rowwise(
    "rms_norm",
    "T x[d], uniform T w[d] -> T y[d]",
    """
    const T scale = rsqrt(row_sum(i, d, x[i] * x[i]) / d + T(eps));
    row_for(i, d, y[i] = x[i] * scale * w[i]);
    """,
    static={"eps": float},
    vjp=pull_back,
)


def plain_rms_norm(x: Any, w: Any, eps: float) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * w


def loss(parameters: dict[str, jax.Array], x: jax.Array, target: jax.Array) -> jax.Array:
    hidden = rms_norm(x @ parameters["first"], parameters["gain"], eps=EPS)
    return jnp.mean((jax.nn.gelu(hidden) @ parameters["second"] - target) ** 2)


@jax.jit
def step(parameters: Any, x: jax.Array, target: jax.Array) -> tuple[Any, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(parameters, x, target)
    return jax.tree.map(lambda own, slope: own - 0.01 * slope, parameters, gradients), value


def main() -> None:
    random, devices = np.random.default_rng(0), jax.device_count()

    def normal(*shape: int) -> np.ndarray:
        return random.normal(size=shape).astype("float32")

    x, w = normal(16 * devices, 24 * devices), normal(24 * devices)
    *contexts, last = testing.check_op(rms_norm, plain_rms_norm, x, w, eps=EPS)
    print(f"rms_norm is right in {len(contexts)} contexts, and in its {last}")

    # The batch is sharded, and so are the features that the norm needs whole.
    rows = 2 if devices % 2 == 0 else 1
    auto = (jax.sharding.AxisType.Auto,) * 2
    mesh = jax.make_mesh((rows, devices // rows), ("batch", "features"), auto)

    def put(array: np.ndarray, *spec: str | None) -> jax.Array:
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*spec)))

    width, data = math.lcm(128, devices), normal(256, 16)
    parameters = {
        "first": put(normal(16, width) / 4, None, "features"),
        "gain": put(np.ones(width, "float32")),
        "second": put(normal(width) / width, "features"),
    }
    batch = put(data, "batch"), put(np.sin(data[:, 0]) + data[:, 1], "batch")
    for number in range(101):
        parameters, value = step(parameters, *batch)
        # Several steps in flight can starve the collectives of forced CPU devices.
        value.block_until_ready()
        if number % 20 == 0:
            print(f"step {number}: loss {float(value):.4f}")


if __name__ == "__main__":
    main()
