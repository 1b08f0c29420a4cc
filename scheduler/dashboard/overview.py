"""What the dashboard draws: pools over time, a batch's failures, and its attempts."""

import math
from collections import defaultdict
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ..api.http import Call, Query, Routes
from ..core.accounting.trends import IDLE, SPANS, Trend
from ..db.search import NAME_COLUMNS, name_of, read_jobs
from ..model import STRIDE, format_time, make_key
from ..model.states import CAUSE_TEXTS, FAILURES, STATE_NAMES, UNRELEASED, count_in

routes = Routes()

USERS_DRAWN = 5
FAILURES_READ = 10_000
KINDS_SHOWN = 50
EXAMPLES = 5
OUT_OF_MEMORY = "out of memory"


class _OverviewQuery(Query):
    span: Literal["10m", "2h", "24h"] = "10m"
    user: Annotated[str, Meta(max_length=64)] | None = None


class UserNow(Struct):
    user: str
    running_cores: float
    ready_cores: float
    fair_cores: float


class UserSeries(Struct):
    user: str
    running_cores: list[float]
    fair_cores: list[float]


class PoolOverview(Struct):
    """Its lists have a mean for each of `times`, which are in seconds since the epoch. Those are
    about `step` apart, but there are none for when no server ran."""

    pool: str
    users: list[UserNow]
    times: list[int]
    cores: list[float]
    running_cores: list[float]
    ready_jobs: list[int]
    jobs_per_second: list[float]
    series: list[UserSeries]
    step: int
    cores_now: float
    trouble: str | None = None
    notices: list[str] = []


class Overview(Struct):
    pools: list[PoolOverview]


@routes.add("GET", "/overview", "user")
async def overview(call: Call, query: _OverviewQuery) -> Overview:
    """Each pool now and over time, with the series of its busiest users, or of one `user`."""
    trends, drawn = await call.services.leading.trends.current(), call.services.overviews
    for gone in [kept for kept in drawn if kept[0] not in trends]:
        del drawn[gone]
    pools, view = [], call.services.driver.view
    troubles, open_pools = view.troubles(call.caller.name), view.pools_open_to(call.caller.name)
    for name, trend in sorted(trends.items()):
        assert trend.latest
        key, at = (name, query.span), trend.latest.at
        if query.user or key not in drawn or drawn[key][0] != at:
            drawn[key] = (0 if query.user else at), _draw(name, trend, query.span, query.user)
        notices = view.notices(name) if name in open_pools else []
        pools.append(replace(drawn[key][1], trouble=troubles.get(name), notices=notices))
    return Overview(pools)


def _draw(pool: str, trend: Trend, span: str, user: str | None) -> PoolOverview:
    assert trend.latest
    points, now = list(trend.points[span]), trend.latest.users
    weights: defaultdict[str, float] = defaultdict(float)
    for point in points[:: -max(1, len(points) // 20)]:
        for name, held in point.users.items():
            weights[name] += held.running + held.fair
    # The users who are busiest now come first, and then those who were busiest over the span.
    busiest = dict.fromkeys([*now, *sorted(weights, key=lambda name: -weights[name])])
    names = [user] if user else sorted([*busiest][:USERS_DRAWN])
    held_by = {name: [point.users.get(name, IDLE) for point in points] for name in names}
    return PoolOverview(
        pool,
        [UserNow(name, *held) for name, held in now.items()],
        [point.at // 1000 for point in points],
        [point.cores for point in points],
        [point.running_cores for point in points],
        [math.ceil(point.ready_jobs) for point in points],
        [point.jobs_per_second for point in points],
        [
            UserSeries(n, [h.running for h in held], [h.fair for h in held])
            for n, held in held_by.items()
        ],
        SPANS[span] // 1000,
        trend.latest.cores,
    )


class FailureKind(Struct):
    """`jobs` are the ids of the first few, and `names` theirs."""

    state: str
    exit_code: int | None
    error: str | None
    count: int
    jobs: list[int]
    names: list[str | None] = []


class Failures(Struct):
    """`unread` is how many failed jobs are in none of the kinds."""

    failures: list[FailureKind]
    unread: int


@routes.add("GET", "/batches/{batch}/failures", "user")
async def failures(call: Call) -> Failures:
    """Its Failed and Error jobs, gathered by exit code and error, the commonest first.

    It reads up to 10,000.
    """
    database, batch_id = call.services.database, (await call.batch()).batch_id
    counted = await database.read("line_counts", batch=batch_id)
    failed = {line: count_in(FAILURES, counts) for line, *counts in counted}
    lines = [line for line, count in failed.items() if count]
    kinds: defaultdict[tuple[int, int | None, str | None], list[int]] = defaultdict(list)
    rows = await database.read("failed_jobs", ids=lines, limit=FAILURES_READ) if lines else ()
    for key, state, cause, exit_code, error in rows:
        error = CAUSE_TEXTS[cause % UNRELEASED] or error
        if error and error.startswith(OUT_OF_MEMORY):  # The rest has each job's own peak.
            error = OUT_OF_MEMORY
        kinds[state, exit_code, error].append(key % STRIDE)
    commonest = sorted(kinds.items(), key=lambda kind: -len(kind[1]))[:KINDS_SHOWN]
    shown = [
        FailureKind(STATE_NAMES[state], exit_code, error, len(jobs), sorted(jobs)[:EXAMPLES])
        for (state, exit_code, error), jobs in commonest
    ]
    keys = [make_key(batch_id, job) for kind in shown for job in kind.jobs]
    examples = await read_jobs(database, keys, NAME_COLUMNS, up_to=8_192)
    names = {row.id % STRIDE: name_of(row) for row in examples}
    for kind in shown:
        kind.names = [*map(names.get, kind.jobs)]
    return Failures(shown, max(0, sum(failed.values()) - sum(kind.count for kind in shown)))


class _AttemptsQuery(Query):
    job: Annotated[list[Annotated[int, Meta(ge=1, lt=STRIDE)]], Meta(max_length=100)] = []


class AttemptSpan(Struct):
    job_id: int
    attempt: int
    instance: str
    started_at: str | None
    finished_at: str | None
    reason: str | None
    exit_code: int | None


class Timeline(Struct):
    attempts: list[AttemptSpan]


@routes.add("GET", "/batches/{batch}/attempts", "user")
async def timeline(call: Call, query: _AttemptsQuery) -> Timeline:
    """When the attempts of up to 100 of its jobs ran."""
    batch_id = (await call.batch()).batch_id
    rows = await call.services.database.read(
        "attempts_of_jobs", ids=[make_key(batch_id, j) for j in query.job]
    )
    spans = [
        AttemptSpan(key % STRIDE, number, where, format_time(began), format_time(ended), *how)
        for key, number, where, began, ended, *how in rows
    ]
    return Timeline(spans)
