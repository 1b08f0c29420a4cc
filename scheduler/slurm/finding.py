"""Reads jobs from the server, and chooses among them."""

import os
import pwd
from collections.abc import Iterator, Sequence

from ..client.transport import Json, Transport
from ..text import hostlist
from . import units
from .jobs import Job, JobId, indices_of
from .options import Options, listed

IDS_PER_CALL = 1_000


def own_login() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # As in a container.
        return os.environ.get("USER", str(os.getuid()))


def find(
    server: Transport,
    ids: Sequence[JobId] = (),
    ended_since: float | None = None,
    users: Sequence[str] = (),
    names: Sequence[str] = (),
) -> list[Job]:
    """By id. A user is one of ours, or the login of whoever submitted; one's own is oneself."""
    me = (own_login(), str(os.getuid()))
    is_mine = bool(users) and all(user in me for user in users)
    query: Json = {"ended_since": None if ended_since is None else units.for_the_api(ended_since)}
    query["name"] = names[0][:255] if len(names) == 1 and names[0] != "batch" else None
    query["all_users"] = not is_mine
    wanted = set(users).difference(me)
    if users and (ids or not is_mine) and wanted != set(users):
        wanted.add(server.get("/me")["name"])
    jobs = _read(server, ids, query)
    if wanted:
        jobs = [job for job in jobs if wanted.intersection((job.batch["user"], *job.owner[:2]))]
    return [job for job in jobs if job.name in names] if names else jobs


def _read(server: Transport, ids: Sequence[JobId], query: Json) -> list[Job]:
    by_batch: dict[int, list[JobId]] = {}
    for each in ids:
        by_batch.setdefault(each.batch, []).append(each)
    batches, stretches, numbers = dict[int, Json](), dict[int, list[Json]](), sorted(by_batch)
    for start in range(0, len(numbers) or 1, IDS_PER_CALL):
        query |= {"batch": numbers[start : start + IDS_PER_CALL], "cursor": None}
        while True:
            page = server.get("/queue", **query)
            for part in page["parts"]:
                batches.setdefault(part["batch_id"], part["batch"])
                stretches.setdefault(part["batch_id"], []).extend(part["jobs"])
            if not (cursor := page["next_cursor"]):
                break
            query["cursor"] = cursor
    return [
        job
        for number in sorted(batches)
        for job in _rows(batches[number], stretches[number], by_batch.get(number, []))
    ]


def _rows(batch: Json, stretches: list[Json], ids: list[JobId]) -> list[Job]:
    """Of stretches that overlap the later holds. Tasks that have never run are gathered."""
    indices, size = indices_of(batch), max([0, *(each["last"] for each in stretches)]) + 1
    is_whole = not ids or any(each.is_whole for each in ids)
    unseen = bytearray(b"\1" if is_whole else b"\0") * size
    for job_id in () if is_whole else (n for each in ids for n in each.job_ids(batch) if n < size):
        unseen[job_id] = 1
    found = [(run, each) for each in reversed(stretches) for run in _take(unseen, each)]
    rows, gathered = list[Job](), dict[object, Job]()
    for run, stretch in sorted(found, key=lambda pair: pair[0].start):
        job = Job(batch, indices, stretch, [run])
        kind = (job.state, job.reason, *map(stretch.get, ("pool", "cpu", "memory", "timeout")))
        if indices is None or stretch["attempt"]:
            rows += job.each() if len(run) > 1 else [job]
        elif gathered.setdefault(kind, job) is not job:
            gathered[kind].ids.append(run)
    return [*rows, *gathered.values()]


def _take(unseen: bytearray, stretch: Json) -> Iterator[range]:
    stop, end = stretch["first"], stretch["last"] + 1
    while (start := unseen.find(1, stop, end)) >= 0:
        stop = found if (found := unseen.find(0, start, end)) >= 0 else end
        unseen[start:stop] = bytes(stop - start)
        yield range(start, stop)


def narrowed(jobs: list[Job], options: Options, states: Sequence[str]) -> list[Job]:
    """By the options that squeue, sacct and scancel share."""
    tests = (
        (states, lambda job: [job.state]),
        (listed(options, "partition"), lambda job: [job.stretch["pool"]]),
        (listed(options, "account", "accounts"), lambda job: [job.batch["project"]]),
        (listed(options, "qos"), lambda job: ["normal"]),
        (hostlist.expand(options.get("nodelist", "")), lambda job: job.hosts),
    )
    for wanted, values_of in tests:
        jobs = [job for job in jobs if set(wanted).intersection(values_of(job))] if wanted else jobs
    return jobs
