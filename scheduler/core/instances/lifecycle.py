"""Instances come, report and go."""

from collections.abc import Iterable

from ...model.messages import Hello, Result
from ...model.records import Job
from ...model.states import EndReason
from ..jobs import transitions
from ..state import LISTING_LAG_MS, Attempt, Booking, Cluster, Instance, Undeleted
from . import quarantine

FREE_RESTARTS = 3


def add(cluster: Cluster, instance: Instance) -> None:
    """One that has never connected is not yet of the fleet."""
    pool = cluster.pools[instance.pool]
    cluster.instances[instance.name] = instance
    instance.needed_at, instance.listed_by = cluster.now, cluster.now + LISTING_LAG_MS
    if instance.origin:
        pool.supply.instances[instance.name] = instance
    if instance.incarnation:
        pool.join(instance)


def resume_booking(cluster: Cluster, job: Job, instance: Instance) -> None:
    cluster.pools[instance.pool].book(Booking(job, cluster.lines[job.line], instance))


def resume_attempt(cluster: Cluster, job: Job, instance_name: str, started_at: int) -> None:
    """Take in an attempt that the store says is running."""
    line, instance = cluster.lines[job.line], cluster.instances[instance_name]
    (pool := cluster.pools[line.pool]).occupy(Attempt.of(job, line, instance, started_at))
    backlog = pool.ready.backlogs[line.account]
    backlog.waiting_since = max(backlog.waiting_since, started_at)


def token_refusal(cluster: Cluster, name: str, hello: Hello) -> str | None:
    """An instance's token serves only the first process that connects with it."""
    instance = cluster.instances.get(name)
    if instance is None:
        return f"the instance {name} is gone"
    if hello.name != name or instance.incarnation not in ("", hello.incarnation):
        return f"this token is for the one worker of the instance {name}"
    return None


def refusal(cluster: Cluster, pool: str, hello: Hello) -> str | None:
    """Why a worker may not join, if it may not."""
    if pool not in cluster.pools:
        return f"pool {pool} no longer exists"
    known = cluster.instances.get(hello.name)
    if known and known.origin:
        return f"the name {hello.name} belongs to an instance that fairq created"
    if known and known.pool != pool:
        return f"the name {hello.name} belongs to an instance of another pool"
    if known and known.connected and known.incarnation != hello.incarnation:
        return f"another worker is connected under the name {hello.name}"
    return None


def connect(cluster: Cluster, pool: str, hello: Hello) -> None:
    """Reconcile what a worker holds with what it should hold, both ways."""
    instance = cluster.instances.get(hello.name)
    ends_at = None if hello.time_left is None else cluster.now + hello.time_left
    if instance and not instance.incarnation:
        _boot(cluster, instance, hello, ends_at)
    if instance and instance.incarnation != hello.incarnation:
        retire(cluster, instance, "its worker was restarted")
        instance = None
    if instance is None:
        instance = Instance(hello.name, pool, hello.incarnation, hello.offer, ends_at=ends_at)
        add(cluster, instance)
        cluster.changes.instances[instance.name] = instance

    unexplained = set(hello.attempts)
    for attempt in instance.attempts.values():
        job = attempt.job
        if attempt.preempted or job.cause or attempt.line.cancel_cause:
            cluster.attempts_to_stop.add(attempt.line.batch.user.name, attempt)
        elif (job.key, job.attempts) not in unexplained:
            cluster.changes.resent.append(attempt)
        unexplained.discard((job.key, job.attempts))
    instance.orphans = unexplained
    if unexplained:
        cluster.instances_with_orphans[instance.name] = instance
    instance.pause = hello.pause
    set_connected(cluster, instance, True)
    if hello.leaving:
        leave(cluster, instance)


def _boot(cluster: Cluster, instance: Instance, hello: Hello, ends_at: int | None) -> None:
    pool = cluster.pools[instance.pool]
    instance.take_offer(hello.offer)
    instance.incarnation, instance.ends_at = hello.incarnation, ends_at
    instance.needed_at = cluster.now
    if instance.state == "Pending":
        instance.state = "Active"
    pool.join(instance)
    pool.supply.note_boot(instance, cluster.now)
    cluster.changes.instances[instance.name] = instance


def set_connected(cluster: Cluster, instance: Instance, connected: bool) -> None:
    instance.connected = connected
    cluster.pools[instance.pool].fleet.changed(instance)


def pause(cluster: Cluster, instance: Instance, why: str | None) -> None:
    """With no reason, it goes on."""
    instance.pause = why
    cluster.pools[instance.pool].fleet.changed(instance)


def drain(cluster: Cluster, instance: Instance, why: str) -> None:
    instance.state, instance.reason = "Draining", why
    cluster.changes.instances[instance.name] = instance
    cluster.pools[instance.pool].fleet.changed(instance)


def undrain(cluster: Cluster, instance: Instance) -> None:
    quarantine.forgive(instance)
    instance.is_suspended = False
    instance.state, instance.reason = "Active" if instance.incarnation else "Pending", None
    cluster.changes.instances[instance.name] = instance
    cluster.pools[instance.pool].fleet.changed(instance)


def leave(cluster: Cluster, instance: Instance) -> None:
    instance.leaving = True
    drain(cluster, instance, "its worker is leaving")


def disconnect(cluster: Cluster, instance: Instance) -> None:
    set_connected(cluster, instance, False)
    if instance.leaving and not instance.attempts:
        retire(cluster, instance, "its worker left")


def report(cluster: Cluster, instance: Instance, results: Iterable[Result]) -> None:
    """Only the result of a job's current attempt counts, and only once."""
    for result in results:
        attempt = instance.attempts.get(result.job)
        if attempt and attempt.job.attempts == result.attempt:
            if result.reason == "interrupted" and _has_met_many_stops(attempt.job):
                result.reason, result.error = (
                    "lost",
                    result.error or "one more of its workers was stopped",
                )
            transitions.end_attempt(cluster, attempt, result)
            if result.reason == "exited" and instance.errors:
                quarantine.forgive(instance)
            elif result.reason == "error":
                quarantine.note_error(cluster, instance, attempt.line)
        elif (result.job, result.attempt) in instance.orphans:
            instance.orphans.remove((result.job, result.attempt))
            cluster.pools[instance.pool].fleet.changed(instance)


def _has_met_many_stops(job: Job) -> bool:
    """It may be what stops them, and would go from worker to worker for ever."""
    return job.attempts - job.retries - job.losses > FREE_RESTARTS


def retire(cluster: Cluster, instance: Instance, why: str, ending: EndReason = "lost") -> None:
    pool, error = cluster.pools[instance.pool], f"instance {instance.name} was lost: {why}"
    for attempt in list(instance.attempts.values()):
        result = Result(attempt.job.key, attempt.job.attempts, ending, error=error)
        transitions.end_attempt(cluster, attempt, result)
    if instance.booking:
        transitions.requeue_booked(cluster, instance.booking)
    instance.state, instance.reason, instance.connected = "Gone", why, False
    del cluster.instances[instance.name]
    cluster.instances_with_orphans.pop(instance.name, None)
    if instance.incarnation:
        pool.leave(instance)
    if origin := instance.origin:
        del pool.supply.instances[instance.name]
        cluster.undeleted[instance.name] = Undeleted(origin.scope, origin.job)
    cluster.changes.instances[instance.name] = instance
