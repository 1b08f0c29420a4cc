"""Writes the manual's tables and chart from the published figures: `make docs`."""

import json
import math
import re
from itertools import groupby
from pathlib import Path
from statistics import median

from . import report
from .short_jobs import BUSY_SLOTS, LENGTHS
from .targets import PEER_NAMES

PUBLISHED = Path(__file__).parent / "figures.json"
DOCS = Path(__file__).parents[1] / "docs"
BETWEEN_MARKS = re.compile(r"(?s)(?<=<!-- `make docs` writes this. -->\n).*(?=<!-- End. -->)")

# By measurement, value and baseline.
HEADLINES = [
    ("short", "fairq", "xargs"),
    ("short", "fairq", "work_queue"),
    ("two-slots", "fairq", "xargs"),
    ("sleep", "fairq", "xargs"),
    ("sleep", "slow_syncs", "xargs"),
    ("executor", "fairq_submit", "dask_submit"),
    ("executor", "fairq_trip", "dask_trip"),
    ("with-files", "output", "plain"),
    ("with-files", "workdir", "plain"),
    ("released-sqlite", "short", "released"),
    ("released-mariadb", "short", "released"),
]
COLOURS = {
    "fairq": "#0072b2",
    "xargs": "#555555",
    "work_queue": "#d55e00",
    "hyperqueue": "#009e73",
    "dask": "#cc79a7",
}
# The edges of the chart's plot.
LEFT, RIGHT, TOP, BOTTOM = 60, 600, 44, 324


def chart(runs):
    """A line for each scheduler: how busy its slots stay, against the length of a job."""

    def x(ms):
        return round(LEFT + (RIGHT - LEFT) * math.log(ms, LENGTHS[-1]))

    def y(part):
        return round(BOTTOM - (BOTTOM - TOP) * part)

    def text(at_x, at_y, words, more=""):
        return f'<text x="{at_x}" y="{at_y}" {more}>{words}</text>'

    title = f"How busy {BUSY_SLOTS} slots stay, by the length of a job"
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="740" height="360" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 24, title, 'font-weight="bold"'),
    ]
    for part in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path d="M{LEFT} {y(part)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(part) + 4, f"{part:.0%}", 'text-anchor="end"'))
    parts += [text(x(ms), BOTTOM + 20, f"{ms:,} ms", 'text-anchor="middle"') for ms in LENGTHS]
    for row, (name, colour) in reversed(list(enumerate(COLOURS.items()))):
        busy = {ms: median(run[f"{name}_{ms}"] for run in runs) for ms in LENGTHS}
        points = " ".join(f"{x(ms)},{y(part)}" for ms, part in busy.items())
        style = f'fill="none" stroke="{colour}" stroke-width="2"'
        style += ' stroke-dasharray="5 4"' * (name == "xargs")
        parts.append(f'<polyline points="{points}" {style}/>')
        parts.append(f'<path d="M{RIGHT + 14} {TOP + 22 * row}h22" {style}/>')
        parts.append(text(RIGHT + 42, TOP + 22 * row + 4, PEER_NAMES.get(name, name)))
    return "\n".join([*parts, "</svg>\n"])


def _says_something(figure):
    """One that only keeps within a fixed limit does not. The benchmark still prints it."""
    return isinstance(figure.target.baseline, str) or not figure.is_met


def _every_figure(results):
    def source_of(figure):
        return results[figure.target.measurement]["machine"]

    shown = filter(_says_something, report.figures(results))
    by_machine = groupby(sorted(shown, key=source_of), source_of)
    return "".join(f"\nOn {machine}:\n\n{report.table(found)}\n" for machine, found in by_machine)


def pages():
    """Each file, with what it should hold."""
    results = json.loads(PUBLISHED.read_text())
    found = {
        (f.target.measurement, f.target.value, f.target.baseline): f
        for f in report.figures(results)
    }
    headlines = [found[key] for key in HEADLINES]
    yield DOCS / "performance.svg", chart(results["busy"]["runs"])
    for name, text in (
        ("performance.md", f"\n{report.table(headlines)}\n"),
        ("reference/benchmarks.md", _every_figure(results)),
    ):
        before, after = BETWEEN_MARKS.split((DOCS / name).read_text())
        yield DOCS / name, before + text + after


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
