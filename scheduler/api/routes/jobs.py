"""Jobs: how they stand, what they ask for and have used, and cancelling one."""

from collections.abc import AsyncIterator, Container, Iterable, Sequence
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...db.database import Row
from ...db.records import attempt_view, read_traits
from ...db.search import ALL_STATES, LISTED, JobSearch, Where, attribute_of, read_job, read_jobs
from ...driver.seals import with_names_only
from ...driver.view import Findings, Inquiry
from ...model import STRIDE, format_time, split_key
from ...model.attributes import decode_attributes
from ...model.details import Details, GpuUse
from ...model.errors import existing
from ...model.quantities import cores
from ...model.records import Ask, Job, Traits
from ...model.requests import CancelJob
from ...model.specs import ROW, BatchId, Group, JobSpec
from ...model.states import (
    CAUSE_TEXTS,
    FINISHED,
    RUNNING,
    STATE_NAMES,
    SUCCESS,
    UNFINISHED,
    UNRELEASED,
    WAITING,
    name_counts,
)
from ...model.views import JobState, JobUsage, JobView, NodeView, StepUsage
from ...text.advice import advice_for
from ..http import Call, Owner, Query, Response, Routes, Seconds, select_fields, streaming
from ..intake.earlier import count_jobs, key_spans
from .batches import CancelQuery
from .listing import ListQuery, Page

routes = Routes()

# Up to this many bytes, a job's attributes are read with its row.
SMALL_ATTRIBUTES = 1_024
# The most nodes that a gang's view lists, over its latest attempts.
NODES_SHOWN = 4_096
NAMES_KEPT = 20
# A step shows the timeout and the memory of whichever of its jobs has used the most of each.
_ASKED_AND_USED = (("timeout", "seconds"), ("memory", "peak_memory"))
# The fields in which a step has the largest value of any of its jobs.
_MAXIMA = ("cpu", "seconds", "peak_memory", "nodes", "gpus", "gpu_memory")
_USAGE = "line memory timeout name started_at finished_at cpu_ms peak_memory"
_WITH_USAGE = f"{LISTED} cpu_ms peak_memory"
_EXITED = (
    f"j.state IN {FINISHED} AND j.cause = 0 AND :exit_code = "
    "(SELECT exit_code FROM attempts WHERE job = j.id AND number = j.attempts)"
)
_ON_INSTANCE = (
    "(:instance = (SELECT instance FROM attempts WHERE job = j.id AND number = j.attempts) OR "
    "EXISTS (SELECT 1 FROM members WHERE job = j.id AND attempt = j.attempts "
    "AND instance = :instance))"
)
_WITHOUT_ERROR = (
    ":no_error = (SELECT error IS NULL FROM attempts WHERE job = j.id AND number = j.attempts)"
)
_OF_STEP = f"HEX(o.name) = HEX(REPLACE(:step, '{{row}}', COALESCE({attribute_of('o', ROW)}, '')))"
_WITH_ERROR = (
    f"j.state IN {FINISHED} AND (j.cause % {UNRELEASED} IN :causes OR j.cause = 0 AND 1 = "
    "(SELECT INSTR(error, :error) FROM attempts WHERE job = j.id AND number = j.attempts))"
)


async def job_row(call: Call, key: int, attributes_up_to: int = 0, columns: str = LISTED) -> Row:
    row = await read_job(call.services.database, key, attributes_up_to, columns)
    return existing(row, "job {}.{}".format(*split_key(key)))


def jobs_in(states: Container[int], rows: Iterable[Row]) -> list[Job]:
    """The rows in these states, with only the fields that an inquiry needs."""
    return [
        Job(r.id, r.line, r.state, 0, r.memory, r.timeout, None) for r in rows if r.state in states
    ]


def _inquiry(rows: list[Row], explained: bool = True) -> Inquiry:
    running = [row.id for row in rows if row.state == RUNNING]
    return Inquiry(job_reasons=jobs_in(WAITING, rows) if explained else [], stopping=running)


def ending_of(row: Row) -> tuple[int | None, str | None]:
    """A job's exit code and error."""
    if row.state not in FINISHED:
        return None, None
    errors = (CAUSE_TEXTS[row.cause % UNRELEASED], row.error)
    return None if row.cause else row.exit_code, "; ".join(filter(None, errors)) or None


