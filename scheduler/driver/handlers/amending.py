"""The requests that change work which waits."""

import asyncio
from collections.abc import AsyncIterator

from ...core import admission
from ...core.jobs import amend, delays
from ...core.state import Batch, Cluster, Line
from ...db import records
from ...model import Problem, invalid, requests
from ...model.attributes import encode_attributes
from ...model.decoding import convert
from ...model.records import Job, Resize
from ...model.requests import Answer
from ...model.specs import Attributes, in_group
from ...model.states import STATE_NAMES, UNPLACED, WAITING, count_in
from ...model.views import JobState
from ..turn import Turn
from .batches import LINES_PER_STEP
from .viewing import attributes_of, job_of, view_of

# Each update leaves lines behind. They are bounded by the jobs, which have their own limits.
LINES_PER_JOB, SPARE_LINES = 10, 1_000


async def _paced(lines: list[Line]) -> AsyncIterator[Line]:
    for number, line in enumerate(lines, start=1):
        yield line
        if not number % LINES_PER_STEP:
            await asyncio.sleep(0)


def _batch(turn: Turn, change: requests.OfJobs) -> Batch:
    if (batch := turn.cluster.batches.get(change.batch_id)) is None:
        raise Problem(409, "too_late", f"batch {change.batch_id} has already ended")
    return batch


def _lines(batch: Batch, change: requests.OfJobs) -> list[Line]:
    return [n for n in batch.lines if change.group is None or in_group(n.group, change.group)]


def _waits(turn: Turn, job: Job) -> bool:
    cluster = turn.cluster
    return job.state in UNPLACED and not cluster.latest(cluster.lines[job.line]).cancel_cause


async def _waiting_job(turn: Turn, batch_id: int, job_id: int) -> Job:
    if not _waits(turn, job := await job_of(turn, batch_id, job_id)):
        state = "being cancelled" if job.state in UNPLACED else STATE_NAMES[job.state]
        raise Problem(409, "too_late", f"job {batch_id}.{job_id} no longer waits: it is {state}")
    return job


def _check_room(batch: Batch, more_lines: int) -> None:
    lines = len(batch.lines) + more_lines
    # The first test spares most requests the sum over all lines.
    if lines > SPARE_LINES and lines > LINES_PER_JOB * sum(batch.counts) + SPARE_LINES:
        cause = "has been changed too often: cancel it, and retry it with the new values"
        raise Problem(413, "too_large", f"batch {batch.record.id} {cause}")


async def _answer(turn: Turn, change: requests.OfJobs, job: Job | None = None) -> Answer:
    if job and change.job_id:
        return Answer.of(JobState(change.batch_id, change.job_id, STATE_NAMES[job.state]))
    return Answer.of(await view_of(turn, change.batch_id))


async def _set_held(turn: Turn, batch: Batch, change: requests.OfJobs, held: bool) -> Answer:
    if change.group is None:
        amend.conditions_to_change(turn.cluster, batch).held = held
    async for line in _paced(_lines(batch, change)):
        amend.set_held(turn.cluster, line, held)
    return await _answer(turn, change)


async def hold(turn: Turn, user: str, change: requests.Hold) -> Answer:
    if change.job_id is None:
        return await _set_held(turn, _batch(turn, change), change, True)
    job = await _waiting_job(turn, change.batch_id, change.job_id)
    _check_room(_batch(turn, change), 1)
    amend.set_job_held(turn.cluster, job, True)
    return await _answer(turn, change, job)


async def release(turn: Turn, user: str, change: requests.Release) -> Answer:
    """What has started or ended is left as it is."""
    job = None
    if change.job_id is not None:
        if _waits(turn, job := await job_of(turn, change.batch_id, change.job_id)):
            _check_room(_batch(turn, change), 1)
            amend.set_job_held(turn.cluster, job, False)
    elif batch := turn.cluster.batches.get(change.batch_id):
        return await _set_held(turn, batch, change, False)
    elif change.group is None and (await view_of(turn, change.batch_id)).held:
        await _release_ended(turn, change.batch_id)
    return await _answer(turn, change, job)


async def _release_ended(turn: Turn, batch_id: int) -> None:
    """So that the jobs which it is given later are not held."""
    [row] = await turn.ledger.transaction.read("bare_batches_by_id", ids=[batch_id])
    record = turn.changes.amended_batches[batch_id] = records.batch_record(row)
    assert record.conditions
    record.conditions.held = False
    await turn.ledger.write_amended_batches()


def _check_pool(turn: Turn, batch: Batch, resize: Resize) -> None:
    if resize.pool:
        if resize.pool not in turn.cluster.pools:
            raise invalid("pool", f"there is no pool {resize.pool}")
        admission.check_pool(turn.cluster, batch.record, resize.pool)


async def update(turn: Turn, user: str, change: requests.Update) -> Answer:
    cluster, resize = turn.cluster, change.resize
    if change.job_id is not None:
        job = await _waiting_job(turn, change.batch_id, change.job_id)
        _check_pool(turn, batch := _batch(turn, change), resize)
        _check_room(batch, 1)
        amend.resize_job(cluster, job, resize)
        return await _answer(turn, change, job)
    _check_pool(turn, batch := _batch(turn, change), resize)
    if change.depends_on and delays.leads_to(cluster, change.depends_on, change.batch_id):
        raise invalid("depends_on", "it would wait for itself", "dependency_cycle")
    if change.singleton and not (change.name or batch.record.name):
        raise invalid("singleton", "needs a name, by which it knows the batches to wait for")
    if attributes := change.attributes:
        merged = await attributes_of(turn, change.batch_id) | attributes
        attributes = convert(merged, Attributes, "attributes")
    if resize.fields:
        lines = _lines(batch, change)
        if not any(count_in(WAITING, line.counts) and not line.cancel_cause for line in lines):
            cause = "and only those that wait can be changed"
            raise Problem(409, "too_late", f"all of these jobs have started, {cause}")
        _check_room(batch, len(lines := amend.to_resize(cluster, lines, resize)))
        async for line in _paced(lines):
            amend.resize_line(cluster, line, resize)
    if attributes:
        stored = encode_attributes(attributes)
        await turn.ledger.write("set_batch_attributes", id=change.batch_id, attributes=stored)
    _update_batch(cluster, batch, change)
    return await _answer(turn, change)


def _update_batch(cluster: Cluster, batch: Batch, change: requests.Update) -> None:
    if change.name:
        amend.set_name(cluster, batch, change.name)
    if change.priority is not None:
        amend.set_priority(cluster, batch, change.priority)
    if change.max_running:
        amend.set_max_running(cluster, batch, change.max_running)
    if change.not_before is not None:
        delays.set_not_before(cluster, batch, change.not_before)
    if (waits := (change.depends_on, change.needs_any, change.singleton)) != (None, None, None):
        delays.set_dependencies(cluster, batch, *waits)
