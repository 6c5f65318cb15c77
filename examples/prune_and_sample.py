"""Prunes a sharded model, calibrates its int8 scales, and samples from its sharded logits.

Each stage runs twice, with jax_gpuops and in plain JAX, and prints its time and the bytes that its
collectives deliver to a device.
"""

import argparse
import math
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jax_gpuops

SPARSITY = 0.9
BINS = 512
VOCABULARY = 2**15
TOKENS = 8
TOP_K, TOP_P = 50, 0.9

Model = dict[str, jax.Array]


def make_model(mesh: jax.sharding.Mesh, width: int) -> Model:
    """Heavy-tailed weights, in bfloat16 as a checkpoint has them, so that many tie."""
    random = np.random.default_rng(0)
    layout = {
        "up": ((width, 4 * width), jax.P(None, "shards")),
        "down": ((4 * width, width), jax.P("shards")),
        "head": ((width, VOCABULARY), jax.P(None, "shards")),
    }
    return {
        name: jax.device_put(
            (random.standard_t(4, shape) / shape[0] ** 0.5).astype(jnp.bfloat16),
            jax.NamedSharding(mesh, spec),
        )
        for name, (shape, spec) in layout.items()
    }


def kept_count(model: Model) -> int:
    return round((1 - SPARSITY) * sum(leaf.size for leaf in model.values()))


def prune(model: Model) -> Model:
    masks: Model = jax_gpuops.tree_top_k_mask(model, kept_count(model), absolute=True)
    return masks


def prune_plainly(model: Model) -> Model:
    leaves, structure = jax.tree.flatten(model)
    sizes = jnp.concatenate([abs(leaf).ravel() for leaf in leaves])
    flags = jnp.zeros(len(sizes), bool).at[jax.lax.top_k(sizes, kept_count(model))[1]].set(True)
    parts = jnp.split(flags, np.cumsum([leaf.size for leaf in leaves[:-1]]))
    return structure.unflatten(own.reshape(x.shape) for own, x in zip(parts, leaves, strict=True))


def best_scale(counts: jax.Array, edges: jax.Array) -> jax.Array:
    """The int8 step with the least squared error, from rounding and from clipping."""
    sizes, limits = (edges[:-1] + edges[1:]) / 2, edges[1:, None]
    errors = jnp.where(sizes > limits, (sizes - limits) ** 2, (limits / 127) ** 2 / 12)
    return edges[1:][jnp.argmin(errors @ counts.astype(errors.dtype))] / 127


def calibrate(model: Model, masks: Model) -> Any:
    def of_leaf(leaf: jax.Array, mask: jax.Array) -> jax.Array:
        top = abs(leaf).max().astype(float)
        return best_scale(*jax_gpuops.histogram(leaf, BINS, (0, top), where=mask, absolute=True))

    return jax.tree.map(of_leaf, model, masks)


def calibrate_plainly(model: Model, masks: Model) -> Any:
    def of_leaf(leaf: jax.Array, mask: jax.Array) -> jax.Array:
        sizes = abs(leaf).astype(float)
        return best_scale(*jnp.histogram(sizes, BINS, (0, sizes.max()), mask.astype(float)))

    return jax.tree.map(of_leaf, model, masks)


@jax.jit
def predict(model: Model, masks: Model, scales: Model, inputs: jax.Array) -> jax.Array:
    def quantized(leaf: jax.Array, mask: jax.Array, scale: jax.Array) -> jax.Array:
        return jnp.where(mask, (leaf / scale).round().clip(-127, 127) * scale, 0)

    weights = jax.tree.map(quantized, model, masks, scales)
    hidden = inputs + jax.nn.gelu(inputs @ weights["up"]) @ weights["down"]
    return 2 * hidden @ weights["head"]


def draw_among(key: jax.Array, values: jax.Array, indices: jax.Array) -> jax.Array:
    return indices[jnp.arange(TOKENS), jax.random.categorical(key, values)]


def draw_from(key: jax.Array, logits: jax.Array, allowed: jax.Array) -> jax.Array:
    return jax.random.categorical(key, jnp.where(allowed, logits, -np.inf))


def nucleus(logits: jax.Array) -> jax.Array:
    return jax_gpuops.top_p_mask(jax.nn.softmax(logits), TOP_P)


def nucleus_plainly(logits: jax.Array) -> jax.Array:
    falling = jnp.sort(logits, descending=True)
    is_enough = jax.nn.softmax(falling).cumsum(-1) >= TOP_P
    return logits >= jnp.where(is_enough, falling, -np.inf).max(-1, keepdims=True)


def measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    compiled = jax.jit(function).lower(*arguments).compile()
    pattern = (
        r" = (.*) (?:all-(?:gather|reduce|to-all)|collective-permute|reduce-scatter)(?:-done)?\("
    )
    arrays = re.findall(
        r"[a-z]+(\d*)\w*\[([\d,]*)\]", " ".join(re.findall(pattern, compiled.as_text()))
    )
    crossed = sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
        for bits, shape in arrays
    )
    jax.block_until_ready(compiled(*arguments))
    start = time.perf_counter()
    result = jax.block_until_ready(compiled(*arguments))
    return result, f"{1e3 * (time.perf_counter() - start):9.2f} ms {crossed:14,} B"


def stage(name: str, ours: Callable[..., Any], plain: Callable[..., Any], *arguments: Any) -> Any:
    (result, cost), (expected, plain_cost) = (measured(f, *arguments) for f in (ours, plain))
    agrees = jax.tree.all(jax.tree.map(lambda a, b: jnp.allclose(a, b, 1e-2, 0), result, expected))
    print(f"{name:10}{cost} |{plain_cost}   {'same' if agrees else 'different'}")
    return result


def draw(path: str, model: Model, masks: Model, logits: jax.Array) -> None:
    figure, (weights, tokens) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    top = float(jax_gpuops.tree_quantile(model, 0.999, absolute=True))
    for name, leaf in model.items():
        counts, edges = jax_gpuops.histogram(leaf, 100, (0, top), absolute=True)
        kept, _ = jax_gpuops.histogram(leaf, edges, where=masks[name], absolute=True)
        outline = weights.stairs(
            counts, edges, label=f"{name}: {float(masks[name].mean()):.1%} kept"
        )
        weights.stairs(kept, edges, fill=True, alpha=0.3, color=outline.get_edgecolor())
    weights.set(
        xlabel="|weight|", ylabel="count", yscale="log", title="One threshold for all leaves"
    )
    weights.legend()
    rows, sizes = jax.device_get(
        (jax_gpuops.sort(logits, descending=True), nucleus(logits).sum(-1))
    )
    for row, size in zip(rows, sizes, strict=True):
        (line,) = tokens.semilogx(np.arange(1, len(row) + 1), row, linewidth=1)
        tokens.plot(size, row[size - 1], "o", color=line.get_color())
    tokens.axvline(TOP_K, color="black", linestyle=":")
    tokens.set(xlabel="rank", ylabel="logit", title=f"Top {TOP_K} (line) and top {TOP_P} (dots)")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1024 if jax.default_backend() == "gpu" else 64)
    parser.add_argument("--output", default="pruning.png")
    options = parser.parse_args()
    # Plain JAX's histogram does not work on Explicit axes.
    mesh = jax.make_mesh((jax.device_count(),), ("shards",), (jax.sharding.AxisType.Auto,))
    model, key = make_model(mesh, options.width), jax.random.key(0)
    total = sum(leaf.size for leaf in model.values())
    print(f"{total:,} weights on {jax.device_count()} × {jax.devices()[0].device_kind}")
    print(f"{'':10}{'jax_gpuops':>29} |{'plain JAX':>29}")

    masks = stage("prune", prune, prune_plainly, model)
    scales = stage("calibrate", calibrate, calibrate_plainly, model, masks)
    logits = predict(model, masks, scales, jax.random.normal(key, (TOKENS, options.width)))
    by_rank = stage(
        "top-k",
        lambda logits: draw_among(key, *jax_gpuops.top_k(logits, TOP_K)),
        lambda logits: draw_among(key, *jax.lax.top_k(logits, TOP_K)),
        logits,
    )
    by_mass = stage(
        "top-p",
        lambda logits: draw_from(key, logits, nucleus(logits)),
        lambda logits: draw_from(key, logits, nucleus_plainly(logits)),
        logits,
    )

    kept = sum(int(mask.sum()) for mask in masks.values())
    print(f"kept {kept:,} of {total:,}: sparsity {1 - kept / total:.5%}")
    print("int8 scales:", *(f"{name} {float(scale):.4f}" for name, scale in scales.items()))
    print("top-k tokens:", *by_rank.tolist(), "\ntop-p tokens:", *by_mass.tolist())
    draw(options.output, model, masks, logits)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
