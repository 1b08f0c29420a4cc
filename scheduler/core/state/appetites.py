"""How much memory to book for a job that states none: what like jobs have used, with a margin.
jobs/memory.py acts on it."""

from collections.abc import Iterator
from heapq import nlargest

from msgspec.structs import replace

from ...model.messages import SMALL_PEAK
from ...model.quantities import MAX_SIZE
from ...model.resources import MEMORY
from .entities import Appetite, Line, Run
from .fit import could_run
from .pool import Pool

KINDS_KEPT, RUNS_KEPT = 64, 16
# A booking has this many binary digits, so that it seldom changes.
DIGITS = 6
FAR_LARGER = 1.5

Stored = dict[str, list[Run]]


def with_margin(peak: int) -> int:
    if peak <= SMALL_PEAK:
        return 0
    padded = peak + peak // 20
    step = 1 << padded.bit_length() - DIGITS
    return (padded // step + 1) * step


def upper_quartile(values: list[int]) -> int:
    return nlargest(len(values) // 4 + 1, values)[-1]


def booking_for(appetite: Appetite) -> int:
    """Jobs that share a machine even each other out, so the few largest are left out, unless the
    latest is far larger: their size may have changed. A kind with no past books a little, so that
    it does not start where all memory is spoken for."""
    if not (peaks := [run.peak for run in appetite.runs]):
        return with_margin(appetite.rising) or SMALL_PEAK
    usual, latest = upper_quartile(peaks), max(appetite.rising, peaks[0])
    return with_margin(latest if latest > FAR_LARGER * usual else usual)


def has_been_large(appetite: Appetite) -> bool:
    return appetite.rising > SMALL_PEAK or any(run.peak > SMALL_PEAK for run in appetite.runs)


def most_for(line: Line, pool: Pool) -> int:
    """A booking must never keep a job from running, as one past every instance or a cap would."""
    assert line.unbooked
    nodes, key = line.traits.nodes, (line.floor.constraints, *line.unbooked.items())
    if key not in pool.most_memory:
        pool.most_memory[key] = min(nlargest(nodes, _capacities(line, pool)), default=MAX_SIZE)
    caps = (cap.caps[MEMORY] // nodes for cap in line.account.capped if MEMORY in cap.caps)
    return min([pool.most_memory[key], *caps])


def _capacities(line: Line, pool: Pool) -> Iterator[int]:
    brief = replace(line.floor, resources=line.unbooked, timeout=1)
    for instance in pool.fleet.instances.values():
        if instance.is_in_service and could_run(brief, instance, pool.now):
            yield instance.capacity[MEMORY]
    new = pool.supply.next_instance(pool.now)
    if new and new.capacity[MEMORY] < MAX_SIZE and could_run(brief, new, pool.now):
        yield from [new.capacity[MEMORY]] * line.traits.nodes


class Appetites:
    """Every user's appetites. The bookings of the `large` ones may have to be cut to what an
    instance has."""

    def __init__(self) -> None:
        self._by_user: dict[str, dict[str, Appetite]] = {}
        self.large: dict[Appetite, None] = {}
        self.next_review = 0

    def join(self, line: Line) -> Appetite:
        known = self._by_user.setdefault(line.batch.user.name, {})
        kind = f"{line.traits.cpu} {line.traits.kind}"
        appetite = known[kind] = known.pop(kind) if kind in known else Appetite()
        appetite.lines[line] = None
        if len(known) > KINDS_KEPT:  # Its lines go on with it, but later ones begin anew.
            del known[next(iter(known))]
        return appetite

    def stored(self, user: str) -> Stored:
        return {kind: each.runs for kind, each in self._by_user.get(user, {}).items() if each.runs}

    def restore(self, user: str, stored: Stored) -> None:
        self._by_user[user] = {kind: Appetite(runs) for kind, runs in stored.items()}
        for appetite in self._by_user[user].values():
            appetite.booking = booking_for(appetite)

    def forget(self, user: str) -> None:
        self._by_user.pop(user, None)
