"""Reading and cancelling jobs."""

from collections.abc import AsyncIterator, Container, Iterable
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta

from ...db.database import Row
from ...db.records import attempt_view, read_traits
from ...db.search import ALL_STATES, JobSearch, Where, attribute_of, read_job
from ...driver.inquiries import Findings, Inquiry
from ...model import STRIDE, format_time, not_found, split_key
from ...model.attributes import decode_attributes
from ...model.records import Job
from ...model.requests import CancelJob
from ...model.specs import ROW, BatchId, Group, JobSpec
from ...model.states import (
    CAUSE_TEXTS,
    FINISHED,
    RUNNING,
    STATE_NAMES,
    UNFINISHED,
    UNRELEASED,
    WAITING,
    name_counts,
)
from ...model.views import JobState, JobView, NodeView
from ..http import Call, Owner, Query, Response, Routes, Seconds, select_fields, streaming
from .batches import CancelQuery
from .job_usage import usage_by_job
from .listing import ListQuery, Page

routes = Routes()

# Up to this many bytes, a job's attributes are read with its row.
SMALL_ATTRIBUTES = 1_024
# The most nodes that a gang's view lists, over its latest attempts.
NODES_SHOWN = 4_096
_EXITED = (
    f"j.state IN {FINISHED} AND j.cause = 0 AND :exit_code = "
    "(SELECT exit_code FROM attempts WHERE job = j.id AND number = j.attempts)"
)
_WITH_ERROR = (
    f"j.state IN {FINISHED} AND (j.cause % {UNRELEASED} IN :causes OR j.cause = 0 AND 1 = "
    "(SELECT INSTR(error, :error) FROM attempts WHERE job = j.id AND number = j.attempts))"
)


async def job_row(call: Call, key: int, attributes_up_to: int = 0) -> Row:
    if row := await read_job(call.services.database, key, attributes_up_to):
        return row
    raise not_found("job {}.{}".format(*split_key(key)))


def jobs_in(states: Container[int], rows: Iterable[Row]) -> list[Job]:
    """The rows in these states, with only the fields that an inquiry needs."""
    return [
        Job(r.id, r.line, r.state, 0, r.memory, r.timeout, None) for r in rows if r.state in states
    ]


def _inquiry(rows: list[Row], explained: bool = True) -> Inquiry:
    running = [row.id for row in rows if row.state == RUNNING]
    return Inquiry(job_reasons=jobs_in(WAITING, rows) if explained else [], stopping=running)


def _view(owner: Owner, row: Row, found: Findings) -> JobView:
    finished, errors = row.state in FINISHED, (CAUSE_TEXTS[row.cause % UNRELEASED], row.error)
    return JobView(
        batch_id=owner.batch_id,
        job_id=row.id % STRIDE,
        name=row.name,
        user=owner.user,
        project=owner.project,
        pool=row.pool,
        group=row.group_path,
        attributes=decode_attributes(row.attributes),
        state=STATE_NAMES[row.state],
        exit_code=row.exit_code if finished and not row.cause else None,
        error=("; ".join(filter(None, errors)) or None) if finished else None,
        n_attempts=row.attempts,
        started_at=format_time(row.started_at),
        finished_at=format_time(row.finished_at) if finished else None,
        waiting=found.job_reasons.get(row.id),
        stopping=row.id in found.stopping,
    )


class _WaitQuery(Query, forbid_unknown_fields=False):
    wait_for_start: Seconds = 0


def _has_begun(row: Row) -> bool:
    return bool(row.attempts or row.state in FINISHED)


