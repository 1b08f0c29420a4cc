"""From the values of several runs to figures, a table and a chart."""

import statistics
from html import escape

from .targets import TARGETS


def figures(runs):
    """`runs` has, for each measurement, the values of each of its runs."""
    for target in TARGETS:
        made = runs.get(target.measurement, [{}])
        named = isinstance(target.baseline, str)
        if target.value not in made[0] or (named and target.baseline not in made[0]):
            continue
        value = statistics.median(run[target.value] for run in made)
        baseline = statistics.median(
            run[target.baseline] if named else target.baseline for run in made
        )
        ratio = value / baseline
        margin = ratio / target.at_least if target.at_least else target.at_most / max(ratio, 1e-4)
        yield {
            "work": target.work,
            "value": value,
            "unit": target.unit,
            "against": target.against,
            "baseline": baseline,
            "ratio": ratio,
            "target": f"≥ {target.at_least}" if target.at_least else f"≤ {target.at_most}",
            "margin": margin,
            "met": margin >= 1,
        }


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows):
    cells = [("Work", "fairq", "Baseline", "Ratio", "Target", "Met"), ("---",) * 6] + [
        (
            row["work"],
            f"{_number(row['value'])} {row['unit']}",
            f"{row['against']}: {_number(row['baseline'])}",
            f"{row['ratio']:.3g}",
            row["target"],
            "yes" if row["met"] else "**no**",
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def chart(rows):
    """An SVG with a bar for each figure: how far it is past its target, or short of it."""
    left, unit, pitch, longest = 520, 80, 20, 4
    height = pitch * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left + unit}" y="14" text-anchor="middle">the target</text>',
    ]
    for number, row in enumerate(rows, start=1):
        top, width = number * pitch, min(row["margin"], longest) * unit
        end = left + max(width, unit) + 6
        label = escape(f"{row['work'].replace('`', '')}, against {row['against']}")
        colour = "#2a7ab0" if row["met"] else "#d1603d"
        parts += [
            f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{top + 2}" width="{width:.0f}" height="14" fill="{colour}"/>',
            f'<text x="{end:.0f}" y="{top + 13}">{row["margin"]:.2f}x</text>',
        ]
    parts.append(f'<path d="M{left + unit} 18V{height - 14}" stroke="black"/></svg>')
    return "\n".join(parts) + "\n"
