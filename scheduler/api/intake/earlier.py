"""Reads an earlier batch's jobs again, to retry it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Any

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
from ...submission import retry
from ...submission.retry import Followers, Selection
from ..http import streaming

JOBS_PER_READ = 2_000
LONG_SPEC_BYTES = 16 * 2**10
# A text to look for in stored specs.
ALWAYS_RUN = b'"always_run":true'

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


async def unsuccessful(database: Database, batch_id: int, new: Mapping[str, Any]) -> Selection:
    """The jobs that did not succeed, with the resources that updates gave them and then the `new`
    ones. A job that was cancelled only because its parent failed takes just the new pool: the new
    size is meant for the parent. The specs of `always_run` jobs are read even if they succeeded.
    """
    chosen, size = Selection(), 0
    of_children = {name: value for name, value in new.items() if name == "pool"}
    for span in key_spans(batch_id, await count_jobs(database, batch_id)):
        rows, unread = await database.read("jobs_for_retry", **span, text=ALWAYS_RUN), set()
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
    chosen = await unsuccessful(database, old.id, msgspec.to_builtins(new))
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
    spec.qos, spec.reservation = waits.qos, waits.reservation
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
