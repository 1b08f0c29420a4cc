"""Taking back preemptible work for users who are below their share.

It plays placement forward on paper: the most deserving account gets its next job, and where that
needs room, the least work is marked to be stopped. The freed cores then reach that account through
the real placement, because it is still the lowest.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from itertools import islice, repeat
from operator import itemgetter

from ...model.resources import CPU, NOTHING, Resources
from ..shares.order import Projection, precedes, rivals
from ..shares.tree import Account, ShareNode
from ..state.cluster import Cluster
from ..state.entities import Attempt, Instance
from ..state.fit import could_run, why_not
from ..state.pool import Pool
from ..state.ready import Queue, rank
from ..state.requirements import Requirements

EVERY_MS = 1_000
JOBS_PER_PLAN = 256
ACCOUNTS_PER_PLAN = 64
CANDIDATES = 8


def preempt(cluster: Cluster, attempt: Attempt) -> None:
    attempt.preempted = True
    cluster.changes.kills[attempt.instance.name].append((attempt.job.key, attempt.job.attempts))


def rebalance(cluster: Cluster, pool: Pool) -> None:
    if not (pool.preemptible and (pool.ready.runnable.top or pool.ready.blocked.top)):
        return
    if cluster.now < pool.next_preemption:
        cluster.wake_by(pool.next_preemption)
        return
    pool.next_preemption = cluster.now + EVERY_MS
    _Plan(cluster, pool).run()


def _next_jobs(pool: Pool, account: Account) -> Iterator[Requirements]:
    def jobs(queue: Queue) -> Iterator[tuple[tuple[int, int], Requirements]]:
        for line in queue.lines.in_order():
            priority, _ = rank(line)
            for job in line.window:
                yield (priority, job.key), line.requirements(job.memory, job.timeout)
            yield from repeat(((priority, line.cursor + 1), line.floor), line.unread)

    queues = map(jobs, pool.feasible_queues(account))
    return (wanted for _, wanted in merge(*queues, key=itemgetter(0)))


class _Plan:
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self.cluster, self.pool = cluster, pool
        orders = (pool.ready.blocked, pool.ready.runnable)
        self.waiting = {
            a: _next_jobs(pool, a) for o in orders for a in islice(o, ACCOUNTS_PER_PLAN)
        }
        # The shares, and the room on instances, once the plan has played out.
        self.shares = Projection(pool.shares, self.waiting)
        self.rooms: dict[Instance, Resources] = {}
        # Each account's preemptible attempts, the youngest first.
        self.victims: defaultdict[Account, list[Attempt]] = defaultdict(list)
        for attempt in reversed(pool.preemptible.values()):
            if attempt.preempted:
                self._stop(attempt)
            else:
                self.victims[attempt.line.account].append(attempt)

    def run(self) -> None:
        for _ in range(JOBS_PER_PLAN):
            if not self.waiting:
                return
            account = min(self.waiting, key=self._place_in_order)
            wanted = next(self.waiting[account], None)
            if wanted and (instance := self._make_room(account, wanted)):
                self.rooms[instance].add(wanted.resources, -1)
                self.shares.serve(account, wanted.resources)
            else:
                del self.waiting[account]
        self.cluster.wake_by(self.pool.next_preemption)

    def _place_in_order(self, account: Account) -> tuple[float, float]:
        return self.shares.rank(account.path[0])[0], self.shares.rank(account)[0]

    def _stop(self, attempt: Attempt) -> None:
        self.shares.charge(attempt.line.account, attempt.resources, -1)
        room = self.rooms.get(attempt.instance, attempt.instance.free)
        self.rooms[attempt.instance] = room.plus(attempt.resources)

    def _is_open_to(self, account: Account, instance: Instance) -> bool:
        reservation = self.pool.fleet.reserved.get(instance)
        if reservation and reservation.firm and (holder := reservation.line.account) is not account:
            return instance.healthy and not reservation.overdue and precedes(account, holder)
        return instance.healthy

    def _make_room(self, account: Account, wanted: Requirements) -> Instance | None:
        if account.cap_against(self.shares.gained[account][CPU] + wanted.resources[CPU]):
            return None
        for instance, room in self.rooms.items():
            if not why_not(wanted, instance, room, self.pool.now) and self._is_open_to(
                account, instance
            ):
                return instance
        victims = min(self._options(account, wanted), key=self._lost_work, default=None)
        if victims is None:
            return None
        reservation = self.pool.fleet.reserved.get(instance := victims[0].instance)
        if reservation and reservation.line.account is not account:
            reservation.firm = False  # The next pass drops it, or its holder would get the cores.
        for attempt in victims:
            self.victims[attempt.line.account].remove(attempt)
            self._stop(attempt)
            preempt(self.cluster, attempt)
        return instance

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
        rich.sort(key=self._place_in_order, reverse=True)
        order = {victim: place for place, victim in enumerate(rich)}
        tried: set[Instance] = set()
        for victim in rich:
            theirs = dict.fromkeys(
                a.instance for a in self.victims[victim] if a.instance not in tried
            )
            tried.update(theirs)
            usable = (
                i
                for i in theirs
                if self._is_open_to(account, i) and could_run(wanted, i, self.pool.now)
            )
            options = (self._victims_on(i, account, wanted.resources, order) for i in usable)
            if found := list(islice(filter(None, options), CANDIDATES)):
                yield from found
                return

    def _victims_on(
        self, instance: Instance, account: Account, wanted: Resources, order: dict[Account, int]
    ) -> list[Attempt]:
        candidates = [
            a
            for a in reversed(instance.attempts.values())
            if a.line.traits.preemptible and not a.preempted and a.line.account in order
        ]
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
