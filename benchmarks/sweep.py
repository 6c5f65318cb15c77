"""Times each op on random shapes, axes, dtypes and data, beside its floor and its plain peers."""

import argparse
import dataclasses
import functools
import json
import math
import pathlib
import secrets
import statistics
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import harness
import jax_gpuops as ops
import segment_jobs

DTYPES = ("float32", "float32", "bfloat16", "uint16", "uint8", "int32")
FLOATS = ("float32", "bfloat16")
# The offset and the scale that bring noise into an integer dtype's range.
RANGES = {"uint16": (9000, 300), "uint8": (100, 20), "int32": (0, 1e5)}
DISTRIBUTIONS: dict[str, Callable[[Any], Any]] = {
    "normal": lambda noise: noise,
    "skewed": lambda noise: jnp.exp(1.5 * noise),
    "relu": jax.nn.relu,
    "ramp": lambda noise: jnp.linspace(-3, 3, noise.size) + noise / 50,
}
# The peer that is our own op, on the same slices laid out as contiguous rows.
ROWS = "as rows"

far = ops.kernels.elementwise("far", "T x, T c -> bool y", "y = x < c - 3 || x > c + 3;")
count_far = ops.kernels.reduction("count", "T x -> int32 n", "n = x < 2 || x > 8;", combine="sum")


@dataclasses.dataclass
class Draw:
    """One random job."""

    name: str
    # Makes the arguments from a vector of normal noise.
    arguments: Callable[[Any], tuple[Any, ...]]
    bytes_moved: int
    ours: Callable[..., Any]
    # Takes jax.numpy or NumPy first.
    plain: Callable[..., Any] | None = None
    # For an op along one axis: the axis, and the op along the last one.
    as_rows: tuple[int, Callable[..., Any]] | None = None
    has_numpy: bool = True


