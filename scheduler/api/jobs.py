"""Reading and cancelling jobs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, ClassVar

import msgspec
from aiohttp import web
from msgspec import Meta

from ..core.explain import is_first, why_waiting
from ..db.database import Row
from ..db.records import read_batch_views
from ..model.clock import format_time
from ..model.errors import invalid, not_found
from ..model.keys import MAX_BATCH_ID, STRIDE, make_key, split_key
from ..model.quantities import cores, parse_cpu, parse_duration
from ..model.requests import CancelJob
from ..model.specs import JobSpec
from ..model.states import CAUSE_TEXTS, FINISHED, STATE_NAMES, UNFINISHED
from ..model.views import AttemptView, BatchView, JobView, Waiting
from .batches import BatchFilter, BatchId, CancelQuery, newest_batches
from .call import Call, Owner, Routes

routes = Routes()

BATCHES_PER_READ = 50
_ALL_STATES = 2 ** len(STATE_NAMES) - 1


async def job_row(call: Call, key: int) -> Row:
    database = call.services.database
    row = await database.read_one("job_page", low=key, high=key + 1, states=_ALL_STATES, limit=1)
    if row is None:
        raise not_found("job {}.{}".format(*split_key(key)))
    return row


def _view(call: Call, owner: Owner, row: Row, reasons: dict[Row, Waiting | None]) -> JobView:
    key, line, state, cause, memory, attempts, name, pool, started, ended, exit_code, error = row
    cluster = call.services.driver.cluster
    alike = (line, state, memory, is_first(cluster, key, line))
    if alike not in reasons:
        reasons[alike] = why_waiting(cluster, key, line, state, memory)
    finished = state in FINISHED
    return JobView(
        batch_id=owner.batch_id,
        job_id=key % STRIDE,
        name=name,
        user=owner.user,
        project=owner.project,
        pool=pool,
        state=STATE_NAMES[state],
        exit_code=exit_code if finished and not cause else None,
        error=("; ".join(filter(None, (CAUSE_TEXTS[cause], error))) or None) if finished else None,
        n_attempts=attempts,
        started_at=format_time(started),
        finished_at=format_time(ended) if finished else None,
        waiting=reasons[alike],
    )


@routes.add("GET", "/batches/{batch}/jobs/{job}", "user")
async def get_job(call: Call) -> JobView:
    database = call.services.database
    owner, key = await call.job()
    row = await job_row(call, key)
    view = _view(call, owner, row, {})
    [(origin, encoded)] = await database.read("job_spec", id=key)
    spec = msgspec.json.decode(encoded, type=JobSpec)
    view.spec = msgspec.structs.asdict(spec) | {
        "rank": key - origin,
        "cpu": cores(parse_cpu(spec.cpu)),
        "memory": row[4] or None,
        "timeout": spec.timeout and parse_duration(spec.timeout) / 1000,
    }
    view.attempts = [
        AttemptView(number, instance, format_time(started), format_time(ended), *outcome)
        for number, instance, started, ended, *outcome in await database.read(
            "attempts_of_job", id=key
        )
    ]
    return view


@routes.add("POST", "/batches/{batch}/jobs/{job}/cancel", "user")
async def cancel_job(call: Call) -> web.Response:
    call.query(CancelQuery)  # A job that is named is cancelled, even if it is always_run.
    _, key = await call.job()
    await job_row(call, key)
    return await call.ask(CancelJob(key))


class _JobQuery(BatchFilter):
    repeated: ClassVar = ("state",)

    batch: BatchId | None = None
    state: list[str] = []
    cursor: Annotated[int, Meta(ge=0, lt=make_key(MAX_BATCH_ID))] = make_key(MAX_BATCH_ID - 1)

    def states(self) -> list[int]:
        names = {name.capitalize() for name in self.state}
        if unknown := names.difference(STATE_NAMES):
            known = ", ".join(dict.fromkeys(STATE_NAMES))
            raise invalid("state", f"expected one of {known}, not {min(unknown)[:40]!r}")
        states = UNFINISHED if self.unfinished else range(len(STATE_NAMES))
        return [state for state in states if not names or STATE_NAMES[state] in names]


async def _batches(call: Call, query: _JobQuery) -> AsyncIterator[BatchView]:
    if query.batch is not None:
        owner = await call.visible_batch(query.batch)
        if query.user in (None, owner.user):
            yield (await read_batch_views(call.services.database, [query.batch]))[0]
        return
    before = query.cursor // STRIDE + 1
    while batches := await newest_batches(call, query, before, BATCHES_PER_READ):
        for batch in batches:
            yield batch
        before = batches[-1].id


@routes.add("GET", "/jobs", "user")
async def list_jobs(call: Call) -> dict[str, Any]:
    """Newest batch first, then by job id. The cursor is the key of the next job."""
    query = call.query(_JobQuery)
    states = query.states()
    jobs: list[JobView] = []
    reasons: dict[Row, Waiting | None] = {}
    async for batch in _batches(call, query):
        if not any(batch.counts[STATE_NAMES[state]] for state in states):
            continue
        rows = await call.services.database.read(
            "job_page",
            low=query.cursor if query.cursor // STRIDE == batch.id else make_key(batch.id),
            high=make_key(batch.id + 1),
            states=sum(1 << state for state in states),
            limit=query.limit + 1 - len(jobs),
        )
        owner = Owner(batch.id, batch.user, batch.project)
        jobs += [_view(call, owner, row, reasons) for row in rows]
        if len(jobs) > query.limit:
            following = jobs.pop()
            return {"jobs": jobs, "next_cursor": str(make_key(batch.id, following.job_id))}
    return {"jobs": jobs, "next_cursor": None}
