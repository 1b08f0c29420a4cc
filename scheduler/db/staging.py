"""Records requests, with the batches that they submit. Those that arrive together share a commit.

A large batch is written in many transactions, and its request last, so that one whose upload is
cut short is never seen: `discarding` removes it.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from ..core.round_robin import RoundRobin
from ..model import STRIDE, Problem, make_key, now_ms
from ..model.attributes import encode_attributes
from ..model.limits import LIMITS
from ..model.records import Edge
from ..model.requests import Change, SetFreeze, Submit
from ..model.states import STAGED, stored_counts
from ..runtime.fairness import FairSemaphore, give_way
from ..runtime.loops import Loop, Observer
from ..submission.plan import Plan
from .database import Database, Params, Row, Transaction

MAX_WAITING = 10_000
# A request costs about as much as this many rows of jobs.
REQUEST_SIZE = 4

PreSubmitHook = Callable[[int], Awaitable[None]]
"""Called with a new batch's id, before any of its jobs can start."""
# A batch of up to this many rows is written whole, with its request. A larger one goes in chunks.
WHOLE_ROWS, CHUNK_ROWS = 4_000, 1_000
# A commit takes a chunk's worth for each user who waits, up to about as long as a driver's turn.
MOST_CHUNKS = 10
CHUNK_BYTES = 2**20
# From this length, the rows of an array are made by the database.
LONG_RUN = 32
LINE_SIZE = 4

_encode = msgspec.json.Encoder().encode


@dataclass
class NewRequest:
    """`key` is a digest of the user and their idempotency key; `fingerprint`, of what they sent."""

    id: str
    user: str
    key: str | None
    fingerprint: str | None
    batch_id: int | None = None
    pool: str | None = None
    deadline: int | None = None


@dataclass
class _Waiting:
    request: NewRequest
    change: Change | Plan
    size: int
    recorded: asyncio.Future[str] = field(default_factory=asyncio.Future)


class Recorder:
    def __init__(
        self, database: Database, on_recorded: Callable[[], None], observe: Observer | None = None
    ) -> None:
        self.loop = Loop("stage", self._write_group, observe=observe)
        # Staged batches that will never be committed, for `discarding`.
        self.abandoned: list[int] = []
        self._database = database
        self._on_recorded = on_recorded
        self._waiting: RoundRobin[_Waiting] = RoundRobin()
        self._n_waiting = 0
        self._writing: list[_Waiting] = []
        self._closed = False
        # One chunk of a large batch at a time, so that the driver never queues behind many.
        self._chunk_lock = FairSemaphore(each=1, total=1)

    async def record(self, request: NewRequest, change: Change | Plan) -> str:
        """Gives the id of the request, which for a repeat is that of the first."""
        size = size_of(change) if isinstance(change, Plan) else 0
        if isinstance(change, Plan) and size > WHOLE_ROWS:
            return await self.record_in_steps(request, change)
        if self._closed:
            raise _closed()
        if self._n_waiting >= MAX_WAITING:
            raise Problem(503, "overloaded", "too many requests are waiting to be recorded")
        self._waiting.add(request.user, waiting := _Waiting(request, change, size + REQUEST_SIZE))
        self._n_waiting += 1
        self.loop.wake()
        try:
            async with asyncio.timeout(LIMITS.database_seconds):
                return await waiting.recorded
        except TimeoutError:
            raise Problem(503, "unavailable", "the database does not answer") from None

    def _take(self) -> Iterator[_Waiting]:
        """Yields the waiting requests, one of each user in turn."""
        while self._waiting:
            self._n_waiting -= 1
            if not (waiting := self._waiting.take()).recorded.done():
                yield waiting

    def close(self) -> None:
        self._closed = True
        for waiting in (*self._writing, *self._take()):
            _settle(waiting, _closed())

    async def record_in_steps(
        self, request: NewRequest, plan: Plan, before_submit: PreSubmitHook | None = None
    ) -> str:
        if first := await self.first_with_key(request):
            return first
        chunk = Chunk()
        async with self._database.transaction() as transaction:
            last_batch, _ = await _lock_sequences(transaction, 0)
            batch_id = last_batch + 1
            await transaction.write("set_last_batch", last_batch=batch_id + plan.task_ids)
            add_header(chunk, plan, batch_id, request.user, now_ms())
            await chunk.write(transaction)
        try:
            await self.stage(plan, batch_id)
            if before_submit:
                await before_submit(batch_id)
            request_id = await self.record(request, Submit(batch_id, plan.firing))
        except Exception:
            self.abandoned.append(batch_id)
            raise
        if request_id != request.id:
            self.abandoned.append(batch_id)
        return request_id

    async def first_with_key(self, request: NewRequest) -> str | None:
        """The request that this repeats. It saves work; `record` alone is what guards the key."""
        row = request.key and await self._database.read_one("requests_by_keys", ids=[request.key])
        return _id_of_repeated(request, row.id, row.fingerprint) if row else None

    async def stage(self, plan: Plan, batch_id: int) -> None:
        chunk = Chunk()
        for _ in add_contents(chunk, plan, batch_id):
            await self._write_chunk(chunk)
        await self._write_chunk(chunk)
        while plan.entries:  # Freeing a million at once would be a long pause.
            del plan.entries[-10 * CHUNK_ROWS :]
            await give_way()

    async def _write_chunk(self, chunk: "Chunk") -> None:
        async with self._chunk_lock, self._database.transaction(durable=False) as transaction:
            await chunk.write(transaction)
            # Even if this server leads again, its new term knows nothing of this batch.
            if self._closed:
                raise _closed()

    async def _write_group(self) -> bool:
        if not self._waiting:
            return False
        group = self._writing = []
        try:
            async with self._database.transaction() as transaction:
                room = CHUNK_ROWS * min(self._waiting.owners, MOST_CHUNKS)
                for waiting in self._take():
                    group.append(waiting)
                    if (room := room - waiting.size) <= 0:
                        break
                outcomes = await _write_requests(transaction, group)
        except Exception as error:
            # Those behind would wait for the same failure, one group after another.
            for waiting in (*group, *self._take()):
                _settle(waiting, error)
            raise
        finally:
            self._on_recorded()
        for waiting, outcome in zip(group, outcomes, strict=True):
            _settle(waiting, outcome)
        return bool(self._waiting)


