"""From rows to the records that the rest of the program uses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from ..core.entities import Group, Instance, LineRecord, Traits
from ..model.attributes import decode_attributes
from ..model.clock import format_time
from ..model.details import Details
from ..model.keys import STRIDE
from ..model.messages import Offer
from ..model.provisioning import Origin
from ..model.views import AttemptView, BatchRecord, BatchView, ProblemView, RequestView
from .database import Reader, Row
from .search import Where

T = TypeVar("T")

_BATCH_COLUMNS = len(BatchRecord.__struct_fields__)
_decode_traits = msgspec.json.Decoder(Traits).decode


def batch_record(row: Row) -> BatchRecord:
    record = BatchRecord(*row[:_BATCH_COLUMNS])
    record.attributes = decode_attributes(row[4])
    return record


def line_record(row: Row) -> LineRecord:
    key, pool, group, traits, min_memory, min_timeout, cause, busy_ms, cost, *counts = row
    return LineRecord(
        key,
        pool,
        group,
        _decode_traits(traits),
        min_memory,
        min_timeout,
        counts,
        cause,
        busy_ms,
        cost,
    )


def instance(row: Row) -> Instance:
    name, pool, incarnation, offer, state, origin, ends_at, reason = row[:8]
    # Not checked: the offer of an instance that has not connected may have no memory.
    offered = Offer(**msgspec.json.decode(offer))
    made = origin and msgspec.json.decode(origin, type=Origin)
    return Instance(name, pool, incarnation, offered, state, made, ends_at, reason)


def attempt_view(row: Row) -> AttemptView:
    number, where, started, ended, reason, exit_code, error, cpu_ms, peak_memory = row[:9]
    details = Details.decode(row[9])
    return AttemptView(
        *(number, where, format_time(started), format_time(ended), reason, exit_code, error),
        cpu_seconds=cpu_ms and cpu_ms / 1000,
        peak_memory=peak_memory,
        out_of_memory=details.out_of_memory,
        samples=details.samples,
        steps=details.steps,
    )


async def read_batches(
    reader: Reader, ids: Sequence[int]
) -> list[tuple[BatchRecord, list[LineRecord]]]:
    lines = defaultdict(list)
    for row in await reader.read("lines_of_batches", ids=ids):
        lines[row[0] // STRIDE].append(line_record(row))
    rows = await reader.read("batches_by_id", ids=ids)
    return [(batch_record(row), lines[row[0]]) for row in sorted(rows)]


async def read_groups(reader: Reader, ids: Sequence[int]) -> defaultdict[int, list[Group]]:
    """By batch."""
    groups = defaultdict(list)
    for row in await reader.read("groups_of_batches", ids=ids):
        groups[row[0] // STRIDE].append(Group(*row))
    return groups


async def read_batch_views(reader: Reader, ids: Sequence[int]) -> list[BatchView]:
    """Newest first."""
    rows = sorted(await reader.read("batch_status", ids=ids), reverse=True)
    return [BatchView.of(batch_record(row), row[_BATCH_COLUMNS:]) for row in rows]


async def read_settings(reader: Reader, kind: str, shape: type[T]) -> dict[str, T]:
    rows = await reader.read("settings_of_kind", kind=kind)
    return {name: msgspec.json.decode(body, type=shape) for name, body in rows}


async def read_requests(reader: Reader, where: Where, limit: int) -> list[tuple[int, RequestView]]:
    """Newest first, each with its number."""
    return [
        (row[0], _request_view(row))
        for row in await where.read(reader, "find_requests", limit=limit)
    ]


def _request_view(row: Row) -> RequestView:
    _, request_id, name, user, status, batch_id, pool, body, answer, created, finished = row
    parameters = msgspec.json.decode(body)
    for hidden in ("change", "digest", "sealed"):
        parameters.pop(hidden, None)
    result, error, message = None, None, "waiting for the scheduler"
    if status == "Success":
        result, message = msgspec.json.decode(answer), "applied"
    elif answer:
        error = msgspec.json.decode(answer, type=ProblemView)
        message = error.detail
    about = (batch_id, pool, parameters, result, error)
    return RequestView(
        request_id, name, user, status, message, *about, format_time(created), format_time(finished)
    )
