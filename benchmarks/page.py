"""Rewrites the figures in the tables of docs/performance.md from one run of each benchmark.

The page chooses the rows and the columns. One that the run lacks is an error, so that no figure of
an earlier run is left among the new ones.
"""

import argparse
import json
import pathlib
import re
import statistics
from collections.abc import Callable
from typing import Any

import report
from harness import OURS

DOCS = pathlib.Path(__file__).parents[1] / "docs"
SWEPT_AS = {
    "an elementwise kernel of your own": "own",
    "a reduction of your own": "own_count",
    "sigma clip": "clip",
    "median filter": "filter",
}
CHARTED = (
    "mask, float32, 2^28",
    "count, float32, 2^28",
    "select, 0.27% hits, 2^28",
    "median, float32, 2^28",
    "sigma clip, a real image, 2^26",
    "histogram, 256 bins over a range, float32, 2^28",
    "top 100, float32, 2^28",
    "argsort, float32, 2^26",
    "segment_sum into 1024, shuffled ids, float32, 2^26",
    "median filter, float32, 4096 × 4096, window 5 × 5",
    "median filter, float32, 4096 × 4096, radius 5",
    "label, 2^13 × 2^13, blobs over 16%",
    "rotation, 2^13 × 2^13",
)
# A row of a table, by its columns' titles.
Cells = dict[str, str]


def figure(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{float(f'{value:.{digits}g}'):g}"


def ratio(value: float) -> str:
    return f"{value:.1f}" if 0.995 <= value < 9.95 else figure(value, 2)


def bare(job: str) -> str:
    """A job's name, without what a run or the page adds to it or leaves out."""
    return re.sub(r"^sweep: |( †)?( \([^()]*\))?$", "", job)


def section_of(page: str, device: str) -> str:
    (section,) = re.findall(rf"^## {device}\n.*?(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)
    return str(section)


def shown_jobs(device: str) -> set[str]:
    section = section_of((DOCS / "performance.md").read_text(encoding="utf-8"), device)
    lines = (line for table in _tables("job").findall(section) for line in table.splitlines()[2:])
    return {bare(_split(line)[0]) for line in lines}


def _tables(first_title: str) -> re.Pattern[str]:
    return re.compile(rf"^\| {first_title} \|.*\n(?:\|.*\n)+", re.MULTILINE)


def _split(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def job_cells(jobs: dict[str, report.Row], old: Cells) -> Cells:
    job = jobs[bare(old["job"])]
    times = job["ms"] | {"floor": job["floor_ms"]}
    new = {title: figure(times.get(title)) for title in old}
    new["job"] = job["job"].removeprefix("sweep: ")
    if peer := old.get("other", "").partition(":")[0]:
        new["other"] = f"{peer}: {figure(times[peer])}"
    return new


def sweep_cells(ops: dict[str, list[report.Row]], old: Cells) -> Cells:
    jobs = ops[SWEPT_AS.get(old["op"], old["op"].strip("`"))]
    floors = [job["floors"] for job in jobs]
    times = [job["ms"] for job in jobs]
    columns = {"best job": min(floors), "median job": statistics.median(floors)}
    columns["worst job"] = max(floors)
    if "jnp" in times[0]:
        gains = [ms["jnp"] / ms[OURS] for ms in times]
        columns["`jnp` over ours, in the median job"] = statistics.median(gains)
        shares = [ms[OURS] / min(ms["jnp"], ms.get("NumPy", ms["jnp"])) for ms in times]
        columns["over the peer's, median job"] = statistics.median(shares)
        columns["over the peer's, worst job"] = max(shares)
    new = {title: ratio(columns[title]) if title in columns else "" for title in old}
    return new | {"op": old["op"]}


def refresh(section: str, first_title: str, cells_for: Callable[[Cells], Cells]) -> str:
    def table(found: re.Match[str]) -> str:
        head, rule, *lines = found[0].splitlines()
        for index, line in enumerate(lines):
            old = dict(zip(_split(head), _split(line), strict=True))
            new = cells_for(old)
            if lost := [title for title in old if old[title] and not new[title]]:
                raise KeyError(f"{lost[0]} for {old[first_title]}")
            lines[index] = f"| {' | '.join(new.values())} |".replace("|  ", "| ")
        return "\n".join([head, rule, *lines, ""])

    return _tables(first_title).sub(table, section)


def refresh_device(page: str, device: str, results: pathlib.Path, docs: pathlib.Path) -> str:
    def read(name: str) -> Any:
        path = results / f"{name}-{device.lower()}.json"
        return json.loads(path.read_text()) if path.exists() else None

    new = old = section_of(page, device)
    if run := read("benchmark"):
        jobs = {bare(job["job"]): job for job in run["jobs"] if job["right"]}
        new = refresh(new, "job", lambda cells: job_cells(jobs, cells))
        if device == "GPU":
            rows = [jobs[name] for name in CHARTED]
            report.chart(rows, run["environment"]["hardware"], docs / "benchmark.png")
    if sweep := read("sweep"):
        new = refresh(new, "op", lambda cells: sweep_cells(sweep["ops"], cells))
        new = re.sub(r"\bseed \d+", f"seed {sweep['seed']}", new)
    return page.replace(old, new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=pathlib.Path, default="results", help="a folder")
    parser.add_argument("--docs", type=pathlib.Path, default=DOCS, help="the page's folder")
    options = parser.parse_args()
    if not any(options.results.glob("*.json")):
        parser.error(f"{options.results} holds no run")

    path = options.docs / "performance.md"
    page = path.read_text(encoding="utf-8")
    try:
        for device in "GPU", "CPU":
            page = refresh_device(page, device, options.results, options.docs)
    except KeyError as missing:
        parser.error(f"the run has no right result of {missing}")
    path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
