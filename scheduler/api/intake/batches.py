"""New batches, and jobs that are added to a batch: admit, plan, stage, and ask for the commit."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext

import msgspec
from aiohttp import web
from msgspec import Raw
from msgspec.structs import replace

from ...db import discarding, records
from ...db.database import Database
from ...db.search import read_job
from ...db.staging import CHUNK_ROWS, size_of
from ...driver.seals import Seals, change_urls, is_sealed
from ...model import STRIDE, Problem, invalid, make_key, not_found
from ...model.errors import existing
from ...model.limits import STORED_CHUNK_BYTES
from ...model.records import Conditions, Traits
from ...model.requests import AddJobs
from ...model.specs import BatchSpec, Dependency, JobSpec, NewResources
from ...model.tokens import job_of_subject
from ...model.variables import SEALED, is_private
from ...runtime.fairness import give_way, holding_many_objects, paced, stepwise
from ...storage.store import join
from ...submission.file_changes import Comparison
from ...submission.fingerprints import Pipeline
from ...submission.parents import Part, is_each
from ...submission.plan import NEW_BATCH, Extent, Plan, ResumeChoices
from ...submission.requirements import resize_of
from ...submission.resume import Resume
from ...submission.retry import Selection
from ...text.places import BATCH, inner_path
from ..http import Actor, Call, Owner, Services, streaming
from . import earlier, merges
from .history import frames_of, history_of, is_yet_to_resume, whole_submission
from .hook import apply_hook
from .looking import Looking

MANY_ENTRIES = 10_000

_decode_spec = msgspec.json.Decoder(JobSpec).decode


def _check_access(actor: Actor, project: str) -> None:
    """The driver asks whether the owner is a member. This asks it of the token, which may have
    fewer rights: a job's is never an admin's."""
    caller = actor.caller
    if project != "default" and project not in caller.projects:
        if project not in actor.services.driver.view.projects():
            raise invalid("project", f"there is no project {project}")
        if not caller.admin:
            which = ", your default project" if project == caller.default_project else ""
            raise Problem(403, "forbidden", f"project: you are not a member of {project}{which}")


def check_job_token(actor: Actor, project: str, kinds: Iterable[tuple[str, Traits]]) -> None:
    """An admin's job has only the pools and volumes that it runs with, or that are granted."""
    if job := job_of_subject(actor.caller.digest):
        actor.services.driver.view.check_job_token(job, project, kinds)


def _kinds(plan: Plan) -> list[tuple[str, Traits]]:
    return [(line.pool, line.traits) for line in plan.lines.values()]


def ask_admission(actor: Actor, plan: Plan) -> None:
    """The driver decides when it commits. This asks it the same question beforehand."""
    actor.services.driver.view.admit(plan.owner or "", plan.project, _kinds(plan), plan.n_jobs)


async def _plan(
    actor: Actor, spec: BatchSpec, owner: str, extent: Extent = NEW_BATCH, batch_id: int = 0
) -> Plan:
    """`extent` and `batch_id` are those of the batch to which the jobs are added, if any."""
    directory = actor.services.directory
    qos = await directory.qos(spec.qos) if spec.qos else None
    plan = Plan(spec, await directory.pools(), extent, qos)
    plan.owner, plan.seal = owner, actor.services.keyring.seals.seal_job
    _check_access(actor, plan.project)
    actor.services.driver.view.check_room()
    with holding_many_objects() if len(spec.jobs) > MANY_ENTRIES else nullcontext():
        await stepwise(plan.build())
        check_job_token(actor, plan.project, _kinds(plan))
        await check_parents(actor, spec.depends_on, plan.n_jobs)
        if size_of(plan) > CHUNK_ROWS:  # It should not be linked and written only to be refused.
            ask_admission(actor, plan)
        named = await named_jobs(actor.services.database, batch_id, plan)
        await stepwise(plan.link(named))
    return plan


