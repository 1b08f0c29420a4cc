"""What attempts have used and cost, by day."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from ...model import DAY_MS, HOUR_MS
from ...model.records import DayUsage
from ...model.resources import CPU, GPUS, MEMORY, ONE_GPU, Resources
from ..shares import Account
from ..state import Attempt, Cluster, Gang
from . import budgets


def _total(cluster: Cluster, spans: Iterable[tuple[Attempt, int]]) -> list[DayUsage]:
    """Usage by day, of each attempt from its start until the time that comes with it."""
    sums: defaultdict[tuple[str, Account, int], Resources] = defaultdict(Resources)
    costs: defaultdict[tuple[str, Account, int], float] = defaultdict(float)
    for attempt, end in spans:
        start, line = attempt.started_at, attempt.line
        hourly = cluster.pools[line.pool].hourly_cost(attempt)
        while start < end:
            day = start // DAY_MS
            elapsed = min(end, (day + 1) * DAY_MS) - start
            sums[line.pool, line.account, day].add(attempt.resources, elapsed)
            if hourly:
                costs[line.pool, line.account, day] += hourly * elapsed
            start += elapsed
    rows = []
    for (pool, account, day), used in sums.items():
        hours = (
            used[CPU] / 1000 / HOUR_MS,
            used[MEMORY] / 2**30 / HOUR_MS,
            used[GPUS] / ONE_GPU / HOUR_MS,
        )
        cost = costs[pool, account, day] / HOUR_MS
        rows.append(DayUsage(day, pool, account.project.name, account.user.name, *hours, cost))
    return rows


def charge_ended(cluster: Cluster) -> list[DayUsage]:
    """What to add to the store for the attempts that ended in this turn."""
    ended = chain(cluster.changes.ended, cluster.changes.ended_members)
    rows = _total(cluster, ((a, at) for a, _, at in ended if not isinstance(a, Gang)))
    budgets.add_costs(cluster, rows)
    return rows


def of_running(cluster: Cluster, now: int) -> list[DayUsage]:
    attempts = (a for instance in cluster.instances.values() for a in instance.attempts.values())
    return _total(cluster, ((a, now) for a in attempts))
