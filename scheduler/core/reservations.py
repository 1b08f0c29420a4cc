"""Holding an instance for a job that fits nowhere, so that smaller ones cannot starve it."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter

from .demand import Need
from .entities import NOTHING, Amounts, Attempt, Instance, Job, Line
from .pool import Pool

CANDIDATES = 16


@dataclass(slots=True, eq=False)
class Reservation:
    """`slack` is how long until timeouts assure the job its room, or None if they do not. `spare`
    is what it will then leave over. It is `firm` once it has kept another job out."""

    line: Line
    job: Job
    need: Need
    instance: Instance
    progress_at: int
    lacking: float = float("inf")
    slack: int | None = None
    spare: Amounts = NOTHING
    lends: bool = True
    firm: bool = False
    overdue: bool = False

    @property
    def wanted(self) -> Amounts:
        return Amounts(self.need.cpu, self.job.memory, self.need.gpus)

    def ends_in_time(self, timeout: int | None) -> bool:
        return timeout is not None and self.slack is not None and timeout <= self.slack

    def admits(self, need: Need, memory: int, timeout: int | None) -> bool:
        if self.ends_in_time(timeout) or (need.preemptible and self.lends):
            return True
        if self.spare.covers(Amounts(need.cpu, memory, need.gpus)):
            return True
        self.firm = True
        return False

    def charge(self, attempt: Attempt) -> None:
        """Account for another job that has started on the instance."""
        if self.ends_in_time(attempt.job.timeout):
            return
        if self.spare.covers(attempt.held):
            self.spare = self.spare.minus(attempt.held)
        else:
            attempt.borrowed = self.firm = True

    def look_ahead(self, pool: Pool, now: int) -> None:
        wanted, instance = self.wanted, self.instance
        self.lends = pool.backfills and not (
            pool.preemptible
            and (to_reclaim(self) or any(a.preempted for a in instance.attempts.values()))
        )
        self.slack, self.spare = (
            _forecast(instance, wanted, now) if pool.backfills else (None, NOTHING)
        )
        if (lacking := _lacking(instance, wanted)) < self.lacking:
            self.lacking, self.progress_at = lacking, now

    def stalls_at(self, pool: Pool) -> int | None:
        """Each stall doubles the patience, so that jobs which are only long do drain in the end."""
        if self.slack is not None:
            return None
        return self.progress_at + (pool.reservation_timeout << self.line.account.stalls)


def limit(pool: Pool) -> int:
    fraction = pool.settings.max_reserved
    return max(1, int(fraction * len(pool.fleet.instances))) if fraction else 0


def reserve(pool: Pool, line: Line, now: int) -> None:
    """Hold the instance that will have room soonest for the line's first job."""
    assert line.queue
    job, need, avoided = line.window[0], line.queue.need, line.account.avoid_until
    wanted = Amounts(need.cpu, job.memory, need.gpus)
    candidates: list[Instance] = []
    for instance in pool.fleet.roomiest(need, job.memory, job.timeout):
        if instance.reservation is None and avoided.get(instance.name, 0) <= now:
            candidates.append(instance)
            if len(candidates) == CANDIDATES:
                break
    if not candidates:
        return

    def promise(instance: Instance) -> tuple[bool, bool, float]:
        slack, _ = _forecast(instance, wanted, now)
        scarce = instance.offer.gpus > 0 and not need.gpus
        return scarce, slack is None, _lacking(instance, wanted) if slack is None else slack

    instance = min(candidates, key=promise) if candidates[1:] else candidates[0]
    reservation = Reservation(line, job, need, instance, now)
    reservation.look_ahead(pool, now)
    hold(pool, reservation)


def hold(pool: Pool, reservation: Reservation) -> None:
    reservation.instance.reservation = pool.reservations[reservation.line.account] = reservation
    pool.fleet.forget_last_search()


def release(pool: Pool, reservation: Reservation) -> None:
    del pool.reservations[reservation.line.account]
    reservation.instance.reservation = None
    pool.fleet.changed(reservation.instance)


def is_moot(reservation: Reservation) -> bool:
    line = reservation.line
    return (
        not (line.window and line.window[0] is reservation.job)
        or line.queue is None
        or line.queue.need is not reservation.need
        or not reservation.instance.healthy
        or line.account.cap_against(reservation.need.cpu) is not None
    )


def note_stall(pool: Pool, reservation: Reservation, now: int) -> None:
    """Let a stalled reservation move to another instance, or rest for longer than it was held."""
    account = reservation.line.account
    account.stalls += 1
    rest = pool.reservation_timeout << account.stalls
    account.avoid_until[reservation.instance.name] = now + rest


def to_reclaim(reservation: Reservation) -> list[Attempt]:
    """The jobs that borrowed the room, once they are all that stands in the way."""
    attempts = list(reservation.instance.attempts.values())
    free = reservation.instance.free.plus(*(a.held for a in attempts if a.preempted))
    taken = []
    for attempt in reversed(attempts):
        if (
            attempt.borrowed
            and not attempt.preempted
            and free.gains(attempt.held, reservation.wanted)
        ):
            free = free.plus(attempt.held)
            taken.append(attempt)
    return taken if free.covers(reservation.wanted) else []


def _lacking(instance: Instance, wanted: Amounts) -> float:
    """The largest part of any resource that the job still lacks here."""
    return max(1 - free / want for free, want in zip(instance.free, wanted, strict=True) if want)


def _forecast(instance: Instance, wanted: Amounts, now: int) -> tuple[int | None, Amounts]:
    """How long until the job is sure of its room, if ever, and what it will leave over."""
    ending, endless = [], []
    for attempt in instance.attempts.values():
        if attempt.preempted or attempt.borrowed:
            ending.append((now, attempt))
        elif attempt.job.timeout is None:
            endless.append(attempt.held)
        else:
            ending.append((max(now, attempt.started_at + attempt.job.timeout), attempt))
    free, at = instance.free, now
    for ends_at, attempt in sorted(ending, key=itemgetter(0)):
        if ends_at > at and free.covers(wanted):
            break
        free, at = free.plus(attempt.held), ends_at
    if free.covers(wanted):
        return at - now, free.minus(wanted)
    # No one knows when, but at least one of the jobs in the way has to end first.
    in_the_way = [held for held in endless if free.gains(held, wanted)]
    least = Amounts(*map(min, zip(*in_the_way, strict=True)))
    return None, instance.free.plus(least).minus(wanted)
