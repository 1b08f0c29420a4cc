"""The jobs that a worker has been sent ahead. It starts none of them after its lease has ended."""

import time
from collections import deque
from typing import NamedTuple

from ...model.messages import Orders, Start
from ...model.records import Ask

Room = tuple[int, Ask]
"""A leased job may take the room of a job that has the same line and ask."""


def clock() -> int:
    """Unlike the monotonic clock, this one goes on while the machine sleeps."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def room_of(start: Start) -> Room:
    return start.line, start.ask


class Leased(NamedTuple):
    start: Start
    spec: bytes
    ends_at: int


class Leases:
    """`returned` are the keys of the jobs that it has given up, until the server is told."""

    def __init__(self) -> None:
        self.waiting: dict[Room, deque[Leased]] = {}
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

    def keep_only(self, rooms: set[Room], now: int) -> int | None:
        """Return the jobs that are for no such room, or too late. Gives when the next will be."""
        for room, jobs in list(self.waiting.items()):
            while jobs and (room not in rooms or jobs[0].ends_at <= now):
                self.returned.append(jobs.popleft().start.job)
            if not jobs:
                del self.waiting[room]
        return min((jobs[0].ends_at for jobs in self.waiting.values()), default=None)

    def return_all(self) -> None:
        self.keep_only(set(), 0)
