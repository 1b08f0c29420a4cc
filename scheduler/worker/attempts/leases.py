"""The jobs that a worker has been sent ahead. It starts none of them after its lease has ended."""

from collections import deque
from typing import NamedTuple

from ...model import AttemptId
from ...model.messages import Orders, Start
from ...model.records import Ask
from ..runner_handle import Execution

Room = tuple[int, Ask]
"""A leased job may take the room of a job that has the same line and ask."""


def room_of(start: Start) -> Room:
    return start.line, start.ask


class Leased(NamedTuple):
    start: Start
    spec: bytes
    ends_at: int


class Leases:
    """`returned` are the keys of the jobs that it has given up, until the server is told.
    `behind` has the jobs that were offered to runners. Its key is the attempt that such a job is to
    follow, and the execution is that attempt's."""

    def __init__(self) -> None:
        self.waiting: dict[Room, deque[Leased]] = {}
        self.behind: dict[AttemptId, tuple[Leased, Execution]] = {}
        self.returned: list[int] = []

    def add(self, orders: Orders) -> None:
        for start in orders.leased:
            leased = Leased(start, orders.specs[start.spec_key], orders.lease_ends)
            self.waiting.setdefault(room_of(start), deque()).append(leased)

    def take(self, room: Room, now: int) -> Leased | None:
        jobs = self.waiting.get(room)
        while jobs:
            if (leased := jobs.popleft()).ends_at > now:
                return leased
            self.returned.append(leased.start.job)
        return None

    def put_back(self, leased: Leased) -> None:
        self.waiting.setdefault(room_of(leased.start), deque()).appendleft(leased)

    def keep_only(self, rooms: set[Room], now: int) -> int | None:
        """Return the jobs that are for none of these rooms, or whose lease has ended. Gives the
        time at which the next lease ends."""
        ends = []
        for attempt_id, (leased, execution) in list(self.behind.items()):
            if leased.ends_at > now and room_of(leased.start) in rooms:
                ends.append(leased.ends_at)
            elif not execution.handle or execution.handle.take_back():
                del self.behind[attempt_id]
                self.returned.append(leased.start.job)
        for room, jobs in list(self.waiting.items()):
            while jobs and (room not in rooms or jobs[0].ends_at <= now):
                self.returned.append(jobs.popleft().start.job)
            if not jobs:
                del self.waiting[room]
        return min(ends + [jobs[0].ends_at for jobs in self.waiting.values()], default=None)
