"""The Ready jobs of one pool, in the order in which they deserve to start.

Lines of one user with the same need form a queue, and a user's queues form an account. A need
that fits nowhere is blocked, and its queues are parked as they come up, so that a pass steps over
each of them once, however many lines it has, and ends as soon as every need is blocked.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .entities import Line, Traits, User
from .ranking import Ranking

if TYPE_CHECKING:
    from .pool import Pool


@dataclass(slots=True, eq=False)
class Need:
    """What jobs ask of an instance. None of them asks for less memory than `min_memory`."""

    key: tuple[Traits, int]
    cpu: int
    gpus: int
    labels: tuple[tuple[str, str], ...]
    trust: int
    min_memory: int
    queues: dict[Account, Queue] = field(default_factory=dict)
    parked: dict[Queue, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Queue:
    account: Account
    need: Need
    lines: Ranking[Line] = field(default_factory=Ranking)


@dataclass(slots=True, eq=False)
class Account:
    """One user's standing in one pool."""

    user: User
    pool: Pool
    cpu: int = 0
    memory: int = 0
    gpus: int = 0
    ready_cpu: int = 0
    last_served: int = 0
    lines: dict[int, Line] = field(default_factory=dict)
    queues: Ranking[Queue] = field(default_factory=Ranking)


class Demand:
    def __init__(self) -> None:
        self.accounts: Ranking[Account] = Ranking()
        self.open_needs: dict[tuple[Traits, int], Need] = {}
        self.blocked_needs: dict[tuple[Traits, int], Need] = {}

    def file(self, line: Line) -> None:
        """Put a line that has Ready jobs in its place, which moves with its first job."""
        queue = line.queue = line.queue or self._queue_for(line)
        queue.lines.put(line, *_rank(line))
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
        need.parked.pop(queue, None)
        del need.queues[queue.account]
        if not need.queues:
            self.open_needs.pop(need.key, None)
            self.blocked_needs.pop(need.key, None)

    def rerank(self, account: Account) -> None:
        if account.queues:
            share = account.cpu / account.user.settings.weight
            self.accounts.put(account, share, account.last_served)

    def block(self, need: Need) -> None:
        self.blocked_needs[need.key] = self.open_needs.pop(need.key)

    def unblock(self, need: Need) -> None:
        self.open_needs[need.key] = self.blocked_needs.pop(need.key)
        for queue in list(need.parked):
            self.unpark(queue)

    def park(self, queue: Queue) -> None:
        queue.need.parked[queue] = None
        self._unfile_queue(queue)

    def unpark(self, queue: Queue) -> None:
        if queue in queue.need.parked:
            del queue.need.parked[queue]
            self._file_queue(queue)

    def _queue_for(self, line: Line) -> Queue:
        traits, account = line.traits, line.account
        trust = account.user.settings.trust_needed
        key = (Traits(traits.cpu, traits.memory_class, traits.gpus, traits.labels), trust)
        need = self.open_needs.get(key) or self.blocked_needs.get(key)
        if need is None:
            need = Need(key, traits.cpu, traits.gpus, traits.labels, trust, line.min_memory)
            self.open_needs[key] = need
        elif line.min_memory < need.min_memory:
            need.min_memory = line.min_memory
            if key in self.blocked_needs:
                self.unblock(need)
        if account not in need.queues:
            need.queues[account] = Queue(account, need)
        return need.queues[account]

    def _file_queue(self, queue: Queue) -> None:
        first = queue.lines.lowest()
        if first and queue not in queue.need.parked:
            account = queue.account
            account.queues.put(queue, *_rank(first))
            if account not in self.accounts:
                self.rerank(account)

    def _unfile_queue(self, queue: Queue) -> None:
        account = queue.account
        account.queues.discard(queue)
        if not account.queues:
            self.accounts.discard(account)


def _rank(line: Line) -> tuple[int, int]:
    """By batch priority, then as submitted. An unread first job is taken to be the earliest."""
    return -line.batch.record.priority, line.window[0].key if line.window else line.cursor + 1
