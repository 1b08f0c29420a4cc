"""What an operator keeps for some people, or for nobody. `fit` says whom that keeps out, and
core/reserving.py which instances it comes to."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...model.policy import FOR_GOOD, ReservationSettings
from ...model.resources import CPU, GPUS, NOTHING, Resources
from ..shares import Account, Project, User


@dataclass(slots=True, eq=False)
class Reservation:
    """Its *owners* are those for whom it is kept, and a *guest* is anyone else's preemptible job.

    `chosen` is where a reservation of an amount has that, by the names of instances, and `lacking`
    is the rest. `accounts` are the owners that have had jobs, each with what it holds within it.
    While it `is_clearing`, guests are being stopped, and no more come.
    """

    name: str
    settings: ReservationSettings
    span: range
    chosen: dict[str, Resources] = field(default_factory=dict)
    lacking: Resources = field(default_factory=Resources)
    allotments: dict[str, "Allotment"] = field(default_factory=dict)
    accounts: defaultdict[Account, Resources] = field(
        default_factory=lambda: defaultdict(Resources)
    )
    is_clearing: bool = False
    # The allotments that are `kept_for` a job.
    awaited: list["Allotment"] = field(default_factory=list)

    def is_for(self, user: User, project: Project) -> bool:
        """Unlike other grants, this gives an admin nothing that it does not name."""
        projects = self.settings.projects
        return user.name in self.settings.users or any(p.name in projects for p in project.lineage)


@dataclass(slots=True, eq=False)
class Allotment:
    """What a reservation keeps of one instance: an `amount`, or with None all of it. `used` is what
    its owners' attempts hold within it. While it is `kept_for` an owner's job of some size, the
    owners' smaller jobs stay out."""

    reservation: Reservation
    amount: Resources | None
    used: Resources = field(default_factory=Resources)
    kept_for: Resources | None = None

    def is_closed_to(self, size: Resources) -> bool:
        return bool(self.kept_for and size.lacks(self.kept_for))

    def has_room(self, wanted: Resources, used: Resources = NOTHING) -> bool:
        """Only cores and GPUs bound its owners; and cores not for a job with GPUs, if the operator
        has named only those."""
        if (amount := self.amount) is None:
            return True
        if wanted[GPUS] and used[GPUS] + wanted[GPUS] > amount[GPUS]:
            return False
        is_unbounded = wanted[GPUS] and not self.reservation.settings.cores
        return bool(is_unbounded) or used[CPU] + wanted[CPU] <= amount[CPU]


@dataclass(slots=True)
class Calendar:
    """A pool's reservations that are not over, by their start. The rest are indexes of those, which
    hold until `next_change`."""

    reservations: dict[str, Reservation] = field(default_factory=dict)
    next_change: int = FOR_GOOD
    # `active` reservations have owners and have begun, `of_amounts` keep cores or GPUs, and
    # `windows` keep the whole pool.
    active: list[Reservation] = field(default_factory=list)
    of_amounts: list[Reservation] = field(default_factory=list)
    windows: list[Reservation] = field(default_factory=list)
    # The reservations that name an instance, by that name.
    named: dict[str, list[Reservation]] = field(default_factory=dict)
    next_choice: int = 0
    _owned: dict[Account, frozenset[str]] = field(default_factory=dict)

    def index(self, now: int) -> None:
        ahead = [each for each in self.reservations.values() if each.span.stop > now]
        ahead.sort(key=lambda each: (each.span.start, each.name))
        self.reservations = {each.name: each for each in ahead}
        times = (time for each in ahead for time in (each.span.start, each.span.stop))
        self.next_change = min((time for time in times if time > now), default=FOR_GOOD)
        self.active = [r for r in ahead if now in r.span and not r.settings.is_for_nobody]
        self.of_amounts = [each for each in ahead if each.settings.amount]
        self.windows = [each for each in ahead if each.settings.is_whole_pool]
        self.named, self._owned, self.next_choice = {}, {}, 0
        for each in ahead:
            for name in each.settings.instances:
                self.named.setdefault(name, []).append(each)
            for account in [a for a, held in each.accounts.items() if not any(held.values())]:
                del each.accounts[account]

    def owned_by(self, account: Account) -> frozenset[str]:
        """The names of the reservations that are kept for an account."""
        if account not in self._owned:
            theirs = [
                r for r in self.reservations.values() if r.is_for(account.user, account.project)
            ]
            for each in theirs:
                each.accounts.setdefault(account, Resources())
            self._owned[account] = frozenset(each.name for each in theirs)
        return self._owned[account]

    def allot(self, name: str, aliases: list[str]) -> tuple[Allotment, ...]:
        """The allotments of the instance of this name, in the order in which they start."""
        whole = (each for alias in aliases for each in self.named.get(alias, ()))
        amounts: dict[Reservation, Resources | None] = dict.fromkeys((*self.windows, *whole))
        amounts |= {each: each.chosen[name] for each in self.of_amounts if name in each.chosen}
        for each, amount in amounts.items():
            each.allotments[name] = Allotment(each, amount)
        in_order = sorted(amounts, key=lambda each: each.span.start)
        return tuple(each.allotments[name] for each in in_order)
