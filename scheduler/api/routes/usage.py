"""What was used: by user, project and day with its cost, or job by job for `fairq simulate`."""

import csv
import io
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import date, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from ...db.database import Database, Row
from ...db.search import ALL_KEYS, Where, read_jobs
from ...model import DAY_MS
from ...model.projects import lineage, with_descendants
from ...model.records import DayUsage, Traits
from ...model.specs import Name, PastName
from ...model.states import CANCELLED, FINISHED, SUCCESS
from ...runtime.fairness import SERVER, on_behalf_of, paced
from ..http import Call, Query, Response, Routes, streaming

routes = Routes()

EPOCH = date(1970, 1, 1)
DAYS_PER_READ = 16
JOBS_PER_READ = 1_000
_COLUMNS = "traits memory timeout created_at user_name project started_at finished_at"
_STATUS = {SUCCESS: 1, CANCELLED: 5}


class UsageQuery(Query):
    user: PastName | None = None
    project: PastName | None = None
    pool: PastName | None = None
    since: date = EPOCH
    until: date = date.max
    by: list[Literal["month", "day", "user", "project", "pool"]] = []
    roll_up: bool = False
    format: Literal["json", "csv"] = "json"


class UsageView(Struct):
    """What is not in `by` is null."""

    month: str | None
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
async def get_usage(call: Call, query: UsageQuery) -> Response:
    """Yours and your projects', or for an admin everyone's. Running attempts count until now.
    A `project` includes those in it, and with `roll_up` so does each row."""
    by, usage = query.by or ["day", "user", "project"], read_usage(call, query)
    async with streaming.lists:
        table = _totals(
            _rolled_up(call, query, usage) if query.roll_up and "project" in by else usage, by
        )
        if query.format == "csv":
            return await streaming.send_parts(
                call.request, _as_csv(table, "month" in by), "text/csv; charset=utf-8"
            )
        views = ([UsageView(*row) for row in some] async for some in table)
        return await streaming.send_list(call.request, "usage", views, {})


def _scope(call: Call, query: UsageQuery) -> tuple[set[str], set[str]]:
    """The projects whose whole usage the caller sees, and those that were asked for."""
    projects = call.services.driver.view.projects()
    own = projects if call.caller.admin else call.caller.projects
    asked = with_descendants(projects, filter(None, [query.project]))
    return set(with_descendants(projects, own)), set(asked)


def projects_shown(call: Call, query: UsageQuery) -> set[str]:
    """The projects into which usage is rolled up."""
    seen, asked = _scope(call, query)
    return seen & asked if query.project else seen


async def _rolled_up(
    call: Call, query: UsageQuery, usage: AsyncIterator[Sequence[DayUsage]]
) -> AsyncIterator[Sequence[DayUsage]]:
    projects, shown = call.services.driver.view.projects(), projects_shown(call, query)
    async for rows in usage:
        copies = (
            row._replace(project=name)
            for row in rows
            for name in lineage(projects, row.project)
            if name == row.project or name in shown
        )
        yield [row async for row in paced(copies)]


