"""Instances come, report and go."""

from collections import deque

from ...model import AttemptId
from ...model.messages import Hello, Offer, Paused, Result, Results
from ...model.provisioning import INSTANCE_TYPE
from ...model.records import Job
from ...model.resources import ONE_GPU
from ...model.states import EndReason, InstanceState
from ..jobs import memory, transitions
from ..state import LISTING_LAG_MS, Attempt, Booking, Cluster, Instance, Undeleted
from ..state.entities import WorkerClock
from . import leases, suspicion

# How often a job's worker may be stopped before that counts against its `max_attempts`.
FREE_RESTARTS, FREE_ON_SPOT = 3, 100
SAME_END_MS = 60_000
_LEAVING = "its worker is leaving"
_DIED = "its worker died, and the next one could not take it over"


def add(cluster: Cluster, instance: Instance) -> None:
    """An instance joins its pool's fleet only once it has connected."""
    pool = cluster.pools[instance.pool]
    cluster.instances[instance.name] = instance
    instance.needed_at, instance.listed_by = cluster.now, cluster.now + LISTING_LAG_MS
    if instance.origin:
        pool.supply.instances[instance.name] = instance
    if instance.incarnation:
        pool.join(instance)
    if instance.state == "Draining" and not instance.origin and instance.reason != _LEAVING:
        # Releases before 0.3.0 kept a drain only in its instance's row.
        cluster.drains.setdefault(instance.name, instance.reason or "it was drained")


def resume_booking(cluster: Cluster, job: Job, instances: list[Instance]) -> None:
    line = cluster.lines[job.line]
    cluster.pools[line.pool].book(Booking(job, line, instances))


def resume_attempt(cluster: Cluster, attempt: Attempt) -> None:
    """Take in an attempt that the store says is running."""
    (pool := cluster.pools[attempt.line.pool]).occupy(attempt)
    backlog = pool.ready.backlogs[attempt.line.account]
    backlog.waiting_since = max(backlog.waiting_since, attempt.started_at)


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
        return f"another worker is connected under the name {hello.name}: give this one a --name"
    if known and known.incarnation != hello.incarnation and (known.attempts or known.leases):
        # They go on for a while, for a worker that has their folder to take them over.
        return (
            f"the jobs of the last worker named {hello.name} may still run, until it is given up. "
            "Only a worker with its --dir and account could take them over"
        )
    return None


def connect(cluster: Cluster, pool: str, hello: Hello) -> None:
    """Reconcile what a worker holds with what it should hold, both ways."""
    instance = cluster.instances.get(hello.name)
    ends_at = None if hello.time_left is None else cluster.now + hello.time_left
    if hello.offer.host:
        hello.offer.host = _unique_host(cluster, hello, instance)
    if instance and not instance.incarnation:
        _boot(cluster, instance, hello, ends_at)
    if instance and instance.incarnation != hello.incarnation:
        retire(cluster, instance, "its worker was restarted")
        instance = None
    if instance is None:
        instance = Instance(hello.name, pool, hello.incarnation, hello.offer, ends_at=ends_at)
        add(cluster, instance)
        cluster.changes.instances[instance.name] = instance
    _take_offer(cluster, instance, hello.offer, ends_at)

    unexplained = set(hello.attempts)
    for attempt in list(instance.attempts.values()):
        job = attempt.job
        if hello.is_unsure and (job.key, job.attempts) not in unexplained:
            result = Result(job.key, job.attempts, "lost", error=_DIED)
            transitions.end_attempt(cluster, attempt, result)
            continue
        if _is_stopping(attempt):
            cluster.attempts_to_stop.add(attempt.line.batch.user.name, attempt)
        elif (job.key, job.attempts) not in unexplained:
            cluster.changes.resent.append(attempt)
        elif attempt.line.traits.timeouts:  # An update's order may have been lost.
            cluster.changes.retimed.append(attempt)
        unexplained.discard((job.key, job.attempts))
    leases.take_back_all_but(cluster, instance, {key for key, _ in unexplained})
    for lease in instance.leases.values():  # The results that follow say whose room they took.
        unexplained -= {(key, job.attempts + 1) for key, job in lease.jobs.items()}
    instance.clock = (
        None if hello.clock is None else WorkerClock(hello.clock - cluster.now, cluster.now)
    )
    instance.orphans = unexplained
    if unexplained:
        cluster.instances_with_orphans[instance.name] = instance
    pause(cluster, instance, hello.paused)
    set_connected(cluster, instance, True)
    if hello.leaving:
        leave(cluster, instance)
    elif instance.reason == _LEAVING or not instance.origin:
        instance.leaving = False
        _set_state(cluster, instance, cluster.drains.get(instance.name))


