"""The rows of a planned batch, in chunks that each make a short transaction."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from ..model import STRIDE, make_key
from ..model.attributes import encode_attributes
from ..model.records import Edge
from ..model.states import STAGED
from ..submission.plan import Plan
from .database import Params, Row, Transaction

CHUNK_ROWS = 1_000
CHUNK_BYTES = 2**20
# From this length, the rows of an array are made by the database.
LONG_RUN = 32
LINE_SIZE = 4

_encode = msgspec.json.Encoder().encode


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
    extras = (plan.conditions, plan.left_out, spec.notify or None)
    rare = [None if each is None else _encode(each) for each in extras]
    row = (batch_id, STAGED, plan.owner or user, plan.project, *details, *links, *rare, now)
    chunk.add("add_batches", row)


def add_contents(chunk: Chunk, plan: Plan, batch_id: int) -> Iterator[None]:
    """Yields whenever the chunk is full, so that it can be written."""
    base, update = make_key(batch_id), plan.extent.updates + 1
    for line in plan.lines.values():
        floors = (line.min_memory, line.min_timeout)
        place = (base + line.key, batch_id, update, update == 1, line.pool, line.group)
        if chunk.add("add_lines", (*place, _encode(line.traits), *floors, *line.counts)):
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
