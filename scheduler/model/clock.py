"""Times and delays. Times are whole milliseconds since the epoch inside, and RFC 3339 outside."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from .errors import invalid

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=256)  # All that one turn touches has the same time.
def format_time(ms: int | None) -> str | None:
    if ms is None:
        return None
    return f"{_format_second(ms // 1000)}.{ms % 1000:03}Z"


@lru_cache(maxsize=1024)
def _format_second(second: int) -> str:
    """The jobs of a long list share most of their seconds."""
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


def format_minute(ms: int) -> str:
    """For a sentence."""
    return f"{_format_second(ms // 1000)[:16].replace('T', ' ')} UTC"


def to_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def checked_ms(field: str, moment: datetime) -> int:
    if not 1970 <= moment.year < 9000:
        raise invalid(field, "must be in the years from 1970 to 8999")
    return to_ms(moment)


def month_of(ms: int) -> range:
    """The calendar month, in UTC."""
    first = datetime.fromtimestamp(ms // DAY_MS * 86_400, UTC).replace(day=1)
    return range(to_ms(first), to_ms((first + timedelta(31)).replace(day=1)))


class Backoff(NamedTuple):
    first: float
    longest: float = 2**62
    factor: float = 2

    def delay(self, earlier_delays: int) -> float:
        return min(self.first * self.factor ** min(earlier_delays, 62), self.longest)