def _unique_host(cluster: Cluster, hello: Hello, known: Instance | None) -> str:
    """A second worker of one machine goes by its own name, and so does one on a cloned machine."""
    choices = hello.offer.host, hello.name
    if known and known.offer.host in choices:
        return known.offer.host
    taken = {each.offer.host for each in cluster.instances.values() if each.connected}
    return next((name for name in choices if name not in taken), "")


def _is_stopping(attempt: Attempt) -> bool:
    has_lost_a_peer = attempt.gang and attempt.gang.is_ending
    return bool(
        has_lost_a_peer or attempt.preempted or attempt.job.cause or attempt.line.stops_attempts
    )


def _take_offer(cluster: Cluster, instance: Instance, offer: Offer, ends_at: int | None) -> None:
    """A worker that has taken over from another may be of another version, size or lifetime."""
    if offer != instance.offer or abs((ends_at or 0) - (instance.ends_at or 0)) > SAME_END_MS:
        (pool := cluster.pools[instance.pool]).leave(instance)
        instance.offer, instance.withheld, instance.ends_at = offer, 0, ends_at
        pool.join(instance)
        cluster.changes.instances[instance.name] = instance


def repeat_orders(cluster: Cluster, instance: Instance, wanted: list[AttemptId]) -> None:
    """Send orders again. A worker keeps none on its disk, since they hold credentials."""
    for key, number in wanted:
        if (attempt := instance.attempts.get(key)) and attempt.job.attempts == number:
            cluster.changes.resent.append(attempt)
        else:
            cluster.changes.kills[instance.name].append((key, number))


def _boot(cluster: Cluster, instance: Instance, hello: Hello, ends_at: int | None) -> None:
    pool = cluster.pools[instance.pool]
    instance.offer = hello.offer
    if (origin := instance.origin) and origin.types:
        prices = {kind.name: kind.price for kind in origin.types}
        origin.price = prices.get(hello.offer.labels.get(INSTANCE_TYPE, ""), max(prices.values()))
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


def pause(cluster: Cluster, instance: Instance, paused: Paused) -> None:
    """Keep new jobs off an instance at its worker's request. With no reason, end the pause."""
    instance.pause, instance.gpus_held = paused.reason, paused.gpus_held
    instance.gpu_trouble = paused.gpu_trouble
    if paused.drain and instance.name not in cluster.drains:
        keep_drained(cluster, instance.name, paused.drain)
    cluster.pools[instance.pool].fleet.changed(instance)
    _withhold_gpus(cluster, instance)


