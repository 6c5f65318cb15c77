"""Writes measurements as a table, as JSON and as a chart."""

import json
import os
import pathlib
import platform
import re
from typing import Any

import jax

import jax_gpuops
from harness import OURS, on_gpu, optional

Row = dict[str, Any]


def environment(bandwidth: float) -> dict[str, str]:
    device = jax.devices()[0]
    facts = {
        "hardware": device.device_kind if on_gpu() else f"{_cpu_name()}, {os.cpu_count()} cores"
    }
    facts["copy"] = f"{bandwidth / 1e9:.0f} GB/s"
    facts |= {"Python": platform.python_version(), OURS: jax_gpuops.__version__}
    for name in ("jax", "numpy", "torch", "cupy", "scipy", "astropy"):
        if module := optional(name):
            facts[name] = module.__version__
    if on_gpu():
        facts["runtime"] = " ".join(device.client.platform_version.split())
    return facts


def _cpu_name() -> str:
    info = pathlib.Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def _contenders(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["ms"]))


def _compile_times(seconds: dict[str, float | None]) -> str:
    ours, plain = seconds.get(OURS), seconds.get("jnp")
    return "" if ours is None else f"{ours:.2f}" + (f" ({plain:.2f})" if plain else "")


def table(rows: list[Row]) -> str:
    names = _contenders(rows)
    lines = [["job", "floor", *names, "× floor", "temporary MiB", "compile s (jnp)"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        floor, times, temporary = row["floor_ms"], row["ms"], row["temporary_bytes"].get(OURS)
        lines.append(
            [
                row["job"] + ("" if row["right"] else " (WRONG)"),
                *("" if ms is None else f"{ms:.3g}" for ms in (floor, *map(times.get, names))),
                "" if floor is None else f"{times[OURS] / floor:.2f}",
                "" if temporary is None else f"{temporary / 2**20:.2f}",
                _compile_times(row["compile_seconds"]),
            ]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(rows: list[Row], title: str, path: pathlib.Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.5 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    series = {"floor": [row["floor_ms"] for row in rows]}
    series |= {name: [row["ms"].get(name) for row in rows] for name in _contenders(rows)}
    styles = {"floor": {"marker": "|", "color": "black", "s": 160}, OURS: {"s": 100}}
    for name, times in series.items():
        points = [(ms, place) for place, ms in enumerate(times) if ms is not None]
        if points:
            axes.scatter(*zip(*points, strict=True), label=name, **styles.get(name, {"s": 25}))
    axes.set_yticks(range(len(rows)), [row["job"] for row in rows])
    axes.set(
        xscale="log", xlabel="milliseconds per call", ylim=(len(rows) - 0.5, -0.5), title=title
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(series))
    figure.savefig(path, dpi=110)


def write_json(rows: list[Row], facts: dict[str, str], folder: pathlib.Path) -> pathlib.Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"benchmark-{jax.default_backend()}.json"
    path.write_text(json.dumps({"environment": facts, "jobs": rows}, indent=1))
    return path


def write(rows: list[Row], facts: dict[str, str], folder: pathlib.Path) -> str:
    """Returns the text of the table's file."""
    stem = write_json(rows, facts, folder)
    summary = "; ".join(f"{name}: {value}" for name, value in facts.items())
    text = f"{summary}\n\nMilliseconds per call, with † on the GPU's clock.\n\n{table(rows)}\n"
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    chart(rows, facts["hardware"], stem.with_suffix(".png"))
    return text