def _closed() -> Problem:
    return Problem(503, "unavailable", "this server no longer leads")


def _settle(waiting: _Waiting, outcome: str | Exception) -> None:
    if waiting.recorded.done():
        return
    if isinstance(outcome, Exception):
        waiting.recorded.set_exception(outcome)
    else:
        waiting.recorded.set_result(outcome)


async def _lock_sequences(transaction: Transaction, requests: int) -> tuple[int, int]:
    """The last batch id in use, and the last request number before the ones that this takes."""
    await transaction.write("lock_sequences", requests=requests)
    [(last_batch, last_request)] = await transaction.read("sequences")
    return last_batch, last_request - requests


def _id_of_repeated(request: NewRequest, first_id: str, first_fingerprint: str | None) -> str:
    if request.fingerprint != first_fingerprint:
        detail = "Idempotency-Key: this key was already used for a different request"
        raise Problem(422, "idempotency_key_reused", detail)
    return first_id


async def _write_requests(transaction: Transaction, group: list[_Waiting]) -> list[str | Problem]:
    last_batch, seq = await _lock_sequences(transaction, len(group))
    # The unique index guards the keys. Looking first, under the lock, spares the rest of the group.
    keys = [waiting.request.key for waiting in group if waiting.request.key]
    found = await transaction.read("requests_by_keys", ids=keys) if keys else ()
    used = {row.idempotency_key: (row.id, row.fingerprint) for row in found}
    now, chunk, rows = now_ms(), Chunk(), []
    outcomes: list[str | Problem] = []
    for waiting in group:
        request, change = waiting.request, waiting.change
        if request.key in used:
            try:
                outcomes.append(_id_of_repeated(request, *used[request.key]))
            except Problem as problem:
                outcomes.append(problem)
            continue
        if request.key:
            used[request.key] = (request.id, request.fingerprint)
        if isinstance(change, Plan):
            new_id, last_batch = last_batch + 1, last_batch + 1 + change.task_ids
            add_header(chunk, change, new_id, request.user, now)
            deque(add_contents(chunk, change, new_id), maxlen=0)
            change = Submit(new_id, change.firing)
        seq += 1
        what = (change.__struct_config__.tag, msgspec.json.encode(change))
        turn_order = 0 if isinstance(change, SetFreeze) else 1
        batch_id = change.batch_id if isinstance(change, Submit) else request.batch_id
        about = (request.key, request.fingerprint, batch_id, request.pool, request.deadline)
        rows.append((seq, request.id, request.user, *what, now, *about, turn_order, "Pending"))
        outcomes.append(request.id)
    if chunk.rows:
        await transaction.write("set_last_batch", last_batch=last_batch)
        await chunk.write(transaction)
    await transaction.write_rows("add_requests", rows)
    return outcomes


class Chunk:
    """`rows` are by the query that adds them. `size` counts them, and long specs as several."""

    def __init__(self) -> None:
        self.rows: defaultdict[str, list[Row]] = defaultdict(list)
        self.arrays: list[Params] = []
        self.size = 0

    def add(self, query: str, row: Row) -> bool:
        """Gives whether the chunk is full."""
        self.rows[query].append(row)
        self.size += 1
        return self.size >= CHUNK_ROWS

    async def write(self, transaction: Transaction) -> None:
        for query, rows in self.rows.items():
            await transaction.write_rows(query, rows)
        await transaction.write_each("add_array_jobs", self.arrays)
        self.rows, self.arrays, self.size = defaultdict(list), [], 0


