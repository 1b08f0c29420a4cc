"""The owners of a reservation have it before the pool is shared out, and its guests give way.

Among the owners, whoever holds least of it for their weight goes first.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from heapq import nsmallest
from itertools import islice

from ...model.resources import CPU, Resources
from ..jobs.gangs import attempt_on
from ..shares import Account, CapTally
from ..state import Attempt, Cluster, Earmark, Instance, Pool, Requirements, Reservation, prefetch
from ..state.fit import could_run, why_not
from . import backfill, preemption, search
from .search import Candidate, Step


def _waiting(pool: Pool, reservation: Reservation) -> dict[Account, Resources]:
    """The owners that have a job waiting, with what each holds."""
    backlogs = pool.ready.backlogs
    owners = reservation.accounts.items()
    return {a: held for a, held in owners if backlogs[a].runnable or backlogs[a].blocked}


def _next(pool: Pool, waiting: dict[Account, Resources]) -> Account:
    def turn(account: Account) -> tuple[float, int]:
        return pool.shares.fraction(waiting[account]) / account.user.weight, account.last_served

    return min(waiting, key=turn) if len(waiting) > 1 else next(iter(waiting))


def _instances(pool: Pool, reservation: Reservation) -> list[Instance]:
    instances = map(pool.fleet.instances.__getitem__, reservation.allotments)
    return [instance for instance in instances if instance.healthy]


def _guests(instance: Instance, reservation: Reservation) -> list[Attempt]:
    """The guests on an instance, youngest first, including any that predate the reservation."""
    others = (a for a in reversed(instance.attempts.values()) if a.line.traits.preemptible)
    name = reservation.name
    return [a for a in others if not (a.allotment or name in a.line.floor.constraints.owned)]


def _jobs_of(pool: Pool, account: Account, name: str, most: int) -> Iterator[Candidate]:
    """The account's next jobs that may use the reservation, as they would ask within it."""
    for rank, line, job, wanted in search.in_order(pool, account, most):
        if line.traits.reservation in ("", name) and not line.cap_against(wanted.total):
            yield Candidate(rank, line, job, wanted.within(name))


def _is_open(pool: Pool, instance: Instance, job: Candidate) -> bool:
    """Whether earmarks let the job onto the instance. Only that of an owner's job can bar it."""
    earmark = pool.fleet.earmarked.get(instance)
    if earmark is None or earmark.job is job.job:
        return True
    is_of_an_owner = job.wanted.constraints.within in earmark.wanted.constraints.owned
    return not is_of_an_owner or earmark.admits(job.wanted, instance)


def _fitting(pool: Pool, instances: list[Instance], job: Candidate) -> list[Instance]:
    """The first instances that have room for the job, one for each node; or none."""
    found, wanted = [], job.wanted
    for instance in instances:
        if not why_not(wanted, instance, instance.free, pool.now) and _is_open(pool, instance, job):
            found.append(instance)
            if len(found) == wanted.constraints.nodes:
                return found
    return []


def _first(
    pool: Pool, jobs: Iterable[Candidate], has_room: Callable[[Candidate], object]
) -> Candidate | None:
    """The first of one account's jobs that has room. A job is skipped if it asks at least as much
    as the last that had none."""
    failed: Requirements | None = None
    for job in jobs:
        if not (failed and job.wanted.at_least(failed)):
            if has_room(job):
                return job
            if search.has_nothing_smaller(pool, job.line.account, failed := job.wanted):
                break
    return None


def serve(pool: Pool, reservation: Reservation) -> Iterator[Step]:
    """Yields each attempt that is to start within the reservation, and goes on once it has."""
    while reservation.awaited:  # It is decided afresh in each pass.
        reservation.awaited.pop().kept_for, pool.fleet.grown = None, True
    if not (waiting := _waiting(pool, reservation)):
        return
    instances, may_earmark = _instances(pool, reservation), True
    roomy = sorted((i for i in instances if i.free[CPU]), key=lambda i: i.free[CPU])
    has_guests = bool(pool.preemptible) and any(_guests(i, reservation) for i in instances)
    fitting = partial(_fitting, pool, roomy)
    # Without room, the earmark still says for which job guests are to go.
    while waiting and (roomy or (has_guests and may_earmark)):
        account = _next(pool, waiting)
        job = next(jobs := _jobs_of(pool, account, reservation.name, search.JOBS_IN_VIEW), None)
        found = fitting(job) if job else []
        if job and job.job and not found:
            may_earmark = may_earmark and not _keep_for(pool, reservation, instances, job)
            job = _first(pool, jobs, fitting)
            found = fitting(job) if job else []
        if job is None:
            del waiting[account]
        elif job.job is None:
            yield from prefetch.fill_windows(pool.ready, job.line)
        else:
            yield attempt_on(found, job.job, job.line, job.wanted, pool.now)
            for instance in found:
                if not instance.free[CPU]:
                    roomy.remove(instance)


def _keep_for(
    pool: Pool, reservation: Reservation, instances: list[Instance], job: Candidate
) -> bool:
    """Keep room for a job, so that the owners' smaller ones cannot starve it. An earmark is of a
    whole instance, and so does not serve for an amount."""
    if not reservation.chosen:
        return _earmark(pool, instances, job)
    wanted, nodes = job.wanted, job.wanted.constraints.nodes
    able = (reservation.allotments[i.name] for i in instances if could_run(wanted, i, pool.now))
    if len(emptiest := nsmallest(nodes, able, key=lambda each: each.used[CPU])) == nodes:
        reservation.awaited = emptiest
        for each in emptiest:
            each.kept_for = wanted.resources
    return bool(reservation.awaited)


