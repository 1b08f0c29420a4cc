"""Rebuilds the driver's memory. Its cost follows the live batches, not the jobs that wait."""

from collections.abc import AsyncIterator

from ..core.accounting import history
from ..core.instances import lifecycle
from ..core.jobs import dependencies
from ..core.state import Cluster
from ..model.records import Barrier, Freeze, Job
from ..model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings
from ..model.states import CREATING, DELETED, LIVE, RUNNING
from . import records
from .database import Reader

BATCHES_PER_READ = 500


async def load_cluster(reader: Reader, now: int) -> Cluster:
    cluster = Cluster()
    cluster.now = now
    cluster.freeze = (await records.read_settings(reader, "freeze", Freeze))["all"]
    for name, user in (await records.read_settings(reader, "user", UserSettings)).items():
        cluster.put_user(name, user)
    for name, project in (await records.read_settings(reader, "project", ProjectSettings)).items():
        cluster.put_project(name, project)
    for name, pool in (await records.read_settings(reader, "pool", PoolSettings)).items():
        cluster.put_pool(name, pool)
    cluster.volumes = await records.read_settings(reader, "volume", VolumeSettings)
    for owner, name, sealed in await reader.read("all_secrets"):
        cluster.users[owner].sealed_secrets[name] = sealed
    live = [records.instance(row) for row in await reader.read("live_instances")]
    for instance in sorted(live, key=lambda i: (i.origin.asked_at if i.origin else 0, i.name)):
        lifecycle.add(cluster, instance)
    for name, spent in await reader.read("project_costs"):
        if name in cluster.projects:
            cluster.projects[name].spent = spent
    for stage in (LIVE, DELETED):
        async for ids in batch_ids_at_stage(reader, stage):
            await _load_batches(reader, cluster, ids, deleted=stage == DELETED)
    private = {i.origin.job: i for i in live if i.origin and i.origin.job}
    for row in await reader.read("jobs_by_key", ids=list(private)) if private else ():
        if (job := Job(*row)).state == CREATING:
            lifecycle.resume_booking(cluster, job, private[job.key])
    history.restore(cluster, await reader.read("recent_usage"))
    for row in await reader.read("open_barriers"):
        dependencies.note_open(cluster, Barrier(*row))
    for _, due in await reader.read("earliest_backoffs", limit=1):
        cluster.next_backoff_due = due
    return cluster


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
        cluster.add_batch(record, lines, groups[record.id]).deleted = deleted
        busy_lines += [line.key for line in lines if line.counts[RUNNING]]
    rows = await reader.read("running_attempts", ids=busy_lines)
    for instance, started_at, *job in rows:
        lifecycle.resume_attempt(cluster, Job(*job), instance, started_at)
