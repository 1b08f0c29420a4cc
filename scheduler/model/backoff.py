"""The delay before another try."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    longest: float = 2**62
    factor: float = 2

    def delay(self, earlier_delays: int) -> float:
        return min(self.first * self.factor ** min(earlier_delays, 62), self.longest)