def _earmark(pool: Pool, instances: list[Instance], job: Candidate) -> bool:
    wanted, name, earmarked = job.wanted, job.wanted.constraints.within, pool.fleet.earmarked
    free = (
        i
        for i in instances
        if i not in earmarked or name not in earmarked[i].wanted.constraints.owned
    )
    nodes = wanted.constraints.nodes
    able = list(
        islice((i for i in free if could_run(wanted, i, pool.now)), backfill.CANDIDATES * nodes)
    )
    if len(able) < nodes or not job.job:
        return False
    chosen = backfill.soonest(able, wanted, pool.now)
    for theirs in dict.fromkeys(filter(None, map(earmarked.get, chosen))):
        pool.release(theirs)
    earmark = Earmark(job.line, job.job, wanted, chosen, pool.now, pool.now, among=name)
    backfill.update_forecast(pool, earmark)
    earmark.lends = False
    pool.earmark(earmark)
    return True


def note_departures(pool: Pool, reservation: Reservation) -> None:
    """Guests may come again once the last that was sent away has gone."""
    instances = _instances(pool, reservation)
    if not any(guest.preempted for i in instances for guest in _guests(i, reservation)):
        reservation.is_clearing, pool.fleet.grown = False, True


def send_guests_away(cluster: Cluster, pool: Pool, reservation: Reservation) -> None:
    """Stop the guests that are in the way of an owner's job which could start nowhere else."""
    if not (waiting := _waiting(pool, reservation)):
        return
    instances = _instances(pool, reservation)
    if not any(_guests(instance, reservation) for instance in instances):
        return
    plan, most = _Plan(cluster, pool, reservation, instances), search.JOBS_IN_VIEW
    most += sum(instance.offer.slots for instance in instances)
    jobs = {account: _jobs_of(pool, account, reservation.name, most) for account in waiting}
    while waiting:
        account = _next(pool, waiting)
        if job := _first(pool, jobs[account], plan.make_room):
            waiting[account] = waiting[account].plus(job.wanted.total)
        else:
            del waiting[account]


class _Plan:
    """The owners' jobs, placed on paper. `_rooms` are as they will be once the guests have gone."""

    def __init__(
        self, cluster: Cluster, pool: Pool, reservation: Reservation, instances: list[Instance]
    ) -> None:
        self._cluster, self._pool, self._reservation = cluster, pool, reservation
        self._rooms = {
            i: _room_after(i.free, (a for a in i.attempts.values() if a.preempted))
            for i in instances
        }
        self._used = {i: reservation.allotments[i.name].used for i in instances}
        self._granted = CapTally()
        # The instances that may still have room for a job of the size that was last asked for:
        # as they are, and without their guests, of which the youngest lose least.
        self._asked: Requirements | None = None
        self._vacant, self._with_guests = list[Instance](), list[Instance]()

    def make_room(self, job: Candidate) -> bool:
        if not self._granted.how_many(job.line.capped, job.wanted.total, 1):
            return False
        wanted, found = job.wanted, dict[Instance, list[Attempt]]()
        if wanted != self._asked or wanted.constraints.nodes > 1:
            guests = {i: there for i in self._rooms if (there := self._staying(i))}
            self._asked, self._vacant = wanted, list(self._rooms)
            self._with_guests = sorted(guests, key=lambda i: guests[i][0].started_at)
        for some, victims_on in ((self._vacant, _no_guests), (self._with_guests, self._staying)):
            while some and len(found) < wanted.constraints.nodes:
                instance = some.pop()
                victims = self._fewest(instance, job, victims_on(instance))
                if victims is not None and instance not in found:
                    found[instance] = victims
        if len(found) < wanted.constraints.nodes:
            return False
        for instance, victims in found.items():
            self._take(instance, wanted.resources, victims)
            (self._with_guests if victims else self._vacant).append(instance)
        self._granted.add(job.line.capped, wanted.total)
        return True

    def _staying(self, instance: Instance) -> list[Attempt]:
        return [guest for guest in _guests(instance, self._reservation) if not guest.preempted]

    def _fewest(
        self, instance: Instance, job: Candidate, guests: list[Attempt]
    ) -> list[Attempt] | None:
        """Which of these guests must go, or None if all of them would not be enough."""
        wanted, now = job.wanted, self._pool.now
        allotment = self._reservation.allotments[instance.name]
        may_run = could_run(wanted, instance, now) and _is_open(self._pool, instance, job)
        if not (may_run and allotment.has_room(wanted.resources, self._used[instance])):
            return None
        return preemption.fewest(
            wanted, instance, now, self._rooms[instance], guests, lambda _: True
        )

    def _take(self, instance: Instance, size: Resources, victims: list[Attempt]) -> None:
        for victim in (victim for victim in victims if not victim.preempted):
            preemption.preempt(self._cluster, victim)
            self._reservation.is_clearing = True
            for part in (part for part in victim.whole.parts if part.instance in self._rooms):
                self._rooms[part.instance] = _room_after(self._rooms[part.instance], [part])
        room = self._rooms[instance]
        self._rooms[instance] = room.plus(size.on_device(room.device_for(size)), -1)
        self._used[instance] = self._used[instance].plus(size)


def _no_guests(_: Instance) -> list[Attempt]:
    return []


def _room_after(room: Resources, leaving: Iterable[Attempt]) -> Resources:
    return reduce(Resources.plus, (attempt.footprint for attempt in leaving), Resources(room))