def _view(owner: Owner, row: Row, found: Findings) -> JobView:
    finished, (exit_code, error) = row.state in FINISHED, ending_of(row)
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
        exit_code=exit_code,
        error=error,
        n_attempts=row.attempts,
        started_at=format_time(row.started_at),
        finished_at=format_time(row.finished_at) if finished else None,
        waiting=found.job_reasons.get(row.id),
        stopping=row.id in found.stopping,
        instance=row.instance,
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
    read = partial(job_row, call, key, attributes_up_to=2**30, columns=_WITH_USAGE)
    row = await read()
    if query.wait_for_start and not _has_begun(row):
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
    if call.caller.name == owner.user:
        encoded = call.services.keyring.seals.open_if_ours(encoded)
    spec = msgspec.json.decode(with_names_only(encoded), type=JobSpec)
    lines = await read_traits(database, [row.line])
    [view.usage] = await _usage_of(call, [row], lines)
    pool, traits = lines[row.line]
    # The stored spec is as it was submitted, but an update or a retry may have changed these.
    ask = traits.ask(pool, row.memory, row.timeout)
    view.spec = msgspec.structs.asdict(spec) | {"pool": ask.pool, "gpus": ask.gpus}
    view.spec["cpu"], view.spec["memory"], view.spec["timeout"] = shown(ask)
    view.spec["rank"] = spec.first_rank + key - origin
    if not spec.hail:
        del view.spec["hail"]
    view.attempts = list(map(attempt_view, await database.read("attempts_of_job", id=key)))
    view.expected = found.expected.get(key, view.attempts[-1].expected if view.attempts else None)
    if traits.nodes > 1:
        after = max(0, len(view.attempts) - max(1, NODES_SHOWN // traits.nodes))
        for m in await database.read("members_of_job", id=key, after=after):
            if m.attempt <= len(view.attempts):  # A later attempt started after those were read.
                ending = (format_time(m.finished_at), m.reason, m.exit_code, m.error)
                node = NodeView(m.node, m.instance, m.address, *ending)
                view.attempts[m.attempt - 1].nodes.append(node)
    return view


@routes.add("POST", "/batches/{batch}/jobs/{job}/cancel", "user")
async def cancel_job(call: Call, query: CancelQuery) -> Annotated[Response, JobState]:
    """Cancel one job, even if it is always_run."""
    _, key = await call.job()
    await job_row(call, key, columns="")
    return await call.ask(CancelJob(key))


class _JobQuery(ListQuery):
    batch: Annotated[list[BatchId], Meta(max_length=100)] = []
    job: Annotated[list[Annotated[int, Meta(ge=1, lt=STRIDE)]], Meta(max_length=1000)] = []
    group: Group | None = None
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    error: Annotated[str, Meta(min_length=1, max_length=1000)] | None = None
    without_error: bool = False
    step: Annotated[str, Meta(max_length=260)] | None = None
    usage: bool = False

    def search(self, scope: Where) -> JobSearch:
        names = self.state_names(STATE_NAMES)
        states = UNFINISHED if self.unfinished else ALL_STATES
        causes = [n for n, text in enumerate(CAUSE_TEXTS) if text and text == self.error]
        beneath = "(HEX(l.group_path) = HEX(:group) OR INSTR(l.group_path, :beneath) = 1)"
        return JobSearch(
            batches=(scope + self.owners()).add("b.id IN :batches", batches=self.batch or None),
            lines=Where()
            .add("l.pool = :pool", pool=self.pool)
            .add(beneath, group=self.group, beneath=f"{self.group}/"),
            jobs=self.named("o.name", attribute_of("o", ROW))
            .add(f"j.id % {STRIDE} IN :jobs", jobs=self.job or None)
            .add(_WITH_ERROR, error=self.error, causes=causes)
            .add(_EXITED, exit_code=self.exit_code)
            .add(_WITHOUT_ERROR, no_error=self.without_error or None)
            .add(_OF_STEP, step=self.step)
            .add(_ON_INSTANCE, instance=self.instance)
            .add_attributes("o", self.attributes),
            states=[state for state in states if not names or STATE_NAMES[state] in names],
            columns=_WITH_USAGE if self.usage else LISTED,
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
    database = call.services.database
    for piece in streaming.pieces(jobs, lambda job: job[1].size if has_attributes else 0):
        origins = {row.origin for _, row in piece if has_attributes and row.size > SMALL_ATTRIBUTES}
        large = {origin: large[origin] for origin in origins & large.keys()}
        unread = await read_jobs(database, list(origins - large.keys()), "attributes")
        large |= {row.id: decode_attributes(row.attributes) for row in unread}
        rows = [row for _, row in piece]
        inquiry = _inquiry(rows, explained=query.gives(JobView, "waiting"))
        found = await call.services.inquire(inquiry)
        views = [_view(owner, row, found) for owner, row in piece]
        for view, row in zip(views, rows, strict=True):
            view.attributes = large.get(row.origin, view.attributes)
        if query.usage:
            for view, usage in zip(views, await _usage_of(call, rows), strict=True):
                view.usage = usage
        yield select_fields(views, JobView, query.fields)


async def _usage_of(
    call: Call, rows: Sequence[Row], lines: dict[int, tuple[str, Traits]] | None = None
) -> list[JobUsage]:
    """The rows must have `_USAGE`. A running job shows what its worker last reported."""
    database, found = call.services.database, []
    lines = lines or await read_traits(database, {row.line for row in rows})
    # Details are large, so they are read only for the jobs that can have used a GPU.
    with_gpus = [row.id for row in rows if lines[row.line][1].gpus and row.finished_at]
    details = {row.id: row.details for row in await read_jobs(database, with_gpus, "details")}
    running = [row.id for row in rows if row.started_at is not None and row.finished_at is None]
    use = (await call.services.inquire(Inquiry(use=running))).use
    for row in rows:
        pool, traits = lines[row.line]
        ask = traits.ask(pool, row.memory, row.timeout)
        usage = JobUsage(*shown(ask))
        usage.nodes, usage.gpus = traits.nodes, ask.gpus
        ms, cpu_ms, usage.peak_memory, gpu = None, row.cpu_ms, row.peak_memory, None
        if row.finished_at is not None:
            ms = row.finished_at - row.started_at
            gpu = Details.decode(details[row.id]).gpu if row.id in details else None
        elif so_far := use.get(row.id):
            ms, readings = so_far
            if readings:
                cpu_ms = sum(reading.cpu_ms for reading in readings)
                usage.peak_memory = max(reading.peak_memory for reading in readings)
                gpu = GpuUse.of_all(reading.gpu for reading in readings)
        usage.seconds, usage.cpu_seconds = _seconds(ms), _seconds(cpu_ms)
        if cpu_ms is not None and ms:
            usage.cores_used = round(cpu_ms / ms / traits.nodes, 2)
        if gpu:
            usage.gpu_memory, usage.gpu_utilization = gpu.peak_memory, gpu.utilization
        found.append(usage)
    return found


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


def shown(ask: Ask) -> tuple[float, int | None, float | None]:
    """Gives the cores, memory and timeout that a job asks for, in the units of the API."""
    return cores(ask.cpu), ask.memory or None, _seconds(ask.timeout)


class _Total:
    def __init__(self, name: str | None) -> None:
        self.usage = StepUsage(0, None, None, name=name, n_jobs=0, n_started=0)
        self._measured_seconds = self._gpu_seconds = self._busy_gpu_seconds = 0.0
        self.has_succeeded = True

    def add(self, job: JobUsage) -> None:
        total = self.usage
        total.n_jobs += 1
        total.n_started += job.seconds is not None
        for asked, used in _ASKED_AND_USED:
            own, most = ((getattr(of, used) or 0, getattr(of, asked) or 0) for of in (job, total))
            if total.n_jobs == 1 or own > most:
                setattr(total, asked, getattr(job, asked))
        for name in _MAXIMA:
            value = getattr(job, name)
            if value is not None:
                setattr(total, name, max(value, getattr(total, name) or 0))
        if job.cpu_seconds is not None and job.seconds:
            self._measured_seconds += job.seconds * job.nodes
            total.cpu_seconds = round((total.cpu_seconds or 0) + job.cpu_seconds, 3)
            total.cores_used = round(total.cpu_seconds / self._measured_seconds, 2)
        if job.gpu_utilization is not None and job.seconds:
            self._gpu_seconds += job.seconds
            self._busy_gpu_seconds += job.seconds * job.gpu_utilization
            total.gpu_utilization = round(self._busy_gpu_seconds / self._gpu_seconds, 1)


class BatchUsage(Struct):
    """Jobs of no name, and those of further names, come last and together."""

    steps: list[StepUsage]


@routes.add("GET", "/batches/{batch}/usage", "user", for_any_server=True)
async def batch_usage(call: Call) -> BatchUsage:
    """What a batch's jobs used and asked for, by name. It reads every job."""
    batch_id, totals = (await call.batch()).batch_id, dict[str | None, _Total]()
    database = call.services.database
    async with streaming.lists:
        for span in key_spans(batch_id, await count_jobs(database, batch_id)):
            rows = await read_jobs(database, range(span["low"], span["high"]), _USAGE)
            for row, usage in zip(rows, await _usage_of(call, rows), strict=True):
                name = row.name if row.name in totals or len(totals) < NAMES_KEPT else None
                if name not in totals:
                    totals[name] = _Total(name)
                totals[name].add(usage)
                totals[name].has_succeeded &= row.state == SUCCESS
    for total in totals.values():
        if total.has_succeeded:
            total.usage.advice = advice_for(total.usage)
    return BatchUsage(
        [totals[name].usage for name in sorted(totals, key=lambda name: name is None)]
    )
