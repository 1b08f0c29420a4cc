"""Hail's routes that bring jobs in, cancel them and delete them.

A bunch is translated and kept as a chunk; a commit then adds the chunks as one native update.
"""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
from aiohttp import web
from msgspec import Raw

from ..api.http import Call, Owner, Response
from ..api.intake.batches import ask_admission, plan_batch, stage_update, updating
from ..db.database import Row
from ..model import STRIDE, Json, Problem, limits, not_found, now_ms
from ..model import specs as native
from ..model.limits import LIMITS
from ..model.records import BatchRecord
from ..model.requests import CancelBatch, CancelGroup, DeleteBatch
from ..runtime.fairness import paced, stepwise
from ..submission.plan import Plan
from . import groups, specs
from .conventions import BATCH, BODY_BYTES, bad, batch_of, forbidden, hail_routes
from .ids import NO_UPDATE, Ids, ReservedUpdate, read_ids
from .reading import group_in_path
from .specs import BatchBody, Bunch, GroupSpec, JobBody, UpdateSpec, parse
from .translating import Translated, Translator, group_id_of

routes = hail_routes()

UPDATE = BATCH + "/updates/{update}"

_decode_chunk = msgspec.json.Decoder(list[Translated]).decode


def _starts(update: ReservedUpdate) -> Json:
    return {"start_job_id": update.start_job, "start_job_group_id": update.start_group}


@routes.add("POST", "/v1alpha/batches/create", "user", BODY_BYTES)
async def create(call: Call, body: bytes) -> Json:
    batch = await _create(call, spec := parse(body, BatchBody))
    if not (spec.n_jobs or spec.n_job_groups):
        return dict.fromkeys(("update_id", *_starts(NO_UPDATE))) | {"id": batch.id}
    update = await _reserve(call, batch, spec)
    return {"id": batch.id, "update_id": update.number, **_starts(update)}


@routes.add("POST", "/v1alpha/batches/create-fast", "user", BODY_BYTES)
async def create_fast(call: Call, body: bytes) -> Json:
    sent = parse(body, specs.FastCreate)
    batch = await _create(call, sent.batch, sent)
    update = await _submit_whole(call, batch, sent.batch, sent)
    return {"id": batch.id, **_starts(update)}


@routes.add("POST", BATCH + "/update-fast", "user", BODY_BYTES)
async def update_fast(call: Call, body: bytes) -> Json:
    batch, sent = await batch_of(call, to_add=True), parse(body, specs.FastUpdate)
    update = await _submit_whole(call, batch, sent.update, sent)
    return {"update_id": update.number, **_starts(update)}


@routes.add("POST", BATCH + "/updates/create", "user")
async def open_update(call: Call, body: bytes) -> Json:
    batch, spec = await batch_of(call, to_add=True), parse(body, UpdateSpec)
    if not (spec.n_jobs or spec.n_job_groups):
        raise bad("an update needs at least one job or job group")
    update = await _reserve(call, batch, spec)
    return {"update_id": update.number, **_starts(update)}


@routes.add("POST", UPDATE + "/job-groups/create", "user", BODY_BYTES)
async def add_groups(call: Call, body: bytes) -> Response:
    batch, update = await _update_in_path(call)
    await _keep(call, batch, update, Bunch(job_groups=parse(body, list[GroupSpec])))
    return web.Response()


@routes.add("POST", BATCH + "/jobs/create", "user", BODY_BYTES)
@routes.add("POST", UPDATE + "/jobs/create", "user", BODY_BYTES)
async def add_jobs(call: Call, body: bytes) -> Response:
    batch, update = await _update_in_path(call)
    await _keep(call, batch, update, Bunch(bunch=parse(body, list[JobBody])))
    return web.Response()


@routes.add("PATCH", BATCH + "/close", "user")
@routes.add("PATCH", UPDATE + "/commit", "user")
async def commit(call: Call) -> Json:
    batch, update = await _update_in_path(call)
    await _commit(call, batch, update)
    return _starts(update)


