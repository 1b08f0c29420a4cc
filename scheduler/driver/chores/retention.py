"""The pass that keeps the disk from filling: files go before the rows that lead to them."""

from dataclasses import dataclass

from ...db import discarding
from ...db.discarding import ROWS_PER_SLICE
from ...model import DAY_MS, make_key
from ...model.states import DISCARDED
from ...storage.files import FileStore
from ...storage.logs import LogStore
from ..driver import Driver

KEY_LIFE_MS = DAY_MS
# The queries that find and delete each kind, and how long it is kept after it has gone, or ended.
FIXED_AGES = (
    ("old_instances", "delete_instances", 7 * DAY_MS),
    ("old_sessions", "delete_sessions", DAY_MS),
    ("old_tokens", "delete_tokens", 7 * DAY_MS),
)


@dataclass
class Ages:
    """In milliseconds; None keeps for ever."""

    requests: int | None = None
    batches: int | None = None
    logs: int | None = None
    uploads: int | None = None


class Retention:
    def __init__(self, driver: Driver, logs: LogStore, files: FileStore, ages: Ages) -> None:
        self._driver, self._database, self._ages = driver, driver.database, ages
        self._logs, self._files = logs, files
        self._sweep = files.sweep()

    async def step(self) -> bool:
        is_purging = await self._purge()  # First: on a full disk, the others may fail until it has.
        abandoned = self._driver.recorder.abandoned
        had_abandoned = bool(abandoned)
        await discarding.mark_abandoned(self._database, abandoned)
        expiries = (self._expire_requests, self._expire_batches, self._expire_logs)
        more = [await chore() for chore in expiries]
        more += [await self._expire(*kind) for kind in FIXED_AGES]
        return any([is_purging, had_abandoned, *more, await self._sweep_files()])

    def _before(self, age: int | None) -> int:
        return 0 if age is None else self._driver.clock() - age

    async def _expire_requests(self) -> bool:
        before = self._before(self._ages.requests)
        keyed_before = min(before, self._before(KEY_LIFE_MS))
        rows = await self._database.read(
            "old_requests", before=before, keyed_before=keyed_before, limit=ROWS_PER_SLICE
        )
        uploads = await self._database.read("idle_uploads", before=self._before(self._ages.uploads))
        if rows or uploads:
            async with self._database.transaction() as transaction:
                await transaction.write("delete_requests", ids=[seq for (seq,) in rows])
                for batch_id, number in uploads:
                    await transaction.write("delete_upload", batch=batch_id, number=number)
        return len(rows) == ROWS_PER_SLICE or bool(uploads)

    async def _expire_batches(self) -> bool:
        before = self._before(self._ages.batches)
        rows = await self._database.read("old_batches", before=before, limit=ROWS_PER_SLICE)
        if rows:
            async with self._driver.turn() as turn:  # So that none is being reopened meanwhile.
                await turn.ledger.write("expire_batches", ids=[i for (i,) in rows], before=before)
        return bool(rows)

    async def _expire_logs(self) -> bool:
        row = await self._database.read_one("old_logs", before=self._before(self._ages.logs))
        if row and not await self._logs.remove_some(row.id):
            await discarding.delete_small_logs_slice(self._database, row.id)
        return bool(row)

    async def _expire(self, find: str, delete: str, age: int) -> bool:
        before = self._before(age)
        if rows := await self._database.read(find, before=before, limit=ROWS_PER_SLICE):
            await self._database.write(delete, ids=[key for (key,) in rows])
        return bool(rows)

    async def _sweep_files(self) -> bool:
        """Once in each term."""
        return await self._files.do(next, self._sweep, False)

    async def _purge(self) -> bool:
        row = await self._database.read_one("batch_ids_at_stage", stage=DISCARDED, after=0, limit=1)
        if row is None or await self._is_being_counted(row.id):
            return False
        files = self._files.of_batch(row.id)
        if not (await self._logs.remove_some(row.id) or await self._files.remove_some(files)):
            await discarding.delete_batch_slice(self._database, row.id)
        return True

    async def _is_being_counted(self, batch_id: int) -> bool:
        """Other batches must learn how its jobs ended before their rows go."""
        span = {"low": make_key(batch_id), "high": make_key(batch_id + 1)}
        if not await self._database.read("any_edge_to", **span):
            return False
        async with self._driver.turn_lock:  # The edges of stuck jobs stay, but are not scanned.
            return self._driver.stale or bool(self._driver.cluster.edge_scans)
