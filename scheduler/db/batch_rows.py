"""The rows of a planned batch, in chunks that each make a short transaction."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from ..model import make_key
from ..model.attributes import encode_attributes
from ..model.states import STAGED
from ..submission.plan import Plan
from .database import Params, Row, Transaction

CHUNK_ROWS = 1_000
CHUNK_BYTES = 2**20
# From this length, the rows of an array are made by the database.
LONG_RUN = 32
LINE_SIZE = 4

_encode = msgspec.json.Encoder().encode


@dataclass
class Chunk:
    """`size` counts rows, and long specs as several."""

    batches: list[Row] = field(default_factory=list)
    lines: list[Row] = field(default_factory=list)
    jobs: list[Row] = field(default_factory=list)
    arrays: list[Params] = field(default_factory=list)
    barriers: list[Row] = field(default_factory=list)
    size: int = 0

    async def write(self, transaction: Transaction) -> None:
        await transaction.write_rows("add_batches", self.batches)
        await transaction.write_rows("add_lines", self.lines)
        await transaction.write_rows("add_jobs", self.jobs)
        for array in self.arrays:
            await transaction.write("add_array_jobs", **array)
        await transaction.write_rows("add_barriers", self.barriers)
        for rows in (self.batches, self.lines, self.jobs, self.arrays, self.barriers):
            rows.clear()
        self.size = 0


def size_of(plan: Plan) -> int:
    """In rows. A line costs the driver as much as several."""
    size = plan.spec_bytes + sum(map(len, (plan.spec.attributes or {}).values()))
    rows = plan.n_jobs + len(plan.graph.barriers) + LINE_SIZE * max(0, len(plan.lines) - 1)
    return 1 + rows + size * CHUNK_ROWS // CHUNK_BYTES


def add_header(chunk: Chunk, plan: Plan, batch_id: int, user: str, now: int) -> None:
    spec = plan.spec
    attributes = encode_attributes(spec.attributes) if spec.attributes else None
    details = (spec.name, attributes, spec.priority, spec.cancel_after_n_failures)
    links = (spec.callback, plan.retry_of, plan.hail_token, len(plan.graph.barriers))
    chunk.batches.append(
        (batch_id, STAGED, plan.owner or user, plan.project, *details, *links, now)
    )


def add_contents(chunk: Chunk, plan: Plan, batch_id: int) -> Iterator[None]:
    """Yields whenever the chunk is full, so that it can be written."""
    base, update = make_key(batch_id), plan.extent.updates + 1
    for line in plan.lines.values():
        floors = (line.min_memory, line.min_timeout)
        place = (base + line.key, batch_id, update, update == 1, line.pool, line.group)
        chunk.lines.append((*place, _encode(line.traits), *floors, *line.counts))
        chunk.size += 1
        if chunk.size >= CHUNK_ROWS:
            yield
    yield from _add_jobs(chunk, plan, base)
    for number, barrier in enumerate(plan.graph.barriers, start=plan.extent.barriers):
        feeds = barrier.feeds and _encode(barrier.feeds)
        counted = (base + number, barrier.remaining, barrier.first_job, barrier.end_job)
        chunk.barriers.append((*counted, feeds, barrier.attaches))
        chunk.size += 1
        if chunk.size >= CHUNK_ROWS:
            yield


def _add_jobs(chunk: Chunk, plan: Plan, base: int) -> Iterator[None]:
    entry_feeds, member_feeds = plan.graph.entry_feeds, plan.graph.member_feeds
    bytes_per_row = CHUNK_BYTES // CHUNK_ROWS
    for index, entry in enumerate(plan.entries):
        origin, count = base + entry.first, entry.count
        feeds = _encode(entry_feeds[index]) if index in entry_feeds else None
        alike = (base + entry.line, entry.state, origin, entry.memory, entry.timeout)
        stored_once = (entry.name, entry.attributes, entry.spec)
        if count == 1:
            chunk.jobs.append((origin, *alike, feeds, *stored_once))
        else:
            own_feeds = {
                base + job: _encode(entry_feeds.get(index, []) + more)
                for job, more in member_feeds.get(index, {}).items()
            }
            chunk.jobs.append((origin, *alike, own_feeds.pop(origin, feeds), *stored_once))
            start = origin + 1
            for key in sorted(own_feeds):
                yield from _add_run(chunk, range(start, key), alike, feeds)
                yield from _add_run(chunk, range(key, start := key + 1), alike, own_feeds[key])
            yield from _add_run(chunk, range(start, origin + count), alike, feeds)
        chunk.size += 1 + len(entry.spec) // bytes_per_row
        if chunk.size >= CHUNK_ROWS:
            yield


def _add_run(chunk: Chunk, keys: range, alike: Row, feeds: bytes | None) -> Iterator[None]:
    for start in range(0, len(keys), CHUNK_ROWS):
        part = keys[start : start + CHUNK_ROWS]
        if len(part) < LONG_RUN:
            chunk.jobs += [(key, *alike, feeds, None, None, None) for key in part]
        else:
            columns = zip(("line", "state", "origin", "memory", "timeout"), alike, strict=True)
            chunk.arrays.append(dict(columns, first=part.start, count=len(part), feeds=feeds))
        chunk.size += len(part)
        if chunk.size >= CHUNK_ROWS:
            yield
