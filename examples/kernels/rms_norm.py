"""Trains a small model on all devices, with the RMS norm and the gradient in rms_norm.cu."""

import math
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import kernels, testing

SOURCE = pathlib.Path(__file__).with_name("rms_norm.cu")
# One block for each row is the default. A short row needs fewer threads.
LAUNCH = {
    "block": "min(32 * ceil_div(d, 32), 256)",
    "shared_memory": "sizeof(float32) * block // 32",
}
EPS = 1e-5


def forward_of_row(x: jax.Array, w: jax.Array, eps: float) -> tuple[jax.Array, jax.Array]:
    scale = jax.lax.rsqrt(jnp.mean(x.astype("float32") ** 2) + eps)
    return x * scale * w, scale


forward = kernels.cuda(
    "rms_norm",
    "T x[d], uniform T w[d] -> T y[d], float32 scale",
    SOURCE,
    static={"eps": float},
    arguments="x, w, y, scale, d, eps",
    cpu=forward_of_row,
    **LAUNCH,
)
backward = kernels.cuda(
    "rms_norm_gradient",
    "T x[d], uniform T w[d], float32 scale, T dy[d] -> T dx[d]",
    SOURCE,
    arguments="x, w, scale, dy, dx, d",
    cpu="""
        float along = 0;
        for (int64_t i = 0; i < d; ++i) along += dy[i] * w[i] * x[i];
        along *= scale * scale / d;
        for (int64_t i = 0; i < d; ++i) dx[i] = scale * (dy[i] * w[i] - x[i] * along);
    """,
    **LAUNCH,
)


@jax.custom_vjp
def rms_norm(x: jax.Array, w: jax.Array) -> jax.Array:
    return forward(x, w, eps=EPS)[0]


def with_residuals(x: jax.Array, w: jax.Array) -> tuple[jax.Array, Any]:
    y, scale = forward(x, w, eps=EPS)
    return y, (x, w, scale)


def pull_back(residuals: Any, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, w, scale = residuals
    # A sum over all rows is XLA's job: it adds up the devices' parts.
    dw = (dy * x * scale[..., None]).sum(range(x.ndim - 1))
    return backward(x, w, scale, dy), dw.astype(w.dtype)


rms_norm.defvjp(with_residuals, pull_back)


def plain_rms_norm(x: jax.Array, w: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + EPS) * w


def gradient_of(norm: Any) -> Any:
    return jax.grad(lambda x, w: jnp.sin(norm(x, w)).sum())


def loss(parameters: dict[str, jax.Array], x: jax.Array, target: jax.Array) -> jax.Array:
    hidden = rms_norm(x @ parameters["first"], parameters["gain"])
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
    contexts = testing.check_op(rms_norm, plain_rms_norm, x, w)
    print(f"rms_norm is right in {len(contexts)} contexts")
    contexts = testing.check_op(gradient_of(rms_norm), gradient_of(plain_rms_norm), x, w, atol=1e-4)
    print(f"its gradient is right in {len(contexts)} contexts")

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
