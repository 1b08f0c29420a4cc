"""Jobs that are uploaded in chunks, and added to their batch all at once."""

import secrets
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...model import Problem, limits, not_found, now_ms
from ...model.limits import LIMITS
from ...model.requests import Answer
from ...model.specs import JobList
from ..http import Call, Query, Response, Routes, respond
from ..intake.batches import stage_update, updating
from .submitting import Submitted

routes = Routes()

MOST_CHUNKS = 100_000


class Upload(Struct):
    """`chunks` are the numbers of those that have arrived."""

    id: int
    batch_id: int
    chunks: list[int]


@routes.add("POST", "/batches/{batch}/updates", "user")
async def open_upload(call: Call) -> Annotated[Response, Upload]:
    """Begin to add jobs in chunks. None is visible until the commit.

    For a new batch, create it with no jobs first; it reads as complete until the commit. With
    `resume`, its first jobs are the ones that are compared. Cancelling the batch by its id ends the
    upload.
    """
    batch_id = (await call.batch()).batch_id
    key = (call.new_request().key or secrets.token_hex()).encode()
    async with call.services.database.transaction() as transaction:
        await transaction.write("next_upload", batch=batch_id)
        if not await transaction.read("uploads_with_key", batch=batch_id, key=key):
            await transaction.write("open_upload", batch=batch_id, key=key, now=now_ms())
        [(number,)] = await transaction.read("uploads_with_key", batch=batch_id, key=key)
    return respond(Answer.of(Upload(number, batch_id, []), 201))


async def _upload(call: Call, batch_id: int) -> tuple[Upload, dict[int, int]]:
    """Gives the open upload that the path names, and the size of each of its chunks."""
    number = call.number("update", 2**31 - 1)
    rows = await call.services.database.read("chunks_of_upload", batch=batch_id, number=number)
    if not rows or rows[0].chunk >= 0:
        raise not_found(f"open update {number} of batch {batch_id}")
    sizes = {row.chunk: row.size for row in rows if row.chunk >= 0}
    return Upload(number, batch_id, list(sizes)), sizes


@routes.add("GET", "/batches/{batch}/updates/{update}", "user")
async def get_upload(call: Call) -> Upload:
    """Which chunks have arrived, so that an upload can go on."""
    return (await _upload(call, (await call.batch()).batch_id))[0]


@routes.add("PUT", "/batches/{batch}/updates/{update}/chunks/{chunk}", "user", limits.CHUNK_BYTES)
async def put_chunk(call: Call, body: JobList) -> Upload:
    """Store a chunk, or replace it. Chunks are numbered from 0 or 1, and may come in any order."""
    call.services.driver.view.check_room()
    upload, sizes = await _upload(call, (await call.batch()).batch_id)
    chunk, content = call.number("chunk", MOST_CHUNKS), msgspec.json.encode(body)
    sizes[chunk] = len(content)
    LIMITS.check("upload_bytes", sum(sizes.values()), "an update")
    place = {"batch": upload.batch_id, "number": upload.id, "chunk": chunk}
    await call.services.database.write("put_chunk", **place, body=content, now=now_ms())
    return Upload(upload.id, upload.batch_id, sorted(sizes))


class _CommitQuery(Query):
    chunks: Annotated[int, Meta(ge=0, le=MOST_CHUNKS)] | None = None


@routes.add("POST", "/batches/{batch}/updates/{update}/commit", "user")
async def commit_upload(call: Call, query: _CommitQuery) -> Submitted:
    """Add all the chunks' jobs at once. `chunks`, if given, is how many there must be."""
    owner, database = await call.batch(), call.services.database
    async with call.services.whole_reads, updating(call, owner.batch_id):
        if answer := await call.repeated():
            return answer
        upload, _ = await _upload(call, owner.batch_id)
        first, count = min([1, *upload.chunks]), max(query.chunks or 0, len(upload.chunks))
        if missing := set(range(first, first + count)).difference(upload.chunks):
            raise Problem(409, "incomplete", f"chunk {min(missing)} has not arrived")
        jobs = []
        for chunk in upload.chunks:
            place = {"batch": owner.batch_id, "number": upload.id, "chunk": chunk}
            [(content,)] = await database.read("chunk_body", **place)
            jobs += msgspec.json.decode(content, type=JobList).jobs
        change, _ = await stage_update(call, owner, jobs)
        change.upload = upload.id
        return await call.ask(change)
