"""What attempts have used and cost, by day, and the budgets that this counts against."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..model.clock import HOUR_MS
from ..model.states import BUDGET_SPENT
from . import lifecycle
from .cluster import Cluster
from .entities import Attempt, Project
from .standing import Account

DAY_MS = 86_400_000


class DayUsage(NamedTuple):
    """A row of `daily_usage`. Days count from the epoch, in UTC."""

    day: int
    pool: str
    project: str
    user: str
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cost: float


def _total(spans: Iterable[tuple[Attempt, int]]) -> list[DayUsage]:
    """Of attempts, each from its start until the given time."""
    sums: defaultdict[tuple[Account, int], list[int]] = defaultdict(lambda: [0, 0, 0])
    for attempt, end in spans:
        start, line = attempt.started_at, attempt.line
        while start < end:
            day = start // DAY_MS
            elapsed = min(end, (day + 1) * DAY_MS) - start
            amounts = sums[line.account, day]
            amounts[0] += elapsed * line.traits.cpu
            amounts[1] += elapsed * attempt.job.memory
            amounts[2] += elapsed * line.traits.gpus
            start += elapsed
    rows = []
    for (account, day), (cpu, memory, gpus) in sums.items():
        hours = (cpu / 1000 / HOUR_MS, memory / 2**30 / HOUR_MS, gpus / HOUR_MS)
        cost = account.pool.settings.rates.for_an_hour(cpu, memory, gpus) / HOUR_MS
        names = (account.pool.name, account.project.name, account.owner.name)
        rows.append(DayUsage(day, *names, *hours, cost))
    return rows


def charge_ended(cluster: Cluster) -> list[DayUsage]:
    """What to add to the store for the attempts that ended in this turn."""
    rows = _total((attempt, ended_at) for attempt, _, ended_at in cluster.changes.ended)
    for row in rows:
        if project := cluster.projects.get(row.project):
            project.spent += row.cost
    return rows


def of_running(cluster: Cluster, now: int, project: Project | None = None) -> list[DayUsage]:
    attempts = (a for instance in cluster.instances.values() for a in instance.attempts.values())
    return _total((a, now) for a in attempts if project in (None, a.line.account.project))


def spent(cluster: Cluster, project: Project, now: int) -> float:
    return project.spent + sum(row.cost for row in of_running(cluster, now, project))


def refusal(cluster: Cluster, project: Project, now: int) -> str | None:
    """Why a project may run no more, if its budget is spent."""
    budget = project.settings.budget
    if budget is None or (total := spent(cluster, project, now)) < budget:
        return None
    return f"project {project.name} has spent {total:.6g} of its budget of {budget:g}"


def batches_past_budget(cluster: Cluster, now: int) -> list[int]:
    return list(
        {
            line.batch.record.id: None
            for project in cluster.projects.values()
            if project.settings.budget is not None and refusal(cluster, project, now)
            for line in cluster.lines_of(project)
            if not line.doomed
        }
    )


def enforce_budgets(cluster: Cluster) -> None:
    for batch_id in batches_past_budget(cluster, cluster.now):
        lifecycle.cancel_batch(cluster, cluster.batches[batch_id], BUDGET_SPENT, force=True)
