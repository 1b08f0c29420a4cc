"""Reads an earlier batch's jobs again, to retry or to resume it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from ...db import records
from ...db.database import Database
from ...model import STRIDE, Problem, make_key
from ...model.limits import LIMITS
from ...model.records import BatchRecord, Conditions
from ...model.specs import BatchSpec, Dependency, JobSpec, NewResources
from ...model.states import PARENT_FAILED, SUCCESS, UNRELEASED
from ...runtime.fairness import give_way, paced, stepwise
from ...submission import resume, retry
from ...submission.resume import Fingerprints
from ...submission.retry import Followers, Selection
from ..http import streaming

JOBS_PER_READ = 2_000
LONG_SPEC_BYTES = 16 * 2**10
# Values of `also`: texts to look for in stored specs. Every spec has a command.
ALWAYS_RUN, ANY_SPEC = b'"always_run":true', b'"command":'

_decode_spec = msgspec.json.Decoder(JobSpec).decode


async def ended_batch(database: Database, batch_id: int) -> BatchRecord:
    batch = records.batch_record((await database.read("batches_by_id", ids=[batch_id]))[0])
    if batch.finished_at is None:
        raise Problem(409, "not_complete", f"batch {batch_id} still runs: wait, or cancel it first")
    return batch


async def count_jobs(database: Database, batch_id: int) -> int:
    return int((await database.read("batch_extent", id=batch_id))[0].n_jobs)


def key_spans(batch_id: int, n_jobs: int) -> Iterator[dict[str, int]]:
    """The `low` and `high` of each query that reads a part of a batch's jobs."""
    end = make_key(batch_id, n_jobs + 1)
    for low in range(make_key(batch_id), end, JOBS_PER_READ):
        yield {"low": low, "high": min(end, low + JOBS_PER_READ)}


async def unsuccessful(
    database: Database, batch_id: int, also: bytes, new: Mapping[str, Any] | None = None
) -> Selection:
    """The jobs that did not succeed, with the resources that updates gave them and then the `new`
    ones. A job that was cancelled only because its parent failed takes just the new pool: the new
    size is meant for the parent. Specs that contain `also` are read even if their jobs succeeded.
    """
    chosen, size, new = Selection(), 0, new or {}
    of_children = {name: value for name, value in new.items() if name == "pool"}
    for span in key_spans(batch_id, await count_jobs(database, batch_id)):
        rows, unread = await database.read("jobs_for_retry", **span, text=also), set()
        lines = await records.read_traits(database, {row.line for row in rows})
        updated = {key: traits.as_fields(pool) for key, (pool, traits) in lines.items()}
        for key, state, cause, origin, line, update in rows:
            if (first := origin % STRIDE) not in chosen.updates:
                chosen.updates[first] = update
                unread.add(origin)
            if state != SUCCESS:
                asked = of_children if cause % UNRELEASED == PARENT_FAILED else new
                chosen.choose(first, key % STRIDE, {**updated[line], **asked})
        async for first, spec in read_specs(database, unread):
            LIMITS.check("upload_bytes", size := size + len(spec), "the jobs of the earlier batch")
            chosen.entries[first] = _decode_spec(spec)
    return chosen


async def read_specs(
    database: Database, origins: Iterable[int]
) -> AsyncIterator[tuple[int, bytes]]:
    """Yields the specs in order, each with the id of its first job."""
    sizes = await database.read("spec_sizes", ids=ids) if (ids := list(origins)) else ()
    for piece in streaming.pieces(sorted(sizes), lambda row: row.size):
        for key, spec in sorted(await database.read("specs_by_origin", ids=[r.id for r in piece])):
            yield key % STRIDE, spec


async def encoded_jobs(chosen: Selection) -> list[Raw]:
    jobs, size = [], 0
    async for job in paced(retry.jobs_of(chosen)):
        if job:
            jobs.append(Raw(msgspec.json.encode(job)))
            size += len(jobs[-1])
            LIMITS.check("upload_bytes", size, "the jobs of a retry")
            if len(jobs[-1]) > LONG_SPEC_BYTES:
                await give_way()
    return jobs