async def read_usage(call: Call, query: UsageQuery) -> AsyncIterator[Sequence[DayUsage]]:
    """Gives the rows of a few days at a time, in the order of the days."""
    driver, caller, database = call.services.driver, call.caller, call.services.database
    first, last = (query.since - EPOCH).days, (query.until - EPOCH).days
    teams, asked = _scope(call, query)
    visible = "(u.user_name = :me OR u.project IN :teams)"
    where = (
        Where()
        .add(visible, me=None if caller.admin else caller.name, teams=[*teams])
        .add("u.user_name = :user", user=query.user)
        .add("u.project IN :projects", projects=[*asked] if query.project else None)
        .add("u.pool = :pool", pool=query.pool)
    )
    # The lock keeps an attempt from being counted both as running and as ended. Days before
    # `open_from` can no longer change, so they are read without it.
    async with driver.turn_lock:
        running = driver.view.running_usage()
        open_from = min([driver.clock() // DAY_MS, *(row.day for row in running)])
        with on_behalf_of(SERVER):  # The driver must not wait behind this user's other reads.
            recent = await where.read(
                database, "daily_usage", first=max(first, open_from), last=last
            )
    [(earliest,)] = await database.read("first_day")
    closed_until = min(last, open_from - 1)
    for day in range(max(first, earliest or open_from), closed_until + 1, DAYS_PER_READ):
        rows = await where.read(
            database, "daily_usage", first=day, last=min(closed_until, day + DAYS_PER_READ - 1)
        )
        yield [DayUsage(*row) for row in rows]
    yield [DayUsage(*row) for row in recent] + [
        row
        for row in running
        if query.user in (None, row.user) and (not query.project or row.project in asked)
        if query.pool in (None, row.pool) and first <= row.day <= last
        if caller.sees(row.user, row.project) or row.project in teams
    ]


async def _totals(
    usage: AsyncIterator[Sequence[DayUsage]], by: Sequence[str]
) -> AsyncIterator[list[Row]]:
    totals: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0] * 4)

    def taken() -> AsyncIterator[list[Row]]:
        rows = ((*key, *totals.pop(key)) for key in sorted(totals))
        return paced(streaming.pieces(rows))

    async for rows in usage:
        async for row in paced(rows):
            day = EPOCH + timedelta(row.day)
            names = row._asdict() | {"day": day, "month": day.isoformat()[:7]}
            key = tuple(names[n] if n in by else None for n in UsageView.__struct_fields__[:5])
            used = (row.core_hours, row.memory_gib_hours, row.gpu_hours, row.cost)
            totals[key] = [total + more for total, more in zip(totals[key], used, strict=True)]
        if "day" in by:  # Days come in order, so the totals of these are complete.
            async for table in taken():
                yield table
    async for table in taken():
        yield table


async def _as_csv(table: AsyncIterator[list[Row]], by_month: bool) -> AsyncIterator[bytes]:
    """No cell can be a formula, since a name cannot begin with = + - or @."""
    first = 0 if by_month else 1  # Scripts may count the columns.
    yield _csv_lines([UsageView.__struct_fields__[first:]])
    async for rows in table:
        yield _csv_lines(
            [f"{c:.9f}" if isinstance(c, float) else c for c in row[first:]] for row in rows
        )


def _csv_lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


class _ExportQuery(Query):
    pool: Name = "default"


@routes.add("GET", "/admin/swf", "admin")
async def export(call: Call, query: _ExportQuery) -> Annotated[Response, "text/plain"]:
    """The jobs that have run in a pool, in Standard Workload Format."""
    name, services = query.pool, call.services
    cores = int(services.driver.view.cores(name))
    parts = (text.encode() async for text in _lines(services.database, name, cores))
    return await streaming.send_parts(call.request, parts, "text/plain; charset=utf-8")


async def _lines(database: Database, pool: str, cores: int) -> AsyncIterator[str]:
    yield f"; Version: 2.2\n; Computer: fairq pool {pool}\n"
    if cores:
        yield f"; MaxProcs: {cores}\n"
    numbers: dict[str, dict[str, int]] = {"User": {}, "Group": {}}
    count = began = previous = 0
    has_run = Where().add(f"j.state IN {FINISHED} AND j.attempts > 0 AND l.pool = :pool", pool=pool)
    unread = ALL_KEYS
    while rows := await read_jobs(database, unread, _COLUMNS, has_run, limit=JOBS_PER_READ):
        lines = []
        for _, state, stored, memory, timeout, created, user, project, started, ended in rows:
            if not count:
                began = previous = created
                lines.append(f"; UnixStartTime: {began // 1000}")
            for kind, name in (("User", user), ("Group", project)):
                if name not in numbers[kind]:
                    numbers[kind][name] = len(numbers[kind]) + 1
                    lines.append(f"; Note: {kind.lower()} {numbers[kind][name]} is {name}")
            count += 1
            previous = max(previous, created)  # The format wants submit times in order.
            traits = msgspec.json.decode(stored, type=Traits)
            ask = traits.ask(pool, memory, timeout)
            width = -(-ask.cpu * traits.nodes // 1000)
            times = ((previous - began) // 1000, max(0, started - previous) // 1000)
            limit = -(-ask.timeout // 1000) if ask.timeout else -1
            ran = (-(-max(1, ended - started) // 1000), width, -1, -1, width, limit, -1)
            who = (_STATUS.get(state, 0), numbers["User"][user], numbers["Group"][project])
            lines.append(" ".join(map(str, (count, *times, *ran, *who, *[-1] * 5))))
        unread = ALL_KEYS[rows[-1].id + 1 :]
        yield "\n".join(lines) + "\n"
