"""The requests for jobs that have started: to signal them, and to queue them again."""

from ...core.jobs import transitions
from ...core.state import Batch
from ...db import records
from ...model import STRIDE, Problem, not_found, requests, states
from ...model.records import Job
from ...model.requests import Answer
from ...model.specs import in_group
from ...model.views import JobState, Signalled
from ..turn import Turn
from .batches import admit
from .viewing import job_of


async def signal(turn: Turn, user: str, change: requests.SendSignal) -> Answer:
    batch = turn.cluster.batches.get(change.batch_id)
    attempts = [
        attempt
        for key, attempt in (batch.running.items() if batch else ())
        if change.job_id in (None, key % STRIDE)
        and (change.group is None or in_group(attempt.line.group, change.group))
    ]
    if not attempts:
        raise Problem(409, "not_running", "none of these jobs is running")
    parts = [part for attempt in attempts for part in attempt.parts]
    for instance in (part.instance for part in parts):
        if not instance.connected:
            raise Problem(409, "refused", f"the worker {instance.name} is away: try again")
    for part in parts:
        attempt_id = (part.job.key, part.job.attempts)
        turn.orders[part.instance.name].signals.append((attempt_id, change.signal))
    return Answer.of(Signalled(len(attempts)))


async def _reopened(turn: Turn, job: Job, batch_id: int) -> Batch:
    """A batch that has ended is taken in again, once nothing can refuse the request."""
    reader = turn.ledger.transaction
    if batch_id in turn.deleted or not await reader.read("batch_owner", id=batch_id):
        raise not_found(f"batch {batch_id}")
    [(record, lines)] = await records.read_batches(reader, [batch_id])
    [line] = (line for line in lines if line.key == job.line)
    _check(job, record.cancel_cause or line.cause, line.traits.max_attempts)
    admit(turn, record, [], lines)
    groups = await records.read_groups(reader, [batch_id])
    await turn.ledger.write("keep_logs", id=batch_id)
    record.finished_at = None
    return turn.cluster.add_batch(record, lines, groups[batch_id])


def _check(job: Job, cancel_cause: int, max_attempts: int) -> None:
    if cancel_cause or job.state == states.CANCELLED or job.cause == states.BY_REQUEST:
        cause = "it has been cancelled: `fairq retry` runs it in a new batch"
    elif max_attempts == 1:
        cause = "its max_attempts is 1"
    elif job.state in states.FINISHED and job.feeds:
        cause = "other jobs have gone by how it ended: `fairq retry` runs it in a new batch"
    elif job.state in states.WAITING:
        cause = "it is waiting already"
    else:
        return
    raise Problem(409, "refused", f"the job cannot be requeued, since {cause}")


async def requeue(turn: Turn, user: str, change: requests.Requeue) -> Answer:
    cluster, batch_id = turn.cluster, change.batch_id
    job = await job_of(turn, batch_id, change.job_id)
    if batch := cluster.batches.get(batch_id):
        job = attempt.job if (attempt := batch.running.get(job.key)) else job
        line = cluster.lines[job.line]
        _check(job, batch.record.cancel_cause or line.cancel_cause, line.traits.max_attempts)
    else:
        turn.changes.batches[batch_id] = await _reopened(turn, job, batch_id)
    if job.state in states.FINISHED:
        turn.changes.requeued.append((job.key, job.attempts))
    transitions.requeue(cluster, job, change.hold)
    return Answer.of(JobState(batch_id, change.job_id, states.STATE_NAMES[job.state]))