def size_of(plan: Plan) -> int:
    """A plan's size in rows. A line counts as several, since it costs the driver more."""
    size = (
        plan.spec_bytes
        + len(plan.fingerprints)
        + sum(map(len, (plan.spec.attributes or {}).values()))
    )
    rows = plan.n_jobs * (1 + len(plan.followed)) + len(plan.graph.barriers)
    rows += LINE_SIZE * max(0, len(plan.lines) - 1)
    return 1 + rows + size * CHUNK_ROWS // CHUNK_BYTES


def add_header(chunk: Chunk, plan: Plan, batch_id: int, user: str, now: int) -> None:
    spec = plan.spec
    attributes = encode_attributes(spec.attributes) if spec.attributes else None
    details = (spec.name, attributes, spec.priority, spec.cancel_after_n_failures)
    links = (spec.callback, plan.retry_of, plan.hail_token, len(plan.graph.barriers))
    extras = (plan.conditions, plan.left_out, spec.notify or None, plan.resume_choices)
    rare = [None if each is None else _encode(each) for each in extras]
    row = (batch_id, STAGED, plan.owner or user, plan.project, *details, *links, *rare)
    chunk.add("add_batches", (*row, 1, plan.task_ids, now))


def add_contents(chunk: Chunk, plan: Plan, batch_id: int) -> Iterator[None]:
    """Yields whenever the chunk is full, so that it can be written."""
    base, update = make_key(batch_id), plan.extent.updates + 1
    for line in plan.lines.values():
        floors = (line.min_memory, line.min_timeout)
        place = (base + line.key, batch_id, update, update == 1, line.pool, line.group)
        if chunk.add(
            "add_lines", (*place, _encode(line.traits), *floors, *stored_counts(line.counts))
        ):
            yield
    for number, start in enumerate(range(0, len(plan.fingerprints), CHUNK_BYTES)):
        body = bytes(plan.fingerprints[start : start + CHUNK_BYTES])
        chunk.add("add_fingerprints", (batch_id, number, body))
        yield
    yield from _add_jobs(chunk, plan, base)
    for number, barrier in enumerate(plan.graph.barriers, start=plan.extent.barriers):
        feeds = barrier.feeds and _encode(barrier.feeds)
        counted = (base + number, barrier.remaining, barrier.first_job, barrier.end_job)
        if chunk.add("add_barriers", (*counted, feeds, barrier.attaches)):
            yield
    for job_id in range(1, plan.n_jobs + 1) if plan.followed else ():
        key = base + job_id
        for number, each in enumerate(plan.followed):
            parent = make_key(each.batch, job_id + each.offset)
            if chunk.add("add_edges", Edge(key, number, parent, each.on, barrier=key - 1)):
                yield


def _add_jobs(chunk: Chunk, plan: Plan, base: int) -> Iterator[None]:
    entry_feeds, member_feeds = plan.graph.entry_feeds, plan.graph.member_feeds
    bytes_per_row = CHUNK_BYTES // CHUNK_ROWS
    for index, entry in enumerate(plan.entries):
        origin, feeds = base + entry.first, entry_feeds.get(index)
        alike = (base + entry.line, entry.state, origin, entry.memory, entry.timeout)
        own = member_feeds.get(index)
        of_first = _joined(feeds, own.pop(entry.first, None)) if own else feeds and _encode(feeds)
        chunk.add("add_jobs", (origin, *alike, of_first, entry.name, entry.attributes, entry.spec))
        chunk.size += len(entry.spec) // bytes_per_row
        if entry.count > 1:
            yield from _add_members(
                chunk, range(origin + 1, origin + entry.count), alike, feeds, own or {}
            )
        if chunk.size >= CHUNK_ROWS:
            yield


def _joined(feeds: list[int] | None, more: list[int] | None) -> bytes | None:
    return _encode([*(feeds or ()), *(more or ())]) if feeds or more else None


def _add_members(
    chunk: Chunk, keys: range, alike: Row, feeds: list[int] | None, own: dict[int, list[int]]
) -> Iterator[None]:
    """`own` has the further feeds of single jobs, by id, and is emptied as they are written."""
    for start in range(0, len(keys), CHUNK_ROWS):
        part = keys[start : start + CHUNK_ROWS]
        if len(part) < LONG_RUN or (own and any(key % STRIDE in own for key in part)):
            chunk.rows["add_jobs"] += [
                (key, *alike, _joined(feeds, own.pop(key % STRIDE, None)), None, None, None)
                for key in part
            ]
        else:
            columns = zip(("line", "state", "origin", "memory", "timeout"), alike, strict=True)
            place = {"first": part.start, "count": len(part), "feeds": _joined(feeds, None)}
            chunk.arrays.append(dict(columns, **place))
        chunk.size += len(part)
        if chunk.size >= CHUNK_ROWS:
            yield
