"""Times Schuss beside its peers, and prints the ratios beside the targets."""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import calls, datasets, fits, frames, functions, paths, processes, report, scale
from benchmarks.harness import Stage, run_job

GROUPS = [*calls.GROUPS, *functions.GROUPS, *fits.GROUPS, *paths.GROUPS, *frames.GROUPS]
GROUPS += [*processes.GROUPS, *scale.GROUPS]
LIBRARIES = [
    *[
        "schuss",
        "numpy",
        "numba",
        "scipy",
        "scikit-learn",
        "scikit-learn-intelex",
        "glum",
        "cyanure",
        "snapml",
    ],
    *["skglm", "torch", "optax", "river", "vowpalwabbit", "dask-ml", "pandas", "adelie", "pyfixest"],
]


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="groups or jobs, with * as a wildcard; by default, all but long"
    )
    parser.add_argument("--skip", action="append", default=[], help="a group or job to leave out")
    parser.add_argument("--list", action="store_true", help="list the groups and their jobs")
    parser.add_argument("--ours", action="store_true", help="time only Schuss, beside the peers' saved times")
    parser.add_argument("--smoke", action="store_true", help="shrink every job, to check that it runs")
    parser.add_argument("--report", action="store_true", help="only rewrite the tables and chart")
    parser.add_argument("--limit", type=float, default=40.0, help="the most seconds for a peer's run")
    parser.add_argument("--output", type=Path, help="the results' folder; by default, benchmarks/results")
    return parser, parser.parse_args()


def matching(pattern):
    return [
        job.name
        for group in GROUPS
        for job in group.jobs
        if fnmatch.fnmatch(group.name, pattern) or fnmatch.fnmatch(job.name, pattern)
    ]


def machine():
    installed = {
        each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else "an unnamed processor"
    hardware = f"{os.cpu_count()} cores of {processor}, {platform.system()} {platform.machine()}"
    return f"{hardware}; Python {platform.python_version()}, {versions}."


def main():
    parser, options = parse()
    if options.list:
        return print(
            "\n".join(f"{group.name}: {' '.join(job.name for job in group.jobs)}" for group in GROUPS)
        )
    for name in options.names + options.skip:
        if not matching(name):
            parser.error(f"no group or job is named {name!r}; see --list")
    patterns = options.names or [group.name for group in GROUPS if group.by_default]
    chosen = {name for each in patterns for name in matching(each)}
    chosen -= {name for each in options.skip for name in matching(each)}
    jobs = [] if options.report else [job for group in GROUPS for job in group.jobs if job.name in chosen]

    # Without cached bytecode, a start-up would mostly time Python's compiler.
    sys.pycache_prefix, sys.dont_write_bytecode = str(datasets.CACHE / "bytecode"), False
    os.environ.update(PYTHONPYCACHEPREFIX=sys.pycache_prefix, PYTHONDONTWRITEBYTECODE="")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children and files are cleaned up

    # A smoke run's times mean nothing, so they are saved only where asked.
    output = options.output or (None if options.smoke else Path(__file__).parent / "results")
    saved = output and output / "results.json"
    records = json.loads(saved.read_text()) if saved and saved.exists() else {}
    records = {name: record for name, record in records.items() if record["smoke"] == options.smoke}
    facts, failed = {"machine": machine(), "smoke": options.smoke}, []
    for job in jobs:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
            stage = Stage(Path(folder), cleanup, options.smoke, options.limit)
            record = records[job.name] = run_job(job, stage, records.get(job.name), options.ours) | facts
        failed += [job.name] * ("seconds" not in record["ours"])
        lines = [" | ".join(report.row(job, record)), *([] if options.ours else report.details(record))]
        print(f"[{time.monotonic() - start:3.0f} s]", "\n        ".join(lines), file=sys.stderr, flush=True)
        if output:
            output.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps(records, indent=1) + "\n")
    print(report.summary(GROUPS, {name: record for name, record in records.items() if name in chosen}))
    if output and records:
        (output / "results.md").write_text(report.markdown(GROUPS, records), encoding="utf-8")
        report.chart(GROUPS, records, output / "results.png")
    if failed:
        sys.exit(f"Schuss failed on: {', '.join(failed)}")


if __name__ == "__main__":
    main()
