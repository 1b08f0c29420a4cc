"""How each pool has stood over the last day, for the dashboard. It lives only in memory."""

import heapq
from collections import defaultdict, deque
from typing import NamedTuple

from ...model.quantities import cores
from ...model.resources import CPU
from ...model.states import FINISHED, READY, count_in
from ..state import Cluster, Pool
from . import allocation

POINTS = 300
# For each span that can be shown, the milliseconds from one point to the next.
SPANS = {"10m": 2_000, "2h": 24_000, "24h": 288_000}
USERS_KEPT = 250


class UserCores(NamedTuple):
    running: float
    ready: float
    fair: float


class Point(NamedTuple):
    at: int
    cores: float
    ready_jobs: int
    finished_jobs: int
    running_cores: float
    users: dict[str, UserCores]


def cores_by_user(pool: Pool, now: int, most: int) -> dict[str, UserCores]:
    """Of those who have work, over all their projects. Past the `most` busiest, the rest are summed
    under a name that no user can have."""
    parts = defaultdict(list)
    for share in allocation.shares(pool, now):
        if share.running_cores or share.ready_cores:
            parts[share.user].append((share.running_cores, share.ready_cores, share.fair_cores))
    users = {user: _total(rows) for user, rows in parts.items()}
    busiest = heapq.nlargest(
        most, users, key=lambda u: (users[u].running + users[u].fair, users[u].ready)
    )
    kept = {user: users.pop(user) for user in busiest}
    return kept | ({"(others)": _total(list(users.values()))} if users else {})


def _total(rows: list[tuple[float, float, float]]) -> UserCores:
    return UserCores(*(round(sum(column), 3) for column in zip(*rows, strict=True)))


class Trends:
    def __init__(self) -> None:
        self.points: dict[str, dict[str, deque[Point]]] = {}

    def sample(self, cluster: Cluster, now: int) -> None:
        self.points = {name: self.points.get(name) or _no_points() for name in cluster.pools}
        for name, pool in cluster.pools.items():
            running = cores(sum(account.held[CPU] for account in pool.shares.accounts.values()))
            jobs = (pool.counts[READY], count_in(FINISHED, pool.counts))
            users = cores_by_user(pool, now, USERS_KEPT)
            point = Point(now, cores(pool.fleet.total[CPU]), *jobs, running, users)
            for span, kept in self.points[name].items():
                if not kept or now // SPANS[span] > kept[-1].at // SPANS[span]:
                    kept.append(point)


def _no_points() -> dict[str, deque[Point]]:
    return {span: deque(maxlen=POINTS) for span in SPANS}