@routes.add("PATCH", BATCH + "/cancel", "user")
@routes.add("PATCH", BATCH + "/job-groups/{group}/cancel", "user")
async def cancel(call: Call) -> Response:
    batch = await batch_of(call)
    group, _ = await group_in_path(call, batch, if_unknown=403)
    if group:
        await call.perform(CancelGroup(batch.id, group.path, force=False))
    else:
        await call.perform(CancelBatch(batch.id, force=False, even_if_ended=True))
    return web.Response()


@routes.add("DELETE", BATCH, "user")
async def delete(call: Call) -> Response:
    batch = await batch_of(call)
    await call.perform(DeleteBatch(batch.id))
    return web.Response()


async def _create(
    call: Call, spec: BatchBody, first: specs.FastCreate | None = None
) -> BatchRecord:
    """Create an empty batch. Its `first` update is checked before, so a bad one leaves none."""
    services, key = call.services, f"hail {spec.token}"
    attributes = specs.checked_attributes("batch", spec.attributes)
    if earlier := await services.driver.recorder.first_with_key(call.keyed_request(key)):
        batch_id = (await call.outcome(earlier)).result()["id"]
    else:
        if first:
            await _try_out(call, first)
        if spec.billing_project not in ("default", *call.caller.projects):
            raise forbidden(f"Unknown Hail Batch billing project {spec.billing_project[:64]}")
        fields = (specs.name_in(attributes), spec.billing_project, attributes, 0)
        batch = native.BatchSpec(*fields, spec.cancel_after_n_failures, spec.callback)
        plan = await plan_batch(call, batch, call.caller.name)
        ask_admission(call, plan)  # A refusal that is recorded would stay with the token.
        plan.hail_token = spec.token
        batch_id = (await call.perform(plan, key=key))["id"]
    call.request.match_info["batch"] = str(batch_id)
    return await batch_of(call, to_add=True)


async def _try_out(call: Call, first: specs.FastCreate) -> None:
    update = NO_UPDATE.following(None, first.batch.n_jobs, first.batch.n_job_groups)
    rows, jobs = await _translate(call, 0, update, first)
    _check_counts(update, len(rows), len(jobs))
    trial = native.BatchSpec(jobs=[_with_parents(job, update, Ids([], 0)) for job in jobs])
    plan = Plan(trial, await call.services.directory.pools())
    await stepwise(plan.build())
    await stepwise(plan.link({}))


def _check_counts(update: ReservedUpdate, n_groups: int, n_jobs: int) -> None:
    counts = (("job groups", update.n_groups, n_groups), ("jobs", update.n_jobs, n_jobs))
    for what, expected, actual in counts:
        if expected != actual:
            raise bad(f"wrong number of {what}: expected {expected}, actual {actual}")


def _check_not_cancelled(batch: BatchRecord) -> None:
    if batch.cancel_cause:
        raise Problem(409, "cancelled", f"batch {batch.id}")


async def _reserve(call: Call, batch: BatchRecord, spec: UpdateSpec | BatchBody) -> ReservedUpdate:
    async with call.services.database.transaction() as transaction:
        await transaction.write("lock_batch", id=batch.id)
        ids = await read_ids(transaction, batch.id)
        for update in ids.updates:
            if update.token == spec.token:
                return update
        _check_not_cancelled(batch)
        LIMITS.check("entries_per_update", spec.n_jobs, "n_jobs")
        update = ids.last.following(spec.token, spec.n_jobs, spec.n_job_groups)
        if max(update.start_job + update.n_jobs, update.start_group + update.n_groups) > STRIDE:
            raise bad("this batch has used up its ids")
        rows = [(batch.id, *reserved) for reserved in (*ids.unrecorded, update)]
        await transaction.write_rows("reserve_updates", rows)
    return update


async def _update_in_path(call: Call) -> tuple[BatchRecord, ReservedUpdate]:
    batch = await batch_of(call, to_add=True)
    number = call.number("update", 2**31) if "update" in call.request.match_info else 1
    for row in await call.services.database.read("reserved_updates", id=batch.id):
        if row.number == number:
            return batch, ReservedUpdate(*row)
    raise not_found(f"update {number} of batch {batch.id}")


