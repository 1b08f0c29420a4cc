"""When a reserved instance will have room, going by the timeouts of the jobs on it."""

from functools import reduce
from operator import itemgetter

from ...model.resources import GPUS, Resources
from ..state import Attempt, Instance, Pool, Requirements, Reservation
from ..state.fit import could_run


def soonest(candidates: list[Instance], job: Requirements, now: int) -> Instance:
    """A known time goes before a guess, and a job without GPUs keeps off those that have some.
    Last come those that may be too near their end by then."""

    def promise(instance: Instance) -> tuple[bool, bool, bool, float]:
        wait, _ = _shadow(instance, wanted := job.resources, now)
        is_late = not could_run(job, instance, now + (wait or 0))
        is_scarce = GPUS in instance.capacity and GPUS not in wanted
        distance = _lacking(instance, wanted) if wait is None else wait
        return is_late, is_scarce, wait is None, distance

    return min(candidates, key=promise) if candidates[1:] else candidates[0]


def update(pool: Pool, reservation: Reservation) -> None:
    wanted, instance = reservation.wanted.resources, reservation.instance
    is_clearing = bool(pool.preemptible) and (
        any(a.preempted for a in instance.attempts.values()) or bool(to_reclaim(reservation))
    )
    reservation.lends = pool.backfills and not is_clearing
    if pool.backfills:
        reservation.shadow_time, reservation.extra = _shadow(instance, wanted, pool.now)
    if (lacking := _lacking(instance, wanted)) < reservation.lacking:
        reservation.lacking, reservation.progress_at = lacking, pool.now


def to_reclaim(reservation: Reservation) -> list[Attempt]:
    """The jobs that borrowed the room, once they are all that stands in the way."""
    wanted, attempts = reservation.wanted.resources, reservation.instance.attempts.values()
    stopping = (attempt.resources for attempt in attempts if attempt.preempted)
    free, taken = reduce(Resources.plus, stopping, reservation.instance.free), []
    for attempt in reversed(attempts):
        may_stop = attempt.borrowed and not attempt.preempted
        if may_stop and free.is_helped_by(attempt.resources, wanted):
            free = free.plus(attempt.resources)
            taken.append(attempt)
    return [] if free.lacks(wanted) else taken


def _lacking(instance: Instance, wanted: Resources) -> float:
    """The largest part of any resource that the job still lacks here."""
    return max([1 - instance.free[name] / amount for name, amount in wanted.items()])


def _shadow(instance: Instance, wanted: Resources, now: int) -> tuple[int | None, Resources]:
    """How long until the job is sure of its room, if ever, and what it will leave over."""
    ending, endless = [], []
    for attempt in instance.attempts.values():
        if attempt.preempted or attempt.borrowed:
            ending.append((now, attempt.resources))
        elif attempt.job.timeout is None:
            endless.append(attempt.resources)
        else:
            ending.append((attempt.started_at + attempt.job.timeout, attempt.resources))
    free, at, lacking = Resources(instance.free), now, instance.free.lacks(wanted)
    for ends_at, resources in sorted(ending, key=itemgetter(0)):
        if ends_at > at:
            if not lacking:
                break
            at = ends_at
        free.add(resources)
        if lacking and free[lacking] >= wanted[lacking]:
            lacking = free.lacks(wanted)
    if not lacking:
        return at - now, free.left_after(wanted)
    # No one knows when, but at least one of the jobs in the way has to end first.
    least = reduce(Resources.least, (held for held in endless if free.is_helped_by(held, wanted)))
    return None, instance.free.plus(least).left_after(wanted)
