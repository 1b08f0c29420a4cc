"""How much of a pool a user or a project holds and has recently held, and the order that gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .entities import Line, Project, User
from .ranking import Ranking

if TYPE_CHECKING:
    from .demand import Queue
    from .pool import Pool


@dataclass(slots=True, eq=False)
class Standing:
    """`recent_*` is the amount held, averaged over the past with weights that halve every
    half-life, as of `settled_at`. Holding 4 cores for ever makes it 4 cores."""

    owner: User | Project
    pool: Pool
    cpu: int = 0
    memory: int = 0
    gpus: int = 0
    recent_cpu: float = 0
    recent_memory: float = 0
    recent_gpus: float = 0
    settled_at: int = 0
    last_served: int = 0
    share: float = 0

    def settle(self, now: int) -> None:
        """Bring the history up to `now`. Call it before what is held changes."""
        half_life, elapsed = self.pool.half_life, now - self.settled_at
        self.settled_at = now
        if not half_life:
            self.recent_cpu = self.recent_memory = self.recent_gpus = 0
        elif elapsed > 0:
            faded = 1 - 0.5 ** (elapsed / half_life)
            self.recent_cpu += (self.cpu - self.recent_cpu) * faded
            self.recent_memory += (self.memory - self.recent_memory) * faded
            self.recent_gpus += (self.gpus - self.recent_gpus) * faded

    def recent_cpu_at(self, now: int) -> float:
        half_life, elapsed = self.pool.half_life, max(0, now - self.settled_at)
        return half_life and self.cpu + (self.recent_cpu - self.cpu) * 0.5 ** (elapsed / half_life)

    def share_of(self, cpu: float, memory: float, gpus: float) -> float:
        """The largest fraction of any of the pool's resources, over the weight."""
        per_cpu, per_byte, per_gpu = self.pool.fleet.fractions
        if memory or gpus:
            return (
                max(cpu * per_cpu, memory * per_byte, gpus * per_gpu) / self.owner.settings.weight
            )
        return cpu * per_cpu / self.owner.settings.weight

    def measure(self) -> None:
        self.share = self.share_of(
            self.cpu + self.recent_cpu,
            self.memory + self.recent_memory,
            self.gpus + self.recent_gpus,
        )


@dataclass(slots=True, eq=False, kw_only=True)
class Account(Standing):
    """One user's standing in one project and pool. `team` is the project's, unless it is `default`.

    Each of its queues is in one place: `queues` if it may be tried, `blocked` if it fits nowhere
    for now, and `barred` if a cap or the pool's instances rule it out.
    """

    owner: User
    project: Project
    team: Standing | None
    lines: dict[int, Line] = field(default_factory=dict)
    queues: Ranking[Queue] = field(default_factory=Ranking)
    blocked: Ranking[Queue] = field(default_factory=Ranking)
    barred: dict[Queue, None] = field(default_factory=dict)
    # Since when its first job has been first, and the reservations that have stalled meanwhile.
    waiting_since: int = 0
    stalls: int = 0
    avoid_until: dict[str, int] = field(default_factory=dict)
    saved_at: int = 0

    def cap_against(self, cpu: int) -> User | Project | None:
        """Whose `max_cores` a job of this size would pass."""
        if self.owner.cpu + cpu > self.owner.max_cpu:
            return self.owner
        return self.project if self.project.cpu + cpu > self.project.max_cpu else None

    def rivals(self, other: Account) -> tuple[Standing, Standing]:
        """What is compared: two users within a project, and otherwise their projects."""
        if self.team is other.team:
            return self, other
        return self.team or self, other.team or other

    def precedes(self, other: Account) -> bool:
        ours, theirs = self.rivals(other)
        return (ours.share, ours.last_served) < (theirs.share, theirs.last_served)


class Order:
    """Accounts, the most deserving first: the lowest project, and its lowest user. Users of
    `default` stand beside whole projects. A tie goes to whoever was served longest ago."""

    def __init__(self) -> None:
        self.top: Ranking[Standing] = Ranking()
        self._members: dict[Standing, Ranking[Account]] = {}

    def __iter__(self) -> Iterator[Account]:
        for standing in self.top:
            yield from (standing,) if isinstance(standing, Account) else self._members[standing]

    def unordered(self) -> Iterator[Account]:
        for standing in self.top.unordered():
            if isinstance(standing, Account):
                yield standing
            else:
                yield from self._members[standing].unordered()

    def __contains__(self, account: Account) -> bool:
        return account in (self._members.get(account.team, ()) if account.team else self.top)

    def lowest(self) -> Account | None:
        standing = self.top.lowest()
        if standing is None or isinstance(standing, Account):
            return standing
        return self._members[standing].lowest()

    def put(self, account: Account) -> None:
        if (team := account.team) is None:
            self.top.put(account, account.share, account.last_served)
            return
        if team not in self._members:
            self._members[team] = Ranking()
        self._members[team].put(account, account.share, account.last_served)
        self.move(team)

    def move(self, team: Standing) -> None:
        if team in self._members:
            self.top.put(team, team.share, team.last_served)

    def discard(self, account: Account) -> None:
        if (team := account.team) is None:
            self.top.discard(account)
        elif members := self._members.get(team):
            members.discard(account)
            if not members:
                del self._members[team]
                self.top.discard(team)
