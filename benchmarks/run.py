"""Times each op beside its peers and the copy floor, on JAX's default device."""

import argparse
import os
import pathlib
import re
import sys

# The peers need some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")

import harness
import host_jobs
import list_jobs
import mask_jobs
import order_jobs
import report
import sample_jobs

SUITES = (
    mask_jobs.jobs,
    list_jobs.jobs,
    order_jobs.jobs,
    order_jobs.sweep,
    host_jobs.jobs,
    sample_jobs.jobs,
)


def measure(name: str, job: harness.Job, bandwidth: float, peers: bool) -> report.Row:
    entrants = {
        who: contender
        for who, contender in job.contenders.items()
        if contender is not None and (peers or who == harness.OURS)
    }
    return {
        "job": name,
        "right": bool(job.check(entrants[harness.OURS].call())),
        "floor_ms": job.bytes_moved and 1e3 * job.bytes_moved / bandwidth,
        "ms": harness.milliseconds(entrants),
        "compile_seconds": {who: c.compile_seconds for who, c in entrants.items()},
        "temporary_bytes": {who: c.temporary_bytes for who, c in entrants.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the jobs whose name matches this pattern")
    parser.add_argument("--no-peers", action="store_true", help="time jax_gpuops alone")
    parser.add_argument("--output", type=pathlib.Path, default="results", help="a folder")
    options = parser.parse_args()

    jobs = [job for suite in SUITES for job in suite() if re.search(options.only, job[0])]
    if not jobs:
        parser.error(f"no job matches {options.only!r}")
    bandwidth = harness.copy_bandwidth()
    rows = []
    for name, make_job in jobs:
        rows.append(measure(name, make_job(), bandwidth, not options.no_peers))
        times = ", ".join(f"{who} {ms:.3g}" for who, ms in rows[-1]["ms"].items())
        print(f"{name}: {times} ms", file=sys.stderr)
    print(report.write(rows, report.environment(bandwidth), options.output))
    if wrong := [row["job"] for row in rows if not row["right"]]:
        sys.exit(f"Wrong results: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
