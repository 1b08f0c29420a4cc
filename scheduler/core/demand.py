"""The Ready jobs of one pool, in the order in which they deserve to start.

Lines of one account with the same need form a queue. A need that fits nowhere is blocked, and its
queues are parked as they come up, so that a pass steps over each of them once, however many lines
it has, and ends as soon as every need is blocked.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .entities import Line, Traits
from .ranking import Ranking
from .standing import Account, Order

NeedKey = tuple[Traits, int]


@dataclass(slots=True, eq=False)
class Need:
    """What jobs ask of an instance. None of them asks for less than the two minimums.

    `possible` is whether some instance is large enough, or None until that has been looked up.
    """

    key: NeedKey
    cpu: int
    gpus: int
    labels: tuple[tuple[str, str], ...]
    trust: int
    runs: int
    regions: tuple[str, ...]
    preemptible: bool
    min_memory: int
    min_timeout: int | None
    possible: bool | None = None
    queues: dict[Account, Queue] = field(default_factory=dict)
    parked: dict[Queue, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Queue:
    account: Account
    need: Need
    lines: Ranking[Line] = field(default_factory=Ranking)

    @property
    def first(self) -> Line:
        line = self.lines.lowest()
        assert line
        return line


class Demand:
    def __init__(self) -> None:
        self.now = 0
        # Accounts with a queue to try, and accounts with a queue that fits nowhere for now.
        self.open = Order()
        self.blocked = Order()
        self.open_needs: dict[NeedKey, Need] = {}
        self.blocked_needs: dict[NeedKey, Need] = {}

    def file(self, line: Line) -> None:
        """Put a line that has Ready jobs in its place, which moves with its first job."""
        queue = line.queue = line.queue or self._queue_for(line)
        queue.lines.put(line, *rank(line))
        self._file_queue(queue)

    def withdraw(self, line: Line) -> None:
        queue, line.queue = line.queue, None
        if queue is None:
            return
        queue.lines.discard(line)
        if queue.lines:
            self._file_queue(queue)
            return
        need = queue.need
        self._unfile_queue(queue)
        del need.queues[queue.account]
        if not need.queues:
            self.open_needs.pop(need.key, None)
            self.blocked_needs.pop(need.key, None)

    def head_leaves(self, line: Line) -> None:
        """Call before a line's first job goes. If it was first of all, the next starts to age."""
        account = line.account
        first, blocked = account.queues.lowest(), account.blocked and account.blocked.lowest()
        if blocked and (first is None or rank(blocked.first) < rank(first.first)):
            first = blocked
        if first is None or first.lines.lowest() is line:
            self._restart_age(account)

    def _restart_age(self, account: Account) -> None:
        account.waiting_since = self.now
        if account.stalls:
            account.stalls = 0
            account.avoid_until.clear()

    def most_deserving(self) -> Account | None:
        first, other = self.blocked.lowest(), self.open.lowest()
        return other if first is None or (other and other.precedes(first)) else first

    def rerank(self, account: Account) -> None:
        account.measure()
        if team := account.team:
            team.measure()
            self.open.move(team)
            self.blocked.move(team)
        if account.queues:
            self.open.put(account)
        if account.blocked:
            self.blocked.put(account)

    def block(self, need: Need) -> None:
        self.blocked_needs[need.key] = self.open_needs.pop(need.key)

    def unblock(self, need: Need) -> None:
        self.open_needs[need.key] = self.blocked_needs.pop(need.key)
        for queue in list(need.parked):
            self.unpark(queue)

    def park(self, queue: Queue, *, barred: bool = False) -> None:
        account = queue.account
        self._unfile_queue(queue)
        queue.need.parked[queue] = None
        if barred:
            account.barred[queue] = None
        else:
            account.blocked.put(queue, *rank(queue.first))
            self.blocked.put(account)

    def unpark(self, queue: Queue) -> None:
        if queue in queue.need.parked:
            self._unfile_queue(queue)
            self._file_queue(queue)

    def _queue_for(self, line: Line) -> Queue:
        t, account = line.traits, line.account
        trust = line.trust_needed
        alike = Traits(
            t.cpu,
            t.memory_class,
            t.gpus,
            t.labels,
            t.timed,
            t.preemptible,
            runs=t.runs,
            regions=t.regions,
        )
        key = (alike, trust)
        need = self.open_needs.get(key) or self.blocked_needs.get(key)
        if need is None:
            floors = (line.min_memory, line.min_timeout)
            need = Need(
                key, t.cpu, t.gpus, t.labels, trust, t.runs, t.regions, t.preemptible, *floors
            )
            self.open_needs[key] = need
        elif line.min_memory < need.min_memory or (line.min_timeout or 0) < (need.min_timeout or 0):
            need.min_memory = min(need.min_memory, line.min_memory)
            need.min_timeout = min(need.min_timeout or 0, line.min_timeout or 0) or None
            need.possible = need.possible or None
            if key in self.blocked_needs:
                self.unblock(need)
        if account not in need.queues:
            if not (account.queues or account.blocked):
                self._restart_age(account)
            need.queues[account] = Queue(account, need)
        return need.queues[account]

    def _file_queue(self, queue: Queue) -> None:
        account = queue.account
        if queue not in queue.need.parked:
            was_open = bool(account.queues)
            account.queues.put(queue, *rank(queue.first))
            if not was_open:
                account.pool.settle(account)
                self.rerank(account)
        elif queue in account.blocked:
            account.blocked.put(queue, *rank(queue.first))

    def _unfile_queue(self, queue: Queue) -> None:
        account = queue.account
        queue.need.parked.pop(queue, None)
        account.barred.pop(queue, None)
        for queues, order in ((account.queues, self.open), (account.blocked, self.blocked)):
            if queue in queues:
                queues.discard(queue)
                if not queues:
                    order.discard(account)


def rank(line: Line) -> tuple[int, int]:
    """By batch priority, then as submitted. An unread first job is taken to be the earliest."""
    return -line.batch.record.priority, line.window[0].key if line.window else line.cursor + 1
