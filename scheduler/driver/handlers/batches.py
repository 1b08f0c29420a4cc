"""The requests that add work, cancel it, and delete it."""

import msgspec

from ...core import admission
from ...core.jobs import cancel, dependencies, moves, transitions
from ...core.scheduling import explain
from ...core.state import Batch
from ...db import records
from ...model import Problem, make_key, requests, split_key
from ...model.records import BatchRecord, Group, LineRecord, any_cancelled
from ...model.requests import Answer
from ...model.states import BY_REQUEST, READY, STATE_NAMES
from ...model.views import BatchView, Cancelled, JobState
from ...runtime.fairness import paced
from ..turn import Turn
from .common import EndedBatch, attributes_of, chosen_batches, ended_batch, job_of, view_of
from .schedules import conclude

LINES_PER_STEP = 500


def _admit(turn: Turn, record: BatchRecord, lines: list[LineRecord]) -> None:
    kinds, n_jobs = [(n.pool, n.traits) for n in lines], sum(sum(line.counts) for line in lines)
    admission.admit(turn.cluster, record.user, record.project, kinds, n_jobs)


def _hold_with_batch(turn: Turn, record: BatchRecord, lines: list[LineRecord]) -> None:
    if record.conditions and record.conditions.held:
        for line in lines:
            line.held = turn.changes.holds[line.key] = True


async def _add_lines(turn: Turn, batch: Batch, lines: list[LineRecord]) -> None:
    """The turn goes on, but requests that only read are served between its steps."""
    async for start in paced(range(0, len(lines), LINES_PER_STEP)):
        turn.cluster.add_lines(batch, lines[start : start + LINES_PER_STEP])


def _accepted(turn: Turn, batch: Batch, attributes: dict[str, str]) -> Answer:
    view = BatchView.of(batch.record, batch.counts)
    view.attributes = attributes
    if not (view.complete or batch.running):
        view.waiting = explain.why_stopped(turn.cluster, batch)
    return Answer.of(view, 201)


async def submit(turn: Turn, user: str, change: requests.Submit) -> Answer:
    record, lines = turn.staged[change.batch_id]
    _admit(turn, record, lines)
    if change.firing and not await conclude(turn, user, change.firing, record.id):
        raise Problem(409, "too_late", "the schedule has fired already, or has been changed")
    _hold_with_batch(turn, record, lines)
    batch = turn.changes.batches[record.id] = turn.cluster.add_batch(record, lines[:LINES_PER_STEP])
    if lines[LINES_PER_STEP:]:
        await _add_lines(turn, batch, lines[LINES_PER_STEP:])
    dependencies.begin(turn.cluster, batch, is_new=True)
    if not lines:
        record.finished_at = turn.cluster.now
    attributes, record.attributes = record.attributes, {}  # They may be large, and decide nothing.
    return _accepted(turn, batch, attributes)


def reopen(turn: Turn, ended: EndedBatch) -> Batch:
    """Call it only once nothing can refuse the request."""
    ended.record.finished_at = None
    batch = turn.changes.batches[ended.record.id] = turn.cluster.add_batch(*ended)
    dependencies.begin(turn.cluster, batch, is_new=False)
    return batch


