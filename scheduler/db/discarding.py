"""Removes, a slice at a time, what was never committed, what was deleted, and what is too old."""

import msgspec

from ..model import make_key
from ..model.requests import Submit
from ..model.states import STAGED
from .database import Database, Transaction
from .loading import batch_ids_at_stage

ROWS_PER_SLICE = 1_000


async def staged_batches(database: Database) -> list[int]:
    return [batch_id async for ids in batch_ids_at_stage(database, STAGED) for batch_id in ids]


async def mark_abandoned(database: Database, abandoned: list[int]) -> None:
    """Discard some of these staged batches. One whose request was recorded after all is spared."""
    if ids := abandoned[:ROWS_PER_SLICE]:
        async with database.transaction() as transaction:
            await transaction.write("lock_sequences", requests=0)
            rows = await transaction.read("pending_submissions")
            asked_for = {msgspec.json.decode(body, type=Submit).batch_id for (body,) in rows}
            await transaction.write("discard_batches", ids=list(set(ids) - asked_for))
        del abandoned[: len(ids)]


async def _delete_slice(
    transaction: Transaction, batch_id: int, first_job: int, first_barrier: int
) -> bool:
    span = {"high": make_key(batch_id + 1), "limit": ROWS_PER_SLICE}
    for find, first, deletes in (
        (
            "job_keys_between",
            first_job,
            ("delete_logs", "delete_members", "delete_attempts", "delete_edges", "delete_jobs"),
        ),
        ("barrier_keys_between", first_barrier, ("delete_barriers",)),
    ):
        if rows := await transaction.read(find, low=make_key(batch_id, first), **span):
            for delete in deletes:
                await transaction.write(delete, ids=[key for (key,) in rows])
            return True
    return False


async def delete_batch_slice(database: Database, batch_id: int) -> None:
    async with database.transaction() as transaction:
        if not await _delete_slice(transaction, batch_id, 0, 0):
            parts = (
                "delete_lines",
                "delete_groups",
                "delete_reserved_updates",
                "delete_fingerprints",
                "delete_merged_files",
            )
            for delete in (*parts, "delete_batch_uploads", "delete_batch"):
                await transaction.write(delete, id=batch_id)
            await transaction.write("delete_from_outbox", about=str(batch_id))


async def delete_staged_update(
    database: Database, batch_id: int, n_jobs: int, n_barriers: int
) -> None:
    """Remove all that lies past a batch's committed jobs and barriers."""
    while True:
        async with database.transaction() as transaction:
            if not await _delete_slice(transaction, batch_id, n_jobs + 1, n_barriers):
                await transaction.write("delete_staged_lines", id=batch_id)
                return


async def delete_small_logs_slice(database: Database, batch_id: int) -> None:
    span = {"low": make_key(batch_id), "high": make_key(batch_id + 1), "limit": ROWS_PER_SLICE}
    async with database.transaction() as transaction:
        if rows := await transaction.read("logged_jobs_between", **span):
            await transaction.write("delete_logs", ids=[key for (key,) in rows])
        else:
            await transaction.write("note_logs_removed", id=batch_id)
