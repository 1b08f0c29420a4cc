"""Taking back preemptible work for users who are below their share, or for a higher rank.

It plays placement forward on paper: the most deserving account gets its next job, and where that
needs room, the least work is marked to be stopped. The instance is earmarked while they stop, or
the victims' next jobs would take each core as it came free.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from ...model.resources import CPU, GPUS, NOTHING, Resources
from ..shares import Account, CapTally, Projection, ShareNode, User, precedes, rivals
from ..state import Attempt, Cluster, Earmark, Instance, Line, Pool, Requirements, prefetch
from ..state.fit import beside, could_run, in_the_way, reservations_allow, why_not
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
    """Order an attempt to stop, with the rest of its gang."""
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


def _is_at_home(attempt: Attempt) -> bool:
    """What runs within a reservation of its own takes nothing from others."""
    return any(part.allotment for part in attempt.whole.parts)


def _could_send_away(attempt: Attempt, guest: Requirements) -> bool:
    """Whether the attempt's owner has a reservation on its instance that the guest's owner lacks.
    The two would then stop each other in turn."""
    hosts = attempt.line.floor.constraints.owned - guest.constraints.owned
    return any(each.reservation.name in hosts for each in attempt.instance.allotments)


def _device_by_device(instance: Instance, candidates: list[Attempt]) -> list[Attempt]:
    """Parts of different GPUs add up to nothing. Those that can be emptied furthest go first."""
    stays, goes, may_go = Counter[int | None](), Counter[int | None](), set(candidates)
    for attempt in instance.attempts.values():
        if attempt.device is not None and not attempt.preempted:
            (goes if attempt in may_go else stays)[attempt.device] += attempt.resources[GPUS]
    return sorted(candidates, key=lambda a: (stays[a.device], goes[a.device], a.device or 0))


def fewest(
    job: Requirements,
    instance: Instance,
    now: int,
    room: Resources,
    candidates: list[Attempt],
    take: Callable[[Attempt], bool],
) -> list[Attempt] | None:
    """The victims that make room for a job: the first candidates that `take` accepts. None if they
    are not enough, or if a reservation would keep that room from the job."""
    wanted, running, victims = job.resources, instance.attempts.values(), []
    if instance.allotments and (kept := in_the_way(job, instance, now)):
        room = Resources(room | room.least(beside(kept[0], kept, instance, now, running)[0]))
    for attempt in _device_by_device(instance, candidates) if GPUS in wanted else candidates:
        if room.is_helped_by(attempt.resources, wanted) and take(attempt):
            room = room.plus(attempt.footprint)
            victims.append(attempt)
    if room.lacks(wanted):
        return None
    for attempt in victims[::-1]:  # A large late choice may make earlier ones needless.
        if not (without := room.plus(attempt.footprint, -1)).lacks(wanted):
            room = without
            victims.remove(attempt)
    staying = (
        [attempt for attempt in running if attempt not in victims] if instance.allotments else ()
    )
    return victims if reservations_allow(job, instance, now, staying) else None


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
        for account in self.waiting if pool.ready.ranked else ():
            first = pool.ready.backlogs[account].first
            self.shares.add(account, first.rank if first else 0)
        # What each holds once its victims have stopped, without the jobs that the plan gives it.
        self.kept = Projection(pool.shares, ())
        # The rank of the job that is being planned, and what users have been given by rank.
        self.rank, self.by_rank = 0, defaultdict[User, Resources](Resources)
        self.rooms: dict[Instance, Resources] = {}
        self.earmarked: set[Instance] = set()
        self.granted = CapTally()
        # Each account's preemptible attempts, the youngest first.
        self.victims: defaultdict[Account, list[Attempt]] = defaultdict(list)
        self.lowest_rank: dict[Account, int] = {}
        for attempt in reversed(pool.preemptible.values()):
            account, rank = attempt.line.account, attempt.line.rank
            if attempt.preempted:
                self._stop(attempt)
            elif not _is_at_home(attempt):
                self.victims[account].append(attempt)
                self.lowest_rank[account] = min(rank, self.lowest_rank.get(account, rank))

    def run(self) -> bool:
        """Returns True if the plan reached `JOBS_PER_PLAN` before it was done."""
        for _ in range(JOBS_PER_PLAN):
            if (account := self.shares.lowest()) is None:
                return False
            if not self._serve(account):
                self.shares.discard(account)
        return True

    def _serve(self, account: Account) -> bool:
        """Plan the account's first job for which room can be made, but never pass over one that has
        an earmark. Returns False if there is none."""
        ready, is_earmarked = self.pool.ready, account in self.pool.earmarks
        failed: Requirements | None = None
        for job in self.waiting[account]:
            self.rank = ready.rank_for(job.line, self.by_rank[account.user])
            if ready.ranked and self.rank < self.shares.rank_of(account):  # Others may be next now.
                self.waiting[account] = chain([job], self.waiting[account])
                self.shares.add(account, self.rank)
                return True
            if failed and job.wanted.at_least(failed):
                continue
            if instances := self._make_room(account, job):
                for instance in instances:
                    room, size = self._room_on(instance), job.wanted.resources
                    self.rooms[instance] = room.plus(size.on_device(room.device_for(size)), -1)
                self.shares.serve(account, job.wanted.total)
                self.granted.add(job.line.capped, job.wanted.total)
                self.by_rank[account.user].add(job.wanted.total, job.line.rank > 0)
                self._earmark(instances, job)
                return True
            failed = job.wanted
            if is_earmarked or search.has_nothing_smaller(self.pool, account, failed):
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
            if not part.allotment:
                self.shares.charge(part.line.account, part.resources, -1)
                self.kept.charge(part.line.account, part.resources, -1)
            self.granted.add(part.line.account.capped, part.resources, -1)
            self.rooms[part.instance] = self._room_on(part.instance).plus(part.footprint)

    def _is_open_to(self, account: Account, instance: Instance) -> bool:
        earmark = self.pool.fleet.earmarked.get(instance)
        if instance in self.earmarked:
            return True
        if earmark and earmark.is_binding and (holder := earmark.line.account) is not account:
            theirs = self.pool.ready.rank_for(earmark.line)
            is_ahead = precedes(account, holder) if self.rank == theirs else self.rank > theirs
            return instance.healthy and not earmark.overdue and is_ahead
        return instance.healthy

    def _make_room(self, account: Account, job: search.Candidate) -> list[Instance]:
        wanted = job.wanted
        if not self.granted.how_many(job.line.capped, wanted.total, 1):
            return []
        if wanted.constraints.nodes > 1:
            # It stops nobody in order to be a guest, whom its own victim might then send away.
            instances, victims = self._room_for_gang(account, replace(wanted, preemptible=False))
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
        preempting each other as history fades. The victim's planned jobs do not count, since until
        they start it could take the room back."""
        ours, theirs = rivals(taker, victim)
        richer, poorer = self.kept.held(theirs).plus(loss, -1), self.shares.held(ours).plus(gain)
        share_of = self.pool.shares.share_of
        return taker is not victim and all(
            share_of(theirs, richer, history) >= share_of(ours, poorer, history) - 1e-12
            for history in (True, False)
        )

    def _richer_than(self, account: Account, wanted: Requirements) -> dict[Account, int]:
        """The accounts whose jobs this one may preempt: the lowest rank first, and then from the
        largest share down."""
        rich = [
            victim
            for victim, rank in self.lowest_rank.items()
            if rank < self.rank
            or (rank == self.rank and self._may_take(account, wanted.total, victim, NOTHING))
        ]
        measure = self.shares.measure
        rich.sort(key=lambda v: (-self.lowest_rank[v], [*map(measure, v.path)]), reverse=True)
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
        room, gain = self._room_on(instance), job.total
        losses: defaultdict[ShareNode, Resources] = defaultdict(Resources)
        for attempt in (doomed := {victim.whole for victim in elsewhere}):
            losses[rivals(account, attempt.line.account)[1]].add(attempt.held)
            if part := instance.attempts.get(attempt.job.key):
                room = room.plus(part.footprint)
        running = (a for a in reversed(instance.attempts.values()) if not a.preempted)
        candidates = [a for a in running if a.line.traits.preemptible and a.line.account in order]
        candidates.sort(key=lambda a: (a.line.rank, order[a.line.account], self._lost_work([a])))

        def take(attempt: Attempt) -> bool:
            if attempt.whole in doomed or attempt.line.rank > self.rank or _is_at_home(attempt):
                return False
            if job.preemptible and _could_send_away(attempt, job):
                return False
            if attempt.line.rank < self.rank:
                return True
            _, loser = rivals(account, victim := attempt.line.account)
            loss = losses[loser].plus(attempt.whole.held)
            if may_take := self._may_take(account, gain, victim, loss):
                losses[loser] = loss
            return may_take

        return fewest(job, instance, self.pool.now, room, candidates, take)
