"""Taking back preemptible work for users who are below their share.

It plays placement forward on paper: the most deserving account gets its next job, and where that
needs room, the least work is marked to be stopped. The freed cores then reach that account through
the real placement, because it is still the lowest.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge

from .cluster import Cluster
from .demand import Need, Queue, rank
from .entities import NOTHING, Amounts, Attempt, Instance
from .fleet import could_hold
from .pool import Pool
from .reservations import Reservation
from .standing import Account, Standing

EVERY_MS = 1_000
JOBS_PER_PLAN = 256
ACCOUNTS_PER_PLAN = 64
CANDIDATES = 8


def preempt(cluster: Cluster, attempt: Attempt) -> None:
    attempt.preempted = True
    cluster.changes.kills[attempt.instance.name].append((attempt.job.key, attempt.job.attempts))


def rebalance(cluster: Cluster, pool: Pool) -> None:
    if not (pool.preemptible and (pool.demand.open.top or pool.demand.blocked.top)):
        return
    if cluster.now < pool.next_preemption:
        cluster.wake_by(pool.next_preemption)
        return
    pool.next_preemption = cluster.now + EVERY_MS
    _Plan(cluster, pool).run()


def _next_jobs(account: Account) -> Iterator[tuple[Need, Amounts]]:
    def jobs(queue: Queue) -> Iterator[tuple[tuple[int, int], Need, int]]:
        for line in queue.lines:
            yield from (((rank(line)[0], job.key), queue.need, job.memory) for job in line.window)
            place = (rank(line)[0], line.cursor + 1)
            yield from ((place, queue.need, line.min_memory) for _ in range(line.unread))

    queues = [q for q in (*account.queues, *account.blocked) if account.pool.fleet.possible(q.need)]
    for _, need, memory in merge(*map(jobs, queues), key=lambda job: job[0]):
        yield need, Amounts(need.cpu, memory, need.gpus)


class _Plan:
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self.cluster, self.pool = cluster, pool
        # What each standing and each instance will have gained once the plan has played out.
        self.gained: defaultdict[Standing, Amounts] = defaultdict(lambda: NOTHING)
        self.freed: defaultdict[Instance, Amounts] = defaultdict(lambda: NOTHING)
        # Each account's preemptible attempts, the youngest first.
        self.victims: defaultdict[Account, list[Attempt]] = defaultdict(list)
        for attempt in reversed(pool.preemptible.values()):
            if attempt.preempted:
                self._stop(attempt)
            else:
                self.victims[attempt.line.account].append(attempt)

    def run(self) -> None:
        demand = self.pool.demand
        waiting = {
            account: _next_jobs(account)
            for order in (demand.blocked, demand.open)
            for _, account in zip(range(ACCOUNTS_PER_PLAN), order, strict=False)
        }
        for _ in range(JOBS_PER_PLAN):
            if not waiting:
                return
            account = min(waiting, key=self._place_in_order)
            job = next(waiting[account], None)
            if job is None or not self._make_room(account, *job):
                del waiting[account]
        self.cluster.wake_by(self.pool.next_preemption)

    def _share(self, standing: Standing, change: Amounts = NOTHING, history: bool = True) -> float:
        cpu, memory, gpus = self.gained[standing].plus(change)
        return standing.share_of(
            standing.cpu + cpu + history * standing.recent_cpu,
            standing.memory + memory + history * standing.recent_memory,
            standing.gpus + gpus + history * standing.recent_gpus,
        )

    def _place_in_order(self, account: Account) -> tuple[float, float]:
        return self._share(account.team or account), self._share(account)

    def _give(self, account: Account, amounts: Amounts) -> None:
        for standing in filter(None, (account, account.team)):
            self.gained[standing] = self.gained[standing].plus(amounts)

    def _stop(self, attempt: Attempt) -> None:
        self._give(attempt.line.account, attempt.held.negated())
        self.freed[attempt.instance] = self.freed[attempt.instance].plus(attempt.held)

    def _room(self, instance: Instance) -> Amounts:
        return instance.free.plus(self.freed.get(instance, NOTHING))

    def _usable(self, instance: Instance, account: Account, need: Need, wanted: Amounts) -> bool:
        held = instance.reservation
        ours = held is None or held.line.account is account or self._yields(held, account)
        return ours and instance.healthy and could_hold(instance, need, wanted.memory)

    def _yields(self, held: Reservation, account: Account) -> bool:
        return not held.firm or (not held.overdue and account.precedes(held.line.account))

    def _make_room(self, account: Account, need: Need, wanted: Amounts) -> bool:
        if account.cap_against(self.gained[account].cpu + wanted.cpu):
            return False
        coming = (i for i in self.freed if self._usable(i, account, need, wanted))
        instance = next((i for i in coming if self._room(i).covers(wanted)), None)
        if instance is None:
            options = self._options(account, need, wanted)
            victims = min(options, key=self._lost_work, default=None)
            if victims is None:
                return False
            instance = victims[0].instance
            if (held := instance.reservation) and held.line.account is not account:
                held.firm = False  # The next pass drops it, or its holder would get the cores.
            for attempt in victims:
                self.victims[attempt.line.account].remove(attempt)
                self._stop(attempt)
                preempt(self.cluster, attempt)
        self.freed[instance] = self.freed[instance].plus(wanted.negated())
        self._give(account, wanted)
        return True

    def _lost_work(self, victims: list[Attempt]) -> tuple[int, int]:
        ran = sum(a.held.cpu * (self.cluster.now - a.started_at) for a in victims)
        return ran, sum(a.held.cpu for a in victims)

    def _may_take(self, taker: Account, wanted: Amounts, victim: Account, lost: Amounts) -> bool:
        """Never past level, both with history and without. The first sends the cores to the taker;
        the second means that shares only ever get closer, so that preemption comes to rest."""
        ours, theirs = taker.rivals(victim)
        return taker is not victim and all(
            self._share(theirs, lost.negated(), history)
            >= self._share(ours, wanted, history) - 1e-12
            for history in (True, False)
        )

    def _options(self, account: Account, need: Need, wanted: Amounts) -> Iterator[list[Attempt]]:
        """Sets of victims that would make room, on the instances of the richest's youngest jobs."""
        rich = [
            victim for victim in self.victims if self._may_take(account, wanted, victim, NOTHING)
        ]
        rich.sort(key=self._place_in_order, reverse=True)
        order = {victim: place for place, victim in enumerate(rich)}
        tried: set[Instance] = set()
        found = 0
        for victim in rich:
            for attempt in self.victims[victim]:
                instance = attempt.instance
                if instance not in tried and self._usable(instance, account, need, wanted):
                    tried.add(instance)
                    if victims := self._victims_on(instance, account, wanted, order):
                        yield victims
                        found += 1
                        if found == CANDIDATES:
                            return
            if found:
                return

    def _victims_on(
        self, instance: Instance, account: Account, wanted: Amounts, order: dict[Account, int]
    ) -> list[Attempt]:
        candidates = [
            attempt
            for attempt in reversed(instance.attempts.values())
            if attempt.line.traits.preemptible
            and not attempt.preempted
            and attempt.line.account in order
        ]
        candidates.sort(key=lambda a: (order[a.line.account], self._lost_work([a])))
        room, victims = self._room(instance), []
        losses: dict[Standing, Amounts] = {}
        for attempt in candidates:
            victim = attempt.line.account
            _, loser = account.rivals(victim)
            lost = losses.get(loser, NOTHING).plus(attempt.held)
            if room.gains(attempt.held, wanted) and self._may_take(account, wanted, victim, lost):
                room, losses[loser] = room.plus(attempt.held), lost
                victims.append(attempt)
        if not room.covers(wanted):
            return []
        for attempt in reversed(
            victims.copy()
        ):  # A large late choice may make earlier ones needless.
            if (without := room.plus(attempt.held.negated())).covers(wanted):
                room = without
                victims.remove(attempt)
        return victims