async def _without_what_is_done(
    call: Call, whole: Plan, old: int, files_of: int
) -> tuple[Plan, Selection]:
    """The plan without the jobs that the `old` batch has done. The whole was planned first, so that
    a mistake in any job is refused. `files_of` is the batch whose stored files it starts with."""
    services, spec = call.services, whole.spec
    # Workers will look at files with the rights of these jobs, so those are checked first.
    services.driver.view.admit(whole.owner or "", whole.project, _kinds(whole), 0)
    with holding_many_objects():
        history = await history_of(services, old)
        resume = Resume(await _pipeline_of(whole, services.keyring.seals), history or [])
        doubt = f"batch {old} has no record of its files" if history is None else None
        await stepwise(resume.match(spec.rerun, doubt))
        looking = Looking(services, whole, history or [])
        await stepwise(looking.gather(resume.counterpart))
        await looking.look(files_of, spec.seen)
        findings = await stepwise(Comparison(history or [], looking.now).judge(looking.unsettled))
        await stepwise(resume.decide(findings, looking.now))
        outdated = await stepwise(resume.outdated_in_storage(looking.now))
        left_out = await stepwise(resume.choose())
        spec.jobs = await earlier.encoded_jobs(resume.new.batch)
        plan = await _plan(call, spec, whole.owner or "", whole.extent)
        async for frame in paced(frames_of(resume.new.prints)):
            plan.fingerprints += frame
    plan.left_out, plan.outdated = left_out, outdated
    plan.kept_work = {each.own.hex() for each in resume.new.prints if each.is_done}
    return plan, resume.new.batch


async def _pipeline_of(plan: Plan, seals: Seals) -> Pipeline:
    jobs = Selection()
    for piece in streaming.pieces(plan.entries, lambda entry: len(entry.spec)):
        for entry in piece:
            jobs.entries[entry.first] = _decode_spec(seals.open_spec(entry.spec))
            jobs.updates[entry.first] = 1
        await give_way()
    return await stepwise(Pipeline(jobs).build())


async def _take_over(services: Services, plan: Plan, old: int, batch_id: int) -> None:
    """Bring the stored files and merges of a retry or a resume into line with what it runs."""
    root = services.files.of_batch(batch_id)
    for place in plan.outdated:
        await services.files.remove(join(root, inner_path(place.removeprefix(BATCH))))
    await merges.inherit(services.database, old, batch_id, plan.kept_work)


async def check_parents(actor: Actor, depends_on: Sequence[Dependency], n_jobs: int = 0) -> None:
    """The parents must exist. One with `each` needs a job for each of the `n_jobs` that follow."""
    database = actor.services.database
    for batch_id in dict.fromkeys(dependency.batch for dependency in depends_on):
        await actor.visible_batch(batch_id)
    for dependency in depends_on:
        last = n_jobs + dependency.offset if dependency.each else dependency.job
        if last and not await read_job(database, make_key(dependency.batch, last), 0):
            cause = f"batch {dependency.batch} has no job {last}"
            raise invalid("depends_on", cause, "unknown_dependency")


async def plan_batch(actor: Actor, spec: BatchSpec, owner: str) -> Plan:
    services = actor.services
    spec.project = project = spec.project or actor.caller.default_project
    spec = await apply_hook(services.admission_hook, spec, owner)
    spec.project = spec.project or project
    if spec.callback is not None:
        services.leading.callbacks.check(spec.callback)
    for notice in spec.notify:
        services.channels.check(notice.to)
    change_urls(spec, services.keyring.seals.seal_url)
    return await _plan(actor, spec, owner)


async def plan_for(services: Services, user: str, spec: BatchSpec) -> Plan:
    """Plan a schedule's batch as if its owner had submitted it."""
    caller = existing(await services.directory.user(user), f"user {user}")
    await stepwise(services.keyring.seals.open_batch(spec))
    return await plan_batch(Actor(services, caller), spec, user)


