"""Times at which a pool is to be empty."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from .clock import checked_ms, to_ms
from .errors import invalid

MOST_WINDOWS = 64

Moment = Annotated[datetime, Meta(tz=True)]


class Window(Struct, forbid_unknown_fields=True):
    start: Moment = field(name="from")
    until: Moment
    reason: Annotated[str, Meta(max_length=1000)] | None = None

    def __post_init__(self) -> None:
        if self.until <= self.start:
            raise invalid("until", "must be later than from")
        checked_ms("from", self.start)
        checked_ms("until", self.until)

    @property
    def span(self) -> range:
        return range(to_ms(self.start), to_ms(self.until))

    def overlaps(self, other: "Window") -> bool:
        return self.start < other.until and other.start < self.until


def upcoming(windows: Iterable[Window], now: int) -> list[Window]:
    """Those that have not ended, the earliest first."""
    return sorted((w for w in windows if w.span.stop > now), key=lambda w: w.start)
