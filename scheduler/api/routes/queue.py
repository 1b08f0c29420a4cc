"""The queue as `squeue` needs it: consecutive jobs that wait alike are given as one range."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...db import records
from ...db.database import Database, Row
from ...db.search import read_jobs
from ...driver.view import Inquiry
from ...model import STRIDE, format_time, make_key, split_key
from ...model.clock import checked_ms
from ...model.details import Details, SrunStep
from ...model.messages import Offer, Reading
from ...model.records import Traits
from ...model.specs import BatchId, Label, Moment, PastName
from ...model.states import CAUSE_TEXTS, FINISHED, LIVE, RUNNING, STATE_NAMES, UNRELEASED, WAITING
from ...model.views import BatchView, Waiting
from ...runtime.fairness import give_way
from ..http import Call, Query, Response, Routes, streaming
from .jobs import jobs_in, shown
from .listing import scope_of

routes = Routes()

BATCHES_PER_PAGE = 500
# A batch of up to this many jobs is read in one statement, so none is missed as it changes state.
SMALL_BATCH = 8
HIDDEN_NAME = "(hidden)"
JOBS_PER_READ = 2_000
# Lines that have at most this many jobs in a state are read together.
FEW_JOBS = 20
_COLUMNS = """line cause line_cause memory timeout attempts instance started_at finished_at reason
    exit_code error cpu_ms peak_memory"""
_NO_DETAILS = Details()
_RECENT = (
    f"b.id IN (SELECT id FROM (SELECT id FROM batches WHERE stage = {LIVE} UNION "
    "SELECT id FROM batches WHERE logs_removed IN (0, 1) AND finished_at >= :since) recent)"
)


class LastAttempt(Struct, omit_defaults=True):
    """`hosts` are the names of its nodes."""

    number: int
    hosts: list[str]
    started_at: str | None
    finished_at: str | None
    reason: str | None
    exit_code: int | None
    error: str | None
    out_of_memory: bool
    cpu_seconds: float | None
    peak_memory: int | None
    srun_steps: Sequence[SrunStep] = ()


class Stretch(Struct):
    """The jobs from `first` to `last`. One that runs, or ended after running, stands alone. A job
    that moves as it is read may be in two, of which the later holds."""

    first: int
    last: int
    state: str
    pool: str
    cpu: float
    memory: int | None
    timeout: float | None
    gpus: int | float
    nodes: int
    cancel_reason: str | None = None
    waiting: Waiting | None = None
    attempt: LastAttempt | None = None


class QueuePart(Struct):
    """A large batch comes in several parts. The first has the `batch`."""

    batch_id: int
    batch: BatchView | None
    jobs: list[Stretch]


class QueuePage(Struct):
    next_cursor: str | None
    parts: list[QueuePart]


class _QueueQuery(Query):
    batch: Annotated[list[BatchId], Meta(max_length=1000)] = []
    user: PastName | None = None
    name: Label | None = None
    all_users: bool = False
    with_others: bool = False
    with_steps: bool = False
    ended_since: Moment | None = None
    cursor: Annotated[int, Meta(ge=1, lt=2**62)] | None = None


@routes.add("GET", "/queue", "user", for_any_server=True)
async def get_queue(call: Call, query: _QueueQuery) -> Annotated[Response, QueuePage]:
    """The jobs that wait or run, and those that `ended_since` then; newest batch first.

    Neighbours that wait alike stand as one, so an array costs no more than a job.
    `with_others` adds what else runs in the pools that you may use, without names or attributes.
    `with_steps` adds what `srun` has run, and what a running job has used so far.
    """
    since = checked_ms("ended_since", query.ended_since) if query.ended_since else None
    where = (
        scope_of(call, query.all_users or bool(query.user or query.batch))
        .add("b.id IN :batches", batches=query.batch or None)
        .add("b.user_name = :user", user=query.user)
        .add("INSTR(b.name, :name) > 0", name=query.name)
        .add("b.id <= :cursor", cursor=query.cursor)
    )
    if since is None:
        where.add("b.stage = :live", live=LIVE)
    else:
        has_not_ended = "COALESCE(b.finished_at, :since) >= :since"
        where.add(has_not_ended if query.batch else _RECENT, since=since)
    others = _jobs_of_others(call, query) if query.with_others and not query.cursor else []
    async with streaming.lists:
        limit = BATCHES_PER_PAGE
        rows = await where.read(call.services.database, "find_batches", limit=limit + 1, skip=0)
        rest = {"next_cursor": str(rows[-1].id) if rows[limit:] else None}
        parts = _Reader(call, since, query.with_steps).parts(rows[:limit], others)
        return await streaming.send_list(call.request, "parts", parts, rest)


class _TasksQuery(Query):
    id: Annotated[list[Annotated[int, Meta(ge=1, lt=2**62)]], Meta(max_length=1000)] = []


class Task(Struct):
    number: int
    batch_id: int
    job_id: int


class Tasks(Struct):
    tasks: list[Task]


@routes.add("GET", "/queue/tasks", "user", for_any_server=True)
async def get_tasks(call: Call, query: _TasksQuery) -> Tasks:
    """Which of these numbers are the `SLURM_JOB_ID` of an array's task, and whose."""
    database, tasks = call.services.database, list[Task]()
    batches = await database.read("existing_batches", ids=query.id) if query.id else ()
    first = last = 0
    for number in sorted(set(query.id).difference(row.id for row in batches)):
        if number > last and (row := await database.read_one("batch_at_or_before", id=number)):
            first, last = row.id, row.id + row.task_ids
        if first < number <= last:
            tasks.append(Task(number, first, number - first))
        elif number > STRIDE:  # A task of an array that has no `task_ids` goes by its key.
            tasks.append(Task(number, *split_key(number)))
    return Tasks(tasks)