async def plan_submission(call: Call, spec: BatchSpec) -> tuple[Plan, Selection | None]:
    """If the batch resumes another, this also gives the jobs that are left to run."""
    if spec.rerun and not spec.resume:
        raise invalid("rerun", "needs resume")
    old = await resumed_by(call, spec.resume, spec.name)
    if old is None:
        return await plan_batch(call, spec, call.caller.name), None
    spec.project = spec.project or old.project
    if spec.seen and old.user != call.caller.name:  # Or it could test guesses at another's files.
        spec.seen.differing = None
    async with call.services.resumings:
        plan, chosen = await plan_batch(call, spec, call.caller.name), Selection()
        if plan.n_jobs:
            plan, chosen = await _without_what_is_done(call, plan, old.batch_id, old.batch_id)
        else:
            await whole_submission(call.services.database, old.batch_id)  # Or refuse it now.
            plan.left_out, plan.kept_work = {}, set()
            plan.resume_choices = spec.rerun, spec.seen
            if len(msgspec.json.encode(spec.seen)) > STORED_CHUNK_BYTES // 2:
                plan.resume_choices = spec.rerun, None  # So much has changed that all may run.
    plan.retry_of = old.batch_id
    return plan, chosen


async def resumed_by(call: Call, resume: int | str | None, name: str | None) -> Owner | None:
    """The batch that a submission of this name resumes. With `last`, there may be none yet."""
    if resume == "last":
        which = {"user": call.caller.name, "name": name or ""}
        latest = await call.services.database.read_one("latest_batch_named", **which)
        resume = latest.id if latest else None
    return await call.visible_batch(resume) if isinstance(resume, int) else None


async def plan_retry(call: Call, old: Owner, new: NewResources) -> Plan:
    """A colleague's retry is their own. An admin's from outside the project stays its owner's."""
    resize_of(new)  # So that a refusal names the field as it was given.
    spec, most = await earlier.spec_of_retry(call.services.database, old.batch_id, new)
    kept = call.services.driver.view.reservations().get(spec.reservation or "")
    if not kept or kept["state"] == "Ended":
        spec.reservation = None
    if spec.qos not in call.services.driver.view.qos():
        spec.qos = None
    owner = call.caller.name if old.project in call.caller.projects else old.user
    if owner != old.user:  # These lead to the other's inbox, and may hold their secrets.
        spec.callback, spec.notify = None, ()
        await _refuse_variables_of(old, spec)
    await stepwise(call.services.keyring.seals.open_batch(spec))
    plan = await plan_batch(call, spec, owner)
    plan.retry_of = old.batch_id
    if most:
        plan.conditions = replace(plan.conditions or Conditions(), max_running=most)
    return plan


async def _refuse_variables_of(old: Owner, spec: BatchSpec) -> None:
    """With them, a colleague's job would have the owner's keys; without, it might do other work."""
    async for job in paced(map(bytes, spec.jobs)):
        if is_sealed(job) and SEALED in (exported := _decode_spec(job).exported or {}):
            names = ", ".join([name for name in exported if name and is_private(name)][:5])
            raise Problem(
                403,
                "forbidden",
                f"batch {old.batch_id} has variables that are for {old.user} alone ({names}): ask "
                f"them to retry it, or submit it with your own and --resume {old.batch_id}",
            )


async def submit(call: Call, plan: Plan) -> web.Response:
    """Stage a new batch, and answer once the driver has committed it."""
    services, pool = call.services, next((line.pool for line in plan.lines.values()), None)
    async with services.stagings if size_of(plan) > CHUNK_ROWS else nullcontext():
        if plan.retry_of is None:
            return await call.ask(plan, pool=pool)

        async def inherit(batch_id: int, old: int = plan.retry_of) -> None:
            await services.files.inherit(old, batch_id)
            await _take_over(services, plan, old, batch_id)

        request = call.new_request(pool=pool)
        return await call.answer(
            await services.driver.recorder.record_in_steps(request, plan, inherit)
        )


