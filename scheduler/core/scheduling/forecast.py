"""When reserved instances will have room, going by the timeouts of the jobs on them."""

from functools import reduce
from operator import itemgetter

from ...model.resources import GPUS, Resources
from ..state import Attempt, Instance, Pool, Requirements, Reservation
from ..state.fit import could_run


def soonest(candidates: list[Instance], job: Requirements, now: int) -> list[Instance]:
    """The instances to reserve, one for each node. A known time goes before a guess, and a job
    without GPUs keeps off instances that have some. Last come those that may be too near their
    end by then."""

    def rank(instance: Instance) -> tuple[bool, bool, bool, float]:
        wait, _ = _shadow(instance, wanted := job.resources, now)
        is_late = not could_run(job, instance, now + (wait or 0))
        is_scarce = GPUS in instance.capacity and GPUS not in wanted
        distance = _lacking(instance, wanted) if wait is None else wait
        return is_late, is_scarce, wait is None, distance

    nodes = job.constraints.nodes
    if len(candidates) <= nodes:
        return candidates
    ranks = {instance: rank(instance) for instance in candidates}
    ranked = sorted(candidates, key=ranks.__getitem__)
    last = ranks[ranked[nodes - 1]]
    if nodes == 1 or any(last[:3]):
        return ranked[:nodes]
    # Of all that are ready by then, a gang takes the latest, and leaves the idle ones to others.
    return [instance for instance in ranked if ranks[instance] <= last][-nodes:]


def update(pool: Pool, reservation: Reservation) -> None:
    wanted, instances = reservation.wanted.resources, reservation.instances
    is_clearing = bool(pool.preemptible) and (
        reservation.is_clearing or bool(to_reclaim(reservation))
    )
    reservation.lends = pool.backfills and not is_clearing
    if pool.backfills:
        shadows = {instance: _shadow(instance, wanted, pool.now) for instance in instances}
        waits = [wait for wait, _ in shadows.values() if wait is not None]
        latest = reservation.shadow_time = max(waits) if len(waits) == len(instances) else None
        for instance, (wait, extra) in shadows.items():
            if latest and wait != latest:  # It has until the last of the gang's is ready.
                _, extra = _shadow(instance, wanted, pool.now, latest)
            reservation.extra[instance] = extra
    lacking = sum([max(0, _lacking(instance, wanted)) for instance in instances])
    if lacking < reservation.lacking:
        reservation.lacking, reservation.progress_at = lacking, pool.now


def to_reclaim(reservation: Reservation) -> list[Attempt]:
    """The jobs that borrowed the room, once they are all that stands in the way."""
    wanted, taken = reservation.wanted.resources, []
    for instance in reservation.instances:
        attempts = instance.attempts.values()
        stopping = (attempt.footprint for attempt in attempts if attempt.preempted)
        free = reduce(Resources.plus, stopping, instance.free)
        for attempt in reversed(attempts):
            may_stop = attempt.borrowed and not attempt.preempted
            if may_stop and free.is_helped_by(attempt.resources, wanted):
                free = free.plus(attempt.footprint)
                taken.append(attempt)
        if free.lacks(wanted):
            return []
    return taken


def _lacking(instance: Instance, wanted: Resources) -> float:
    """The largest part of any resource that the job still lacks here."""
    return max([1 - instance.free.usable(name) / amount for name, amount in wanted.items()])


def _shadow(
    instance: Instance, wanted: Resources, now: int, at_least: int = 0
) -> tuple[int | None, Resources]:
    """How long until the job is sure of its room, if ever, and what it will leave over."""
    ending, endless = [], []
    for attempt in instance.attempts.values():
        held = attempt.resources if attempt.device is None else attempt.footprint
        if attempt.preempted or attempt.borrowed:
            ending.append((now, held))
        elif attempt.job.timeout is None:
            endless.append(held)
        else:
            ending.append((attempt.started_at + attempt.job.timeout, held))
    free, at, lacking = Resources(instance.free), now + at_least, instance.free.lacks(wanted)
    for ends_at, resources in sorted(ending, key=itemgetter(0)):
        if ends_at > at:
            if not lacking:
                break
            at = ends_at
        free.add(resources)
        if lacking and free[lacking] >= wanted[lacking]:
            lacking = free.lacks(wanted)
    if not lacking:
        return at - now, _left_over(free, wanted)
    # No one knows when, but at least one of the jobs in the way has to end first.
    least = reduce(Resources.least, (held for held in endless if free.is_helped_by(held, wanted)))
    return None, _left_over(instance.free.plus(least), wanted)


def _left_over(free: Resources, wanted: Resources) -> Resources:
    """GPUs count whole: a job with a part of one may keep a device that was about to be empty."""
    extra = free.left_after(wanted)
    if GPUS in wanted:
        extra[GPUS] = max(0, free.whole_gpus - wanted.with_whole_gpus()[GPUS])
    return extra