def _jobs_of_others(call: Call, query: _QueueQuery) -> list[int]:
    """The keys of the running jobs whose batches the caller does not see."""
    caller = call.caller
    if caller.admin or query.name:
        return []
    view = call.services.driver.view
    running, batches = view.running_in(view.pools_open_to(caller.name)), set(query.batch)
    hidden = (
        key
        for user, project, key in running
        if not caller.sees(user, project) and query.user in (None, user)
    )
    return sorted({key for key in hidden if not batches or key // STRIDE in batches})


def _without_names(batch: BatchView) -> BatchView:
    """The view is built anew and not copied, so that a field added later stays hidden."""
    counts = dict.fromkeys(batch.counts, 0) | {"Running": batch.counts["Running"]}
    return BatchView(
        *(batch.id, HIDDEN_NAME, batch.user, batch.project, batch.state, False, False, None, None),
        *(batch.n_jobs, counts, {}, 0, None, batch.created_at, None),
        qos=batch.qos,
        task_ids=batch.task_ids,
    )


_ByBatch = defaultdict[int, list[Stretch]]


class _Reader:
    def __init__(self, call: Call, since: int | None, with_steps: bool) -> None:
        self._call, self._since, self._with_steps = call, since, with_steps
        self._columns = f"{_COLUMNS} details_of_{'steps' if with_steps else 'kill'}"
        self._database: Database = call.services.database
        self._ended_states = () if since is None else FINISHED
        self._states = [*WAITING, RUNNING, *self._ended_states]

    async def parts(
        self, found: Sequence[Row], others: list[int]
    ) -> AsyncIterator[list[QueuePart]]:
        for start in range(0, len(others), JOBS_PER_READ):
            # Steps have names, which other users must not see.
            without_steps = _Reader(self._call, self._since, with_steps=False)
            jobs = await without_steps._read(others[start : start + JOBS_PER_READ])
            yield [
                QueuePart(b.id, _without_names(b), [s for s in jobs[b.id] if s.state == "Running"])
                for b in await records.read_batch_views(self._database, [*jobs], bare=True)
            ]
        for piece in streaming.pieces(found, lambda row: row.size):
            batches = await records.read_batch_views(self._database, [row.id for row in piece])
            small = [b for b in batches if b.n_jobs <= SMALL_BATCH]
            keys = [make_key(b.id, job_id) for b in small for job_id in range(1, b.n_jobs + 1)]
            whole = await self._read(keys)
            large = [batch.id for batch in batches if batch.n_jobs > SMALL_BATCH]
            # A job that runs now may be requeued after the waiting ones are read, and be missed.
            unseen = {key async for keys in self._keys_in(large, [RUNNING]) for key in keys}
            known, scattered = await self._waiting(large)
            whole.update(known)
            yield [QueuePart(batch.id, batch, whole[batch.id]) for batch in batches]
            for line, state in scattered:
                async for keys in self._keys(line, state):
                    yield await self._further(keys)
            # States are read in the order in which jobs pass through them, so none slips past.
            for states in ([RUNNING], self._ended_states):
                async for keys in self._keys_in(large, states):
                    unseen.difference_update(keys)
                    yield await self._further(keys)
            rest = sorted(unseen)
            for start in range(0, len(rest), JOBS_PER_READ):
                yield await self._further(rest[start : start + JOBS_PER_READ])

    async def _further(self, keys: list[int]) -> list[QueuePart]:
        return [QueuePart(batch, None, jobs) for batch, jobs in (await self._read(keys)).items()]

    async def _waiting(self, batch_ids: list[int]) -> tuple[_ByBatch, list[tuple[int, int]]]:
        """A line's jobs of one state mostly have consecutive ids, and then only the first is read.
        Gives those stretches by batch, and each (line, state) that must be read job by job."""
        if not batch_ids:
            return defaultdict(list), []
        lasts, scattered = {}, []
        for row in await self._database.read("waiting_ends", ids=batch_ids):
            if row.first and row.last - row.first + 1 == row.count and row.is_one_entry:
                lasts[row.first] = row.last
            elif row.first:
                scattered.append((row.line, row.state))
        firsts = []
        for row in await read_jobs(self._database, [*lasts], self._columns):
            if row.state in WAITING and not row.attempts:
                firsts.append(row)
            else:  # The job has changed state since, or has attempts that its neighbours may lack.
                scattered += [(row.line, state) for state in WAITING]
        return await self._stretches(firsts, lasts), list(dict.fromkeys(scattered))

    async def _keys_in(
        self, batch_ids: list[int], states: Sequence[int]
    ) -> AsyncIterator[list[int]]:
        if not (states and batch_ids):
            return
        rows = await self._database.read("lines_of_batches", ids=batch_ids)
        lines = [*map(records.line_record, rows)]
        for state in states:
            few = [line for line in lines if 0 < line.counts[state] <= FEW_JOBS]
            for start in range(0, len(few), together := JOBS_PER_READ // FEW_JOBS):
                keys = [line.key for line in few[start : start + together]]
                found = await self._database.read("keys_of_lines", lines=keys, state=state)
                yield sorted(key for (key,) in found)
            for line in (line for line in lines if line.counts[state] > FEW_JOBS):
                async for keys in self._keys(line.key, state):
                    yield keys

    async def _keys(self, line: int, state: int) -> AsyncIterator[list[int]]:
        after, place = 0, {"line": line, "state": state, "limit": JOBS_PER_READ}
        while rows := await self._database.read("keys_of_line", **place, after=after):
            yield [key for (key,) in rows]
            if len(rows) < JOBS_PER_READ:
                return
            after = rows[-1].id
            await give_way()

    async def _read(self, keys: list[int]) -> _ByBatch:
        """Reads each of these jobs, and joins neighbours that are alike."""
        firsts, lasts = list[Row](), dict[int, int]()
        for row in filter(self._is_wanted, await read_jobs(self._database, keys, self._columns)):
            follows = firsts and not row.attempts and lasts[firsts[-1].id] + 1 == row.id
            if not (follows and _alike(firsts[-1]) == _alike(row)):
                firsts.append(row)
            lasts[firsts[-1].id] = row.id
        return await self._stretches(firsts, lasts)

    def _is_wanted(self, row: Row) -> bool:
        is_old = row.state in FINISHED and (row.finished_at or 2**62) < (self._since or 0)
        return row.state in self._states and not (is_old and not row.cause)

    async def _stretches(self, rows: list[Row], lasts: dict[int, int]) -> _ByBatch:
        """Gives each batch's stretches. Each of the rows begins one, and `lasts` has the key of
        its last job, by that of its first."""
        lines = await records.read_traits(self._database, {row.line for row in rows})
        hosts = await self._hosts([row for row in rows if row.attempts], lines)
        running = [row.id for row in rows if row.state == RUNNING] if self._with_steps else []
        inquiry = Inquiry(job_reasons=jobs_in(WAITING, rows), use=running)
        found = await self._call.services.inquire(inquiry)
        stretches: _ByBatch = defaultdict(list)
        asked = cache(lambda line, *size: _asked(*lines[line], *size))
        for row in rows:
            stretch = _stretch(row, asked(row.line, row.memory, row.timeout), hosts.get(row.id, []))
            stretch.last, stretch.waiting = lasts[row.id] % STRIDE, found.job_reasons.get(row.id)
            if (so_far := found.use.get(row.id)) and so_far[1] and stretch.attempt:
                _add_readings(stretch.attempt, so_far[1])
            stretches[row.id // STRIDE].append(stretch)
        return stretches

    async def _hosts(
        self, rows: Iterable[Row], lines: dict[int, tuple[str, Traits]]
    ) -> dict[int, list[str]]:
        instances = {row.id: [row.instance] for row in rows if lines[row.line][1].nodes == 1}
        gangs = [row.id for row in rows if row.id not in instances]
        for member in sorted(
            await self._database.read("current_members", ids=gangs) if gangs else ()
        ):
            instances.setdefault(member.job, []).append(member.instance)
        names = list({name for some in instances.values() for name in some})
        offers = await self._database.read("offers_of_instances", names=names) if names else ()
        nodes = {name: Offer(**msgspec.json.decode(offer)).node_name for name, offer in offers}
        return {key: [nodes.get(name) or name for name in some] for key, some in instances.items()}


def _add_readings(attempt: LastAttempt, readings: list[Reading]) -> None:
    attempt.cpu_seconds = sum(reading.cpu_ms for reading in readings) / 1000
    attempt.peak_memory = max(reading.peak_memory for reading in readings)
    attempt.srun_steps = next((each.srun_steps for each in readings if each.srun_steps), ())


def _alike(row: Row) -> tuple[object, ...]:
    own = row.id if row.attempts else None
    return row.line, row.state, row.cause % UNRELEASED, row.memory, row.timeout, own


def _asked(pool: str, traits: Traits, memory: int, timeout: int | None) -> Row:
    ask = traits.ask(pool, memory, timeout)
    return ask.pool, *shown(ask), ask.gpus, traits.nodes


def _stretch(row: Row, asked: Row, hosts: list[str]) -> Stretch:
    job_id = row.id % STRIDE
    stretch = Stretch(job_id, job_id, STATE_NAMES[row.state], *asked)
    line_cause = 0 if row.state in FINISHED else row.line_cause
    stretch.cancel_reason = CAUSE_TEXTS[row.cause % UNRELEASED or line_cause]
    if row.attempts:
        details = Details.decode(row[-1]) if row[-1] else _NO_DETAILS
        stretch.attempt = LastAttempt(
            *(row.attempts, hosts, format_time(row.started_at), format_time(row.finished_at)),
            *(row.reason, row.exit_code, row.error, details.out_of_memory),
            *(row.cpu_ms and row.cpu_ms / 1000, row.peak_memory, details.srun_steps or ()),
        )
    return stretch
