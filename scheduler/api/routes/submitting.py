"""New batches, retries, and jobs that are added to a batch."""

from typing import Annotated

from msgspec import Struct

from ...model import Problem
from ...model.specs import BatchSpec, JobList, NewResources
from ...model.views import BatchView
from ..http import Call, Response, Routes
from ..http.routing import CONFIGURED
from ..intake import batches

routes = Routes()
Submitted = Annotated[Response, BatchView]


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
    run, as they are numbered in what was sent."""

    n_jobs: int
    left_out: dict[str, int] | None
    to_run: list[list[int]] | None


@routes.add("POST", "/batches/check", "user", CONFIGURED)
async def check(call: Call, body: BatchSpec) -> Checked:
    """Check a batch as a submission would, and submit nothing.

    With `resume`, it gives `left_out` and the ids `to_run`.
    """
    plan, chosen = await batches.plan_submission(call, body)
    batches.ask_admission(call, plan)
    if chosen is None:
        return Checked(plan.n_jobs, None, None)
    to_run = [[run.start, run[-1]] for runs in chosen.runs.values() for run in runs]
    return Checked(plan.n_jobs, plan.left_out, to_run)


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

    The old one must be complete, and the new one names it in `retry_of`.
    """
    old = await call.batch()
    if answer := await call.repeated():
        return answer
    async with call.services.whole_reads:
        plan = await batches.plan_retry(call, old, body or NewResources())
        return await batches.submit(call, plan)
