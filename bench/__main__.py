"""Runs the benchmarks, prints a table, and writes it with JSON and a chart."""

import argparse
import json
import os
import platform
import sqlite3
import sys
from pathlib import Path

from tests.support import mariadb

from . import report
from .harness import Harness
from .measurements import MEASUREMENTS


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run, at a tenth of the size")
    parser.add_argument("--runs", type=int, help="3 by default")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument(
        "--shapes", nargs="+", help="of the 200,000 jobs (base, users, ...), or of neighbours"
    )
    parser.add_argument("--peers", type=Path, help="a Python that has bench/peers.txt installed")
    parser.add_argument("--trace", type=Path, help="a cluster's log, for `fairq simulate`")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    options = parser.parse_args()
    options.runs = options.runs or (1 if options.quick else 3)
    if not mariadb.is_installed():
        print("MariaDB is not installed: its figures are left out", file=sys.stderr)
        options.only = [name for name in options.only if "mariadb" not in name]
    for baseline in ("peers", "trace"):
        if not getattr(options, baseline):
            print(f"no --{baseline}: the figures that need it are left out", file=sys.stderr)
    return options


def main():
    options, runs = parse_options(), {}
    with Harness(options) as harness:
        for name in options.only:
            for _ in range(options.runs):
                runs.setdefault(name, []).append(values := MEASUREMENTS[name](harness))
                shown = ", ".join(f"{key} {value:.5g}" for key, value in values.items())
                print(f"{name}: {shown}", file=sys.stderr, flush=True)

    figures = list(report.figures(runs))
    machine = {
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
    }
    results = {"quick": options.quick, "machine": machine, "figures": figures, "runs": runs}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(results, indent=2))
    (options.out / "results.svg").write_text(report.chart(figures), "utf-8")
    print(report.table(figures))
    if options.quick:
        print("Quick mode: smaller than the labels say, and too short to compare with the targets.")


main()
