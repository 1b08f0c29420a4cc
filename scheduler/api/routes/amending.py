"""Hold, release, signal, update or requeue the jobs of a batch or of a group, or one job."""

from contextlib import nullcontext
from typing import Any

from ...model import STRIDE
from ...model.requests import Hold, HoldMany, OfJobs, Release, Requeue, SendSignal
from ...model.specs import BatchChanges, BatchChoice, NewResources, RequeueChoice, SignalChoice
from ...model.views import BatchView, Chosen, JobState, Signalled
from ..http import Call, Response, Routes
from ..intake import changes
from ..intake.batches import updating
from .batches import GROUP, check_choice, group_of
from .jobs import job_row

routes = Routes()


async def _scope(call: Call) -> dict[str, Any]:
    batch_id = (await call.batch()).batch_id
    if "group" in call.request.match_info:
        return {"batch_id": batch_id, "group": await group_of(call, batch_id)}
    if "job" in call.request.match_info:
        row = await job_row(call, (await call.job())[1])
        return {"batch_id": batch_id, "job_id": row.id % STRIDE}
    return {"batch_id": batch_id}


def _add_routes(path: str, takes: type[NewResources], gives: type[BatchView | JobState]) -> None:
    @routes.add("POST", f"{path}/hold", "user", gives=gives)
    async def hold(call: Call) -> Response:
        """Keep jobs from starting until they are released. Those that run go on.

        It is 409 for a batch that has ended, or a job that has started.
        """
        return await call.ask(Hold(**await _scope(call)))

    @routes.add("POST", f"{path}/release", "user", gives=gives)
    async def release(call: Call) -> Response:
        """Let held jobs start, however they were held."""
        return await call.ask(Release(**await _scope(call)))

    @routes.add("POST", f"{path}/signal", "user", gives=Signalled)
    async def signal(call: Call, body: SignalChoice) -> Response:
        """Send a signal to the jobs that run.

        With `having`, only processes that have this variable get it.
        """
        return await call.ask(SendSignal(body, **await _scope(call)))

    @routes.add("PATCH", path, "user", body=takes, gives=gives)
    async def update(call: Call, body: NewResources) -> Response:
        """Change what the jobs that have not started ask for, or the `timeout` of one that runs."""
        scope = OfJobs(**await _scope(call))
        # Jobs that the admission hook has seen must not change before the update is applied.
        lock = updating(call, scope.batch_id) if call.services.admission_hook else nullcontext()
        async with lock:
            if answer := await call.repeated():
                return answer
            change = await changes.plan_update(call, scope, body)
            return await call.ask(change, change.resize.pool)


_add_routes("/batches/{batch}", BatchChanges, BatchView)
_add_routes(GROUP, NewResources, BatchView)
_add_routes("/batches/{batch}/jobs/{job}", NewResources, JobState)


@routes.add("POST", "/hold", "user", gives=Chosen)
async def hold_many(call: Call, body: BatchChoice) -> Response:
    """Hold batches, chosen as for `POST /cancel`. `instance` means those that have a job there."""
    return await call.ask(HoldMany(body, await check_choice(call, body), held=True))


@routes.add("POST", "/release", "user", gives=Chosen)
async def release_many(call: Call, body: BatchChoice) -> Response:
    """Release batches, chosen likewise. It gives those that it has released."""
    return await call.ask(HoldMany(body, await check_choice(call, body), held=False))


@routes.add("POST", "/batches/{batch}/jobs/{job}/requeue", "user", gives=JobState)
async def requeue(call: Call, body: RequeueChoice | None) -> Response:
    """Queue a job again, under the same id. One that runs is stopped first."""
    scope = await _scope(call)
    if answer := await call.repeated():
        return answer
    await changes.check_requeue(call, OfJobs(**scope))
    return await call.ask(Requeue(**scope, hold=bool(body and body.hold)))
