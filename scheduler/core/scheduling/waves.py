"""The sums behind an estimate: jobs start in waves, on each core as it comes free."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

from ...model.resources import Resources

MOMENTS = 24

Releases = list[tuple[int, Resources]]
"""From each time on, this much more is free. In order."""


@dataclass(slots=True)
class Work:
    """`amount` is what some jobs ask for in all, and `area` weights each by its length."""

    amount: Resources = field(default_factory=Resources)
    area: Resources = field(default_factory=Resources)

    def add(self, other: "Work", part: float = 1) -> None:
        for ours, theirs in ((self.amount, other.amount), (self.area, other.area)):
            for name, amount in theirs.items():
                ours[name] += round(amount * part)

    def add_jobs(self, resources: Resources, length: int, count: int) -> None:
        self.amount.add(resources, count)
        self.area.add(resources, count * length)


class Limit(NamedTuple):
    """Something of which a job wants a part, and the jobs `ahead` have theirs first."""

    ahead: Work
    wanted: Resources
    releases: Releases


def all_at(time: int, limit: Limit) -> Limit:
    """The same, if all of it comes free at once."""
    everything = reduce(Resources.plus, (room for _, room in limit.releases))
    return limit._replace(releases=[(time, everything)])


def condense(ends: Iterable[tuple[int, Resources]], scale: float) -> Releases:
    """Merge the ends of attempts into at most `MOMENTS` releases. `scale` makes up for sampling."""
    ordered, releases = sorted(ends, key=itemgetter(0)), []
    step = 1 + len(ordered) // MOMENTS
    for some in (ordered[first : first + step] for first in range(0, len(ordered), step)):
        room = Resources()
        for _, resources in some:
            room.add(resources)
        room = Resources({name: round(amount * scale) for name, amount in room.items()})
        releases.append((some[len(some) // 2][0], room))
    return releases


def start_after(ahead: Work, wanted: Resources, releases: Releases) -> int:
    """When the jobs ahead have started, and there is room for one more."""
    starts = [releases[0][0]]
    for name, need in wanted.items():
        length = max(1, ahead.area[name] // (ahead.amount[name] or 1))
        freed = [(at, room[name]) for at, room in releases]
        starts.append(_time_for(freed, need, ahead.amount[name], length))
    return max(starts)


def _time_for(freed: list[tuple[int, int]], need: int, ahead: int, length: int) -> int:
    def is_late_enough(time: int) -> bool:
        by_then = [(at, amount) for at, amount in freed if at <= time]
        started = sum([amount * (1 + (time - at) // length) for at, amount in by_then])
        return started >= ahead + need and sum([amount for _, amount in by_then]) >= need

    if is_late_enough(low := freed[0][0]):
        return low
    high = freed[-1][0] + length * ((ahead + need) // (sum(amount for _, amount in freed) or 1))
    while high - low > max(100, (high - freed[0][0]) // 500):
        middle = (low + high) // 2
        low, high = (low, middle) if is_late_enough(middle) else (middle, high)
    return high
