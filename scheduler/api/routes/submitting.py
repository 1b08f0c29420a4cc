"""New batches, retries, and jobs that are added to a batch: in one request, or uploaded in chunks
and then added all at once."""

import secrets
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...model import Problem, limits, not_found, now_ms
from ...model.files import FileState
from ...model.keys import MAX_BATCH_ID
from ...model.limits import LIMITS
from ...model.requests import Answer
from ...model.specs import REASON, BatchSpec, JobList, NewResources
from ...model.views import BatchView
from ...runtime.fairness import stepwise
from ..http import Call, Query, Response, Routes, respond, streaming
from ..http.routing import CONFIGURED
from ..intake import batches
from ..intake.batches import stage_update, updating
from ..intake.history import history_of
from ..intake.looking import last_known

routes = Routes()
Submitted = Annotated[Response, BatchView]
MOST_CHUNKS = 100_000


@routes.add("POST", "/batches", "user", CONFIGURED)
async def submit(call: Call, body: BatchSpec) -> Submitted:
    """Submit a batch, all or nothing."""
    # The operator's hook must not see one submission twice.
    if call.services.admission_hook and (answer := await call.repeated()):
        return answer
    try:
        plan, _ = await batches.plan_submission(call, body)
    except Problem:
        # A repeat may fail checks that the first passed, such as the limit on a user's jobs.
        if answer := await call.repeated():
            return answer
        raise
    return await batches.submit(call, plan)


class Checked(Struct):
    """With `resume`, `to_run` has the first and the last id of each stretch of the jobs that would
    run, as they are numbered in what was sent, and `reasons` says why each stretch would. Ids past
    the last are of jobs that the server would add. `resumes` is the batch that was compared."""

    n_jobs: int
    left_out: dict[str, int] | None
    to_run: list[list[int]] | None
    reasons: list[str] | None = None
    resumes: int | None = None


@routes.add("POST", "/batches/check", "user", CONFIGURED)
async def check(call: Call, body: BatchSpec) -> Checked:
    """Check a batch as a submission would, and submit nothing.

    With `resume`, it gives `left_out` and the ids `to_run`.
    """
    plan, chosen = await batches.plan_submission(call, body)
    batches.ask_admission(call, plan)
    if chosen is None:
        return Checked(plan.n_jobs, None, None)
    runs = [run for runs in chosen.runs.values() for run in runs]
    reasons = [chosen.changes[run.start]["attributes"][REASON] for run in runs]
    to_run = [[run.start, run[-1]] for run in runs]
    return Checked(plan.n_jobs, plan.left_out, to_run, reasons, plan.retry_of)


class Places(Struct):
    """Each is a place, and its state."""

    places: list[tuple[str, FileState]]


@routes.add("GET", "/batches/{batch}/places", "user")
async def list_places(call: Call) -> Annotated[Response, Places]:
    """The files that a complete batch's jobs named, other than in `batch:` and `shared:`.

    A client that resumes it looks at these itself, for pools that have no worker to do so.
    """
    batch_id, owner, _ = await call.batch()
    if owner != call.caller.name:
        raise Problem(403, "forbidden", f"only {owner} may see the states of this batch's files")
    async with call.services.resumings:
        known = await stepwise(last_known(await history_of(call.services, batch_id) or []))
    async with streaming.lists:
        return await streaming.send_list(call.request, "places", known.items(), {})


@routes.add("POST", "/batches/{batch}/jobs", "user", CONFIGURED)
async def add_jobs(call: Call, body: JobList) -> Submitted:
    """Add jobs to a batch that is running or finished, but not cancelled."""
    owner = await call.batch()
    async with batches.updating(call, owner.batch_id):
        if answer := await call.repeated():
            return answer
        change, _ = await batches.stage_update(call, owner, body.jobs)
        return await call.ask(change)


@routes.add("POST", "/batches/{batch}/retry", "user")
async def retry(call: Call, body: NewResources | None) -> Submitted:
    """A new batch of the jobs that did not succeed, and of the always_run jobs after them.

    The old one must be complete, and the new one names it in `retry_of`. A member of its project
    may retry it too, and then owns the new batch.
    """
    old = await call.visible_batch(call.number("batch", MAX_BATCH_ID))
    if answer := await call.repeated():
        return answer
    async with call.services.whole_reads:
        plan = await batches.plan_retry(call, old, body or NewResources())
        return await batches.submit(call, plan)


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
    content = call.services.keyring.seals.seal_upload(content)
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
            content = call.services.keyring.seals.open_upload(content)
            jobs += msgspec.json.decode(content, type=JobList).jobs
        change, _ = await stage_update(call, owner, jobs)
        change.upload = upload.id
        return await call.ask(change)
