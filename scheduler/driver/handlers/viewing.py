"""A batch as a turn has left it, for the answer to a request."""

from ...db import records
from ...model import not_found
from ...model.attributes import decode_attributes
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
