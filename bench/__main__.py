"""Runs the benchmarks, prints a table, and saves the values as JSON."""

import argparse
import json
import os
import platform
import re
import sqlite3
import sys
from pathlib import Path

from tests.support import mariadb

from . import report
from .harness import Harness
from .measurements import MEASUREMENTS
from .pages import PUBLISHED


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run, at a tenth of the size")
    parser.add_argument("--runs", type=int, help="5 by default")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument(
        "--shapes", nargs="+", help="of the 200,000 jobs (base, users, ...), or of neighbours"
    )
    parser.add_argument("--peers", action="store_true", help="also run what `make peers` installs")
    parser.add_argument("--trace", type=Path, help="a cluster's log, for `fairq simulate`")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    parser.add_argument("--publish", action="store_true", help="replace the manual's figures")
    options = parser.parse_args()
    if options.publish and (options.quick or options.shapes):
        parser.error("--publish is for whole measurements, at their full size")
    options.runs = options.runs or (1 if options.quick else 5)
    if not mariadb.is_installed():
        print("MariaDB is not installed: its figures are left out", file=sys.stderr)
        options.only = [name for name in options.only if "mariadb" not in name]
    for baseline in ("peers", "trace"):
        if not getattr(options, baseline):
            print(f"no --{baseline}: the figures that need it are left out", file=sys.stderr)
    return options


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}, "
        f"with Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}"
    )


def save(results, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def main():
    options, results = parse_options(), {}
    with Harness(options) as harness:
        for name in options.only:
            runs = []
            for _ in range(options.runs):
                values = MEASUREMENTS[name](harness)
                runs.append({key: float(f"{value:.5g}") for key, value in values.items()})
                print(f"{name}: {runs[-1]}", file=sys.stderr, flush=True)
            results[name] = {"machine": machine(), "runs": runs}
            # After each, so that a failure in a later one loses nothing.
            save(results, options.out / "results.json")
            if options.publish and runs[0]:
                save(json.loads(PUBLISHED.read_text()) | {name: results[name]}, PUBLISHED)
    print(report.table(report.figures(results)), end="")
    if options.quick:
        print("Quick mode: smaller than the labels say, and too short to compare with the targets.")


main()