@asynccontextmanager
async def updating(call: Call, batch_id: int) -> AsyncIterator[None]:
    """Hold a batch's lock, once the driver has dealt with the update before."""
    async with call.services.update_lock(batch_id):
        for (request_id,) in await call.services.database.read("pending_updates", id=batch_id):
            await call.outcome(request_id)
        yield


async def stage_update(call: Call, owner: Owner, jobs: list[Raw]) -> tuple[AddJobs, Plan]:
    """Gives the change that would commit it."""
    services, batch_id = call.services, owner.batch_id
    extent = await clear_staged_update(services.database, batch_id)
    if extent is NEW_BATCH:
        raise not_found(f"batch {batch_id}")
    [row] = await services.database.read("bare_batches_by_id", ids=[batch_id])
    batch = records.batch_record(row)
    terms = batch.conditions or Conditions()
    spec = BatchSpec(project=owner.project, jobs=jobs, qos=terms.qos, reservation=terms.reservation)
    spec.jobs = (await apply_hook(services.admission_hook, spec, owner.user)).jobs
    plan = await _plan(call, spec, owner.user, extent, batch_id)
    resumes = batch.retry_of
    is_first = plan.n_jobs and not extent.jobs
    if resumes and is_first and await is_yet_to_resume(services.database, batch):
        # An update that never committed may have left its fingerprints.
        await services.database.write("delete_fingerprints", id=batch_id)
        await call.visible_batch(resumes)
        [(_, choices)] = await services.database.read("resume_facts", id=batch_id)
        if choices:
            spec.rerun, spec.seen = msgspec.json.decode(choices, type=ResumeChoices)
        async with services.resumings:
            plan, _ = await _without_what_is_done(call, plan, resumes, batch_id)
        await _take_over(services, plan, resumes, batch_id)
    await services.driver.recorder.stage(plan, batch_id)
    barriers = (plan.graph.next_number, plan.graph.start_barrier)
    may_join = plan.n_calls == plan.n_jobs <= CHUNK_ROWS
    return AddJobs(batch_id, *barriers, None, left_out=plan.left_out, may_join=may_join), plan


async def named_jobs(database: Database, batch_id: int, plan: Plan) -> dict[str, list[Part]]:
    """The batch's earlier jobs that the plan names as parents. Ranks are read only for the names
    in an `after_each`."""
    if not plan.extent.jobs:
        return {}
    names, arrays = set(), set()
    async for after in paced(plan.parents.afters.values()):
        for parent in (p for p in after if not isinstance(p, int)):
            names.add(name := parent if isinstance(parent, str) else parent.name)
            if is_each(parent):
                arrays.add(name)
    span = {"low": make_key(batch_id), "high": make_key(batch_id, plan.extent.jobs + 1)}
    found = defaultdict(list)
    rows = await database.read("named_jobs", **span, names=[*names]) if names else ()
    for some in streaming.pieces(rows):
        await give_way()
        for name, first, last in (row for row in some if row[0] not in arrays):
            found[name].append(Part(first % STRIDE, last - first + 1, name, 0, 0))
        origins = (first for name, first, _ in some if name in arrays)
        async for first, spec in earlier.read_specs(database, origins):
            part = Part.of(first, _decode_spec(spec))
            found[str(part.name)].append(part)
    return found


async def clear_staged_update(database: Database, batch_id: int) -> Extent:
    """Remove what an update that never committed has left. Hold the batch's lock."""
    row = await database.read_one("batch_extent", id=batch_id)
    extent = NEW_BATCH  # If it was deleted meanwhile.
    if row:
        extent = Extent(row.n_updates, row.n_barriers, int(row.n_lines), int(row.n_jobs))
    if row is None or row.n_staged:
        await discarding.delete_staged_update(database, batch_id, extent.jobs, extent.barriers)
    return extent


async def clear_staged_updates(services: Services) -> bool:
    database = services.database
    for (batch_id,) in await database.read("batches_with_staged_lines"):
        async with services.update_lock(batch_id):
            if not await database.read("pending_updates", id=batch_id):
                await clear_staged_update(database, batch_id)
    return False