async def spec_of_retry(
    database: Database, batch_id: int, new: NewResources
) -> tuple[BatchSpec, int]:
    """A batch of what did not succeed; and the `max_running` that an update gave the old one as a
    whole, for which a spec has no field."""
    old = await ended_batch(database, batch_id)
    waits = old.conditions or Conditions()
    chosen = await unsuccessful(database, old.id, ALWAYS_RUN, msgspec.to_builtins(new))
    if not chosen.runs:
        raise Problem(409, "nothing_to_retry", f"every job of batch {old.id} succeeded")
    await stepwise(Followers(chosen, await count_jobs(database, old.id)).add())
    if new.pool:
        for run in chain.from_iterable(chosen.runs.values()):
            chosen.changes.setdefault(run.start, {"pool": new.pool})
    if waits.replaces_limit_of:
        await _drop_own_limit(database, old.id, waits.replaces_limit_of, chosen)
    limit, jobs = old.cancel_after_n_failures, await encoded_jobs(chosen)
    spec = BatchSpec(old.name, old.project, old.attributes, old.priority, limit, old.callback, jobs)
    spec.notify, spec.singleton = old.notify, waits.singleton
    awaited = (*waits.unmet, *waits.followed)
    spec.depends_on = tuple([await _as_retried(database, each) for each in awaited])
    spec.needs = "any" if waits.needs_any else "all"
    if waits.not_before:
        spec.not_before = datetime.fromtimestamp(waits.not_before / 1000, UTC)
    return spec, waits.max_running


async def _drop_own_limit(database: Database, batch_id: int, array: int, chosen: Selection) -> None:
    """The batch's `max_running` has replaced that of this array, which was all of one update."""
    [(update,)] = await database.read("update_of_job", id=make_key(batch_id, array))
    for first, spec in chosen.entries.items():
        if chosen.updates[first] == update:
            spec.max_running = None


async def _as_retried(database: Database, dependency: Dependency) -> Dependency:
    """Point a dependency at the latest retry of its batch, which may have done the work. Jobs have
    other ids in a retry, so one on a job becomes one on the whole batch."""
    batch_id = dependency.batch
    while found := await records.read_batch_views(database, [batch_id], bare=True):
        if not found[0].retried_as:
            break
        batch_id = found[0].retried_as
    job_id = dependency.job if batch_id == dependency.batch else None
    return Dependency(batch_id, dependency.on, job_id)


class Rest(NamedTuple):
    """The jobs that a submission still has to run, when it resumes another batch."""

    chosen: Selection
    left_out: dict[str, int]
    fingerprints: Fingerprints


async def rest_of(database: Database, batch_id: int, entries: Iterable[tuple[int, bytes]]) -> Rest:
    """`entries` are the specs of a submission, each with its first job's id."""
    done = await stepwise((await _history(database, batch_id)).done())
    whole = Selection()
    for piece in streaming.pieces(entries, lambda entry: len(entry[1])):
        for first, spec in piece:
            whole.entries[first], whole.updates[first] = _decode_spec(spec), 1
        await give_way()
    fingerprints = await stepwise(Fingerprints.of(whole, done))
    return Rest(whole, await stepwise(resume.choose_the_rest(whole, fingerprints)), fingerprints)


async def _history(database: Database, batch_id: int) -> Fingerprints:
    """What a batch and those that it retried have done. It goes back to a whole submission."""
    batch, retries = await ended_batch(database, batch_id), []
    while batch.retry_of and not (stored := await _stored_fingerprints(database, batch)):
        retries.append(batch.id)
        if not await database.read("batch_owner", id=batch.retry_of):
            cause = f"batch {batch.id} retried batch {batch.retry_of}, which has been deleted"
            raise Problem(409, "history_lost", f"resume: {cause}, so what was done is not known")
        batch = await ended_batch(database, batch.retry_of)
    jobs = await unsuccessful(database, batch.id, ANY_SPEC)
    known = Fingerprints(stored) if batch.retry_of else await stepwise(Fingerprints.of(jobs, set()))
    await stepwise(known.take_outcomes(jobs))
    for later in reversed(retries):
        await stepwise(known.take_retry(await unsuccessful(database, later, ANY_SPEC)))
    return known


async def is_yet_to_resume(database: Database, batch: BatchRecord) -> bool:
    """A large batch, or one with files, is made empty, and gets its jobs in an update."""
    return batch.left_out == {} and not await count_jobs(database, batch.id)


async def _stored_fingerprints(database: Database, batch: BatchRecord) -> bytearray:
    stored = bytearray()
    if batch.left_out is not None and not await is_yet_to_resume(database, batch):
        for chunk in count():
            if not (row := await database.read_one("fingerprints", id=batch.id, chunk=chunk)):
                break
            stored += row.body
    return stored
