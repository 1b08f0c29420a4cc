"""Removes batches that were staged but never committed."""

import msgspec

from ..model.keys import make_key
from ..model.requests import Submit
from ..model.states import DISCARDED, STAGED
from .database import Database
from .loading import batch_ids_at_stage

ROWS_PER_SLICE = 1_000


async def staged_batches(database: Database) -> list[int]:
    return [batch_id async for ids in batch_ids_at_stage(database, STAGED) for batch_id in ids]


async def discard_slice(database: Database, abandoned: list[int]) -> bool:
    """Delete some rows of the `abandoned` batches, and of those marked before. True if any are
    left. A batch whose request was recorded after all is spared."""
    if ids := abandoned[:ROWS_PER_SLICE]:
        async with database.transaction() as transaction:
            await transaction.write("lock_sequences", requests=0)
            rows = await transaction.read("pending_submissions")
            asked_for = {msgspec.json.decode(body, type=Submit).batch_id for (body,) in rows}
            await transaction.write("discard_batches", ids=list(set(ids) - asked_for))
        del abandoned[: len(ids)]

    row = await database.read_one("batch_ids_at_stage", stage=DISCARDED, after=0, limit=1)
    if row is None:
        return bool(abandoned)
    batch_id = row[0]
    span = {"low": make_key(batch_id), "high": make_key(batch_id + 1), "limit": ROWS_PER_SLICE}
    async with database.transaction() as transaction:
        for find, delete in (
            ("job_keys_between", "delete_jobs"),
            ("barrier_keys_between", "delete_barriers"),
        ):
            if rows := await transaction.read(find, **span):
                await transaction.write(delete, ids=[key for (key,) in rows])
                return True
        await transaction.write("delete_lines", id=batch_id)
        await transaction.write("delete_batch", id=batch_id)
    return True
