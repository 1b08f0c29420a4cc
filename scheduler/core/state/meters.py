"""What the running attempts of each project have cost in one pool, without a look at any."""

from collections import defaultdict

from ...model import HOUR_MS
from ...model.resources import NOTHING, Resources
from ...model.settings import Rates
from ..shares import Project
from .entities import Attempt


class Meters:
    """A project whose budget is by the month counts only the time since `month_began`."""

    def __init__(self, rates: Rates, month_began: int) -> None:
        self._rates, self._month_began = rates, month_began
        # What is held in and beneath each project, and the sum of that times when each started.
        self._sums: defaultdict[Project, tuple[Resources, Resources]]
        self._sums = defaultdict(lambda: (Resources(), Resources()))

    def add(self, attempt: Attempt, sign: int) -> None:
        for project in attempt.line.account.project.lineage:
            held, began = self._sums[project]
            since = max(attempt.started_at, self._month_began * project.is_monthly)
            held.add(attempt.resources, sign)
            began.add(attempt.resources, sign * since)

    def cost(self, project: Project, now: int) -> float:
        held, began = self._sums.get(project, (NOTHING, NOTHING))
        return self._rates.for_an_hour(NOTHING.plus(held, now).left_after(began)) / HOUR_MS
