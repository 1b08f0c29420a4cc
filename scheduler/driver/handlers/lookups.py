"""A batch or a job as a turn has left it."""

from typing import NamedTuple

from ...db import records
from ...model import make_key, not_found
from ...model.attributes import decode_attributes
from ...model.records import BatchRecord, Group, Job, LineRecord
from ...model.views import BatchView
from ..turn import Turn


async def attributes_of(turn: Turn, batch_id: int) -> dict[str, str]:
    [(stored,)] = await turn.ledger.transaction.read("attributes_of_batch", id=batch_id)
    return decode_attributes(stored)


async def view_of(turn: Turn, batch_id: int) -> BatchView:
    if batch := turn.cluster.batches.get(batch_id):
        view = BatchView.of(batch.record, batch.counts)
        view.attributes = await attributes_of(turn, batch_id)
        return view
    for view in await records.read_batch_views(turn.ledger.transaction, [batch_id]):
        return view
    raise not_found(f"batch {batch_id}")


async def job_of(turn: Turn, batch_id: int, job_id: int) -> Job:
    key = make_key(batch_id, job_id)
    if (job := (await turn.ledger.jobs_by_key([key])).get(key)) is None:
        raise not_found(f"job {batch_id}.{job_id}")
    return job


class EndedBatch(NamedTuple):
    record: BatchRecord
    lines: list[LineRecord]
    groups: list[Group]


async def ended_batch(turn: Turn, batch_id: int) -> EndedBatch:
    """A batch that has left memory, with all that is needed to take it in again."""
    reader = turn.ledger.transaction
    if batch_id in turn.deleted or not await reader.read("batch_owner", id=batch_id):
        raise not_found(f"batch {batch_id}")
    [(record, lines)] = await records.read_batches(reader, [batch_id])
    return EndedBatch(record, lines, (await records.read_groups(reader, [batch_id]))[batch_id])
