"""What was used and what it cost, by user, project and day."""

import csv
import io
from collections import defaultdict
from datetime import date, timedelta
from typing import Literal

from aiohttp import web
from msgspec import Struct

from ...model.records import DayUsage
from ...model.specs import Name
from ..http import Call, Query, Response, Routes

routes = Routes()

EPOCH = date(1970, 1, 1)


class _UsageQuery(Query):
    user: Name | None = None
    project: Name | None = None
    pool: Name | None = None
    since: date = EPOCH
    until: date = date.max
    by: list[Literal["day", "user", "project", "pool"]] = []
    format: Literal["json", "csv"] = "json"


class UsageView(Struct):
    """What is not in `by` is null."""

    day: date | None
    user: str | None
    project: str | None
    pool: str | None
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cost: float


class UsageReport(Struct):
    usage: list[UsageView]


@routes.add("GET", "/usage", "user", gives=UsageReport, also_gives=("text/csv",))
async def get_usage(call: Call, query: _UsageQuery) -> UsageReport | Response:
    """Yours and your projects', or for an admin everyone's. Running attempts count until now."""
    driver, by = call.services.driver, query.by or ["day", "user", "project"]
    first, last = (query.since - EPOCH).days, (query.until - EPOCH).days
    async with driver.turn_lock:  # So that no attempt is counted both as ended and as running.
        stored = await call.services.database.read("daily_usage", first=first, last=last)
        rows = [DayUsage(*row) for row in stored] + driver.view.running_usage()

    totals: defaultdict[tuple[object, ...], list[float]] = defaultdict(lambda: [0.0] * 4)
    for row in rows:
        asked = query.user in (None, row.user) and query.project in (None, row.project)
        asked &= query.pool in (None, row.pool) and first <= row.day <= last
        if asked and call.caller.sees(row.user, row.project):
            names = row._asdict() | {"day": EPOCH + timedelta(row.day)}
            key = tuple(
                names[name] if name in by else None for name in UsageView.__struct_fields__[:4]
            )
            used = (row.core_hours, row.memory_gib_hours, row.gpu_hours, row.cost)
            totals[key] = [total + more for total, more in zip(totals[key], used, strict=True)]
    table = [(*key, *totals[key]) for key in sorted(totals)]
    if query.format == "csv":
        return web.Response(text=_as_csv(table), content_type="text/csv")
    return UsageReport([UsageView(*row) for row in table])  # type: ignore[arg-type]


def _as_csv(table: list[tuple[object, ...]]) -> str:
    """No cell can be a formula, since a name cannot begin with = + - or @."""
    text = io.StringIO()
    rows = ([f"{cell:.9f}" if isinstance(cell, float) else cell for cell in row] for row in table)
    csv.writer(text).writerows([UsageView.__struct_fields__, *rows])
    return text.getvalue()
