"""Trains an embedding twice on one device and twice on all, and compares the gradients' bits.

Each token's vector is pulled towards those of the topics that it occurs with. A few tokens make up
most of the text, which is where a scatter's order shows.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops

VOCABULARY, WIDTH, TOKENS, STEPS = 512, 32, 12 * 1024, 10


def train(take: Callable[..., jax.Array], devices: list[Any]) -> tuple[float, str]:
    """Returns the last loss, and a digest of every gradient."""
    mesh = jax.sharding.Mesh(devices, ("batch",))
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    topics = rng.standard_normal((8, WIDTH), np.float32)
    table = np.zeros((VOCABULARY, WIDTH), np.float32)

    @jax.jit
    @jax.value_and_grad
    def loss_of(table: Any, tokens: Any, targets: Any) -> Any:
        return jnp.square(take(table, tokens, 0) - targets).sum() / 2

    for _ in range(STEPS):
        tokens = (rng.zipf(1.2, TOKENS) % VOCABULARY).astype(np.int32)
        targets = topics[tokens % 8] + rng.standard_normal((TOKENS, WIDTH), np.float32) / 4
        batch = jax.device_put((tokens, targets), jax.NamedSharding(mesh, jax.P("batch")))
        loss, gradient = jax.device_get(loss_of(table, *batch))
        digest.update(gradient.tobytes())
        counts = np.bincount(tokens, minlength=VOCABULARY).astype(np.float32)
        table -= gradient / (1 + 2 * counts[:, None])
    return float(loss) / TOKENS, digest.hexdigest()[:12]


def main() -> None:
    for name, take in ("jax_gpuops.take", jax_gpuops.take), ("jnp.take", jnp.take):
        for devices in [jax.local_devices()[:1]] * 2 + [jax.devices()] * 2:
            loss, digest = train(take, devices)
            print(f"{name} on {len(devices)}: loss {loss:.3f}, gradients {digest}")


if __name__ == "__main__":
    main()
