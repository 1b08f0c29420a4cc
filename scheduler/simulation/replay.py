"""Feeds a trace's jobs to the core, and ends each when its time has come."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from heapq import heappop, heappush
from math import ceil
from statistics import fmean, median
from typing import Literal

from ..core.instances import lifecycle
from ..core.jobs import transitions
from ..core.scheduling import cycle
from ..core.scheduling.estimates import Estimate, Outlook
from ..core.state import Attempt, Cluster, prefetch
from ..model import STRIDE, make_key
from ..model.messages import Hello, Offer, Result
from ..model.records import BatchRecord, Job, LineRecord, Traits
from ..model.settings import PoolSettings, ProjectSettings, UserSettings
from ..model.states import EVERYONE, READY, STATE_NAMES
from .swf import Trace, TraceJob

Policy = Literal["fair", "easy", "fifo"]
Estimates = dict[int, Estimate]

# Slowdown treats shorter jobs as this long, so that they do not swamp the mean.
SHORTEST_RUN_MS = 10_000
JOBS_PER_PROGRESS = 500
JOBS_ESTIMATED = 2_000

_WITHOUT_AGES = PoolSettings(starvation_age="3650d", max_reserved=1e-9)


def replay(
    trace: Trace,
    policy: Policy,
    settings: PoolSettings,
    weights: Mapping[str, UserSettings],
    progress: Callable[[int], None] = lambda more_jobs: None,
    estimates: Estimates | None = None,
    instance_cores: int | None = None,
    untimed: Container[str] = (),
) -> list[int]:
    """How long each job waits, in milliseconds. `estimates` is given, for a sample of the jobs that
    do not start at once, what their owners would then have been told.

    `easy` is the same placement with everyone as one user, whose jobs go in order of submission;
    `fifo` also lets nothing onto an earmarked instance. With `instance_cores`, a job that is wider
    than an instance is a gang of the fewest equal members. The users in `untimed` give no limits.
    """
    size = min(instance_cores or trace.cores, trace.cores)
    cluster = _machines(trace.cores, size, settings if policy == "fair" else _WITHOUT_AGES)
    cluster.pools["default"].backfills = policy != "fifo"
    jobs, submitted, step = trace.jobs, 0, 1 + len(trace.jobs) // JOBS_ESTIMATED
    waits = [0] * len(jobs)
    running: list[tuple[int, int, Attempt]] = []
    while submitted < len(jobs) or running:
        next_times = [running[0][0]] if running else []
        next_times += [job.submitted for job in jobs[submitted : submitted + 1]]
        changes = cluster.begin_turn(now := min(next_times))
        while running and running[0][0] == now:
            _, key, attempt = heappop(running)
            for part in list(attempt.parts):
                transitions.end_attempt(cluster, part, Result(key, 1, "exited", 0))
        first_new = submitted
        while submitted < len(jobs) and jobs[submitted].submitted == now:
            user = jobs[submitted].user if policy == "fair" else "everyone"
            if user not in cluster.users:
                cluster.put_user(user, weights.get(user) or UserSettings())
            _submit(cluster, submitted, jobs[submitted], user, size, user not in untimed)
            submitted += 1
            if submitted % JOBS_PER_PROGRESS == 0:
                progress(JOBS_PER_PROGRESS)
        while True:
            for _ in cycle.schedule(cluster):
                raise AssertionError("every job is in its window")
            if not cluster.more_to_place:
                break
        if estimates is not None:
            _estimate(cluster, range(first_new + -first_new % step, submitted, step), estimates)
        cluster.complete_batches()
        for attempt in changes.started:
            index = attempt.job.key // STRIDE
            waits[index] = now - jobs[index].submitted
            heappush(running, (now + jobs[index].run_time, attempt.job.key, attempt))
    assert not cluster.batches, "a job never started"
    return waits


def some_users(trace: Trace, part: float) -> set[str]:
    """A part of the users, evenly spread by their first jobs, so that each run picks the same."""
    users = dict.fromkeys(job.user for job in trace.jobs)
    return {user for n, user in enumerate(users) if int((n + 1) * part) > int(n * part)}


def _machines(cores: int, size: int, settings: PoolSettings) -> Cluster:
    cluster = Cluster()
    cluster.put_project("default", ProjectSettings())
    cluster.put_pool("default", settings)
    offer = Offer(size * 1000, memory=1, gpus=0, labels={}, trust=EVERYONE, slots=size)
    for number in range(cores // size):
        lifecycle.connect(cluster, "default", Hello(f"machine-{number}", "simulated", offer, []))
    return cluster


def _submit(
    cluster: Cluster, batch_id: int, job: TraceJob, user: str, size: int, is_timed: bool
) -> None:
    counts = [int(state == READY) for state in range(len(STATE_NAMES))]
    nodes = ceil(job.width / size)
    key, limit = make_key(batch_id, 1), job.limit if is_timed else None
    traits = Traits(job.width * 1000 // nodes, timed=is_timed, nodes=nodes)
    record = LineRecord(make_key(batch_id), "default", None, traits, 0, limit, counts)
    batch = BatchRecord(batch_id, user, "default", None, {}, 0, None, job.submitted)
    [line] = cluster.add_batch(batch, [record]).lines
    prefetch.extend(line, [Job(key, line.key, READY, key, 0, limit, None)])


def _estimate(cluster: Cluster, batch_ids: range, estimates: Estimates) -> None:
    outlook = None
    for batch_id in batch_ids:
        if (line := cluster.batches[batch_id].lines[0]).window:
            outlook = outlook or Outlook(cluster.pools["default"], cluster.now)
            estimates[batch_id] = outlook.of_job(line.window[0], line)


def errors_of(trace: Trace, waits: list[int], estimates: Estimates) -> dict[str, float]:
    """How far the estimates were off. Times count from submission, and an estimate is within
    twofold if neither it nor the truth is more than twice the other."""
    starts, ends = [], []
    for index, (start, end) in estimates.items():
        if start is not None and end is not None:
            job = trace.jobs[index]
            starts.append((start - job.submitted, waits[index]))
            ends.append((end - job.submitted, waits[index] + job.run_time))
    if not starts:
        return {}
    errors: dict[str, float] = {"estimated_jobs": len(starts)}
    for what, pairs in (("start", starts), ("end", ends)):
        errors[f"median_{what}_error_s"] = median(abs(told - true) for told, true in pairs) / 1000
        errors[f"{what}s_within_twofold"] = fmean(max(pair) <= 2 * min(pair) for pair in pairs)
    return errors


def waits_by_user(trace: Trace, waits: list[int]) -> dict[str, list[float]]:
    """Each user's waits, in seconds."""
    by_user = defaultdict(list)
    for job, wait in zip(trace.jobs, waits, strict=True):
        by_user[job.user].append(wait / 1000)
    return by_user


def summarise(trace: Trace, waits: list[int]) -> dict[str, float]:
    runs = list(zip(trace.jobs, waits, strict=True))
    span = max(job.submitted + wait + job.run_time for job, wait in runs) - trace.jobs[0].submitted
    return {
        "jobs": len(runs),
        "skipped": trace.skipped,
        "mean_wait_s": fmean(waits) / 1000,
        "max_wait_s": max(waits) / 1000,
        "mean_user_wait_s": fmean(map(fmean, waits_by_user(trace, waits).values())),
        "mean_bounded_slowdown": fmean(
            max(1, (wait + job.run_time) / max(job.run_time, SHORTEST_RUN_MS)) for job, wait in runs
        ),
        "utilization": sum(job.width * job.run_time for job in trace.jobs)
        / (trace.cores * span or 1),
    }