def _withhold_gpus(cluster: Cluster, instance: Instance) -> None:
    """Take the GPUs that stray processes hold out of its capacity, but only free ones: a worker
    reports such a device before the result of the job that had it."""
    count = min(instance.gpus_held, instance.withheld + instance.free.whole_gpus // ONE_GPU)
    if count != instance.withheld:
        (pool := cluster.pools[instance.pool]).leave(instance)
        instance.withheld = count
        pool.join(instance)


def _set_state(cluster: Cluster, instance: Instance, drain: str | None) -> None:
    state: InstanceState = "Draining" if drain else "Active" if instance.incarnation else "Pending"
    if (state, drain) != (instance.state, instance.reason):
        instance.state, instance.reason = state, drain
        cluster.changes.instances[instance.name] = instance
        cluster.pools[instance.pool].fleet.changed(instance)


def drain(cluster: Cluster, instance: Instance, why: str) -> None:
    _set_state(cluster, instance, why)


def keep_drained(cluster: Cluster, name: str, why: str | None) -> None:
    """With no reason, end the drain. The name of a provider's instance never comes back."""
    instance = cluster.instances.get(name)
    if not (instance and instance.origin):
        cluster.changes.drains.add(name)
        cluster.drains.pop(name, None)
        if why:
            cluster.drains[name] = why
    if instance and not instance.leaving:
        _set_state(cluster, instance, why)
    if instance and not why:
        suspicion.forgive(cluster, instance)


def leave(cluster: Cluster, instance: Instance) -> None:
    instance.leaving = True
    drain(cluster, instance, _LEAVING)


def disconnect(cluster: Cluster, instance: Instance) -> None:
    set_connected(cluster, instance, False)
    if instance.leaving and not (instance.attempts or instance.leases):
        retire(cluster, instance, "its worker left")


def report(cluster: Cluster, instance: Instance, message: Results) -> None:
    if instance.clock and message.clock:
        instance.clock.note(message.clock, cluster.now)
    results, sent_at = deque(message.results), message.clock or 0
    while results:
        if not (instance.leases and leases.fold(cluster, instance, results, sent_at)):
            _take_result(cluster, instance, results.popleft(), sent_at)
    if message.returned:
        leases.take_back(cluster, instance, message.returned)
    if instance.gpus_held:
        _withhold_gpus(cluster, instance)


def _take_result(cluster: Cluster, instance: Instance, result: Result, sent_at: int) -> None:
    """Only the result of a job's current attempt counts, and only once."""
    attempt = instance.attempts.get(result.job)
    if attempt and attempt.job.attempts == result.attempt:
        reason, cohort = result.reason, attempt.line.batch.cohort
        if reason == "exited" and result.exit_code == 0:
            cohort.results += 1
            if instance.has_just_failed or instance in cohort.suspicions:
                suspicion.note_success(cluster, attempt)
        elif reason in ("exited", "error", "timeout"):
            if not (_is_stopping(attempt) or memory.was_stopped(attempt.line, result)):
                suspicion.note_failure(cluster, attempt, result)
        elif (
            reason == "interrupted"
            and result.has_begun
            and _is_often_interrupted(attempt.job, instance)
        ):
            result.reason = "lost"
            result.error = result.error or "one more of its workers was stopped"
        if not (result.follower and leases.follow(cluster, attempt, result, sent_at)):
            transitions.end_attempt(cluster, attempt, result)
    elif (result.job, result.attempt) in instance.orphans:
        instance.orphans.remove((result.job, result.attempt))
        cluster.pools[instance.pool].fleet.changed(instance)
    elif instance.leases:  # A restored database may lack the start of the job that it followed.
        leases.take_back(cluster, instance, [result.job])


def _is_often_interrupted(job: Job, instance: Instance) -> bool:
    """The job may be what stops its workers, and would go from one to the next for ever."""
    is_spot = instance.origin and instance.origin.is_spot
    return job.attempts - job.retries - job.losses > (FREE_ON_SPOT if is_spot else FREE_RESTARTS)


def retire(cluster: Cluster, instance: Instance, why: str, ending: EndReason = "lost") -> None:
    if instance.state == "Gone":  # It was retired along with another instance of its gang.
        return
    pool, error = cluster.pools[instance.pool], f"instance {instance.name} was lost: {why}"
    for attempt in list(instance.attempts.values()):
        result = Result(attempt.job.key, attempt.job.attempts, ending, error=error)
        transitions.end_attempt(cluster, attempt, result)
    leases.lose(cluster, instance, ending, error)
    if booking := instance.booking:
        transitions.requeue_booked(cluster, booking)
        for other in booking.instances:
            if other is not instance:
                retire(cluster, other, f"its gang lost {instance.name}: {why}")
    instance.state, instance.reason, instance.connected = "Gone", why, False
    del cluster.instances[instance.name]
    cluster.instances_with_orphans.pop(instance.name, None)
    if instance.incarnation:
        pool.leave(instance)
    if origin := instance.origin:
        del pool.supply.instances[instance.name]
        cluster.undeleted[instance.name] = Undeleted(origin.scope, origin.job)
    cluster.changes.instances[instance.name] = instance
