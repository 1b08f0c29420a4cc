"""What attempts have used and cost, by day, and the budgets that this counts against."""

from collections import defaultdict
from collections.abc import Iterable

from ...model import HOUR_MS
from ...model.records import DayUsage
from ...model.resources import CPU, GPUS, MEMORY, Resources
from ...model.states import BUDGET_SPENT
from ..jobs import cancel
from ..shares import Account, Project
from ..state import Attempt, Cluster

DAY_MS = 86_400_000


def _total(cluster: Cluster, spans: Iterable[tuple[Attempt, int]]) -> list[DayUsage]:
    """Of attempts, each from its start until the given time."""
    sums: defaultdict[tuple[str, Account, int], Resources] = defaultdict(Resources)
    for attempt, end in spans:
        start, line = attempt.started_at, attempt.line
        while start < end:
            day = start // DAY_MS
            elapsed = min(end, (day + 1) * DAY_MS) - start
            sums[line.pool, line.account, day].add(attempt.resources, elapsed)
            start += elapsed
    rows = []
    for (pool, account, day), used in sums.items():
        hours = (used[CPU] / 1000 / HOUR_MS, used[MEMORY] / 2**30 / HOUR_MS, used[GPUS] / HOUR_MS)
        cost = cluster.pools[pool].settings.rates.for_an_hour(used) / HOUR_MS
        rows.append(DayUsage(day, pool, account.project.name, account.user.name, *hours, cost))
    return rows


def charge_ended(cluster: Cluster) -> list[DayUsage]:
    """What to add to the store for the attempts that ended in this turn."""
    rows = _total(cluster, ((attempt, at) for attempt, _, at in cluster.changes.ended))
    for row in rows:
        if project := cluster.projects.get(row.project):
            project.spent += row.cost
    return rows


def of_running(cluster: Cluster, now: int) -> list[DayUsage]:
    attempts = (a for instance in cluster.instances.values() for a in instance.attempts.values())
    return _total(cluster, ((a, now) for a in attempts))


def spent(cluster: Cluster, project: Project, now: int) -> float:
    return project.spent + sum(pool.running_cost(project, now) for pool in cluster.pools.values())


def refusal(cluster: Cluster, project: Project, now: int) -> str | None:
    """Why a project may run no more, if its budget is spent."""
    budget = project.settings.budget
    if budget is None or (total := spent(cluster, project, now)) < budget:
        return None
    return f"project {project.name} has spent {total:.6g} of its budget of {budget:g}"


def batches_past_budget(cluster: Cluster, now: int) -> list[int]:
    over = {project for project in cluster.projects.values() if refusal(cluster, project, now)}
    lines = (line for line in cluster.lines.values() if not line.cancel_cause) if over else ()
    return sorted({line.batch.record.id for line in lines if line.account.project in over})


def enforce_budgets(cluster: Cluster) -> None:
    for batch_id in batches_past_budget(cluster, cluster.now):
        cancel.cancel_batch(cluster, cluster.batches[batch_id], BUDGET_SPENT, force=True)
