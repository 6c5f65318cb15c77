"""Fits an array on all devices, with an Adam step that updates its three arrays in place."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import kernels, testing

adam = kernels.elementwise(
    "adam",
    "inout T p, inout T m, inout T v, T g, uniform T rate",
    """
    m += T(0.1) * (g - m);
    v += T(0.001) * (g * g - v);
    p -= rate * m / (sqrt(v) + T(1e-8));
    """,
)


def plain_adam(p: Any, m: Any, v: Any, g: Any, rate: Any) -> tuple[Any, Any, Any]:
    m, v = m + 0.1 * (g - m), v + 0.001 * (g * g - v)
    return p - rate * m / (v**0.5 + 1e-8), m, v


@functools.partial(jax.jit, donate_argnums=0)
def step(state: Any, target: jax.Array, count: int) -> tuple[Any, jax.Array]:
    loss, g = jax.value_and_grad(lambda p: jnp.mean((p - target) ** 2))(state[0])
    # Both moments start at zero, which the rate makes up for.
    rate = 0.05 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return adam(*state, g, rate), loss


def main() -> None:
    shape = 8 * jax.device_count(), 24 * jax.device_count()
    p, m, v, g = np.random.default_rng(0).normal(size=(4, *shape)).astype("float32")
    contexts = testing.check_op(adam, plain_adam, p, m, v * v, g, 0.01)
    print(f"adam is right in {len(contexts)} contexts")

    rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), jax.P("rows"))
    target = jax.device_put(p, rows)
    state = tuple(jnp.zeros_like(target) for _ in range(3))
    for count in range(1, 101):
        state, loss = step(state, target, count)
        # Several steps in flight can starve the collectives of forced CPU devices.
        loss.block_until_ready()
        if count % 20 == 1:
            print(f"step {count}: loss {float(loss):.4f}")


if __name__ == "__main__":
    main()
