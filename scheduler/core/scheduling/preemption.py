"""Taking back preemptible work for users who are below their share.

It plays placement forward on paper: the most deserving account gets its next job, and where that
needs room, the least work is marked to be stopped. The instance is earmarked while they stop, or
the victims' next jobs would take each core as it came free.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from ...model.resources import CPU, GPUS, NOTHING, Resources
from ..shares import Account, CapTally, Projection, ShareNode, precedes, rivals
from ..state import Attempt, Cluster, Earmark, Instance, Line, Pool, Requirements, prefetch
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
    """Order it to stop, with the rest of its gang."""
    attempt.whole.preempted = True
    for part in attempt.whole.parts:
        part.preempted = True
        cluster.changes.kills[part.instance.name].append((part.job.key, part.job.attempts))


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


def _device_by_device(instance: Instance, candidates: list[Attempt]) -> list[Attempt]:
    """Parts of different GPUs add up to nothing. Those that can be emptied furthest go first."""
    stays, goes, may_go = Counter[int | None](), Counter[int | None](), set(candidates)
    for attempt in instance.attempts.values():
        if attempt.device is not None and not attempt.preempted:
            (goes if attempt in may_go else stays)[attempt.device] += attempt.resources[GPUS]
    return sorted(candidates, key=lambda a: (stays[a.device], goes[a.device], a.device or 0))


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
        self.earmarked: set[Instance] = set()
        self.granted = CapTally()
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
        """Plan its first job for which room can be made, but never pass over one that has a
        earmark. False if there is none."""
        backlog, is_earmarked = self.pool.ready.backlogs[account], account in self.pool.earmarks
        failed: Requirements | None = None
        for job in self.waiting[account]:
            if failed and job.wanted.at_least(failed):
                continue
            if instances := self._make_room(account, job):
                for instance in instances:
                    room, size = self._room_on(instance), job.wanted.resources
                    self.rooms[instance] = room.plus(size.on_device(room.device_for(size)), -1)
                self.shares.serve(account, job.wanted.total)
                self.granted.add(job.line.capped, job.wanted.total)
                self._earmark(instances, job)
                return True
            failed, queues = job.wanted, (*backlog.runnable, *backlog.blocked)
            if is_earmarked or all(queue.floor.at_least(failed) for queue in queues):
                break
        return False

    def _earmark(self, instances: list[Instance], first: search.Candidate) -> None:
        if first.job and self.earmarked.isdisjoint(instances):
            self.earmarked.update(instances)
            for instance in instances:
                if earlier := self.pool.fleet.earmarked.get(instance):
                    self.pool.release(earlier)
                    if len(earlier.instances) > 1:  # The gang's other instances are free again.
                        self.cluster.wake_by(self.cluster.now)
            earmark = Earmark(first.line, first.job, first.wanted, instances, self.pool.now)
            earmark.is_binding = earmark.for_preemption = True
            self.pool.earmark(earmark)

    def _room_on(self, instance: Instance) -> Resources:
        return self.rooms.get(instance, instance.free)

    def _stop(self, attempt: Attempt) -> None:
        for part in attempt.parts:
            self.shares.charge(part.line.account, part.resources, -1)
            self.granted.add(part.line.account.capped, part.resources, -1)
            self.rooms[part.instance] = self._room_on(part.instance).plus(part.footprint)

    def _is_open_to(self, account: Account, instance: Instance) -> bool:
        earmark = self.pool.fleet.earmarked.get(instance)
        if instance in self.earmarked:
            return True
        if earmark and earmark.is_binding and (holder := earmark.line.account) is not account:
            return instance.healthy and not earmark.overdue and precedes(account, holder)
        return instance.healthy

    def _make_room(self, account: Account, job: search.Candidate) -> list[Instance]:
        wanted = job.wanted
        if not self.granted.how_many(job.line.capped, wanted.total, 1):
            return []
        if wanted.constraints.nodes > 1:
            instances, victims = self._room_for_gang(account, wanted)
        elif instances := list(islice(self._with_room(account, wanted, self.rooms), 1)):
            victims = []
        else:
            victims = min(self._options(account, wanted), key=self._lost_work, default=[])
            instances = [victim.instance for victim in victims[:1]]
        if not victims:
            return instances
        if job.job is None:
            if len(job.line.window) < prefetch.LARGEST_READ:
                self.unread.append(job.line)
            return []
        for attempt in dict.fromkeys(victim.whole for victim in victims):
            self.victims[attempt.line.account].remove(attempt)
            self._stop(attempt)
            preempt(self.cluster, attempt)
        self.pool.ready.backlogs[account].preempts = True  # Or the victims could come first again.
        self.pool.ready.update_handicap(account)
        return instances

    def _with_room(
        self, account: Account, wanted: Requirements, some: Iterable[Instance]
    ) -> Iterator[Instance]:
        fitting = (i for i in some if not why_not(wanted, i, self._room_on(i), self.pool.now))
        return (instance for instance in fitting if self._is_open_to(account, instance))

    def _room_for_gang(
        self, account: Account, wanted: Requirements
    ) -> tuple[list[Instance], list[Attempt]]:
        """The gang's instances, and the victims there. It stops no one unless all nodes fit."""
        nodes, fleet = wanted.constraints.nodes, self.pool.fleet
        unplanned = (i for i in fleet.large_enough(wanted) if i not in self.earmarked)
        instances = list(islice(self._with_room(account, wanted, unplanned), nodes))
        order, victims = self._richer_than(account, wanted), list[Attempt]()
        others = (i for theirs in self._instances_of(order, account, wanted) for i in theirs)
        for instance in (i for i in others if i not in instances and i not in self.earmarked):
            if len(instances) == nodes:
                break
            if (more := self._victims_on(instance, account, wanted, order, victims)) is not None:
                instances.append(instance)
                victims += more
        is_of_use = victims or not self.rooms.keys().isdisjoint(instances)
        return (instances, victims) if len(instances) == nodes and is_of_use else ([], [])

    def _lost_work(self, victims: list[Attempt]) -> tuple[int, int]:
        cores = [(a.whole.resources[CPU], self.cluster.now - a.started_at) for a in victims]
        return sum(cpu * ran for cpu, ran in cores), sum(cpu for cpu, _ in cores)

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

    def _richer_than(self, account: Account, wanted: Requirements) -> dict[Account, int]:
        """The accounts whose jobs this one may preempt, ranked from the largest share down."""
        rich = [v for v in self.victims if self._may_take(account, wanted.total, v, NOTHING)]
        rich.sort(key=lambda victim: [*map(self.shares.rank, victim.path)], reverse=True)
        return {victim: place for place, victim in enumerate(rich)}

    def _instances_of(
        self, rich: Iterable[Account], account: Account, wanted: Requirements
    ) -> Iterator[Iterator[Instance]]:
        """Yields each account's instances that could run the job, its youngest attempts' first."""
        tried: set[Instance] = set()
        for victim in rich:
            parts = (part for attempt in self.victims[victim] for part in attempt.parts)
            theirs = {part.instance: None for part in parts if part.instance not in tried}
            tried.update(theirs)
            open_to_us = (i for i in theirs if self._is_open_to(account, i))
            yield (i for i in open_to_us if could_run(wanted, i, self.pool.now + STOPPING_MS))

    def _options(self, account: Account, wanted: Requirements) -> list[list[Attempt]]:
        """Sets of victims that would make room, on the instances of the richest that has any."""
        order = self._richer_than(account, wanted)
        for usable in self._instances_of(order, account, wanted):
            options = (self._victims_on(i, account, wanted, order, []) for i in usable)
            if found := list(islice(filter(None, options), CANDIDATES)):
                return found
        return []

    def _victims_on(
        self,
        instance: Instance,
        account: Account,
        job: Requirements,
        order: dict[Account, int],
        elsewhere: list[Attempt],
    ) -> list[Attempt] | None:
        """Who must stop here, besides those `elsewhere`. None if that would not be enough."""
        room, wanted, gain = self._room_on(instance), job.resources, job.total
        losses: defaultdict[ShareNode, Resources] = defaultdict(Resources)
        for attempt in (doomed := {victim.whole for victim in elsewhere}):
            losses[rivals(account, attempt.line.account)[1]].add(attempt.held)
            if part := instance.attempts.get(attempt.job.key):
                room = room.plus(part.footprint)
        running = (a for a in reversed(instance.attempts.values()) if not a.preempted)
        candidates = [a for a in running if a.line.traits.preemptible and a.line.account in order]
        candidates.sort(key=lambda a: (order[a.line.account], self._lost_work([a])))
        if GPUS in wanted:
            candidates = _device_by_device(instance, candidates)
        victims = []
        for attempt in (a for a in candidates if a.whole not in doomed):
            _, loser = rivals(account, victim := attempt.line.account)
            loss = losses[loser].plus(attempt.whole.held)
            helps = room.is_helped_by(attempt.resources, wanted)
            if helps and self._may_take(account, gain, victim, loss):
                room, losses[loser] = room.plus(attempt.footprint), loss
                victims.append(attempt)
        if room.lacks(wanted):
            return None
        for attempt in victims[::-1]:  # A large late choice may make earlier ones needless.
            if not (without := room.plus(attempt.footprint, -1)).lacks(wanted):
                room = without
                victims.remove(attempt)
        return victims
