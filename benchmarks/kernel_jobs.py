"""Jobs for users' own kernels."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import (
    OURS,
    Contender,
    Job,
    agrees_with,
    jitted,
    normal,
    scaled,
    size_label,
    with_cupy,
    with_torch,
)
from jax_gpuops import kernels
from jax_gpuops._kernels import cache
from mask_jobs import outside

BUILT_IN = "built-in"
TEST = "x < center - radius || x > center + radius"
NEWTON = """
e_anomaly = T(3.141592653589793);
for (int turn = 0; turn < 50; ++turn) {
  const T step = (e_anomaly - e * sin(e_anomaly) - m) / (1 - e * cos(e_anomaly));
  e_anomaly -= step;
  if (abs(step) < T(1e-5)) break;
}
"""

own_mask = kernels.elementwise("mask", "T x, T center, T radius -> bool y", f"y = {TEST};")
own_count = kernels.reduction(
    "count", "T x, float64 r -> int32 n", "n = x < -r || x > r;", combine="sum"
)
own_kepler = kernels.elementwise("kepler", "T m, T e -> T e_anomaly", NEWTON)
own_adam = kernels.elementwise(
    "adam",
    "inout T p, inout T m, inout T v, T g",
    "m += T(0.1) * (g - m); v += T(0.001) * (g * g - v); p -= T(0.01) * m / (sqrt(v) + T(1e-8));",
)
own_argmax = kernels.reduction(
    "argmax",
    "T x, int32 i -> T best, int32 at",
    "best = x; at = i;",
    merge="if (b.best > a.best || (b.best == a.best && b.at < a.at)) a = b;",
    identity=[-math.inf, 2**31 - 1],
)
own_rms_norm = kernels.rowwise(
    "rms_norm",
    "T x[d], uniform T w[d] -> T y[d]",
    """
    const T scale = rsqrt(row_sum(i, d, x[i] * x[i]) / d + T(1e-5));
    row_for(i, d, y[i] = x[i] * scale * w[i]);
    """,
)
own_softmax = kernels.rowwise(
    "softmax",
    "T x[d] -> T y[d]",
    """
    const T top = row_max(i, d, x[i]);
    const T scale = 1 / row_sum(i, d, exp(x[i] - top));
    row_for(i, d, y[i] = exp(x[i] - top) * scale);
    """,
)


@functools.cache
def cupy_kernels(cupy: Any) -> dict[str, Any]:
    return {
        "mask": cupy.ElementwiseKernel("T x, T center, T radius", "bool y", f"y = {TEST};"),
        # With a second operand, CuPy would leave its fast path.
        "count": cupy.ReductionKernel(
            "T x", "int32 n", "int(x < -3.0 || x > 3.0)", "a + b", "n = a", "0"
        ),
        "kepler": cupy.ElementwiseKernel("T m, T e", "T e_anomaly", NEWTON),
    }


def mask(shape: tuple[int, ...], center_shape: tuple[int, ...], dtype: str) -> Job:
    x, center = normal(shape, dtype), normal(center_shape, "int8", seed=1).astype(dtype)
    contenders = {
        OURS: jitted(lambda x, center: own_mask(x, center, 3), x, center),
        BUILT_IN: jitted(lambda x, center: jax_gpuops.notnear_center(x, center, 3), x, center),
        "jnp": jitted(lambda x, center: outside(x, center, 3), x, center),
        "CuPy": with_cupy(lambda cupy, *a: cupy_kernels(cupy)["mask"](*a, 3), x, center),
    }
    return Job(x.nbytes + x.size, contenders, agrees_with(contenders["jnp"]))


def count(shape: tuple[int, ...], axis: int | None, dtype: str) -> Job:
    x = normal(shape, dtype)
    contenders = {
        OURS: jitted(lambda x: own_count(x, 3.0, axis=axis), x),
        BUILT_IN: jitted(lambda x: jax_gpuops.notnear_count(x, 0, 3, axis=axis), x),
        "jnp": jitted(lambda x: outside(x, 0, 3).sum(axis), x),
        "CuPy": with_cupy(lambda cupy, x: cupy_kernels(cupy)["count"](x, axis=axis), x),
    }
    return Job(x.nbytes, contenders, agrees_with(contenders["jnp"]))


def plain_kepler(m: jax.Array, e: jax.Array) -> jax.Array:
    def improve(state: Any) -> Any:
        rounds, anomaly, _ = state
        step = (anomaly - e * jnp.sin(anomaly) - m) / (1 - e * jnp.cos(anomaly))
        return rounds + 1, anomaly - step, abs(step).max()

    start = 0, jnp.full_like(m, np.pi), jnp.float32(1)
    return jax.lax.while_loop(lambda s: (s[0] < 50) & (s[2] >= 1e-5), improve, start)[1]


def orbits(size: int) -> list[jax.Array]:
    tops = enumerate([2 * np.pi, 0.95])
    return [jax.random.uniform(jax.random.key(seed), (size,), maxval=top) for seed, top in tops]


def kepler(size: int) -> Job:
    m, e = orbits(size)
    contenders = {
        OURS: jitted(own_kepler, m, e),
        "jnp": jitted(plain_kepler, m, e),
        "CuPy": with_cupy(lambda cupy, *a: cupy_kernels(cupy)["kepler"](*a), m, e),
    }
    return Job(3 * m.nbytes, contenders, lambda own: abs(own - e * jnp.sin(own) - m).max() < 1e-5)


def is_close(actual: Any, expected: Any, tolerance: float) -> bool:
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    return all(jnp.allclose(a.astype("float32"), b, tolerance, tolerance / 100) for a, b in pairs)


def kepler_gradient(size: int, with_value: bool) -> Job:
    """Of the sum of all anomalies, in both operands."""
    m, e = orbits(size)
    both = jax.value_and_grad(lambda m, e: own_kepler(m, e).sum(), (0, 1))
    contenders = {
        OURS: jitted(lambda m, e: both(m, e)[1 - with_value :], m, e),
        "its value": jitted(own_kepler, m, e),
    }
    by_m = 1 / (1 - e * jnp.cos(own_kepler(m, e)))
    return Job(4 * m.nbytes, contenders, lambda own: is_close(own[-1][0], by_m, 1e-3))


def plain_adam(p: Any, m: Any, v: Any, g: Any) -> Any:
    m, v = m + 0.1 * (g - m), v + 0.001 * (g * g - v)
    return p - 0.01 * m / (jnp.sqrt(v) + 1e-8), m, v


def adam(size: int) -> Job:
    g = normal((size,))

    def stepping(function: Any) -> Contender:
        state = [g + 1, g * 0, g * g]
        compiled = jax.jit(function, donate_argnums=(0, 1, 2)).lower(*state, g).compile()

        def call() -> Any:
            state[:] = compiled(*state, g)
            return state

        return Contender(call, temporary_bytes=compiled.memory_analysis().temp_size_in_bytes)

    start = g + 1, g * 0, g * g, g
    contenders = {OURS: stepping(own_adam), "jnp": stepping(plain_adam)}
    return Job(
        7 * g.nbytes, contenders, lambda _: is_close(own_adam(*start), plain_adam(*start), 1e-3)
    )


def argmax(shape: tuple[int, int]) -> Job:
    x = normal(shape)
    contenders = {
        OURS: jitted(lambda x: own_argmax(x, jnp.arange(shape[1]), axis=1)[1], x),
        "jnp": jitted(lambda x: x.argmax(1), x),
        "PyTorch": with_torch(lambda torch, x: x.argmax(1), x),
    }
    return Job(x.nbytes, contenders, agrees_with(contenders["jnp"]))


def on_rows(name: str, shape: tuple[int, int], dtype: str) -> Job:
    x, w = normal(shape, dtype), normal(shape[1:], dtype, seed=1)
    own, plain, torchs = {
        "RMS norm": (
            own_rms_norm,
            lambda x, w: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * w,
            lambda torch, x, w: torch.nn.functional.rms_norm(x, shape[1:], w, 1e-5),
        ),
        "softmax": (
            lambda x, w: own_softmax(x),
            lambda x, w: jax.nn.softmax(x),
            lambda torch, x, w: x.softmax(-1),
        ),
    }[name]
    contenders = {
        OURS: jitted(own, x, w),
        "jnp": jitted(plain, x, w),
        "PyTorch": with_torch(torchs, x, w),
    }
    expected = plain(x.astype("float32"), w.astype("float32"))
    tolerance = max(float(jnp.finfo(dtype).eps), 1e-5)
    return Job(2 * x.nbytes, contenders, lambda own: is_close(own, expected, tolerance), True)


def eager() -> Job:
    x = normal((1000,))
    contenders = {
        OURS: Contender(lambda: own_mask(x, 0.0, 3.0)),
        BUILT_IN: Contender(lambda: jax_gpuops.notnear_center(x, 0.0, 3.0)),
        "jnp": Contender(lambda: outside(x, 0.0, 3.0)),
    }
    return Job(None, contenders, agrees_with(contenders["jnp"]))


def first_call(is_on_disk: bool) -> Job:
    """Defines the mask anew, and calls it. That traces it, and compiles the program around it."""
    x, edits = normal((1000,)), itertools.count(time.time_ns())

    def call() -> jax.Array:
        cache._in_memory.clear()
        body = f"y = {TEST};  // {0 if is_on_disk else next(edits)}"
        return kernels.elementwise("mask", "T x, T center, T radius -> bool y", body)(x, 0.0, 3.0)

    return Job(None, {OURS: Contender(call)}, lambda own: (own == outside(x, 0, 3)).all())


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(28)
    side = math.isqrt(size)
    matrices = (side, side), (side + 1, side - 1)
    for dtype in "float32", "bfloat16":
        for n in size, size - 1:
            yield f"own mask, {dtype}, {size_label(n)}", functools.partial(mask, (n,), (), dtype)
        yield (
            f"own count, {dtype}, {size_label(size)}",
            functools.partial(count, (size,), None, dtype),
        )
    for shape in *matrices, (size // 3, 3):
        name = f"own mask per column, float32, {size_label(*shape)}"
        yield name, functools.partial(mask, shape, shape[1:], "float32")
    for shape, axis in itertools.product([*matrices, (size // 16, 16)], [1, 0]):
        name = f"own count along axis {axis}, float32, {size_label(*shape)}"
        yield name, functools.partial(count, shape, axis, "float32")
    yield f"own Kepler solver, {size_label(scaled(26))}", functools.partial(kepler, scaled(26))
    size = scaled(26)
    for label, with_value in ("gradient", False), ("value and gradient", True):
        name = f"own Kepler solver's {label}, {size_label(size)}"
        yield name, functools.partial(kepler_gradient, size, with_value)
    yield f"own Adam step in place, {size_label(size)}", functools.partial(adam, size)
    rows = size // 4096, 4096
    yield f"own argmax of rows, {size_label(*rows)}", functools.partial(argmax, rows)
    shapes = [(size // length, length) for length in (24, 128, 1001, 5120, 131072)]
    cases = [(rows, "float32"), (rows, "bfloat16"), *((shape, "float32") for shape in shapes)]
    for name, (shape, dtype) in itertools.product(["RMS norm", "softmax"], cases):
        yield (
            f"own {name}, {dtype}, {size_label(*shape)}",
            functools.partial(on_rows, name, shape, dtype),
        )
    yield "own mask, eager, 1000", eager
    yield "own mask, first call", functools.partial(first_call, False)
    yield "own mask, first call from the disk cache", functools.partial(first_call, True)
