"""A set of instances, and the accounts that share them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..model.quantities import parse_duration
from ..model.settings import PoolSettings, Rates
from ..model.states import STATE_NAMES
from .demand import Demand
from .entities import Attempt, Booking, Project, User
from .fleet import Fleet
from .standing import Account, Standing
from .supply import Supply

if TYPE_CHECKING:
    from .reservations import Reservation


class Pool:
    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name = name
        self.fleet = Fleet()
        self.supply = Supply()
        self.demand = Demand()
        self.accounts: dict[tuple[str, str], Account] = {}
        self.teams: dict[str, Standing] = {}
        self.reservations: dict[Account, Reservation] = {}
        # Accounts whose first job had been first for too long at the last review, oldest first.
        self.overdue: list[Account] = []
        self.preemptible: dict[int, Attempt] = {}
        # Unfinished jobs by state; finished ones are counted from when this was loaded.
        self.counts = [0] * len(STATE_NAMES)
        self.placements = 0
        # Accounts whose share has fallen since they were ranked; whose history is not yet stored.
        self.relieved: dict[Account, None] = {}
        self.unsaved: dict[Account, None] = {}
        self.next_preemption = 0
        # Only the simulator turns this off, for first come, first served.
        self.backfills = True
        self.configure(settings)

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        self.has_rates = settings.rates != Rates()
        self.supply.configure(settings)
        self.half_life = parse_duration(settings.half_life, allow_zero=True)
        self.starvation_age = parse_duration(settings.starvation_age)
        self.reservation_timeout = parse_duration(settings.reservation_timeout)
        # How stale the order may grow, as history fades and jobs age.
        self.review_period = max(
            100, min(self.half_life // 1000 or 2**62, self.starvation_age // 100)
        )
        self.next_review = 0

    @property
    def takes_placements(self) -> bool:
        return not (self.settings.private or self.settings.drained)

    def account_of(self, user: User, project: Project) -> Account:
        key = (project.name, user.name)
        if key not in self.accounts:
            # Those never served come before the rest, in the order of their arrival.
            arrival, team = len(self.accounts) - 2**29, None
            if project.name != "default":
                team = self.teams.setdefault(
                    project.name, Standing(project, self, last_served=arrival)
                )
            self.accounts[key] = Account(
                owner=user, pool=self, project=project, team=team, last_served=arrival
            )
        return self.accounts[key]

    def settle(self, account: Account) -> None:
        now = self.demand.now
        if account.settled_at != now:
            account.settle(now)
            if account.team:
                account.team.settle(now)

    def occupy(self, attempt: Attempt) -> None:
        job, line, instance = attempt.job, attempt.line, attempt.instance
        account = line.account
        instance.attempts[job.key] = line.batch.running[job.key] = attempt
        self._charge(attempt, 1)
        account.last_served = self.placements = self.placements + 1
        if account.team:
            account.team.last_served = self.placements
        if line.traits.preemptible:
            self.preemptible[job.key] = attempt
        self.fleet.filled(instance)
        self.demand.rerank(account)

    def vacate(self, attempt: Attempt) -> None:
        job, line, instance = attempt.job, attempt.line, attempt.instance
        del instance.attempts[job.key], line.batch.running[job.key]
        self._charge(attempt, -1)
        if line.traits.preemptible:
            del self.preemptible[job.key]
        instance.needed_at = self.demand.now
        self.fleet.changed(instance)
        self.relieved[line.account] = None

    def book(self, booking: Booking) -> None:
        """Its cores count against caps from now on."""
        booking.instance.booking = booking.line.batch.creating[booking.job.key] = booking
        account = booking.line.account
        account.last_served = self.placements = self.placements + 1
        for holder in (account.owner, account.project):
            holder.cpu += booking.line.traits.cpu

    def unbook(self, booking: Booking) -> None:
        booking.instance.booking = None
        del booking.line.batch.creating[booking.job.key]
        for holder in (booking.line.account.owner, booking.line.account.project):
            holder.cpu -= booking.line.traits.cpu

    def _charge(self, attempt: Attempt, sign: int) -> None:
        line, instance = attempt.line, attempt.instance
        account, traits = line.account, line.traits
        if account.settled_at != self.demand.now:
            self.settle(account)
        self.unsaved[account] = None
        cpu = sign * traits.cpu
        instance.free_cpu -= cpu
        account.cpu += cpu
        account.owner.cpu += cpu
        account.project.cpu += cpu
        if attempt.job.memory or traits.gpus or account.team:
            memory, gpus = sign * attempt.job.memory, sign * traits.gpus
            instance.free_memory -= memory
            instance.free_gpus -= gpus
            account.memory += memory
            account.gpus += gpus
            if team := account.team:
                team.cpu += cpu
                team.memory += memory
                team.gpus += gpus
