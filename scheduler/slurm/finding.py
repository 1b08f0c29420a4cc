"""Asks the server for the jobs that a command's ids and options name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

from ..client.transport import Json, Transport
from ..model import Problem
from ..text.indices import Indices
from . import units
from .attributes import indices_of
from .ids import IDS_PER_CALL, JobId
from .jobs import IndicesById, SlurmJob, own_login
from .nodes import nodes_in
from .options import Options, listed


def find(
    server: Transport,
    ids: Sequence[JobId] = (),
    ended_since: float | None = None,
    users: Sequence[str] = (),
    names: Sequence[str] = (),
    with_others: bool = False,
    with_steps: bool = False,
) -> list[SlurmJob]:
    """The matching jobs, in order of id. Each of `users` is a user of fairq's, or the login of
    whoever submitted. The caller's own login stands for the caller. `with_others`, it adds the
    running jobs that the caller may see only without their names."""
    me = (own_login(), str(os.getuid()))
    is_mine = bool(users) and all(user in me for user in users)
    query: Json = {"ended_since": None if ended_since is None else units.for_the_api(ended_since)}
    query["name"] = names[0][:255] if len(names) == 1 and names[0] != "batch" else None
    query["all_users"], query["with_others"] = not is_mine, (with_others and not is_mine) or None
    query["with_steps"] = with_steps or None
    wanted = set(users).difference(me)
    if users and (ids or not is_mine) and wanted != set(users):
        wanted.add(server.get("/me")["name"])
    jobs = _read_queue(server, ids, query)
    if wanted:
        jobs = [job for job in jobs if wanted.intersection((job.batch["user"], *job.owner[:2]))]
    return [job for job in jobs if job.name in names] if names else jobs


def _read_queue(server: Transport, ids: Sequence[JobId], query: Json) -> list[SlurmJob]:
    by_batch: dict[int, list[JobId]] = {}
    for each in ids:
        by_batch.setdefault(each.batch, []).append(each)
    batches, records, numbers = dict[int, Json](), dict[int, list[Json]](), sorted(by_batch)
    for start in range(0, len(numbers) or 1, IDS_PER_CALL):
        query |= {"batch": numbers[start : start + IDS_PER_CALL], "cursor": None}
        while True:
            page = server.get("/queue", **query)
            for part in page["parts"]:
                batches.setdefault(part["batch_id"], part["batch"])
                records.setdefault(part["batch_id"], []).extend(part["jobs"])
            if not (cursor := page["next_cursor"]):
                break
            query["cursor"] = cursor
    indices_by_id = cache(partial(_read_indices, server))
    return [
        job
        for number in sorted(batches)
        for job in _rows(batches[number], records[number], by_batch.get(number, []), indices_by_id)
    ]


def _read_indices(server: Transport, batch_id: int) -> Indices | None:
    try:
        return indices_of(server.get(f"/batches/{batch_id}"))
    except Problem as problem:
        if problem.status not in (403, 404):  # The batch may be hidden from the caller, or deleted.
            raise
        return None


def _rows(
    batch: Json, records: list[Json], ids: list[JobId], indices_by_id: IndicesById
) -> list[SlurmJob]:
    """Where records overlap, the later one holds. Tasks that have never run share a row."""
    indices, size = indices_of(batch), max([0, *(each["last"] for each in records)]) + 1
    is_whole = not ids or any(each.is_whole for each in ids)
    unseen = bytearray(b"\1" if is_whole else b"\0") * size
    for job_id in () if is_whole else (n for each in ids for n in each.job_ids(batch) if n < size):
        unseen[job_id] = 1
    found = dict(_take_unseen(unseen, reversed(records)))
    rows, gathered = list[SlurmJob](), dict[object, SlurmJob]()
    for start in sorted(found):
        stop, record = found[start]
        job = SlurmJob(batch, indices, record, [run := range(start, stop)], indices_by_id)
        if indices is None or record["attempt"]:
            rows += job.each() if len(run) > 1 else [job]
            continue
        kind = (job.state, job.reason, *map(record.get, ("pool", "cpu", "memory", "timeout")))
        if gathered.setdefault(kind, job) is not job:
            gathered[kind].ids.append(run)
    return [*rows, *gathered.values()]


def _take_unseen(
    unseen: bytearray, records: Iterable[Json]
) -> Iterator[tuple[int, tuple[int, Json]]]:
    """The start of each run of unseen ids, with its stop and its record."""
    for record in records:
        stop, end = record["first"], record["last"] + 1
        if end - stop == 1 and unseen[stop]:  # So is each job that has run.
            unseen[stop] = 0
            yield stop, (end, record)
            continue
        while (start := unseen.find(1, stop, end)) >= 0:
            found = unseen.find(0, start, end)
            stop = found if found >= 0 else end
            unseen[start:stop] = bytes(stop - start)
            yield start, (stop, record)


def narrowed(jobs: list[SlurmJob], options: Options, states: Sequence[str]) -> list[SlurmJob]:
    """Filter jobs by the options that squeue, sacct and scancel share."""
    tests = (
        (states, lambda job: [job.state]),
        (listed(options, "partition"), lambda job: [job.record["pool"], job.partition]),
        (listed(options, "account", "accounts"), lambda job: [job.batch["project"]]),
        (listed(options, "qos"), lambda job: [job.qos]),
        (listed(options, "reservation"), lambda job: [job.batch["reservation"]]),
        (nodes_in(options.get("nodelist", "")), lambda job: job.hosts),
    )
    for wanted, values_of in tests:
        jobs = [job for job in jobs if set(wanted).intersection(values_of(job))] if wanted else jobs
    return jobs
