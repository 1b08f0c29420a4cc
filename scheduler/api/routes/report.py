"""A month's use, waits and efficiency, for each person and project."""

from collections import defaultdict
from collections.abc import Hashable
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta

from ...model import DAY_MS, invalid
from ...model.clock import checked_ms, month_of
from ...model.errors import existing
from ...model.projects import lineage
from ...model.records import DayUsage
from ...model.specs import PastName
from ...model.views import Figures, Report, ReportDay, ReportRow
from ...runtime.fairness import paced
from ..http import Call, Query, Routes, streaming
from .usage import EPOCH, UsageQuery, projects_shown, read_usage

routes = Routes()

_Measure = float | None
_Figures = tuple[int, float, float, float, float, _Measure, _Measure, _Measure, _Measure, _Measure]
_NOTHING = DayUsage(0, "", "", "", 0, 0, 0, 0)


class _ReportQuery(Query):
    month: Annotated[str, Meta(max_length=20)] = "this"
    user: PastName | None = None
    project: PastName | None = None
    pool: PastName | None = None


def _days_of(month: str, now: int) -> range:
    span = month_of(now)
    if month == "last":
        span = month_of(span.start - 1)
    elif month != "this":
        try:
            span = month_of(checked_ms("month", datetime.strptime(f"{month}Z", "%Y-%m%z")))
        except ValueError:
            raise invalid("month", f"write it as 2027-01, this or last, not {month!r}") from None
    return range(span.start // DAY_MS, span.stop // DAY_MS)


@routes.add("GET", "/report", "user")
async def get_report(call: Call, query: _ReportQuery) -> Report:
    """A month's use, waits and efficiency: yours and your projects', or for an admin everyone's.

    `month` is such as `2027-01`, `this` or `last`, in UTC.
    """
    days = _days_of(query.month, call.services.driver.clock())
    first, last = EPOCH + timedelta(days[0]), EPOCH + timedelta(days[-1])
    asked = UsageQuery(query.user, query.project, query.pool, first, last)
    projects, shown = call.services.driver.view.projects(), projects_shown(call, asked)
    if query.project and "~" not in query.project:
        existing(projects.get(query.project), f"project {query.project}")
    total = _NOTHING
    by_day, by_person = (defaultdict[Hashable, DayUsage](lambda: _NOTHING) for _ in range(2))
    # By the path of projects from the top, and the user; or with "" for all that is in the last.
    by_path = defaultdict[tuple[tuple[str, ...], str], DayUsage](lambda: _NOTHING)
    async with streaming.lists:
        async for rows in read_usage(call, asked):
            async for row in paced(rows):
                above = [name for name in lineage(projects, row.project) if name in shown]
                path = tuple(reversed(above)) or (row.project,)
                total = total.plus(row)
                by_day[row.day] = by_day[row.day].plus(row)
                by_person[row.user] = by_person[row.user].plus(row)
                for key in ((path, row.user), *((path[: n + 1], "") for n in range(len(path)))):
                    by_path[key] = by_path[key].plus(row)
    people = [ReportRow(*_figures(sums), None, str(user)) for user, sums in by_person.items()]
    return Report(
        first.isoformat()[:7],
        Figures(*_figures(total)),
        [
            ReportRow(*_figures(sums), path[-1], user or None, len(path) - (not user))
            for (path, user), sums in sorted(by_path.items())
        ],
        sorted(people, key=lambda row: (-row.core_hours, row.user)),
        [ReportDay(*_figures(by_day[d]), day=(EPOCH + timedelta(d)).isoformat()) for d in days],
    )


def _figures(sums: DayUsage) -> _Figures:
    """The fields of `Figures`."""

    def ratio(part: float, whole: float) -> float | None:
        return round(part / whole, 4) if whole else None

    return (
        *(sums.n_starts, sums.core_hours, sums.memory_gib_hours, sums.gpu_hours, sums.cost),
        ratio(sums.wait_hours * 3600, sums.n_starts),
        round(sums.longest_wait_hours * 3600, 3) if sums.n_starts else None,
        ratio(sums.used_core_hours, sums.measured_core_hours),
        ratio(sums.peak_gib_hours, sums.measured_gib_hours),
        ratio(sums.busy_gpu_hours, sums.measured_gpu_hours),
    )
