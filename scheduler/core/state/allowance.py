"""How much of a pool may go by age, and not by share. scheduling/starvation.py has the policy."""

from dataclasses import dataclass, field

from ...model import HOUR_MS
from ...model.records import AllowanceRecord
from .entities import Attempt

HALF = 0.5
# The bucket's bounds, as times for which the whole pool is held.
MOST_SAVED = 12 * HOUR_MS
MOST_OWED = 36 * HOUR_MS


@dataclass(slots=True)
class Allowance:
    """A token bucket. It fills at `HALF` of the pool, and since `as_of` drains at the part `rate`.
    `debt` is how far it was overdrawn then. `attempts` are those that started by age."""

    debt: float = -MOST_SAVED
    rate: float = 0
    as_of: int = 0
    attempts: dict[int, Attempt] = field(default_factory=dict)
    is_saved: bool = True

    def debt_at(self, now: int) -> float:
        debt = self.debt + (self.rate - HALF) * max(0, now - self.as_of)
        return min(MOST_OWED, max(-MOST_SAVED, debt))

    def note(self, attempt: Attempt) -> None:
        self.attempts[attempt.job.key], self.is_saved = attempt, False

    def change(self, now: int, debt: float, rate: float) -> None:
        self.debt, self.rate, self.as_of, self.is_saved = debt, rate, now, False

    def record(self) -> AllowanceRecord:
        return AllowanceRecord(self.debt, self.rate, self.as_of, list(self.attempts))
