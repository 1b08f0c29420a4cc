"""From the values of several runs to figures, and a table of them."""

from statistics import median
from typing import NamedTuple

from docs.reference import generate

from .targets import TARGETS, Target


class Figure(NamedTuple):
    """`value` and `baseline` are medians. `ratios` has one for each run."""

    target: Target
    value: float
    baseline: float
    ratios: list[float]

    @property
    def ratio(self):
        return median(self.ratios)

    @property
    def is_met(self):
        if self.target.at_least:
            return self.ratio >= self.target.at_least
        return self.ratio <= self.target.at_most


def figures(results):
    """`results` has the `runs` of each measurement. A target that they lack is left out."""
    for target in TARGETS:
        runs = results.get(target.measurement, {}).get("runs", [{}])
        is_measured = isinstance(target.baseline, str)
        if target.value not in runs[0] or (is_measured and target.baseline not in runs[0]):
            continue
        values = [run[target.value] for run in runs]
        baselines = [run[target.baseline] if is_measured else target.baseline for run in runs]
        ratios = [value / baseline for value, baseline in zip(values, baselines, strict=True)]
        yield Figure(target, median(values), median(baselines), ratios)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(figure):
    target, ratios = figure.target, figure.ratios
    spread = f"{min(ratios):.3g} to {max(ratios):.3g}" if len(ratios) > 1 else "one run"
    return (
        target.work,
        f"{number(figure.value)} {target.unit}",
        f"{target.against}: {number(figure.baseline)}",
        f"{figure.ratio:.3g} ({spread})",
        f"≥ {target.at_least}" if target.at_least else f"≤ {target.at_most}",
        "yes" if figure.is_met else "**no**",
    )


def table(figures):
    headings = ("Work", "fairq", "Baseline", "Ratio", "Target", "Met")
    return generate.table(headings, map(_cells, figures))
