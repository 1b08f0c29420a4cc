"""From rows to the records that the rest of the program uses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from ..core.entities import Instance, LineRecord, Traits
from ..model.messages import Offer
from ..model.views import BatchRecord, BatchView
from .database import Reader, Row

T = TypeVar("T")

_BATCH_COLUMNS = len(BatchRecord.__struct_fields__)
_decode_traits = msgspec.json.Decoder(Traits).decode


def batch_record(row: Row) -> BatchRecord:
    record = BatchRecord(*row[:_BATCH_COLUMNS])
    record.attributes = msgspec.json.decode(row[4]) if row[4] else {}
    record.cancel_forced = bool(record.cancel_forced)
    return record


def instance(row: Row) -> Instance:
    name, pool, incarnation, offer, state = row
    return Instance(name, pool, incarnation, msgspec.json.decode(offer, type=Offer), state)


async def read_batches(
    reader: Reader, ids: Sequence[int]
) -> list[tuple[BatchRecord, list[LineRecord]]]:
    lines = defaultdict(list)
    for row in await reader.read("lines_of_batches", ids=ids):
        batch_id, key, pool, group, traits, min_memory, min_timeout, *counts = row
        line = LineRecord(key, pool, group, _decode_traits(traits), min_memory, min_timeout, counts)
        lines[batch_id].append(line)
    rows = await reader.read("batches_by_id", ids=ids)
    return [(batch_record(row), lines[row[0]]) for row in sorted(rows)]


async def read_batch_views(reader: Reader, ids: Sequence[int]) -> list[BatchView]:
    """Newest first."""
    rows = sorted(await reader.read("batch_status", ids=ids), reverse=True)
    return [BatchView.of(batch_record(row), row[_BATCH_COLUMNS:]) for row in rows]


async def read_settings(reader: Reader, kind: str, shape: type[T]) -> dict[str, T]:
    rows = await reader.read("settings_of_kind", kind=kind)
    return {name: msgspec.json.decode(body, type=shape) for name, body in rows}
