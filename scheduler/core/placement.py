"""Lowest share first, tightest fit."""

from collections.abc import Iterator

from . import lifecycle, windows
from .cluster import Cluster
from .demand import Queue
from .entities import Job, Line
from .pool import Pool

PLACEMENTS_PER_TURN = 4000
LINES_PER_READ = 200

Reads = list[tuple[Line, int]]
"""Lines whose windows are to be filled, each with the number of jobs to read."""


def place(cluster: Cluster) -> Iterator[Reads]:
    """Start all that can start. Where the next job is not in memory, this yields what to read:
    give each line's jobs to `take_in` before going on, since no one may overtake it."""
    cluster.more_to_place = False
    if cluster.freeze.frozen:
        return
    busy = [pool for pool in cluster.pools.values() if pool.accounts]
    for pool in busy:
        yield from _Pass(cluster, pool, PLACEMENTS_PER_TURN // len(busy) + 1).run()


class _Pass:
    def __init__(self, cluster: Cluster, pool: Pool, budget: int) -> None:
        self.cluster = cluster
        self.pool = pool
        self.fleet = pool.fleet
        self.demand = pool.demand
        self.budget = budget
        # Queues whose need fits somewhere, though none of their first jobs does.
        self.set_aside: list[Queue] = []

    def run(self) -> Iterator[Reads]:
        self._take_stock()
        cluster, demand, tightest = self.cluster, self.demand, self.fleet.tightest
        while demand.open_needs and (account := demand.accounts.lowest()):
            queue = account.queues.lowest()
            assert queue
            line = queue.lines.lowest()
            assert line
            if not self.budget:
                cluster.more_to_place = True
                break
            if line.window and (instance := tightest(queue.need, line.window[0].memory)):
                lifecycle.start(cluster, line, instance)
                self.budget -= 1
            elif reads := self._look_closer(queue):
                yield reads
        for queue in self.set_aside:
            demand.unpark(queue)

    def _take_stock(self) -> None:
        for account in self.pool.relieved:
            self.demand.rerank(account)
        self.pool.relieved.clear()
        if self.fleet.grown:
            self.fleet.grown = False
            for need in list(self.demand.blocked_needs.values()):
                if self.fleet.tightest(need, need.min_memory):
                    self.demand.unblock(need)

    def _look_closer(self, queue: Queue) -> Reads:
        """Deal with a queue whose first job is unread, or does not fit."""
        need = queue.need
        if need.key in self.demand.blocked_needs:
            self.demand.park(queue)
            return []
        if not self.fleet.tightest(need, need.min_memory):
            self._block_what_cannot_fit()
            return []
        too_much_memory = None
        for line in queue.lines:
            memory = line.window[0].memory if line.window else line.min_memory
            if too_much_memory is not None and memory >= too_much_memory:
                continue
            instance = self.fleet.tightest(need, memory)
            if instance is None:
                too_much_memory = memory
            elif line.window:
                lifecycle.start(self.cluster, line, instance)
                self.budget -= 1
                return []
            else:
                return self._reads_for(line)
        self.demand.park(queue)
        self.set_aside.append(queue)
        return []

    def _block_what_cannot_fit(self) -> None:
        for need in list(self.demand.open_needs.values()):
            if not self.fleet.tightest(need, need.min_memory):
                self.demand.block(need)

    def _reads_for(self, needed: Line) -> Reads:
        """The line that is needed now, and others that will be soon, to save round trips."""
        lines = {needed: None}
        for line in self._served_soon():
            if len(lines) >= LINES_PER_READ:
                break
            lines[line] = None
        competitors = len(self.demand.accounts)
        return [(line, windows.next_read_size(line, competitors)) for line in lines]

    def _served_soon(self) -> Iterator[Line]:
        """Lines that run short among the next few jobs of the users who are next."""
        for _, account in zip(range(LINES_PER_READ), self.demand.accounts, strict=False):
            ahead = 0
            for line in (line for queue in account.queues for line in queue.lines):
                if line.unread and len(line.window) < windows.SMALLEST_READ // 2:
                    yield line
                ahead += len(line.window) + line.unread
                if ahead >= windows.FIRST_READ:
                    break


def take_in(line: Line, jobs: list[Job]) -> None:
    windows.fill(line, jobs)
    line.account.pool.demand.file(line)
