"""New batches, and jobs that are added to a batch."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from ...db import discarding, records
from ...db.batch_rows import CHUNK_ROWS, size_of
from ...db.database import Database
from ...db.search import read_job
from ...model import STRIDE, Problem, invalid, make_key, not_found
from ...model.limits import LIMITS
from ...model.requests import AddJobs
from ...model.specs import BatchSpec, Dependency, JobList, JobSpec
from ...model.views import BatchView
from ...runtime.fairness import give_way, holding_many_objects, paced, stepwise
from ...submission.parents import Part, is_each
from ...submission.plan import NEW_BATCH, Extent, Plan
from ...submission.retry import Selection
from ..http import Actor, Call, Owner, Response, Routes, Services, streaming
from ..http.admission_hook import admit
from ..http.routing import CONFIGURED
from . import rereading

routes = Routes()

MANY_ENTRIES = 10_000

Submitted = Annotated[Response, BatchView]


async def _admitted(call: Actor, spec: BatchSpec, user: str) -> BatchSpec:
    hook = call.services.admission_hook
    return await admit(hook, spec, user) if hook else spec


def _check_membership(call: Actor, project: str) -> None:
    if project != "default" and project not in call.caller.projects:
        if project not in call.services.driver.view.projects():
            raise invalid("project", f"there is no project {project}")
        if not call.caller.admin:
            which = ", your default project" if project == call.caller.default_project else ""
            raise Problem(403, "forbidden", f"project: you are not a member of {project}{which}")


async def _plan(call: Actor, spec: BatchSpec, extent: Extent = NEW_BATCH) -> Plan:
    plan = Plan(spec, await call.services.directory.pools(), extent)
    _check_membership(call, plan.project)
    call.check_room()
    with holding_many_objects() if len(spec.jobs) > MANY_ENTRIES else nullcontext():
        await stepwise(plan.build(), at_once=1)
    return plan


async def _link(plan: Plan, earlier: dict[str, list[Part]]) -> None:
    with holding_many_objects() if len(plan.entries) > MANY_ENTRIES else nullcontext():
        await stepwise(plan.link(earlier), at_once=1)


async def _resumed(call: Call, whole: Plan, batch_id: int) -> tuple[Plan, Selection]:
    """The plan without the jobs that the other batch has done. The whole was planned first, so
    that a mistake in any job is refused."""
    spec = whole.spec
    with holding_many_objects():
        entries = ((entry.first, entry.spec) for entry in whole.entries)
        rest = await rereading.rest_of(call.services.database, batch_id, entries)
        spec.jobs = await rereading.encoded_jobs(rest.chosen)
    await _link(plan := await _plan(call, spec, whole.extent), {})
    plan.owner, plan.left_out = whole.owner, rest.left_out
    plan.fingerprints = rest.fingerprints.stored
    return plan, rest.chosen


async def check_parents(call: Actor, depends_on: Sequence[Dependency], n_jobs: int = 0) -> None:
    """`n_jobs` is how many are to follow those that have `each`."""
    for batch_id in dict.fromkeys(dependency.batch for dependency in depends_on):
        await call.visible_batch(batch_id)
    for dependency in depends_on:
        last = n_jobs + dependency.offset if dependency.each else dependency.job
        if last and not await read_job(call.services.database, make_key(dependency.batch, last), 0):
            cause = f"batch {dependency.batch} has no job {last}"
            raise invalid("depends_on", cause, "unknown_dependency")


async def plan_batch(call: Actor, spec: BatchSpec, user: str) -> Plan:
    spec.project = project = spec.project or call.caller.default_project
    spec = await _admitted(call, spec, user)
    spec.project = spec.project or project
    if spec.callback is not None:
        call.services.leading.callbacks.check(spec.callback)
    for notice in spec.notify:
        call.services.channels.check(notice.to)
    plan = await _plan(call, spec)
    await check_parents(call, spec.depends_on, plan.n_jobs)
    plan.owner = user
    await _link(plan, {})
    return plan


def _check_before_staging(call: Call, plan: Plan, user: str) -> None:
    """The driver decides, but a large batch should not be written only to be refused."""
    view, project = call.services.driver.view, plan.project
    LIMITS.check(
        "queued_jobs_per_user", view.queued(user) + plan.n_jobs, "jobs: a user's unfinished jobs"
    )
    if project in view.projects() and (spent := view.budget_refusal(project)):
        raise Problem(403, "budget_spent", f"project: {spent}")


async def _plan_to_resume(
    call: Call, spec: BatchSpec, batch_id: int
) -> tuple[Plan, Selection, Owner]:
    old = await call.owner_of(batch_id)
    spec.project = spec.project or old.project
    async with call.services.resumings:
        return *await _resumed(call, await plan_batch(call, spec, call.caller.name), batch_id), old


async def submit_batch(call: Call, spec: BatchSpec, retry_of: Owner | None = None) -> web.Response:
    user = retry_of.user if retry_of else call.caller.name
    if spec.resume:
        plan, _, retry_of = await _plan_to_resume(call, spec, spec.resume)
    else:
        plan = await plan_batch(call, spec, user)
    if size_of(plan) <= CHUNK_ROWS:
        return await _record(call, plan, retry_of)
    async with call.services.stagings:
        if answer := await call.repeated():
            return answer
        _check_before_staging(call, plan, user)
        return await _record(call, plan, retry_of)


async def _record(call: Call, plan: Plan, retry_of: Owner | None) -> web.Response:
    plan.retry_of = retry_of and retry_of.batch_id
    pool = next((line.pool for line in plan.lines.values()), None)
    if retry_of is None:
        return await call.ask(plan, pool=pool)
    inherit = partial(call.services.files.inherit, retry_of.batch_id)
    recorder = call.services.driver.recorder
    return await call.answer(
        await recorder.record_in_steps(call.new_request(pool=pool), plan, inherit)
    )


@routes.add("POST", "/batches", "user", CONFIGURED)
async def submit(call: Call, body: BatchSpec) -> Submitted:
    """Submit a batch, all or nothing."""
    # With any of these, a repeat might not pass the checks that the first did.
    may_differ = call.services.admission_hook or body.resume or body.depends_on
    if may_differ and (answer := await call.repeated()):
        return answer
    return await submit_batch(call, body)


class Checked(Struct):
    """With `resume`, `to_run` has the first and the last id of each stretch of the jobs that would
    run, as they are numbered in what was sent."""

    n_jobs: int
    left_out: dict[str, int] | None
    to_run: list[list[int]] | None


@routes.add("POST", "/batches/check", "user", CONFIGURED)
async def check(call: Call, body: BatchSpec) -> Checked:
    """Check a batch as a submission would, and submit nothing.

    With `resume`, it gives `left_out` and the ids `to_run`. Grants, secrets and budgets are checked
    only by a submission.
    """
    if not body.resume:
        return Checked((await plan_batch(call, body, call.caller.name)).n_jobs, None, None)
    plan, chosen, _ = await _plan_to_resume(call, body, body.resume)
    to_run = [[run.start, run[-1]] for runs in chosen.runs.values() for run in runs]
    return Checked(plan.n_jobs, plan.left_out, to_run)


@routes.add("POST", "/batches/{batch}/jobs", "user", CONFIGURED)
async def add_jobs(call: Call, body: JobList) -> Submitted:
    """Add jobs to a batch that is running or finished, but not cancelled."""
    owner = await call.batch()
    async with updating(call, owner.batch_id):
        if answer := await call.repeated():
            return answer
        return await call.ask((await stage_update(call, owner, body.jobs))[0], owner.batch_id)


@asynccontextmanager
async def updating(call: Call, batch_id: int) -> AsyncIterator[None]:
    """Hold a batch's lock, once the driver has dealt with the update before."""
    async with call.services.update_lock(batch_id):
        for (earlier,) in await call.services.database.read("pending_updates", id=batch_id):
            await call.outcome(earlier)
        yield


