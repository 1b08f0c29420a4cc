"""The Ready jobs of one pool, in the order in which they deserve to start.

Lines that ask much the same are of one job class, and one account's lines of a class form a queue.
Those under a QOS or a `max_running` have a queue apart, which that cap can hold back.
A class that fits nowhere is blocked, and its queues step aside as they come up. So a pass meets
each of them once, however many lines it has, and ends as soon as every class is blocked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

from ...model import HOUR_MS
from ...model.records import memory_class
from ...model.resources import MEMORY, NOTHING, Resources
from ...model.states import READY
from ..shares import Account, CapTally, Principal, ShareNode, ShareOrder, ShareTree, User, precedes
from ..shares.heap import IndexedHeap
from . import run_times
from .entities import Attempt, Line
from .requirements import Requirements

# A queue may be tried; fits nowhere for now; is held back by a cap; or fits no instance at all.
Status = Literal["runnable", "blocked", "capped", "infeasible"]

# Shorter jobs have no handicap, and none is more than this part of the pool.
SHORT_JOB_MS = 60_000
LARGEST_HANDICAP = 0.5
# A rank counts only while its user holds less than this part of the pool by ranks.
MOST_BY_RANK = 0.5
# The most that a user can owe for exceeding that, as a time for which the whole pool is held.
MOST_OWED_BY_RANK = 12 * HOUR_MS


@dataclass(slots=True, eq=False)
class JobClass:
    """No job of the class asks for less than `floor`. `waiting` are its queues that are not
    runnable."""

    key: Hashable
    floor: Requirements
    queues: dict[Hashable, Queue] = field(default_factory=dict)
    waiting: dict[Queue, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Backlog:
    """One account's queues. Its first job has been first since `waiting_since`. It `preempts`
    once a job has been stopped for it, until it has none waiting."""

    runnable: IndexedHeap[Queue] = field(default_factory=IndexedHeap)
    blocked: IndexedHeap[Queue] = field(default_factory=IndexedHeap)
    waiting_since: int = 0
    preempts: bool = False

    @property
    def first(self) -> Line | None:
        queue = self.runnable.lowest()
        if self.blocked and (other := self.blocked.lowest()):
            queue = other if queue is None or rank(other.first) < rank(queue.first) else queue
        return queue.lines.lowest() if queue else None


@dataclass(slots=True, eq=False)
class Queue:
    key: Hashable
    account: Account
    backlog: Backlog
    job_class: JobClass
    floor: Requirements
    status: Status = "runnable"
    lines: IndexedHeap[Line] = field(default_factory=IndexedHeap)

    @property
    def first(self) -> Line:
        line = self.lines.lowest()
        assert line
        return line


def rank(line: Line) -> tuple[int, int]:
    """An account's lines go by their QOS, by priority, and then as submitted. An unread first job
    counts as the earliest."""
    first = line.window[0].key if line.window else line.cursor + 1
    return -(line.rank << 32) - line.batch.record.priority, first


def _class_of(line: Line) -> Hashable:
    """Amounts count to three binary digits, so that any number of sizes make only a few classes."""
    floor, traits = line.floor, line.traits
    exact = [item for item in floor.resources.items() if item[0] != MEMORY]
    amounts = [(name, n.bit_length(), n << 3 >> n.bit_length()) for name, n in exact]
    memory = traits.memory_class or -memory_class(line.booked)
    timing = traits.timed + traits.has_default_timeout
    return floor.constraints, floor.preemptible, timing, memory, *amounts


class ReadyQueue:
    def __init__(self, shares: ShareTree) -> None:
        self._shares = shares
        self.queue_of: dict[Line, Queue] = {}
        self.backlogs: defaultdict[Account, Backlog] = defaultdict(Backlog)
        # The accounts that have a queue of that status.
        self.runnable, self.blocked = ShareOrder(), ShareOrder()
        # A class that is neither open nor blocked is infeasible.
        self.classes: dict[Hashable, JobClass] = {}
        self.open_classes: dict[JobClass, None] = {}
        self.blocked_classes: dict[JobClass, None] = {}
        self._skipped: list[Queue] = []
        # For each cap that holds queues back, what counted against it then.
        self._capped: dict[Principal, tuple[Resources, dict[Queue, None]]] = {}
        self.has_handicaps, self.handicap_lasts = True, 1
        # The accounts of each user that have had a line with a rank, and what those lines hold.
        self.ranked: dict[User, dict[Account, None]] = {}
        self.held_by_rank: defaultdict[User, Resources] = defaultdict(Resources)
        # The users whose ranks do not count for now: with what they owe, what part they hold, and
        # since when.
        self._spent: dict[User, tuple[float, float, int]] = {}

    def next_runnable(self) -> Queue | None:
        account = self.runnable.lowest() if self.open_classes else None
        return self.backlogs[account].runnable.lowest() if account else None

    def most_deserving(self) -> Account | None:
        first, other = self.blocked.lowest(), self.runnable.lowest()
        if first and other and self.rank_ahead(first, other) <= 0:
            return other if self.rank_ahead(first, other) or precedes(other, first) else first
        return first or other

    def rank_ahead(self, blocked: Account, runnable: Account) -> int:
        """By how much the one's blocked jobs outrank the other's runnable ones."""
        return self.blocked.rank_of(blocked) - self.runnable.rank_of(runnable) if self.ranked else 0

    def rank_for(self, line: Line, besides: Resources = NOTHING) -> int:
        """The QOS rank with which a line's next job stands against those of others."""
        if line.rank <= 0:
            return line.rank
        user = line.account.user
        return 0 if user in self._spent or (besides and self._spends(user, besides)) else line.rank

    def _spends(self, user: User, besides: Resources = NOTHING) -> bool:
        held = self.held_by_rank[user]
        return self._shares.fraction(held.plus(besides) if besides else held) > MOST_BY_RANK - 1e-9

    def count_by_rank(self, user: User, resources: Resources, sign: int) -> None:
        self.held_by_rank[user].add(resources, sign)
        if user in self._spent or (sign > 0 and self._spends(user)):
            self._settle(user)

    def review_ranks(self) -> None:
        for user in list(self._spent):
            self._settle(user)

    def _settle(self, user: User) -> None:
        """One wide job can hold more than a rank may, so that is made up for afterwards."""
        now, part = self._shares.now, self._shares.fraction(self.held_by_rank[user])
        debt, before, since = self._spent.get(user, (0, 0, now))
        debt = min(MOST_OWED_BY_RANK, max(0, debt + (before - MOST_BY_RANK) * (now - since)))
        was_spent = self._spent.pop(user, None)
        if debt >= 1 or part > MOST_BY_RANK - 1e-9:
            self._spent[user] = debt, part, now
        if bool(was_spent) != (user in self._spent):
            for account in self.ranked.get(user, ()):
                self._take_rank(account)

    def recount_ranks(self, running: Iterable[Attempt]) -> None:
        """Call after a rank has changed, or the size of the pool."""
        self.held_by_rank.clear()
        for part in (part for part in running if part.line.rank > 0 and not part.allotment):
            self.held_by_rank[part.line.account.user].add(part.resources)
        for user in [*self._spent, *self.held_by_rank]:
            self._settle(user)
        self._take_every_rank()

    def _take_every_rank(self) -> None:
        for account in (account for theirs in self.ranked.values() for account in theirs):
            self._take_rank(account)

    def _take_rank(self, account: Account) -> None:
        backlog = self.backlogs[account]
        for queues, order in ((backlog.runnable, self.runnable), (backlog.blocked, self.blocked)):
            first = queues.lowest() if queues else None
            if first and (rank := self.rank_for(first.first)) != order.rank_of(account):
                order.add(account, rank)

    def lines_by_account(self) -> dict[Account, list[Line]]:
        """Each account's lines, in the order in which they are served."""
        lines: dict[Account, list[Line]] = {}
        for line in sorted(self.queue_of, key=rank):
            lines.setdefault(line.account, []).append(line)
        return lines

    def startable(self) -> Iterator[tuple[Line, Queue, int]]:
        """Each line, with how many of its jobs its `max_running` would let start at once."""
        tally = CapTally()
        for line, queue in self.queue_of.items():
            count, size = line.counts[READY], line.floor.resources
            if line.running_caps:
                count = tally.how_many(line.running_caps, size, count)
                tally.add(line.running_caps, size, count)
            yield line, queue, count

    def file(self, line: Line) -> None:
        """Take in a line that has Ready jobs, or that may have smaller ones than before."""
        is_new = line not in self.queue_of
        queue = self._join(line) if is_new else self.queue_of[line]
        self.reorder(line)
        if is_new:
            self.update_handicap(line.account)
        if (floor := queue.floor.floor_with(line.floor)) is not queue.floor:
            queue.floor = floor
            if queue.status == "capped":
                self.resume(queue)
        job_class = queue.job_class
        if (floor := job_class.floor.floor_with(line.floor)) is not job_class.floor:
            job_class.floor = floor
            self.unblock(job_class)

    def reorder(self, line: Line) -> None:
        """A line's place moves with its first job."""
        (queue := self.queue_of[line]).lines.put(line, *rank(line))
        self._enlist(queue)

    def reclassify(self, line: Line) -> None:
        """Call after a line's constraints or booking change. Its owner keeps the time waited."""
        if line in self.queue_of:
            since = (backlog := self.backlogs[line.account]).waiting_since
            self.withdraw(line)
            self.file(line)
            backlog.waiting_since = since

    def withdraw(self, line: Line) -> None:
        if (queue := self.queue_of.pop(line, None)) is None:
            return
        queue.lines.discard(line)
        if queue.lines:
            self._enlist(queue)
        else:
            self._drop(queue)
        self.update_handicap(line.account)

    def _drop(self, queue: Queue) -> None:
        self._delist(queue)
        job_class = queue.job_class
        del job_class.queues[queue.key]
        if not job_class.queues:
            del self.classes[job_class.key]
            self.open_classes.pop(job_class, None)
            self.blocked_classes.pop(job_class, None)

    def head_leaves(self, line: Line) -> None:
        """Call before a line's first job goes. If it was first of all, the next starts to age."""
        backlog = self.backlogs[line.account]
        if backlog.waiting_since != self._shares.now and backlog.first in (line, None):
            backlog.waiting_since = self._shares.now

    def handicap_of(self, account: Account) -> float:
        """So that small jobs go first, a share counts as at least what the next job would hold if
        it did all its work in an hour. That wears off as the job waits."""
        backlog = self.backlogs[account]
        if backlog.preempts or (line := backlog.first) is None:
            return 0
        length = run_times.expected(line, line.floor.timeout)
        if length is None or length < SHORT_JOB_MS:
            return 0
        now = self._shares.now
        left = max(0, 1 - (now - line.waits_since(now)) / self.handicap_lasts)
        work = self._shares.fraction(line.floor.total) * length / HOUR_MS
        return min(LARGEST_HANDICAP, work * left) / account.user.weight

    def update_handicap(self, account: Account) -> None:
        """Call when an account's first line may have changed."""
        may_change = self.has_handicaps or self.backlogs[account].preempts
        if may_change and (handicap := self.handicap_of(account)) != account.handicap:
            account.handicap = handicap
            self.rerank(account.path)

    def rebuild_order(self) -> None:
        """Call after a project has got another parent."""
        members = [list(order.members()) for order in (self.runnable, self.blocked)]
        self._shares.rebuild()
        self.runnable, self.blocked = ShareOrder(), ShareOrder()
        for order, accounts in zip((self.runnable, self.blocked), members, strict=True):
            for account in accounts:
                self.rerank(account.path)
                order.add(account)
        self._take_every_rank()

    def rerank(self, nodes: Collection[ShareNode]) -> None:
        """Measure these nodes' shares again. With each account must come all the nodes above it."""
        share_of = self._shares.share_of
        for node in nodes:
            share = share_of(node, node.held)
            node.share = share if share > node.handicap else node.handicap
        self.runnable.update(nodes)
        if self.blocked.top:
            self.blocked.update(nodes)

    def set_status(self, queue: Queue, status: Status) -> None:
        self._delist(queue)
        queue.status = status
        if status != "runnable":
            queue.job_class.waiting[queue] = None
        self._enlist(queue)

    def resume(self, queue: Queue) -> None:
        if queue in queue.job_class.waiting:
            self.set_status(queue, "runnable")

    def block(self, job_class: JobClass, is_feasible: bool) -> None:
        del self.open_classes[job_class]
        if is_feasible:
            self.blocked_classes[job_class] = None
        else:
            for queue in job_class.queues.values():
                self.set_status(queue, "infeasible")

    def unblock(self, job_class: JobClass) -> None:
        self.blocked_classes.pop(job_class, None)
        self.open_classes[job_class] = None
        for queue in list(job_class.waiting):
            if not (queue.status == "capped" and queue.first.is_at_max_running):
                self.resume(queue)

    def skip(self, queue: Queue) -> None:
        """Skip a queue for this pass: none of its jobs fits, though others of its class may."""
        self.set_status(queue, "blocked")
        self._skipped.append(queue)

    def resume_skipped(self) -> None:
        """The smallest jobs of the skipped queues' classes may be gone, so their floors are found
        again."""
        if not self._skipped:
            return
        for job_class in dict.fromkeys(q.job_class for q in self._skipped if q.job_class.queues):
            job_class.floor = reduce(
                Requirements.floor_with, [q.floor for q in job_class.queues.values()]
            )
        while self._skipped:
            if (queue := self._skipped.pop()).status == "blocked":
                self.resume(queue)

    def hold_for_cap(self, queue: Queue, principal: Principal) -> None:
        self.set_status(queue, "capped")
        _, queues = self._capped.get(principal, (None, {}))
        queues[queue] = None
        self._capped[principal] = Resources(principal.held), queues

    def lift_caps(self) -> None:
        """Try again the queues of those who now hold less than when their cap stopped them."""
        for principal, (held, _) in list(self._capped.items()):
            if principal.held.lacks(held):
                self.lift_cap(principal)

    def lift_cap(self, principal: Principal) -> None:
        _, queues = self._capped.pop(principal, (None, {}))
        for queue in queues:
            if queue.status == "capped":
                self.resume(queue)

    def _join(self, line: Line) -> Queue:
        key, account = _class_of(line), line.account
        job_class = self.classes.get(key) or self.classes.setdefault(key, JobClass(key, line.floor))
        if job_class not in self.open_classes and job_class not in self.blocked_classes:
            self.unblock(job_class)
        if line.rank:
            self.ranked.setdefault(account.user, {})[account] = None
        own = (account, line.running_caps) if line.running_caps else account
        if own not in job_class.queues:
            backlog = self.backlogs[account]
            if not (backlog.runnable or backlog.blocked):
                backlog.waiting_since, backlog.preempts = line.ready_since, False
            job_class.queues[own] = Queue(own, account, backlog, job_class, line.floor)
        queue = self.queue_of[line] = job_class.queues[own]
        return queue

    def _enlist(self, queue: Queue) -> None:
        account, backlog = queue.account, queue.backlog
        if queue.status == "runnable":
            if not backlog.runnable:
                self._shares.decay(account)
                self.rerank(account.path)
                self.runnable.add(account)
            backlog.runnable.put(queue, *rank(queue.first))
        elif queue.status == "blocked":
            if not backlog.blocked:
                self.blocked.add(account)
            backlog.blocked.put(queue, *rank(queue.first))
        if account.user in self.ranked:
            self._take_rank(account)

    def _delist(self, queue: Queue) -> None:
        backlog = queue.backlog
        queue.job_class.waiting.pop(queue, None)
        for queues, order in ((backlog.runnable, self.runnable), (backlog.blocked, self.blocked)):
            if queue in queues:
                queues.discard(queue)
                if not queues:
                    order.discard(queue.account)
                elif queue.account.user in self.ranked:
                    self._take_rank(queue.account)
