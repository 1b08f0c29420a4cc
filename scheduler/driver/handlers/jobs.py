"""The requests that hold, release, update, signal or requeue jobs."""

from collections.abc import Iterable

from ...core import admission
from ...core.jobs import dependencies, moves, timeouts, transitions
from ...core.state import Attempt, Batch, Cluster, Line
from ...core.state.entities import Terms
from ...db import records
from ...model import STRIDE, Problem, invalid, make_key, requests, states
from ...model.attributes import encode_attributes
from ...model.decoding import convert
from ...model.records import BatchRecord, Job, Resize, Traits
from ...model.requests import Answer
from ...model.specs import Attributes, in_group
from ...model.states import STATE_NAMES, UNFINISHED, UNPLACED, WAITING, count_in
from ...model.views import Chosen, JobState, Signalled
from ...runtime.fairness import paced
from ..turn import Turn
from .batches import reopen
from .common import attributes_of, chosen_batches, ended_batch, job_of, view_of

# Each update leaves lines behind. They are bounded by the jobs, which have their own limits.
LINES_PER_JOB, SPARE_LINES = 10, 1_000


def _admit(turn: Turn, record: BatchRecord, terms: Iterable[Terms]) -> None:
    kinds = [(each.pool, each.traits) for each in terms]
    admission.admit(turn.cluster, record.user, record.project, kinds, new_jobs=0)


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
        if job.state == states.LEASED:
            state = "on a worker that does not answer"
        raise Problem(409, "too_late", f"job {batch_id}.{job_id} no longer waits: it is {state}")
    return job


def _check_lines(batch: Batch, more_lines: int) -> None:
    lines = len(batch.lines) + more_lines
    # The first test spares most requests the sum over all lines.
    if lines > SPARE_LINES and lines > LINES_PER_JOB * sum(batch.counts) + SPARE_LINES:
        cause = "has been changed too often: cancel it, and retry it with the new values"
        raise Problem(413, "too_large", f"batch {batch.record.id} {cause}")


async def _answer(turn: Turn, change: requests.OfJobs, job: Job | None = None) -> Answer:
    if job and change.job_id:
        return Answer.of(JobState(change.batch_id, change.job_id, STATE_NAMES[job.state]))
    return Answer.of(await view_of(turn, change.batch_id))


def _in_use(cluster: Cluster, lines: Iterable[Line]) -> list[Line]:
    """Where the unfinished jobs of these lines belong, after all updates so far."""
    latest = (cluster.latest(line) for line in lines if count_in(UNFINISHED, line.counts))
    return [line for line in dict.fromkeys(latest) if not line.cancel_cause]


async def _set_held(turn: Turn, batch: Batch, change: requests.OfJobs, held: bool) -> Answer:
    await _hold_lines(turn, batch, _lines(batch, change), held, is_whole=change.group is None)
    return await _answer(turn, change)


async def _hold_lines(
    turn: Turn, batch: Batch, lines: list[Line], held: bool, is_whole: bool
) -> None:
    cluster = turn.cluster
    if not held and (released := [line.terms for line in _in_use(cluster, lines) if line.held]):
        _admit(turn, batch.record, released)
    if is_whole:
        cluster.conditions_to_change(batch).held = held
    async for line in paced(lines):
        moves.move_line(cluster, line, line.terms._replace(held=held))


def _move_job(turn: Turn, change: requests.OfJobs, job: Job, terms: Terms) -> None:
    _check_lines(_batch(turn, change), 1)
    moves.move_job(turn.cluster, job, terms)


async def hold(turn: Turn, user: str, change: requests.Hold) -> Answer:
    if change.job_id is None:
        return await _set_held(turn, _batch(turn, change), change, True)
    job = await _waiting_job(turn, change.batch_id, change.job_id)
    _move_job(turn, change, job, moves.terms_of(turn.cluster, job)._replace(held=True))
    return await _answer(turn, change, job)


async def release(turn: Turn, user: str, change: requests.Release) -> Answer:
    """What has started or ended is left as it is."""
    job = None
    if change.job_id is not None:
        job = await job_of(turn, change.batch_id, change.job_id)
        if _waits(turn, job) and (terms := moves.terms_of(turn.cluster, job)).held:
            _admit(turn, _batch(turn, change).record, [terms])
            _move_job(turn, change, job, terms._replace(held=False))
    elif batch := turn.cluster.batches.get(change.batch_id):
        return await _set_held(turn, batch, change, False)
    elif change.group is None and (await view_of(turn, change.batch_id)).held:
        await _release_ended(turn, change.batch_id)
    return await _answer(turn, change, job)


async def hold_many(turn: Turn, user: str, change: requests.HoldMany) -> Answer:
    """A release leaves out the batches that could not be admitted now."""
    which, done = change.which, []
    for batch in chosen_batches(turn, user, which, change.of_everyone):
        lines = [line for line in batch.lines if which.pool in (None, line.pool)]
        if lines and (change.held or batch.is_held or any(line.held for line in lines)):
            try:
                await _hold_lines(turn, batch, lines, change.held, len(lines) == len(batch.lines))
            except Problem as problem:
                turn.applied.append((f"not released: {problem.detail}", {"batch": batch.record.id}))
            else:
                done.append(batch.record.id)
    return Answer.of(Chosen(done))


async def _release_ended(turn: Turn, batch_id: int) -> None:
    """Clear the hold of a complete batch, so that jobs which are added later can run."""
    [row] = await turn.ledger.transaction.read("bare_batches_by_id", ids=[batch_id])
    record = turn.changes.amended_batches[batch_id] = records.batch_record(row)
    assert record.conditions
    record.conditions.held = False
    await turn.ledger.write_amended_batches()