async def add_jobs(turn: Turn, user: str, change: requests.AddJobs) -> Answer:
    cluster, reader, batch_id = turn.cluster, turn.ledger.transaction, change.batch_id
    staged = [records.line_record(row) for row in await reader.read("staged_lines", id=batch_id)]
    known = cluster.batches.get(batch_id) or await ended_batch(turn, batch_id)
    record = known.record
    if record.cancel_cause:
        raise Problem(409, "cancelled", f"batch {batch_id} was cancelled, and takes no more jobs")
    _admit(turn, record, staged)
    declared = known.groups.values() if isinstance(known, Batch) else known.groups
    new_groups = []
    if change.reserved:
        place = {"id": batch_id, "number": change.reserved[0]}
        new_groups = [Group(*row) for row in await reader.read("staged_groups", **place)]
    paths = [*(line.group for line in staged), *(group.path for group in new_groups)]
    if any_cancelled(declared, paths):
        raise Problem(409, "group_cancelled", "a group that was cancelled takes nothing more")

    batch = turn.changes.batches[batch_id] = (
        known if isinstance(known, Batch) else reopen(turn, known)
    )
    if change.reserved:
        batch.groups |= {group.path: group for group in new_groups}
        await turn.ledger.write("commit_groups", **place)
        await turn.ledger.write("commit_reserved_update", **place, first_job=change.reserved[1])
    record.finished_at = None
    for line in staged:
        line.ready_since = cluster.now
    _hold_with_batch(turn, record, staged)
    if change.left_out is not None:
        record.left_out = change.left_out
        await turn.ledger.write(
            "set_left_out", id=batch_id, left_out=msgspec.json.encode(change.left_out)
        )
    await _add_lines(turn, batch, staged)
    if change.start_barrier is not None:
        cluster.arrivals[make_key(batch_id, change.start_barrier)] = 1
    if change.may_join and len(staged) == 1 and (earlier := moves.line_like_the_last(batch)):
        last = batch.lines[-1]
        jobs = await turn.ledger.jobs_of_lines([(last.key, READY, 0, last.counts[READY])])
        moves.dissolve_the_last(cluster, batch, jobs[last.key], earlier)
        await turn.ledger.write("delete_staged_lines", id=batch_id)
    else:
        await turn.ledger.write("commit_staged_lines", id=batch_id, now=cluster.now)
    await turn.ledger.write("note_update", id=batch_id, n_barriers=change.n_barriers)
    if change.upload is not None:
        await turn.ledger.write("delete_upload", batch=batch_id, number=change.upload)
    return _accepted(turn, batch, await attributes_of(turn, batch_id))


async def _view(turn: Turn, batch_id: int) -> Answer:
    return Answer.of(await view_of(turn, batch_id))


async def cancel_batch(turn: Turn, user: str, change: requests.CancelBatch) -> Answer:
    """A complete batch stays as it ended, but its uploads go: they would start it again."""
    await turn.ledger.write("delete_batch_uploads", id=change.batch_id)
    if batch := turn.cluster.batches.get(change.batch_id):
        cancel.cancel_batch(turn.cluster, batch, BY_REQUEST, change.force)
    elif change.even_if_ended:
        await turn.ledger.write("cancel_ended_batch", id=change.batch_id, cause=BY_REQUEST)
    return await _view(turn, change.batch_id)


async def cancel_group(turn: Turn, user: str, change: requests.CancelGroup) -> Answer:
    if batch := turn.cluster.batches.get(change.batch_id):
        cancel.cancel_group(turn.cluster, batch, change.group, BY_REQUEST, change.force)
    else:
        await turn.ledger.write("cancel_ended_group", id=change.batch_id, path=change.group)
    return await _view(turn, change.batch_id)


async def cancel_job(turn: Turn, user: str, change: requests.CancelJob) -> Answer:
    batch_id, job_id = split_key(change.job)
    transitions.cancel_job(turn.cluster, job := await job_of(turn, batch_id, job_id), BY_REQUEST)
    return Answer.of(JobState(batch_id, job_id, STATE_NAMES[job.state]))


async def enter_job(turn: Turn, user: str, change: requests.EnterJob) -> Answer:
    return Answer.of({"batch_id": change.batch_id, "job_id": change.job_id})


async def cancel_many(turn: Turn, user: str, change: requests.CancelMany) -> Answer:
    """With an instance, it cancels only the jobs that run there."""
    cluster, which, cancelled = turn.cluster, change.which, []
    async for batch in paced(chosen_batches(turn, user, which, change.of_everyone)):
        lines = [line for line in batch.lines if which.pool in (None, line.pool)]
        if which.instance:
            there = cluster.instances[which.instance].attempts.values()
            for part in (part for part in there if part.line.batch is batch and lines):
                transitions.cancel_job(cluster, part.job, BY_REQUEST)
        elif len(lines) == len(batch.lines):
            cancel.cancel_batch(cluster, batch, BY_REQUEST, which.force)
        else:
            cancel.cancel_lines(cluster, batch, lines, BY_REQUEST, which.force)
        if lines:
            cancelled.append(batch.record.id)
    return Answer.of(Cancelled(cancelled))


async def delete_batch(turn: Turn, user: str, change: requests.DeleteBatch) -> Answer:
    """The batch is hidden at once, and its rows go when its jobs have stopped."""
    answer = await _view(turn, batch_id := change.batch_id)
    turn.deleted.add(batch_id)
    if batch := turn.cluster.batches.get(batch_id):
        batch.deleted = True
        cancel.cancel_batch(turn.cluster, batch, BY_REQUEST, force=True)
    else:
        await turn.ledger.write("expire_batches", ids=[batch_id], before=2**62)
    return answer
