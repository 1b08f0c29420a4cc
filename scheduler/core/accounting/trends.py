"""How each pool has stood over the last day, for the dashboard."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from ...model.quantities import cores
from ...model.resources import CPU
from ...model.states import FAILURES, READY, SUCCESS, count_in
from ..state import Cluster, Pool
from . import allocation

POINTS = 300
# For each span that can be shown, the milliseconds from one point to the next.
SPANS = {"10m": 2_000, "2h": 24_000, "24h": 288_000}
SAMPLE_MS = SPANS["10m"]
USERS_KEPT = 250


class UserCores(NamedTuple):
    running: float
    ready: float
    fair: float


IDLE = UserCores(0, 0, 0)


class Point(NamedTuple):
    """The means over the `ms` that end `at` that time. They are stored in this order."""

    at: int
    ms: int
    users: dict[str, UserCores]
    cores: float
    running_cores: float
    ready_jobs: float
    jobs_per_second: float

    def joined(self, later: "Point") -> "Point":
        part = later.ms / (self.ms + later.ms)

        def means(ours: Iterable[float], theirs: Iterable[float]) -> list[float]:
            return [a + (b - a) * part for a, b in zip(ours, theirs, strict=True)]

        users = {
            name: UserCores(*means(self.users.get(name, IDLE), later.users.get(name, IDLE)))
            for name in later.users | self.users
        }
        if len(users) > 2 * USERS_KEPT:
            users = {name: users[name] for name in _busiest(users, USERS_KEPT)}
        return Point(later.at, self.ms + later.ms, users, *means(self[3:], later[3:]))


def _busiest(users: dict[str, UserCores], most: int) -> list[str]:
    return heapq.nlargest(
        most, users, key=lambda u: (users[u].running + users[u].fair, users[u].ready)
    )


def cores_by_user(pool: Pool, now: int, most: int) -> dict[str, UserCores]:
    """The users who have work, each summed over their projects. Past the `most` busiest, the rest
    are summed under a name that no user can have."""
    parts = defaultdict(list)
    for share in allocation.shares(pool, now):
        if share.running_cores or share.ready_cores:
            parts[share.user].append((share.running_cores, share.ready_cores, share.fair_cores))
    users = {user: _total(rows) for user, rows in parts.items()}
    kept = {user: users.pop(user) for user in _busiest(users, most)}
    return kept | ({"(others)": _total(list(users.values()))} if users else {})


def _total(rows: list[tuple[float, float, float]]) -> UserCores:
    return UserCores(*(round(sum(column), 3) for column in zip(*rows, strict=True)))


class Trend:
    """One pool's history. `unsaved` has the points to store, by span and by slot in its ring."""

    def __init__(self) -> None:
        self.points: dict[str, deque[Point]] = {span: deque() for span in SPANS}
        self.unsaved: dict[tuple[str, int], Point] = {}
        self.latest: Point | None = None
        # A pool that is loaded again counts from nothing.
        self._counted: tuple[Pool | None, int] = (None, 0)

    def sample(self, pool: Pool, now: int) -> None:
        ran = count_in((SUCCESS, *FAILURES), pool.counts)
        counted, before = self._counted
        newly_ran = ran - before if counted is pool else ran
        self._counted = pool, ran
        ms = now - self.latest.at if self.latest and now > self.latest.at else SAMPLE_MS
        running = sum(account.held[CPU] for account in pool.shares.accounts.values())
        self.latest = Point(
            at=now,
            ms=ms,
            users=cores_by_user(pool, now, USERS_KEPT),
            cores=cores(pool.fleet.total[CPU]),
            running_cores=cores(running),
            ready_jobs=pool.counts[READY],
            jobs_per_second=newly_ran * 1000 / ms,
        )
        for span, step in SPANS.items():
            self.unsaved[span, now // step % POINTS] = self.add(span, self.latest)

    def add(self, span: str, point: Point) -> Point:
        kept, step = self.points[span], SPANS[span]
        while kept and kept[-1].at > point.at:  # The clock was set back.
            kept.pop()
        if kept and kept[-1].at // step == point.at // step:
            point = kept.pop().joined(point)
        kept.append(point)
        while kept[0].at // step <= point.at // step - POINTS:
            kept.popleft()
        return point


class Trends(dict[str, Trend]):
    def sample(self, cluster: Cluster, now: int) -> None:
        for name in self.keys() - cluster.pools.keys():
            del self[name]
        for name, pool in cluster.pools.items():
            self.setdefault(name, Trend()).sample(pool, now)
