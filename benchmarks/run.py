"""Times each op beside its peers and the copy floor, on JAX's default device."""

import argparse
import os
import pathlib
import re
import sys
import traceback

# The peers need some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")

import clip_jobs
import filter_jobs
import harness
import histogram_jobs
import host_jobs
import kernel_jobs
import list_jobs
import mask_jobs
import object_jobs
import order_jobs
import page
import report
import sample_jobs
import segment_jobs
import share_jobs
import sort_jobs
import top_jobs

SUITES = (
    mask_jobs.jobs,
    list_jobs.jobs,
    order_jobs.jobs,
    clip_jobs.jobs,
    top_jobs.jobs,
    histogram_jobs.jobs,
    segment_jobs.jobs,
    sort_jobs.jobs,
    share_jobs.jobs,
    host_jobs.jobs,
    sample_jobs.jobs,
    filter_jobs.jobs,
    object_jobs.jobs,
    kernel_jobs.jobs,
    order_jobs.sweep,
    top_jobs.sweep,
    filter_jobs.sweep,
    object_jobs.sweep,
)


def measure(name: str, job: harness.Job, bandwidth: float, peers: bool) -> report.Row:
    entrants = {
        who: contender
        for who, contender in job.contenders.items()
        if contender is not None and (peers or who == harness.OURS)
    }
    if job.on_gpu_clock and harness.on_gpu():
        name += " †"
        times = {who: harness.gpu_milliseconds(each) for who, each in entrants.items()}
    else:
        times = harness.milliseconds(entrants)
    return {
        "job": f"{name} ({job.remark})" if job.remark else name,
        "right": bool(job.check(entrants[harness.OURS].call())),
        "floor_ms": job.bytes_moved and 1e3 * job.bytes_moved / bandwidth,
        "ms": times,
        "compile_seconds": {who: c.compile_seconds for who, c in entrants.items()},
        "temporary_bytes": {who: c.temporary_bytes for who, c in entrants.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the jobs whose name matches this pattern")
    parser.add_argument("--shown", action="store_true", help="only those that the docs show")
    parser.add_argument("--no-peers", action="store_true", help="time jax_gpuops alone")
    parser.add_argument("--output", type=pathlib.Path, default="results", help="a folder")
    options = parser.parse_args()

    jobs = [job for suite in SUITES for job in suite() if re.search(options.only, job[0])]
    if options.shown:
        shown = page.shown_jobs("GPU" if harness.on_gpu() else "CPU")
        jobs = [job for job in jobs if page.bare(job[0]) in shown]
    if not jobs:
        parser.error(f"no job matches {options.only!r}")
    bandwidth = harness.copy_bandwidth()
    facts, rows, faults = report.environment(bandwidth), [], []
    for name, make_job in jobs:
        # A run is long, so neither a failing job nor an interruption should cost the others.
        try:
            row = measure(name, make_job(), bandwidth, not options.no_peers)
        except Exception:
            traceback.print_exc()
            faults.append(f"{name} failed")
            continue
        rows.append(row)
        faults += [] if row["right"] else [f"{name} is wrong"]
        report.write_json(rows, facts, options.output)
        times = ", ".join(f"{who} {ms:.3g}" for who, ms in row["ms"].items())
        print(f"{row['job']}: {times} ms", file=sys.stderr)
    if rows:
        print(report.write(rows, facts, options.output))
    if faults:
        sys.exit("; ".join(faults))


if __name__ == "__main__":
    main()