@routes.add("GET", "/batches/{batch}/jobs/{job}", "user", for_any_server=True)
async def get_job(call: Call, query: _WaitQuery) -> JobView:
    """A job, with its spec, its attempts, why it waits, and when it may start and end.

    `wait_for_start` holds the answer until it has started, or that many seconds are up.
    """
    database = call.services.database
    owner, key = await call.job()
    read = partial(job_row, call, key, attributes_up_to=2**30)
    if not _has_begun(row := await read()) and query.wait_for_start:
        with call.services.driver.changed_jobs.watch(key) as watch:
            row = await call.hold(watch, read, _has_begun, query.wait_for_start)
    inquiry = _inquiry([row])
    inquiry.estimates = jobs_in(UNFINISHED, [row])
    found = await call.services.inquire(inquiry)
    view = _view(owner, row, found)
    view.estimated_start, view.estimated_end = map(
        format_time, found.estimates.get(key, (None, None))
    )
    [(origin, encoded)] = await database.read("job_spec", id=key)
    spec = msgspec.json.decode(encoded, type=JobSpec)
    usage = view.usage = (await usage_by_job(call, [key]))[key]
    [(pool, traits)] = (await read_traits(database, [row.line])).values()
    # An update, or a list, may have given it other values than it came with.
    asked = {
        "cpu": usage.cpu,
        "memory": usage.memory,
        "timeout": usage.timeout,
        "gpus": traits.gpus,
    }
    place = {"rank": spec.first_rank + key - origin, "pool": pool}
    view.spec = msgspec.structs.asdict(spec) | asked | place
    if not spec.hail:
        del view.spec["hail"]
    view.attempts = list(map(attempt_view, await database.read("attempts_of_job", id=key)))
    if traits.nodes > 1:
        after = max(0, len(view.attempts) - max(1, NODES_SHOWN // traits.nodes))
        for m in await database.read("members_of_job", id=key, after=after):
            if m.attempt <= len(view.attempts):  # It has not started since those were read.
                ending = (format_time(m.finished_at), m.reason, m.exit_code, m.error)
                node = NodeView(m.node, m.instance, m.address, *ending)
                view.attempts[m.attempt - 1].nodes.append(node)
    return view


@routes.add("POST", "/batches/{batch}/jobs/{job}/cancel", "user")
async def cancel_job(call: Call, query: CancelQuery) -> Annotated[Response, JobState]:
    """Cancel one job, even if it is always_run."""
    owner, key = await call.job()
    await job_row(call, key)
    return await call.ask(CancelJob(key), owner.batch_id)


class _JobQuery(ListQuery):
    batch: Annotated[list[BatchId], Meta(max_length=100)] = []
    job: Annotated[list[Annotated[int, Meta(ge=1, lt=STRIDE)]], Meta(max_length=1000)] = []
    group: Group | None = None
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    error: Annotated[str, Meta(min_length=1, max_length=1000)] | None = None
    usage: bool = False

    def search(self, scope: Where) -> JobSearch:
        names = self.state_names(STATE_NAMES)
        states = UNFINISHED if self.unfinished else ALL_STATES
        causes = [n for n, text in enumerate(CAUSE_TEXTS) if text and text == self.error]
        beneath = "(HEX(l.group_path) = HEX(:group) OR INSTR(l.group_path, :beneath) = 1)"
        return JobSearch(
            batches=(scope + self.owners()).add("b.id IN :batches", batches=self.batch),
            lines=Where()
            .add("l.pool = :pool", pool=self.pool)
            .add(beneath, group=self.group, beneath=f"{self.group}/"),
            jobs=self.named("o.name", attribute_of("o", ROW))
            .add(f"j.id % {STRIDE} IN :jobs", jobs=self.job)
            .add(_WITH_ERROR, error=self.error, causes=causes or [-1])
            .add(_EXITED, exit_code=self.exit_code)
            .add_attributes("o", self.attributes),
            states=[state for state in states if not names or STATE_NAMES[state] in names],
        )


class JobPage(Page):
    jobs: list[JobView]


@routes.add("GET", "/jobs", "user", for_any_server=True)
async def list_jobs(call: Call, query: _JobQuery) -> Annotated[Response, JobPage]:
    """Your jobs, or those that the filters ask for: newest batch first, then by job id."""
    for batch_id in query.batch:
        await call.owner_of(batch_id)
    database, scope = call.services.database, query.scope(call, names_batches=bool(query.batch))
    search = query.search(scope)
    search.attributes_up_to = SMALL_ATTRIBUTES if query.gives(JobView, "attributes") else 0
    async with streaming.lists:
        found = await search.page(database, query.cursor, query.skip, query.limit + 1)
        rest: dict[str, object] = {
            "next_cursor": next((str(row.id) for _, row in found[query.limit :]), None)
        }
        if query.totals:
            counts = await search.counts(database)
            counts = [count if state in search.states else 0 for state, count in enumerate(counts)]
            everything = await JobSearch(scope, Where(), Where(), ALL_STATES).counts(database)
            rest |= {
                "total": sum(counts),
                "counts": name_counts(counts),
                "total_unfiltered": sum(everything),
            }
        jobs = [(Owner(*batch[:3]), row) for batch, row in found[: query.limit]]
        return await streaming.send_list(call.request, "jobs", _in_pieces(call, query, jobs), rest)


async def _in_pieces(
    call: Call, query: _JobQuery, jobs: list[tuple[Owner, Row]]
) -> AsyncIterator[list[JobView]]:
    """Large attributes are read only as they are sent, and once for an array."""
    has_attributes, large = query.gives(JobView, "attributes"), dict[int, dict[str, str]]()
    for piece in streaming.pieces(jobs, lambda job: job[1].size if has_attributes else 0):
        origins = {row.origin for _, row in piece if has_attributes and row.size > SMALL_ATTRIBUTES}
        large = {origin: large[origin] for origin in origins & large.keys()}
        if unread := list(origins - large.keys()):
            rows = await call.services.database.read("attributes_of_jobs", ids=unread)
            large |= {origin: decode_attributes(stored) for origin, stored in rows}
        inquiry = _inquiry([row for _, row in piece], explained=query.gives(JobView, "waiting"))
        found = await call.services.inquire(inquiry)
        views = [_view(owner, row, found) for owner, row in piece]
        if large:
            for view, (_, row) in zip(views, piece, strict=True):
                view.attributes = large.get(row.origin, view.attributes)
        if query.usage:
            used = await usage_by_job(call, (row.id for _, row in piece))
            for view, (_, row) in zip(views, piece, strict=True):
                view.usage = used.get(row.id, view.usage)
        yield select_fields(views, JobView, query.fields)
