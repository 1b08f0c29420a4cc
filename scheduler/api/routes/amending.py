"""Hold, release, signal, update or requeue the jobs of a batch or of a group, or one job."""

from typing import Any

from ...db import records
from ...model import STRIDE, invalid, make_key
from ...model.clock import checked_ms
from ...model.records import LineRecord
from ...model.requests import Hold, OfJobs, Release, Requeue, SendSignal, Update
from ...model.specs import BatchChanges, NewResources, RequeueChoice, SignalChoice, in_group
from ...model.states import WAITING, count_in
from ...model.views import BatchView, JobState, Signalled
from ...runtime.fairness import paced
from ...submission.plan import refuse_nul
from ...submission.requirements import check_fits, resize_of
from ..http import Call, Response, Routes
from .batches import GROUP, group_of
from .jobs import job_row
from .submitting import check_parents

routes = Routes()


async def _scope(call: Call) -> dict[str, Any]:
    batch_id = (await call.batch()).batch_id
    if "group" in call.request.match_info:
        return {"batch_id": batch_id, "group": await group_of(call, batch_id)}
    if "job" in call.request.match_info:
        row = await job_row(call, (await call.job())[1])
        return {"batch_id": batch_id, "job_id": row.id % STRIDE}
    return {"batch_id": batch_id}


async def _lines_in(call: Call, scope: OfJobs) -> list[LineRecord]:
    """For one job, its line as if it had no other."""
    [(_, lines)] = await records.read_batches(call.services.database, [scope.batch_id])
    if scope.job_id is None:
        return [n for n in lines if scope.group is None or in_group(n.group, scope.group)]
    job = await job_row(call, make_key(scope.batch_id, scope.job_id))
    for line in (lines := [line for line in lines if line.key == job.line]):
        line.min_memory, line.min_timeout = job.memory, job.timeout
    return lines


async def _check_sizes(call: Call, change: Update) -> None:
    pools, resize = await call.services.directory.pools(), change.resize
    if resize.pool and resize.pool not in pools:
        raise invalid("pool", f"there is no pool {resize.pool}")
    async for line in paced(await _lines_in(call, change)):
        if count_in(WAITING, line.counts) and not line.cause:
            pool, traits = resize.pool or line.pool, resize.applied_to(line.traits)
            memory = 0 if resize.memory else line.min_memory
            timeout = None if resize.timeout else line.min_timeout
            check_fits("", pool, pools[pool], traits, memory, timeout)


async def _add_batch_changes(call: Call, change: Update, body: BatchChanges) -> None:
    refuse_nul("", {"name": body.name, "attributes": body.attributes})
    for name in ("priority", "name", "attributes", "depends_on", "singleton", "max_running"):
        setattr(change, name, getattr(body, name))
    change.needs_any = body.needs and body.needs == "any"
    if body.not_before:
        change.not_before = checked_ms("not_before", body.not_before)
    if any(dependency.each or dependency.offset for dependency in body.depends_on or ()):
        raise invalid("depends_on", "can have each only when the batch is submitted")
    await check_parents(call, body.depends_on or ())


async def _update(call: Call, body: NewResources) -> Response:
    change = Update(resize_of(body), **await _scope(call))
    if answer := await call.repeated():
        return answer
    if isinstance(body, BatchChanges):
        await _add_batch_changes(call, change, body)
    if change.resize.fields:
        await _check_sizes(call, change)
    elif body == type(body)():
        raise invalid("body", f"give at least one of {', '.join(body.__struct_fields__)}")
    return await call.ask(change, change.batch_id, body.pool)


def _add_routes(path: str, takes: type[NewResources], gives: type[BatchView | JobState]) -> None:
    @routes.add("POST", f"{path}/hold", "user", gives=gives)
    async def hold(call: Call) -> Response:
        """Keep jobs from starting until they are released. Those that run go on.

        It is 409 for a batch that has ended, or a job that has started.
        """
        change = Hold(**await _scope(call))
        return await call.ask(change, change.batch_id)

    @routes.add("POST", f"{path}/release", "user", gives=gives)
    async def release(call: Call) -> Response:
        """Let held jobs start, however they were held."""
        change = Release(**await _scope(call))
        return await call.ask(change, change.batch_id)

    @routes.add("POST", f"{path}/signal", "user", gives=Signalled)
    async def signal(call: Call, body: SignalChoice) -> Response:
        """Send a signal to the jobs that run.

        With `having`, only processes that have this variable get it.
        """
        change = SendSignal(body, **await _scope(call))
        return await call.ask(change, change.batch_id)

    @routes.add("PATCH", path, "user", body=takes, gives=gives)
    async def update(call: Call, body: NewResources) -> Response:
        """Change what the jobs that have not started ask for."""
        return await _update(call, body)


_add_routes("/batches/{batch}", BatchChanges, BatchView)
_add_routes(GROUP, NewResources, BatchView)
_add_routes("/batches/{batch}/jobs/{job}", NewResources, JobState)


@routes.add("POST", "/batches/{batch}/jobs/{job}/requeue", "user", gives=JobState)
async def requeue(call: Call, body: RequeueChoice | None) -> Response:
    """Queue a job again, under the same id. One that runs is stopped first."""
    change = Requeue(**await _scope(call), hold=bool(body and body.hold))
    return await call.ask(change, change.batch_id)
