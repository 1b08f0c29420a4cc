"""Writes the manual's tables and chart from the published figures: `make docs`."""

import json
import re
from html import escape
from itertools import groupby
from pathlib import Path

from . import report

PUBLISHED = Path(__file__).parent / "figures.json"
DOCS = Path(__file__).parents[1] / "docs"
BETWEEN_MARKS = re.compile(r"(?s)(?<=<!-- `make docs` writes this. -->\n).*(?=<!-- End. -->)")

# By measurement, value and baseline.
HEADLINES = [
    ("short", "fairq", "xargs"),
    ("short", "fairq", "hyperqueue"),
    ("chain", "fairq", "hyperqueue"),
    ("slurm-array", "fairq", "slurm"),
    ("sandbox", "fairq", "xargs"),
    ("sqlite", "base", "bare"),
    ("queue", "long_rate", "short_rate"),
    ("queue", "long_memory", 1024),
    ("light", "submitting", "idle"),
    ("failover-mariadb", "crash", 10),
]
LONGEST_BAR, ROW_HEIGHT = 480, 62


def chart(figures):
    """Two bars for each figure, on a scale of its own: fairq's, and the baseline's."""
    height = ROW_HEIGHT * len(figures) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for row, (target, value, baseline, _) in enumerate(figures):
        top, better = row * ROW_HEIGHT, "more" if target.at_least else "less"
        parts.append(
            f'<text x="10" y="{top + 20}" font-weight="bold">{escape(target.work.replace("`", ""))}'
            f'<tspan dx="8" font-weight="normal" fill="#555">{better} is better</tspan></text>'
        )
        bars = (("fairq", value, "#2a7ab0", 26), (target.against, baseline, "#b0b0b0", 43))
        for name, amount, colour, down in bars:
            width = max(1, round(LONGEST_BAR * amount / max(value, baseline)))
            label = escape(f"{name}: {report.number(amount)} {target.unit}")
            parts += [
                f'<rect x="10" y="{top + down}" width="{width}" height="15" fill="{colour}"/>',
                f'<text x="{width + 16}" y="{top + down + 12}">{label}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])


def _every_figure(results):
    def source_of(figure):
        return results[figure.target.measurement]["machine"]

    by_machine = groupby(sorted(report.figures(results), key=source_of), source_of)
    return "".join(f"\nOn {machine}:\n\n{report.table(found)}\n" for machine, found in by_machine)


def pages():
    """Each file, with what it should hold."""
    results = json.loads(PUBLISHED.read_text())
    found = {
        (f.target.measurement, f.target.value, f.target.baseline): f
        for f in report.figures(results)
    }
    headlines = [found[key] for key in HEADLINES]
    yield DOCS / "performance.svg", chart(headlines)
    for name, text in (
        ("performance.md", f"\n{report.table(headlines)}\n"),
        ("reference/benchmarks.md", _every_figure(results)),
    ):
        before, after = BETWEEN_MARKS.split((DOCS / name).read_text())
        yield DOCS / name, before + text + after


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