async def stage_update(call: Call, owner: Owner, jobs: list[Raw]) -> tuple[AddJobs, Plan]:
    """Gives the change that would commit it."""
    services, batch_id = call.services, owner.batch_id
    extent = await clear_staged_update(services.database, batch_id)
    if extent is NEW_BATCH:
        raise not_found(f"batch {batch_id}")
    spec = await _admitted(call, BatchSpec(project=owner.project, jobs=jobs), owner.user)
    plan = await _plan(call, spec, extent)
    await _link(plan, await named_jobs(services.database, batch_id, plan))
    if not extent.jobs and (resumes := await _yet_to_resume(services.database, batch_id)):
        await call.owner_of(resumes)
        async with services.resumings:
            plan, _ = await _resumed(call, plan, resumes)
    if size_of(plan) > CHUNK_ROWS:
        _check_before_staging(call, plan, owner.user)
    await services.driver.recorder.stage(plan, batch_id)
    barriers = (plan.graph.next_number, plan.graph.start_barrier)
    return AddJobs(batch_id, *barriers, None, left_out=plan.left_out), plan


async def _yet_to_resume(database: Database, batch_id: int) -> int | None:
    """The batch that this one resumes, if it has been given no jobs yet."""
    batch = records.batch_record((await database.read("bare_batches_by_id", ids=[batch_id]))[0])
    if not await rereading.is_yet_to_resume(database, batch):
        return None
    async with database.transaction() as transaction:  # Of an update that never committed.
        await transaction.write("delete_fingerprints", id=batch_id)
    return batch.retry_of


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
        async for first, spec in rereading.read_specs(
            database, (r[1] for r in some if r[0] in arrays)
        ):
            part = Part.of(first, msgspec.json.decode(spec, type=JobSpec))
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
