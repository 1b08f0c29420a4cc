"""Taking back preemptible work for users who are below their share.

It plays placement forward on paper: the most deserving account gets its next job, and where that
needs room, the least work is marked to be stopped. The instance is reserved while they stop, or
the victims' next jobs would take each core as it came free.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ...model.resources import CPU, NOTHING, Resources
from ..shares import Account, Grants, Projection, ShareNode, precedes, rivals
from ..state import Attempt, Cluster, Instance, Line, Pool, Requirements, Reservation, prefetch
from ..state.fit import could_run, why_not
from ..state.prefetch import Reads
from . import search

EVERY_MS = 1_000
JOBS_PER_PLAN = 256
ACCOUNTS_PER_PLAN = 64
PLANS_PER_PASS = 4
CANDIDATES = 8
# What victims may take to stop, out of the time that their instance has left.
STOPPING_MS = 30_000


def preempt(cluster: Cluster, attempt: Attempt) -> None:
    attempt.preempted = True
    cluster.changes.kills[attempt.instance.name].append((attempt.job.key, attempt.job.attempts))


def rebalance(cluster: Cluster, pool: Pool) -> Iterator[Reads]:
    if not (pool.ready.runnable.top or pool.ready.blocked.top):
        return
    if cluster.now >= pool.next_preemption:
        pool.next_preemption = cluster.now + EVERY_MS
        for _ in range(PLANS_PER_PASS):
            if not (plan := _Plan(cluster, pool)).run() and not plan.unread:
                return
            if not plan.unread:
                break
            yield from prefetch.fill_windows(pool.ready, *plan.unread)
    cluster.wake_by(pool.next_preemption)


class _Plan:
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self.cluster, self.pool = cluster, pool
        orders = (pool.ready.blocked, pool.ready.runnable)
        waiting = (account for order in orders for account in islice(order, ACCOUNTS_PER_PLAN))
        self.waiting = {account: search.next_jobs(pool, account) for account in waiting}
        # Lines whose next job must be read first: it may be larger than the room made for it.
        self.unread: list[Line] = []
        # The shares, and the room on instances, once the plan has played out.
        self.shares = Projection(pool.shares, self.waiting)
        self.rooms: dict[Instance, Resources] = {}
        self.reserved: set[Instance] = set()
        self.granted = Grants()
        # Each account's preemptible attempts, the youngest first.
        self.victims: defaultdict[Account, list[Attempt]] = defaultdict(list)
        for attempt in reversed(pool.preemptible.values()):
            if attempt.preempted:
                self._stop(attempt)
            else:
                self.victims[attempt.line.account].append(attempt)

    def run(self) -> bool:
        """True if it had to stop short."""
        for _ in range(JOBS_PER_PLAN):
            if (account := self.shares.lowest()) is None:
                return False
            if not self._serve(account):
                self.shares.discard(account)
        return True

    def _serve(self, account: Account) -> bool:
        """Its next job for which room can be made. One with a reservation is not overtaken."""
        backlog, is_reserved = self.pool.ready.backlogs[account], account in self.pool.reservations
        failed: Requirements | None = None
        for job in self.waiting[account]:
            if failed and job.wanted.at_least(failed):
                continue
            if instance := self._make_room(account, job):
                self.rooms[instance].add(job.wanted.resources, -1)
                self.shares.serve(account, job.wanted.resources)
                self.granted.add(account, job.wanted.resources)
                self._reserve(instance, job)
                return True
            failed, queues = job.wanted, (*backlog.runnable, *backlog.blocked)
            if is_reserved or all(queue.floor.at_least(failed) for queue in queues):
                break
        return False

    def _reserve(self, instance: Instance, first: search.Candidate) -> None:
        if first.job and instance not in self.reserved:
            self.reserved.add(instance)
            if earlier := self.pool.fleet.reserved.get(instance):
                self.pool.release(earlier)
            reservation = Reservation(first.line, first.job, first.wanted, instance, self.pool.now)
            reservation.firm = reservation.for_preemption = True
            self.pool.reserve(reservation)

    def _stop(self, attempt: Attempt) -> None:
        self.shares.charge(attempt.line.account, attempt.resources, -1)
        self.granted.add(attempt.line.account, attempt.resources, -1)
        room = self.rooms.get(attempt.instance, attempt.instance.free)
        self.rooms[attempt.instance] = room.plus(attempt.resources)

    def _is_open_to(self, account: Account, instance: Instance) -> bool:
        reservation = self.pool.fleet.reserved.get(instance)
        if instance in self.reserved:
            return True
        if reservation and reservation.firm and (holder := reservation.line.account) is not account:
            return instance.healthy and not reservation.overdue and precedes(account, holder)
        return instance.healthy

    def _make_room(self, account: Account, job: search.Candidate) -> Instance | None:
        if not self.granted.how_many(account, (wanted := job.wanted).resources, 1):
            return None
        for instance, room in self.rooms.items():
            fits = not why_not(wanted, instance, room, self.pool.now)
            if fits and self._is_open_to(account, instance):
                return instance
        victims = min(self._options(account, wanted), key=self._lost_work, default=None)
        if victims and job.job is None and len(job.line.window) < prefetch.LARGEST_READ:
            self.unread.append(job.line)
        if victims is None or job.job is None:
            return None
        for attempt in victims:
            self.victims[attempt.line.account].remove(attempt)
            self._stop(attempt)
            preempt(self.cluster, attempt)
        self.pool.ready.backlogs[account].preempts = True  # Or the victims could come first again.
        self.pool.ready.weigh(account)
        return victims[0].instance

    def _lost_work(self, victims: list[Attempt]) -> tuple[int, int]:
        ran = sum(a.resources[CPU] * (self.cluster.now - a.started_at) for a in victims)
        return ran, sum(a.resources[CPU] for a in victims)

    def _may_take(self, taker: Account, gain: Resources, victim: Account, loss: Resources) -> bool:
        """Only if the victim's share stays at least the taker's. That must hold with history, or
        placement would hand the cores straight back; and without, or the two would take turns
        preempting each other as history fades."""
        ours, theirs = rivals(taker, victim)
        richer, poorer = self.shares.held(theirs).plus(loss, -1), self.shares.held(ours).plus(gain)
        share_of = self.pool.shares.share_of
        return taker is not victim and all(
            share_of(theirs, richer, history) >= share_of(ours, poorer, history) - 1e-12
            for history in (True, False)
        )

    def _options(self, account: Account, wanted: Requirements) -> Iterator[list[Attempt]]:
        """Sets of victims that would make room, on the instances of the richest's youngest jobs."""
        rich = [v for v in self.victims if self._may_take(account, wanted.resources, v, NOTHING)]
        rich.sort(key=lambda victim: [*map(self.shares.rank, victim.path)], reverse=True)
        order = {victim: place for place, victim in enumerate(rich)}
        tried: set[Instance] = set()
        for victim in rich:
            theirs = {a.instance: None for a in self.victims[victim] if a.instance not in tried}
            tried.update(theirs)
            open_to_us = (i for i in theirs if self._is_open_to(account, i))
            usable = (i for i in open_to_us if could_run(wanted, i, self.pool.now + STOPPING_MS))
            options = (self._victims_on(i, account, wanted.resources, order) for i in usable)
            if found := list(islice(filter(None, options), CANDIDATES)):
                yield from found
                return

    def _victims_on(
        self, instance: Instance, account: Account, wanted: Resources, order: dict[Account, int]
    ) -> list[Attempt]:
        running = (a for a in reversed(instance.attempts.values()) if not a.preempted)
        candidates = [a for a in running if a.line.traits.preemptible and a.line.account in order]
        candidates.sort(key=lambda a: (order[a.line.account], self._lost_work([a])))
        room, victims = self.rooms.get(instance, instance.free), []
        losses: dict[ShareNode, Resources] = {}
        for attempt in candidates:
            victim, freed = attempt.line.account, attempt.resources
            _, loser = rivals(account, victim)
            loss = losses.get(loser, NOTHING).plus(freed)
            if room.is_helped_by(freed, wanted) and self._may_take(account, wanted, victim, loss):
                room, losses[loser] = room.plus(freed), loss
                victims.append(attempt)
        if room.lacks(wanted):
            return []
        for attempt in victims[::-1]:  # A large late choice may make earlier ones needless.
            if not (without := room.plus(attempt.resources, -1)).lacks(wanted):
                room = without
                victims.remove(attempt)
        return victims
