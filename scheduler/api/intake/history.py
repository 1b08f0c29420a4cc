"""What a batch and those before it have done: the fingerprints that a resume compares with."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import count

import msgspec
from msgspec import Struct

from ...db.database import Database
from ...model import STRIDE, Problem
from ...model.files import FileRecord
from ...model.limits import LIMITS
from ...model.records import BatchRecord
from ...model.specs import JobSpec
from ...model.states import SUCCESS
from ...runtime.fairness import give_way, paced, stepwise
from ...submission.fingerprints import Fingerprint, Pipeline, own_fingerprints
from ...submission.retry import Selection
from ..http import Services, streaming
from .earlier import count_jobs, ended_batch, key_spans

PRINTS_PER_FRAME = 500


class _Details(Struct, gc=False):
    files: FileRecord | None = None


_decode_spec = msgspec.json.Decoder(JobSpec).decode
_decode_details = msgspec.json.Decoder(_Details).decode
_decode_frame = msgspec.msgpack.Decoder(list[Fingerprint]).decode

Outcome = tuple[bool, FileRecord | None]
"""Whether a job succeeded, and the files of its last attempt."""


async def whole_submission(database: Database, batch_id: int) -> tuple[BatchRecord, list[int]]:
    """The last batch that was submitted whole, and the retries since then, from the latest."""
    batch, retries = await ended_batch(database, batch_id), []
    while batch.retry_of and (batch.left_out is None or await is_yet_to_resume(database, batch)):
        retries.append(batch.id)
        if not await database.read("batch_owner", id=batch.retry_of):
            cause = f"batch {batch.id} retried batch {batch.retry_of}, which has been deleted"
            raise Problem(409, "history_lost", f"resume: {cause}, so what was done is not known")
        batch = await ended_batch(database, batch.retry_of)
    return batch, retries


async def history_of(services: Services, batch_id: int) -> list[Fingerprint] | None:
    """The batch's fingerprints, or None if a release that kept no record of files ran it."""
    database = services.database
    batch, retries = await whole_submission(database, batch_id)
    if not (await database.read("resume_facts", id=batch.id))[0].records_files:
        return None
    if batch.retry_of:
        prints = await _stored(database, batch.id)
    else:
        prints = (await stepwise(Pipeline(await _entries(services, batch.id)).build())).prints
    # Those that were not done are the batch's first jobs, in order.
    rest = (each for each in prints if not each.is_done)
    async for outcomes in _outcomes(database, batch.id):
        for (is_done, files), each in zip(outcomes, rest, strict=False):
            each.is_done, each.files = is_done, files
    for later in reversed(retries):
        await _take_retry(services, later, prints)
    return prints


async def _take_retry(services: Services, batch_id: int, prints: list[Fingerprint]) -> None:
    """A retry's jobs have fewer parents, so they are known by their own work. Of several that are
    alike, all are done or none."""
    entries = (await _entries(services, batch_id)).entries.values()
    jobs = (each for job in entries for each in own_fingerprints(job))
    found: dict[bytes, Outcome] = {}
    async for outcomes in _outcomes(services.database, batch_id):
        async for (is_done, files), job in paced(zip(outcomes, jobs, strict=False)):
            found[job.own] = is_done and found.get(job.own, (True, None))[0], files
    async for each in paced(prints):
        if outcome := found.get(each.own):
            each.is_done, files = outcome
            each.files = files or (None if each.is_done else each.files)


async def _entries(services: Services, batch_id: int) -> Selection:
    database, opened = services.database, services.keyring.seals.open_if_ours
    batch, size = Selection(), 0
    for span in key_spans(batch_id, await count_jobs(database, batch_id)):
        rows = await database.read("entries_of_batch", **span)
        size += sum(row[1] for row in rows)
        LIMITS.check("upload_bytes", size, "the jobs of the earlier batch")
        batch.updates |= {key % STRIDE: update for key, _, update in rows}
        for piece in streaming.pieces(rows, lambda row: row[1]):
            specs = await database.read("specs_in_span", low=piece[0][0], high=piece[-1][0] + 1)
            batch.entries |= {key % STRIDE: _decode_spec(opened(spec)) for key, spec in specs}
    return batch


async def _outcomes(database: Database, batch_id: int) -> AsyncIterator[list[Outcome]]:
    """Yields the outcomes of all the batch's jobs, in order."""
    size = 0
    for span in key_spans(batch_id, await count_jobs(database, batch_id)):
        rows, records = await database.read("outcomes_of_jobs", **span), {}
        for piece in streaming.pieces((row for row in rows if row[2]), lambda row: row[2]):
            part = {"low": piece[0][0], "high": piece[-1][0] + 1}
            for key, instance, details in await database.read("details_of_jobs", **part):
                if files := _decode_details(details).files:
                    records[key], files.instance, size = files, instance, size + len(details)
            LIMITS.check("upload_bytes", size, "the record of the earlier batch's files")
        yield [(state == SUCCESS, records.get(key)) for key, state, _ in rows]


async def is_yet_to_resume(database: Database, batch: BatchRecord) -> bool:
    """A large batch, or one with files, is made empty, and gets its jobs in an update."""
    return batch.left_out == {} and not await count_jobs(database, batch.id)


def frames_of(prints: Sequence[Fingerprint]) -> Iterator[bytes]:
    """Encode fingerprints for the store, in frames that each take little time to read."""
    for start in range(0, len(prints), PRINTS_PER_FRAME):
        data = msgspec.msgpack.encode(prints[start : start + PRINTS_PER_FRAME])
        yield len(data).to_bytes(4) + data


async def _stored(database: Database, batch_id: int) -> list[Fingerprint]:
    prints, unread = [], bytearray()
    for chunk in count():
        if not (row := await database.read_one("fingerprints", id=batch_id, chunk=chunk)):
            break
        unread += row.body
        while len(unread) >= (end := 4 + int.from_bytes(unread[:4])):
            prints += _decode_frame(unread[4:end])
            del unread[:end]
            await give_way()
    return prints
