"""Instances come, report and go."""

from collections.abc import Iterable

from ..model.messages import Hello, Result
from . import lifecycle
from .cluster import Cluster
from .entities import Attempt, Instance, Job


def add(cluster: Cluster, instance: Instance) -> None:
    cluster.instances[instance.name] = instance
    cluster.pools[instance.pool].fleet.add(instance)


def resume_attempt(cluster: Cluster, job: Job, instance_name: str, started_at: int) -> None:
    """Take in an attempt that the store says is running."""
    line = cluster.lines[job.line]
    line.account.pool.occupy(Attempt(job, line, cluster.instances[instance_name], started_at))


def refusal(cluster: Cluster, pool: str, hello: Hello) -> str | None:
    """Why a worker may not join, if it may not."""
    if pool not in cluster.pools:
        return f"pool {pool} no longer exists"
    known = cluster.instances.get(hello.name)
    if known and known.pool != pool:
        return f"the name {hello.name} belongs to an instance of another pool"
    if known and known.connected and known.incarnation != hello.incarnation:
        return f"another worker is connected under the name {hello.name}"
    return None


def connect(cluster: Cluster, pool: str, hello: Hello) -> None:
    """Reconcile what a worker holds with what it should hold, both ways."""
    instance = cluster.instances.get(hello.name)
    if instance and instance.incarnation != hello.incarnation:
        retire(cluster, instance, "its worker was restarted")
        instance = None
    if instance is None:
        instance = Instance(hello.name, pool, hello.incarnation, hello.offer)
        add(cluster, instance)
        cluster.changes.instances[instance.name] = instance

    unexplained = set(hello.attempts)
    for attempt in instance.attempts.values():
        job = attempt.job
        if attempt.preempted or lifecycle.cancel_cause(attempt.line, job):
            cluster.attempts_to_stop.add(attempt.line.batch.user.name, attempt)
        elif (job.key, job.attempts) not in unexplained:
            cluster.changes.resent.append(attempt)
        unexplained.discard((job.key, job.attempts))
    instance.orphans = unexplained
    if unexplained:
        cluster.instances_with_orphans[instance.name] = instance
    set_connected(cluster, instance, True)
    if hello.leaving:
        drain(cluster, instance)


def set_connected(cluster: Cluster, instance: Instance, connected: bool) -> None:
    instance.connected = connected
    cluster.pools[instance.pool].fleet.changed(instance)


def drain(cluster: Cluster, instance: Instance) -> None:
    instance.state = "Draining"
    cluster.changes.instances[instance.name] = instance
    cluster.pools[instance.pool].fleet.changed(instance)


def disconnect(cluster: Cluster, instance: Instance) -> None:
    set_connected(cluster, instance, False)
    if instance.state == "Draining" and not instance.attempts:
        retire(cluster, instance, "its worker left")


def report(cluster: Cluster, instance: Instance, results: Iterable[Result]) -> None:
    """Only the result of a job's current attempt counts, and only once."""
    for result in results:
        attempt = instance.attempts.get(result.job)
        if attempt and attempt.job.attempts == result.attempt:
            lifecycle.end_attempt(cluster, attempt, result)
        elif (result.job, result.attempt) in instance.orphans:
            instance.orphans.remove((result.job, result.attempt))
            cluster.pools[instance.pool].fleet.changed(instance)


def retire(cluster: Cluster, instance: Instance, why: str) -> None:
    error = f"instance {instance.name} was lost: {why}"
    for attempt in list(instance.attempts.values()):
        result = Result(attempt.job.key, attempt.job.attempts, "lost", error=error)
        lifecycle.end_attempt(cluster, attempt, result)
    instance.state, instance.connected = "Gone", False
    del cluster.instances[instance.name]
    cluster.instances_with_orphans.pop(instance.name, None)
    cluster.pools[instance.pool].fleet.remove(instance)
    cluster.changes.instances[instance.name] = instance