async def update(turn: Turn, user: str, change: requests.Update) -> Answer:
    cluster, resize = turn.cluster, change.resize
    if resize.pool and resize.pool not in cluster.pools:
        raise invalid("pool", f"there is no pool {resize.pool}")
    if resize.timeout and (attempt := _to_retime(cluster, change)):
        batch = attempt.line.batch
        _admit(turn, batch.record, [attempt.line.terms])
        _check_lines(batch, 1)
        by_admin = user in cluster.users and cluster.users[user].settings.admin
        timeouts.change(cluster, attempt, resize.timeout, by_admin)
        return await _answer(turn, change, attempt.job)
    if change.job_id is not None:
        job = await _waiting_job(turn, change.batch_id, change.job_id)
        terms = moves.resized(cluster, moves.terms_of(cluster, job), resize)
        _admit(turn, _batch(turn, change).record, [terms])
        _move_job(turn, change, job, terms)
        return await _answer(turn, change, job)

    batch = _batch(turn, change)
    moving = _lines_to_resize(cluster, batch, change) if resize.fields else {}
    _admit(turn, batch.record, moving.values())
    parents = (dependency.batch for dependency in change.depends_on or ())
    if dependencies.leads_to(cluster, parents, change.batch_id):
        raise invalid("depends_on", "it would wait for itself", "dependency_cycle")
    if change.singleton and not (change.name or batch.record.name):
        raise invalid("singleton", "needs a name, by which it knows the batches to wait for")
    if change.attributes:
        merged = await attributes_of(turn, change.batch_id) | change.attributes
        stored = encode_attributes(convert(merged, Attributes, "attributes"))
        await turn.ledger.write("set_batch_attributes", id=change.batch_id, attributes=stored)
    async for line, terms in paced(moving.items()):
        moves.move_line(cluster, line, terms)
    _update_batch(cluster, batch, change)
    return await _answer(turn, change)


def _to_retime(cluster: Cluster, change: requests.Update) -> Attempt | None:
    """The running job of an update that changes nothing but its timeout. A batch stands for its
    job, if it has no other."""
    batch, resize = cluster.batches.get(change.batch_id), Resize(timeout=change.resize.timeout)
    only_that = requests.Update(resize, batch_id=change.batch_id, job_id=change.job_id)
    if batch is None or change != only_that or not (change.job_id or sum(batch.counts) == 1):
        return None
    return batch.running.get(make_key(change.batch_id, change.job_id or 1))


def _lines_to_resize(cluster: Cluster, batch: Batch, change: requests.Update) -> dict[Line, Terms]:
    lines = _lines(batch, change)
    if not any(count_in(WAITING, line.counts) and not line.cancel_cause for line in lines):
        cause = "and only the timeout of one that runs can be changed, by naming that job"
        raise Problem(409, "too_late", f"all of these jobs have started, {cause}")
    resized = {n: moves.resized(cluster, n.terms, change.resize) for n in _in_use(cluster, lines)}
    _check_lines(batch, sum(terms != line.terms for line, terms in resized.items()))
    return resized


def _update_batch(cluster: Cluster, batch: Batch, change: requests.Update) -> None:
    if change.priority is not None:
        moves.set_priority(cluster, batch, change.priority)
    if change.max_running:
        moves.set_max_running(cluster, batch, change.max_running)
    if change.not_before is not None:
        dependencies.set_not_before(cluster, batch, change.not_before)
    waits = (change.depends_on, change.needs_any, change.singleton)
    if change.name:
        dependencies.rename(cluster, batch, change.name)
    if waits != (None, None, None):
        dependencies.change(cluster, batch, *waits)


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
        turn.orders_for(part.instance.name).signals.append((attempt_id, change.signal))
    return Answer.of(Signalled(len(attempts)))


async def requeue(turn: Turn, user: str, change: requests.Requeue) -> Answer:
    cluster, batch_id = turn.cluster, change.batch_id
    job = await job_of(turn, batch_id, change.job_id)
    if batch := cluster.batches.get(batch_id):
        if attempt := batch.running.get(job.key):
            job = attempt.job
        line = cluster.latest(cluster.lines[job.line])
        _admit_again(turn, batch.record, job, line.pool, line.traits, line.cancel_cause)
    else:
        ended = await ended_batch(turn, batch_id)
        lines = {stored.key: stored for stored in ended.lines}
        last = lines[job.line].latest(lines)
        _admit_again(turn, ended.record, job, last.pool, last.traits, last.cancel_cause)
        await turn.ledger.write("keep_logs", id=batch_id)
        reopen(turn, ended)
    if job.state in states.FINISHED:
        turn.changes.requeued.append((job.key, job.attempts))
    transitions.requeue(cluster, job, change.hold)
    return Answer.of(JobState(batch_id, change.job_id, STATE_NAMES[job.state]))


def _admit_again(
    turn: Turn, batch: BatchRecord, job: Job, pool: str, traits: Traits, line_cause: int
) -> None:
    if cause := _why_no_requeue(job, batch.cancel_cause or line_cause, traits.max_attempts):
        raise Problem(409, "refused", f"the job cannot be requeued, since {cause}")
    new_jobs = int(job.state in states.FINISHED)
    admission.admit(turn.cluster, batch.user, batch.project, [(pool, traits)], new_jobs)


def _why_no_requeue(job: Job, cancel_cause: int, max_attempts: int) -> str | None:
    if cancel_cause or job.state == states.CANCELLED or job.cause == states.BY_REQUEST:
        return "it has been cancelled: `fairq retry` runs it in a new batch"
    if max_attempts == 1:
        return "its max_attempts is 1"
    if job.state in states.FINISHED and job.feeds:
        return "other jobs have gone by how it ended: `fairq retry` runs it in a new batch"
    return "it is waiting already" if job.state in WAITING else None
