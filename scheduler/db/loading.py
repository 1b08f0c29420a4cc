"""Rebuilds the driver's memory. Its cost follows the live batches, not the jobs that wait."""

from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec

from ..core import reserving
from ..core.accounting import budgets, history
from ..core.instances import leases, lifecycle
from ..core.jobs import barriers, dependencies, gangs
from ..core.state import Attempt, Cluster, appetites
from ..model import DAY_MS, STRIDE
from ..model.policy import QosSettings, ReservationSettings
from ..model.projects import with_descendants
from ..model.records import AllowanceRecord, Barrier, Freeze, Job, MemberRecord
from ..model.resources import Resources
from ..model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings
from ..model.states import CREATING, DELETED, LIVE, READY, RUNNING
from . import records
from .database import Reader

BATCHES_PER_READ, JOBS_PER_READ = 500, 5_000

_decode_keys = msgspec.json.Decoder(list[int]).decode

_RunTimes = dict[str, list[int]]


async def load_cluster(reader: Reader, now: int) -> Cluster:
    cluster = Cluster(now)
    cluster.freeze = (await records.read_settings(reader, "freeze", Freeze))["all"]
    for name, user in (await records.read_settings(reader, "user", UserSettings)).items():
        cluster.put_user(name, user)
    for name, known in (await records.read_settings(reader, "run_times", _RunTimes)).items():
        cluster.users[name].run_times = known
    for name, peaks in (await records.read_settings(reader, "peaks", appetites.Stored)).items():
        cluster.appetites.restore(name, peaks)
    for name, generation in (await records.read_settings(reader, "former_user", int)).items():
        if name in cluster.users:
            cluster.users[name].generation = generation
    projects = await records.read_settings(reader, "project", ProjectSettings)
    for name in with_descendants(projects, (n for n, p in projects.items() if not p.parent)):
        cluster.put_project(name, projects[name])
    for name, pool in (await records.read_settings(reader, "pool", PoolSettings)).items():
        cluster.put_pool(name, pool)
    await _load_policy(reader, cluster)
    cluster.volumes = await records.read_settings(reader, "volume", VolumeSettings)
    for owner, name, sealed in await reader.read("all_secrets"):
        cluster.users[owner].sealed_secrets[name] = sealed
    cluster.drains = await records.read_settings(reader, "drain", str)
    live = [records.instance(row) for row in await reader.read("live_instances")]
    for instance in sorted(live, key=lambda i: (i.origin.asked_at if i.origin else 0, i.name)):
        lifecycle.add(cluster, instance)
    for name, *costs in await reader.read("project_costs", day=cluster.month.start // DAY_MS):
        if name in cluster.projects:
            cluster.projects[name].add_cost(*costs)
    for stage in (LIVE, DELETED):
        async for ids in batch_ids_at_stage(reader, stage):
            await _load_batches(reader, cluster, ids, deleted=stage == DELETED)
    await _load_leases(reader, cluster)
    private = defaultdict(list)
    for instance in cluster.instances.values():
        if instance.origin and instance.origin.job:
            private[instance.origin.job].append(instance)
    if private:
        for row in await reader.read("jobs_by_key", ids=list(private)):
            if (job := Job(*row)).state == CREATING:
                lifecycle.resume_booking(cluster, job, private[job.key])
    history.restore(cluster, await reader.read("recent_usage"))
    allowances = await records.read_settings(reader, "allowance", AllowanceRecord)
    history.restore_allowances(cluster, allowances)
    budgets.review_holds(cluster)
    for row in await reader.read("open_barriers"):
        barriers.note_open(cluster, Barrier(*row))
    for _, due in await reader.read("earliest_backoffs", limit=1):
        cluster.next_backoff_due = due
    return cluster


async def _load_policy(reader: Reader, cluster: Cluster) -> None:
    cluster.qos = await records.read_settings(reader, "qos", QosSettings)
    chosen = await records.read_settings(reader, "chosen", dict[str, dict[str, int]])
    stored = await records.read_settings(reader, "reservation", ReservationSettings)
    for name, settings in stored.items():
        parts = chosen.get(name, {}).items()
        reserving.put(cluster, name, settings).chosen = {on: Resources(n) for on, n in parts}
    for pool in cluster.pools.values():
        cluster.take_calendar(pool)


async def _load_leases(reader: Reader, cluster: Cluster) -> None:
    stored = [(n, name, _decode_keys(keys)) for n, name, keys in await reader.read("all_leases")]
    keys, jobs = [key for *_, keys in stored for key in keys], dict[int, Job]()
    for start in range(0, len(keys), JOBS_PER_READ):
        rows = await reader.read("jobs_by_key", ids=keys[start : start + JOBS_PER_READ])
        jobs |= {row.id: Job(*row) for row in rows if row.state == READY and not row.attempts}
    for line, name, keys in stored:
        leased = [jobs[key] for key in keys if key in jobs]
        leases.resume(cluster, cluster.lines[line], cluster.instances[name], leased)


async def batch_ids_at_stage(reader: Reader, stage: int) -> AsyncIterator[list[int]]:
    ids = [0]
    while rows := await reader.read(
        "batch_ids_at_stage", stage=stage, after=ids[-1], limit=BATCHES_PER_READ
    ):
        ids = [batch_id for (batch_id,) in rows]
        yield ids


async def _load_batches(reader: Reader, cluster: Cluster, ids: list[int], deleted: bool) -> None:
    busy_lines, groups = [], await records.read_groups(reader, ids)
    for record, lines in await records.read_batches(reader, ids):
        batch = cluster.add_batch(record, lines, groups[record.id])
        batch.deleted = deleted
        if record.conditions:
            span = {"low": batch.key + 1, "high": batch.key + STRIDE}
            [(batch.edges,)] = await reader.read("count_edges", **span)
            dependencies.scan_jobs(cluster, batch)
        busy_lines += [line.key for line in lines if line.counts[RUNNING]]
    rows = await reader.read("running_attempts", ids=busy_lines)
    of_gangs = [row.id for row in rows if cluster.lines[row.line].traits.nodes > 1]
    members = defaultdict(list)
    if of_gangs:
        for row in sorted(await reader.read("current_members", ids=of_gangs)):
            members[row.job].append(MemberRecord(*row))
    for name, started_at, device, *columns in rows:
        job = Job(*columns)
        line = cluster.lines[job.line]
        attempt: Attempt
        if job.key in members:
            attempt = gangs.restore(job, line, started_at, members[job.key], cluster.instances)
        else:
            resources = line.requirements(job.memory, job.timeout).resources
            attempt = Attempt(
                job, line, cluster.instances[name], resources, started_at, device=device
            )
        lifecycle.resume_attempt(cluster, attempt)
