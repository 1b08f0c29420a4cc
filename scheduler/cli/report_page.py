"""The month's report as cells of a table, and as a page that needs no script or other file."""

from collections.abc import Callable, Iterable, Sequence
from html import escape

from ..client.connection import Json
from .descriptions import duration

HEADINGS = (
    *("Jobs", "Core-hours", "GPU-hours", "Cost", "Mean wait", "Longest wait"),
    *("CPU used", "Memory used", "GPU busy"),
)
BARS_SHOWN = 20
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
tr > :first-child { text-align: left }
tbody th { font-weight: normal }
.project > * { font-weight: 600 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(24rem, 1fr)); gap: 2rem }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600 }
svg { font-size: 12px }
rect { fill: #2f6fb0 }
"""


def label(row: Json) -> str:
    return row["user"] or f"{row['project']}/"


def _amount(value: float) -> str:
    return f"{value:,.1f}" if value >= 1 else f"{value:.3f}" if value else "0"


def _percent(part: float) -> str:
    return f"{part:.0%}"


def _wait(seconds: float) -> str:
    return duration(seconds) or ""


def cells(row: Json) -> list[str]:
    """One for each of the `HEADINGS`."""
    forms: dict[str, Callable[[float], str]] = {"n_starts": "{:,}".format}
    forms |= dict.fromkeys(("core_hours", "gpu_hours"), _amount) | {"cost": "{:,.2f}".format}
    forms |= dict.fromkeys(("mean_wait", "longest_wait"), _wait)
    forms |= dict.fromkeys(("cpu_efficiency", "memory_efficiency", "gpu_efficiency"), _percent)
    return ["-" if row[name] is None else form(row[name]) for name, form in forms.items()]


def _table(first: str, rows: Iterable[Json], total: Json) -> str:
    def line(name: str, row: Json) -> str:
        kind, indent = "person" if row.get("user") else "project", 0.6 + 1.2 * row.get("depth", 0)
        rest = "".join(f"<td>{cell}</td>" for cell in cells(row))
        heading = f'<th style="padding-left:{indent:g}rem">{escape(name)}</th>'
        return f'<tr class="{kind}">{heading}{rest}</tr>'

    head = "".join(f"<th>{heading}</th>" for heading in (first, *HEADINGS))
    body = "\n".join([*(line(label(row), row) for row in rows), line("All", total)])
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>"


def _figure(title: str, height: int, marks: Iterable[str]) -> str:
    svg = f'<svg viewBox="0 0 480 {height}" role="img" aria-label="{title}">{"".join(marks)}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"


def _bars(title: str, rows: Sequence[Json], name: str, form: Callable[[float], str]) -> str:
    rows = [row for row in rows[:BARS_SHOWN] if row[name] is not None]
    if not (most := max((row[name] for row in rows), default=0)):
        return ""
    scale, marks = 290 / (max(1, most) if form is _percent else most), []
    for place, row in enumerate(rows):
        y, width = 20 * place + 4, scale * row[name]
        marks += [
            f'<text x="114" y="{y + 12}" text-anchor="end">{escape(label(row)[:16])}</text>',
            f'<rect x="120" y="{y}" width="{width:.1f}" height="15"/>',
            f'<text x="{125 + width:.1f}" y="{y + 12}">{form(row[name])}</text>',
        ]
    return _figure(title, 20 * len(rows) + 8, marks)


def _by_day(title: str, days: Sequence[Json], name: str, form: Callable[[float], str]) -> str:
    if not (most := max(day[name] or 0 for day in days)):
        return ""
    step = 420 / len(days)
    marks = [
        f'<text x="54" y="{y}" text-anchor="end">{form(n)}</text>'
        for y, n in ((14, most), (130, 0))
    ]
    for place, day in enumerate(days):
        x, height = 60 + step * place, 120 * (value := day[name] or 0) / most
        size = f'x="{x:.1f}" y="{130 - height:.1f}" width="{step - 2:.1f}" height="{height:.1f}"'
        marks.append(f"<rect {size}><title>{day['day']}: {form(value)}</title></rect>")
        if place % 7 == 0:
            marks.append(f'<text x="{x:.1f}" y="146">{day["day"][5:]}</text>')
    return _figure(title, 152, marks)


def page(report: Json, about: str) -> str:
    title = escape(f"Use of the cluster in {report['month']}{f' ({about})' if about else ''}")
    days, people, total = report["days"], report["people"], report["total"]
    projects = [row for row in report["projects"] if not row["user"]]
    charts = (
        _by_day("Core-hours by day", days, "core_hours", _amount),
        _by_day("Mean wait by day", days, "mean_wait", _wait),
        _bars("Core-hours by project", projects, "core_hours", _amount),
        _bars("Core-hours by person", people, "core_hours", _amount),
        _bars("GPU-hours by person", people, "gpu_hours", _amount),
        _bars("Mean wait by person", people, "mean_wait", _wait),
        _bars("CPU used, of the cores held", people, "cpu_efficiency", _percent),
        _bars("Peak memory, of that asked for", people, "memory_efficiency", _percent),
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<div class="charts">{"".join(charts)}</div>
<h2>Projects</h2>
<p>Each project includes those that are in it.</p>
{_table("Project or person", report["projects"], total)}
<h2>People</h2>
{_table("Person", people, total)}
<p>Days are in UTC. A job that ran again counts each time. Its wait is from when nothing but the
cluster held it back. The last three columns are of jobs that have ended, and that of memory only of
those that asked for some.</p>
</html>
"""
