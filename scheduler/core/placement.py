"""Lowest share first, tightest fit. docs/fair-share.md states the policy."""

from collections.abc import Iterator
from itertools import islice

from . import lifecycle, preemption, quarantine, reservations, windows
from .cluster import Cluster
from .demand import Queue, rank
from .entities import Instance, Job, Line
from .pool import Pool
from .reservations import Reservation
from .standing import Account
from .windows import Reads

PLACEMENTS_PER_TURN = 4000
# How many accounts a pass considers for a reservation, beyond those that hold one.
CLAIMS_PER_PASS = 16


def place(cluster: Cluster) -> Iterator[Reads]:
    """Start all that can start. Where the next job is not in memory, this yields what to read:
    give each line's jobs to `take_in` before going on, since no one may overtake it."""
    cluster.more_to_place, cluster.next_pass_due = False, None
    quarantine.resume(cluster)
    if cluster.freeze.frozen:
        return
    cluster.lift_caps()
    busy = [pool for pool in cluster.pools.values() if pool.accounts and pool.takes_placements]
    for pool in busy:
        yield from _Pass(cluster, pool, PLACEMENTS_PER_TURN // len(busy) + 1).run()
        if not cluster.more_to_place:
            preemption.rebalance(cluster, pool)


def take_in(line: Line, jobs: list[Job]) -> None:
    windows.fill(line, jobs)
    line.account.pool.demand.file(line)


class _Pass:
    def __init__(self, cluster: Cluster, pool: Pool, budget: int) -> None:
        self.cluster, self.now = cluster, cluster.now
        self.pool, self.fleet, self.demand = pool, pool.fleet, pool.demand
        self.budget = budget
        # Queues whose need fits somewhere, though none of their first jobs does.
        self.set_aside: list[Queue] = []
        self.reservation_limit = reservations.limit(pool)
        self.considered: set[Account] = set()
        self.may_reserve = True

    def run(self) -> Iterator[Reads]:
        self._update_order()
        self._review_reservations()
        if self.pool.overdue:
            yield from self._serve_overdue()
        self._unblock()
        yield from self._serve_in_order()
        for queue in self.set_aside:
            self.demand.unpark(queue)
        self._tend_reservations()

    def _serve_in_order(self) -> Iterator[Reads]:
        cluster, demand, tightest = self.cluster, self.demand, self.fleet.tightest
        while demand.open_needs and (account := demand.open.lowest()):
            if self.budget <= 0:
                cluster.more_to_place = True
                return
            queue = account.queues.lowest()
            assert queue
            need, line = queue.need, queue.first
            if capped := account.cap_against(need.cpu):
                demand.park(queue, barred=True)
                cluster.hold_for_cap(capped, queue)
            elif need.key in demand.blocked_needs:
                demand.park(queue, barred=not self.fleet.possible(need))
            elif self.may_reserve and (claimant := self._next_claimant(account, line)):
                yield from self._reserve_for(claimant)
            elif line.window and (
                found := tightest(need, (job := line.window[0]).memory, job.timeout)
            ):
                self._start(line, found)
            else:
                yield from self._look_closer(queue)
        # Nothing is about to overtake it, but `fairq why` should say where a wide job will go.
        first = demand.most_deserving()
        if first and self.may_reserve and not self.pool.reservations:
            head = self._head(first)
            if head and (head.traits.cpu > 1000 or head.traits.gpus):
                yield from self._reserve_for(first)

    def _start(self, line: Line, instance: Instance) -> None:
        attempt = lifecycle.start(self.cluster, line, instance)
        self.budget -= 1
        if self.pool.reservations:
            own = self.pool.reservations.get(line.account)
            if own and own.job is attempt.job:
                reservations.release(self.pool, own)
                self._unblock()
            if instance.reservation:
                instance.reservation.charge(attempt)

    def _update_order(self) -> None:
        pool, demand = self.pool, self.demand
        if self.fleet.reshaped:
            self.fleet.reshaped, pool.next_review = False, 0
            for need in (*demand.open_needs.values(), *demand.blocked_needs.values()):
                need.possible = None
                if need.key in demand.blocked_needs:
                    demand.unblock(need)
        if self.now >= pool.next_review:
            pool.next_review = self.now + pool.review_period
            waiting = dict.fromkeys((*demand.open.unordered(), *demand.blocked.unordered()))
            for account in waiting:
                pool.settle(account)
            pool.relieved |= waiting
            pool.overdue = sorted(filter(self._is_overdue, waiting), key=lambda a: a.waiting_since)
        for account in pool.relieved:
            demand.rerank(account)
        pool.relieved.clear()

    def _is_overdue(self, account: Account) -> bool:
        return self.now - account.waiting_since >= self.pool.starvation_age

    def _unblock(self) -> None:
        if self.fleet.grown:
            self.fleet.grown = False
            for need in list(self.demand.blocked_needs.values()):
                if need.possible is not False and self.fleet.has_room_for(need):
                    self.demand.unblock(need)

    def _look_closer(self, queue: Queue) -> Iterator[Reads]:
        """Deal with a queue whose first job is unread, or does not fit."""
        need, account = queue.need, queue.account
        if not self.fleet.has_room_for(need):
            for other in list(self.demand.open_needs.values()):
                if not self.fleet.has_room_for(other):
                    self.demand.block(other)
            return
        too_large = (2**63, 0)
        for line in queue.lines:
            job = line.window[0] if line.window else None
            memory, timeout = (
                (job.memory, job.timeout) if job else (line.min_memory, line.min_timeout)
            )
            if memory >= too_large[0] and (timeout or 0) >= too_large[1]:
                continue
            instance = self.fleet.tightest(need, memory, timeout)
            if instance is None:
                too_large = (memory, timeout or 0)
                continue
            if job is None:
                yield windows.reads_for(line)
            elif self.may_reserve and self._may_claim(account):  # It would overtake the first.
                yield from self._reserve_for(account)
            else:
                self._start(line, instance)
            return
        self.demand.park(queue)
        self.set_aside.append(queue)

    def _next_claimant(self, account: Account, line: Line) -> Account | None:
        """Someone whose job fits nowhere, and whom this account's job is about to overtake."""
        if not self.demand.blocked.top:
            return None
        self.may_reserve = len(self.pool.reservations) < self.reservation_limit
        for other in self.demand.blocked if self.may_reserve else ():
            if other is account:
                waits = account.blocked.lowest()
                if waits and rank(waits.first) < rank(line) and self._may_claim(account):
                    return account
            elif not other.precedes(account):
                break
            elif self._may_claim(other):
                return other
        return None

    def _may_claim(self, account: Account) -> bool:
        return account not in self.considered and account not in self.pool.reservations

    def _head(self, account: Account) -> Line | None:
        """The account's first line that neither a cap nor the pool's instances rule out."""
        firsts = [
            next((q.first for q in queues if self._could_start(q)), None)
            for queues in (account.queues, account.blocked)
        ]
        return min(filter(None, firsts), key=rank, default=None)

    def _could_start(self, queue: Queue) -> bool:
        return self.fleet.possible(queue.need) and not queue.account.cap_against(queue.need.cpu)

    def _reserve_for(self, account: Account) -> Iterator[Reads]:
        self.considered.add(account)
        if len(self.considered) >= CLAIMS_PER_PASS + self.reservation_limit:
            self.may_reserve = False
        while (line := self._head(account)) and not line.window:
            yield windows.reads_for(line)
        if line and line.queue and len(self.pool.reservations) < self.reservation_limit:
            job = line.window[0]
            if instance := self.fleet.tightest(line.queue.need, job.memory, job.timeout):
                self._start(line, instance)
                self.considered.discard(account)
            else:
                reservations.reserve(self.pool, line, self.now)

    def _review_reservations(self) -> None:
        """Start the reserved jobs that now fit, and drop the reservations that are decided anew."""
        for held in list(self.pool.reservations.values()):
            reservations.release(self.pool, held)
            if reservations.is_moot(held) or not (held.firm or held.overdue):
                continue
            if instance := self.fleet.tightest(held.need, held.job.memory, held.job.timeout):
                self._start(held.line, instance)
                continue
            held.look_ahead(self.pool, self.now)
            if self._lasts(held) and len(self.pool.reservations) < self.reservation_limit:
                reservations.hold(self.pool, held)

    def _lasts(self, held: Reservation) -> bool:
        stalls_at = held.stalls_at(self.pool)
        if stalls_at is not None and self.now >= stalls_at:
            reservations.note_stall(self.pool, held, self.now)
            return False
        # With a known start, short jobs fill the gap, and the order can be decided afresh. Without,
        # letting anyone in would only keep the cores idle for longer.
        return held.overdue or held.slack is None or not held.lends

    def _serve_overdue(self) -> Iterator[Reads]:
        """A user whose next job has been first for too long goes before any share."""
        pool = self.pool
        pool.overdue = [a for a in pool.overdue if self._is_overdue(a) and (a.queues or a.blocked)]
        for account in islice(pool.overdue, CLAIMS_PER_PASS):
            if account not in pool.reservations and self._head(account):
                displaced = None
                if len(pool.reservations) >= self.reservation_limit:
                    displaced = next((r for r in pool.reservations.values() if not r.overdue), None)
                    if displaced is None:
                        return
                    reservations.release(pool, displaced)
                yield from self._reserve_for(account)
                if displaced and self._is_overdue(account) and account not in pool.reservations:
                    reservations.hold(pool, displaced)  # It had no use for the reservation.
            if account in pool.reservations:
                pool.reservations[account].overdue = True

    def _tend_reservations(self) -> None:
        for held in self.pool.reservations.values():
            for attempt in reservations.to_reclaim(held) if self.pool.preemptible else ():
                preemption.preempt(self.cluster, attempt)
            if held.firm and (stalls_at := held.stalls_at(self.pool)) is not None:
                self.cluster.wake_by(stalls_at)