class Dice:
    """Draws an array of about 2^bits elements, and then the rest of a job on it."""

    def __init__(self, rng: np.random.Generator, bits: int) -> None:
        self.rng, self.bits = rng, bits

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def draw_array(
        self, ranks: tuple[int, ...] = (2, 2, 3, 4), dtypes: tuple[str, ...] = DTYPES
    ) -> None:
        shares = self.rng.dirichlet(np.ones(self.pick(*ranks)))
        shape = [max(2, round(2 ** (share * self.bits))) for share in shares]
        longest = shape.index(max(shape))
        shape[longest] = max(2, 2**self.bits * shape[longest] // math.prod(shape))
        self.shape, self.size = tuple(shape), math.prod(shape)
        self.dtype = jnp.dtype(self.pick(*dtypes))
        self.distribution = self.pick("normal", *DISTRIBUTIONS)
        self.axis = int(self.rng.integers(len(shape)))
        self.slices = self.size // shape[self.axis]
        self.name = f"{self.dtype} {self.distribution} {self.shape}"
        self.nbytes = self.size * self.dtype.itemsize
        # Selecting costs the same for each element, however narrow it is.
        self.selected_bytes = max(self.nbytes, 4 * self.size)

    def x(self, noise: Any) -> Any:
        offset, scale = RANGES.get(self.dtype.name, (0, 1))
        values = offset + scale * DISTRIBUTIONS[self.distribution](noise[: self.size])
        return values.astype(self.dtype).reshape(self.shape)

    def along_axis(self, moved: int, ours: Any, plain: Any = None, remark: str = "") -> Draw:
        return Draw(
            f"{self.name} axis {self.axis}{remark}",
            lambda noise: (self.x(noise),),
            moved,
            functools.partial(ours, axis=self.axis),
            plain and functools.partial(plain, axis=self.axis),
            (self.axis, functools.partial(ours, axis=-1)),
        )


def mask(ours: Callable[..., Any], dice: Dice) -> Draw:
    dice.draw_array()
    shape = tuple(1 if i == dice.axis else n for i, n in enumerate(dice.shape))
    return Draw(
        f"{dice.name} bounds shared along {dice.axis}",
        lambda noise: (dice.x(noise), jnp.full(shape, 5, dice.dtype)),
        dice.nbytes + dice.size + dice.slices * dice.dtype.itemsize,
        ours,
        lambda _, x, center: (x < center - 3) | (x > center + 3),
    )


def count(ours: Callable[..., Any], dice: Dice) -> Draw:
    dice.draw_array()
    return dice.along_axis(
        dice.nbytes + 4 * dice.slices,
        ours,
        lambda _, x, axis: ((x < 2) | (x > 8)).sum(axis),
    )


def statistic(ours: Any, plain: Any, mask_bytes: int, result_bytes: int, dice: Dice) -> Draw:
    dice.draw_array()
    moved = dice.selected_bytes + mask_bytes * dice.size + result_bytes * dice.slices
    return dice.along_axis(moved, ours, plain)


def top(writes_mask: bool, dice: Dice) -> Draw:
    dice.draw_array(dtypes=FLOATS)
    k = max(1, min(dice.shape[dice.axis] // 2, dice.pick(1, 2, 8, 50, 1000, 20000)))

    def plain(library: Any, x: Any, axis: int) -> Any:
        return jax.lax.top_k(x, k, axis=axis) if library is jnp else np.argpartition(x, -k, axis)

    return dice.along_axis(
        dice.selected_bytes + (dice.size if writes_mask else 8 * k * dice.slices),
        functools.partial(ops.top_k_mask if writes_mask else ops.top_k, k=k),
        None if writes_mask else plain,
        f" k {k}",
    )


def median_filter(dice: Dice) -> Draw:
    dice.draw_array((2, 3), ("float32", "uint16", "uint8"))
    axes = sorted(dice.rng.choice(len(dice.shape), dice.pick(1, 2), replace=False).tolist())
    size = dice.pick(3, 3, 5, 7)
    return Draw(
        f"{dice.name} axes {axes} size {size}",
        lambda noise: (dice.x(noise),),
        2 * dice.selected_bytes,
        lambda x: ops.median_filter(x, size, axes=axes),
    )


def histogram(dice: Dice) -> Draw:
    dice.draw_array()
    bins = dice.pick(10, 256, 2048, 50000)
    return Draw(
        f"{dice.name} bins {bins}",
        lambda noise: (dice.x(noise),),
        2 * dice.selected_bytes,
        lambda x: ops.histogram(x, bins),
    )


def segments(name: str, dice: Dice) -> Draw:
    dice.draw_array((1, 2, 2), FLOATS)
    rows, kind = dice.shape[0], dice.pick(*segment_jobs.KINDS)
    count = max(1, round(rows ** dice.rng.uniform()))
    return Draw(
        f"{dice.name} into {count}, {kind} ids",
        lambda noise: (dice.x(noise), segment_jobs.ids_of(kind, rows, count)),
        dice.nbytes + 4 * rows + dice.nbytes // rows * count,
        lambda x, ids: getattr(ops, name)(x, ids, count),
        # JAX's scatter of 16 bits can take minutes.
        lambda _, x, ids: getattr(jax.ops, name)(x.astype(np.float32), ids, count).astype(x.dtype),
        has_numpy=False,
    )


def sorting(name: str, dice: Dice) -> Draw:
    dice.draw_array((1, 2, 2, 3, 4))
    moved = dice.selected_bytes + 4 * dice.size
    return dice.along_axis(
        moved, getattr(ops, name), lambda library, x, axis: getattr(library, name)(x, axis)
    )


def labels(dice: Dice) -> Draw:
    dice.draw_array((1, 2, 2, 3), ("float32",))
    limit = dice.pick(0.1, 0.5, 1, 2)
    return Draw(
        f"{dice.name} above {limit}",
        lambda noise: (dice.x(noise) > limit,),
        5 * dice.size,
        ops.label,
    )


def _quartiles(x: Any, axis: int) -> Any:
    return ops.nanquantile(x, [0.25, 0.5, 0.75], axis)


OPS: dict[str, Callable[[Dice], Draw]] = {
    "mask": functools.partial(mask, lambda x, center: ops.notnear_center(x, center, 3)),
    "own": functools.partial(mask, far),
    "count": functools.partial(count, lambda x, axis: ops.notnear_count(x, 5, 3, axis=axis)),
    "median": functools.partial(
        statistic, ops.median, lambda library, x, axis: library.median(x, axis), 0, 4
    ),
    "quartiles": functools.partial(statistic, _quartiles, None, 0, 12),
    "clip": functools.partial(statistic, ops.sigma_clip, None, 1, 24),
    "top_k": functools.partial(top, False),
    "top_k_mask": functools.partial(top, True),
    "filter": median_filter,
    "histogram": histogram,
    "segment_sum": functools.partial(segments, "segment_sum"),
    "segment_max": functools.partial(segments, "segment_max"),
    "sort": functools.partial(sorting, "sort"),
    "argsort": functools.partial(sorting, "argsort"),
    "label": labels,
    "own_count": functools.partial(count, count_far),
}


def draws(op: str, seed: int, jobs: int, bits: int) -> list[Draw]:
    rng = np.random.default_rng([seed, list(OPS).index(op)])
    return [OPS[op](Dice(rng, bits)) for _ in range(jobs)]


def measure(draw: Draw, noise: Any) -> dict[str, float]:
    arguments = jax.jit(draw.arguments)(noise)
    contenders = {harness.OURS: harness.jitted(draw.ours, *arguments)}
    if draw.plain:
        contenders["jnp"] = harness.jitted(functools.partial(draw.plain, jnp), *arguments)
        if draw.has_numpy and (numpy := harness.with_numpy(draw.plain, *arguments)):
            contenders["NumPy"] = numpy
    if draw.as_rows:
        axis, along_rows = draw.as_rows
        contenders[ROWS] = harness.jitted(along_rows, jnp.moveaxis(arguments[0], axis, -1))
    if harness.on_gpu():
        return {who: harness.gpu_milliseconds(each, 5) for who, each in contenders.items()}
    return harness.milliseconds(contenders)


def summary(op: str, rows: list[dict[str, Any]]) -> str:
    floors, times = ([row[key] for row in rows] for key in ("floors", "ms"))
    line = f"{op}: median {statistics.median(floors):.2f} floors, worst {max(floors):.2f}"
    for peer in (who for who in times[0] if who != harness.OURS):
        line += f"; at worst {max(ms[harness.OURS] / ms[peer] for ms in times):.2f} × {peer}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--jobs", type=int, default=30, help="for each op")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="default: fresh")
    parser.add_argument("--output", type=pathlib.Path, default="results", help="a folder")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, seed {options.seed}")
    bandwidth = harness.copy_bandwidth()
    bits = harness.scaled(26).bit_length() - 1
    noise = harness.normal((2 << bits,))
    path = options.output / f"sweep-{jax.default_backend()}.json"
    measured: dict[str, list[dict[str, Any]]] = {}
    for op in options.ops:
        rows = measured[op] = []
        for draw in draws(op, options.seed, options.jobs, bits):
            times = measure(draw, noise)
            floors = 1e-3 * times[harness.OURS] * bandwidth / draw.bytes_moved
            rows.append({"job": draw.name, "floors": floors, "ms": times})
            each = ", ".join(f"{who} {ms:.3g}" for who, ms in times.items())
            print(f"  {draw.name}: {floors:.1f} floors; {each} ms", flush=True)
        print(summary(op, rows))
        # A run is long, so an interruption should cost only one op.
        path.write_text(json.dumps({"seed": options.seed, "ops": measured}, indent=1))


if __name__ == "__main__":
    main()