async def _submit_whole(
    call: Call, batch: BatchRecord, spec: UpdateSpec | BatchBody, sent: Bunch
) -> ReservedUpdate:
    update = await _reserve(call, batch, spec)
    if update.first_job is None:
        await _keep(call, batch, update, sent)
        await _commit(call, batch, update)
    return update


async def _translate(
    call: Call, batch_id: int, update: ReservedUpdate, sent: Bunch
) -> tuple[list[Row], list[Translated]]:
    """Gives the rows that stage its groups, and its jobs as native specs."""
    new_groups, jobs = sent.job_groups, sent.bunch
    for kind, ids in (
        ("job group", [g.job_group_id for g in new_groups]),
        ("job", [j.job_id for j in jobs]),
    ):
        for before, after in pairwise(ids):
            if after != before + 1:
                raise bad(f"noncontiguous {kind} ids found in the spec: {before} -> {after}")
    homes = {group_id_of(update, j.absolute_job_group_id, j.in_update_job_group_id) for j in jobs}
    named = homes | {groups.parent_of(update, group) for group in new_groups}
    known = await groups.read_groups(call.services.database, batch_id, named, update.number)
    rows = [groups.declare(call.services, batch_id, update, group, known) for group in new_groups]
    paths = {number: groups.open_path(known, number) for number in homes}
    translator = Translator(call.services, update)
    return rows, [translator.translate(job, paths) async for job in paced(jobs)]


async def _keep(call: Call, batch: BatchRecord, update: ReservedUpdate, sent: Bunch) -> None:
    if update.first_job is not None:
        raise bad(f"update {update.number} is already committed")
    _check_not_cancelled(batch)
    call.services.driver.view.check_room()
    rows, translated = await _translate(call, batch.id, update, sent)
    content, place = msgspec.json.encode(translated), {"batch": batch.id, "number": -update.number}
    async with call.services.database.transaction() as transaction:
        await transaction.write("lock_batch", id=batch.id)
        await transaction.write_rows("stage_groups", rows)
        sizes: dict[int, int] = dict(await transaction.read("chunks_of_upload", **place))
        if sent.bunch and sent.bunch[0].job_id not in sizes:
            LIMITS.check("upload_bytes", sum(sizes.values()) + len(content), "an update")
            if len(content) > limits.STORED_CHUNK_BYTES:
                raise bad("the bunch is too large: split it")
            await transaction.write(
                "put_chunk", **place, chunk=sent.bunch[0].job_id, body=content, now=now_ms()
            )


async def _commit(call: Call, batch: BatchRecord, update: ReservedUpdate) -> None:
    database, place = call.services.database, {"batch": batch.id, "number": -update.number}
    async with updating(call, batch.id):
        ids = await read_ids(database, batch.id)
        if ids.updates[update.number - 1].first_job is not None:
            return
        _check_not_cancelled(batch)
        found: dict[int, Translated] = {}
        for chunk, _ in await database.read("chunks_of_upload", **place):
            for (content,) in await database.read("chunk_body", **place, chunk=chunk):
                found |= {job.job_id: job for job in _decode_chunk(content)}
        staged = await database.read("staged_groups", id=batch.id, number=update.number)
        _check_counts(update, len(staged), len(found))
        jobs = [_with_parents(found[job_id], update, ids) for job_id in sorted(found)]
        change, plan = await stage_update(call, Owner(batch.id, batch.user, batch.project), jobs)
        if plan.n_jobs != update.n_jobs:
            raise bad(
                "the admission hook changed the number of jobs, which Hail's ids cannot follow"
            )
        change.upload, change.reserved = -update.number, (update.number, ids.n_jobs + 1)
        await call.perform(change)


def _with_parents(job: Translated, update: ReservedUpdate, ids: Ids) -> Raw:
    if not job.parents:
        return job.spec
    after: Sequence[int | None] = [
        ids.n_jobs + 1 + offset
        if 0 <= (offset := parent - update.start_job) < update.n_jobs
        else ids.ours(parent)
        for parent in job.parents
    ]
    if None in after:
        missing = job.parents[after.index(None)]
        raise bad(f"job {job.job_id}: its parent {missing} does not exist, or is not yet committed")
    return Raw(b'{"after":%b,%b' % (msgspec.json.encode(after), bytes(job.spec)[1:]))
