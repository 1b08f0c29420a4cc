"""What projects have spent with those in them, and what happens when a budget is used up."""

from ...model import DAY_MS
from ...model.clock import month_of
from ...model.records import DayUsage
from ...model.states import BUDGET_SPENT
from ..jobs import cancel
from ..shares import Project
from ..state import Cluster
from . import usage


def _turn_month(cluster: Cluster) -> None:
    if cluster.now not in cluster.month:
        cluster.month = month_of(cluster.now)
        for project in cluster.projects.values():
            project.spent_in_month = 0
        for pool in cluster.pools.values():
            pool.reset_meters()


def charge_ended(cluster: Cluster) -> list[DayUsage]:
    """Gives what to add to the store for the attempts that ended in this turn."""
    rows = usage.of_ended(cluster)
    _turn_month(cluster)
    for row in rows:
        if row.cost and (project := cluster.projects.get(row.project)):
            project.add_cost(row.cost, row.cost if row.day * DAY_MS in cluster.month else 0)
    return rows


def _running_cost(cluster: Cluster, project: Project, now: int) -> float:
    return sum(pool.meters.cost(project, now) for pool in cluster.pools.values())


def spent(cluster: Cluster, project: Project, now: int) -> float:
    """What ended and running attempts have cost, within the period of its budget."""
    if project.is_monthly and now not in cluster.month:
        return 0  # The month has turned, and the next turn will notice.
    ended = project.spent_in_month if project.is_monthly else project.spent
    return max(0, ended) + _running_cost(cluster, project, now)


def _is_past(cluster: Cluster, project: Project, now: int, on_budget: str, more: float = 0) -> bool:
    settings = project.settings
    if settings.budget is None or settings.on_budget != on_budget:
        return False
    return spent(cluster, project, now) + more >= settings.budget


def refusal(cluster: Cluster, project: Project, now: int) -> str | None:
    """Why a project may have no more batches. One that holds its jobs still takes them."""
    for each in project.lineage:
        if _is_past(cluster, each, now, "cancel"):
            total, budget = spent(cluster, each, now), each.settings.budget
            period = " for this month" if each.is_monthly else ""
            return f"project {each.name} has spent {total:.6g} of its budget of {budget:g}{period}"
    return None


def used_up_by_move(cluster: Cluster, project: Project, parent: Project) -> Project | None:
    """The new ancestor, if any, whose budget the moved project's spending would use up."""
    running = _running_cost(cluster, project, cluster.now)
    for above in (above for above in parent.lineage if above not in project.lineage):
        brought = running + (project.spent_in_month if above.is_monthly else project.spent)
        if brought > 0 and _is_past(cluster, above, cluster.now, "cancel", brought):
            return above
    return None


def batches_to_cancel(cluster: Cluster, now: int) -> list[int]:
    over = {p for p in cluster.projects.values() if _is_past(cluster, p, now, "cancel")}
    if not over:
        return []
    lines = (line for line in cluster.lines.values() if not line.stops_attempts)
    return sorted(
        {n.batch.record.id for n in lines if over.intersection(n.account.project.lineage)}
    )


def _to_hold_or_release(cluster: Cluster, now: int) -> list[Project]:
    return [p for p in cluster.projects.values() if p.is_held != _is_past(cluster, p, now, "hold")]


def need_enforcing(cluster: Cluster, now: int) -> bool:
    is_new_month = now not in cluster.month
    return is_new_month or bool(
        _to_hold_or_release(cluster, now) or batches_to_cancel(cluster, now)
    )


def review_holds(cluster: Cluster) -> None:
    _turn_month(cluster)
    for project in _to_hold_or_release(cluster, cluster.now):
        project.is_held = not project.is_held
        cluster.apply_settings(project)


def enforce(cluster: Cluster) -> None:
    review_holds(cluster)
    for batch_id in batches_to_cancel(cluster, cluster.now):
        cancel.cancel_batch(cluster, cluster.batches[batch_id], BUDGET_SPENT, force=True)
