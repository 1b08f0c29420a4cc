"""What the running attempts of each project have cost in one pool, without a look at any."""

from ...model import HOUR_MS
from ..shares import Project
from .entities import Attempt

# Whole numbers, so that what is added can be taken away again exactly.
PARTS = 10**12


class Meters:
    """A project whose budget is by the month counts only the time since `month_began`."""

    def __init__(self, month_began: int) -> None:
        self._month_began = month_began
        # Over the attempts in and beneath each project, the sums of `rate` and of `rate * since`.
        # The sum of `rate * (now - since)` follows from those.
        self._sums: dict[Project, tuple[int, int]] = {}

    def add(self, attempt: Attempt, hourly_cost: float, sign: int) -> None:
        rate = sign * round(hourly_cost * PARTS)
        for project in attempt.line.account.project.lineage:
            rates, weighted_starts = self._sums.get(project, (0, 0))
            since = max(attempt.started_at, self._month_began if project.is_monthly else 0)
            self._sums[project] = rates + rate, weighted_starts + rate * since

    def cost(self, project: Project, now: int) -> float:
        rates, weighted_starts = self._sums.get(project, (0, 0))
        return (rates * now - weighted_starts) / (PARTS * HOUR_MS)
