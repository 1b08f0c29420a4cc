"""A new batch of what did not succeed."""

from datetime import UTC, datetime
from itertools import chain

import msgspec

from ...db.database import Database
from ...db.records import read_batch_views
from ...model import Problem
from ...model.specs import BatchSpec, Dependency, NewResources
from ...runtime.fairness import stepwise
from ...submission.requirements import resize_of
from ...submission.retry import Followers
from ..http import Call, Routes
from . import rereading
from .submitting import Submitted, submit_batch

routes = Routes()


@routes.add("POST", "/batches/{batch}/retry", "user")
async def retry(call: Call, body: NewResources | None) -> Submitted:
    """A new batch of the jobs that did not succeed, and of the always_run jobs after them.

    The old one must be complete, and the new one names it in `retry_of`.
    """
    owner, database = await call.batch(), call.services.database
    if answer := await call.repeated():
        return answer
    old = await rereading.ended_batch(database, owner.batch_id)
    resize_of(new := body or NewResources())  # So that a refusal names the field as it was given.
    async with call.services.rereadings:
        chosen = await rereading.unsuccessful(
            database, old.id, rereading.ALWAYS_RUN, msgspec.to_builtins(new)
        )
        if not chosen.runs:
            raise Problem(409, "nothing_to_retry", f"every job of batch {old.id} succeeded")
        await stepwise(Followers(chosen, await rereading.count_jobs(database, old.id)).add())
        if new.pool:
            for run in chain.from_iterable(chosen.runs.values()):
                chosen.changes.setdefault(run.start, {"pool": new.pool})
        limit, jobs = old.cancel_after_n_failures, await rereading.encoded_jobs(chosen)
        spec = BatchSpec(
            old.name, old.project, old.attributes, old.priority, limit, old.callback, jobs
        )
        spec.notify = old.notify
        if waits := old.conditions:
            awaited = (*waits.unmet, *waits.followed)
            spec.depends_on = tuple([await _as_retried(database, each) for each in awaited])
            spec.needs, spec.singleton = "any" if waits.needs_any else "all", waits.singleton
            if waits.not_before:
                spec.not_before = datetime.fromtimestamp(waits.not_before / 1000, UTC)
        return await submit_batch(call, spec, retry_of=owner)


async def _as_retried(database: Database, dependency: Dependency) -> Dependency:
    """Point a dependency at the latest retry of its batch, which may have done the work. Jobs have
    other ids in a retry, so one on a job becomes one on the whole batch."""
    batch_id = dependency.batch
    while found := await read_batch_views(database, [batch_id], bare=True):
        if not found[0].retried_as:
            break
        batch_id = found[0].retried_as
    return Dependency(
        batch_id, dependency.on, dependency.job if batch_id == dependency.batch else None
    )
