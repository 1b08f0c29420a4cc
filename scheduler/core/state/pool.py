"""A set of instances, and all who share them."""

from collections import defaultdict
from itertools import chain

from ...model import HOUR_MS, Backoff
from ...model.quantities import parse_duration, parse_size
from ...model.resources import NOTHING, Resources
from ...model.settings import PoolSettings, Rates
from ...model.states import STATES
from ..shares import Account, Project, ShareTree
from .entities import Attempt, Booking, Instance
from .fleet import Fleet
from .ready import ReadyQueue
from .reservations import Reservation
from .supply import Supply


class Pool:
    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name, self.now = name, 0
        self.fleet, self.supply, self.shares = Fleet(), Supply(), ShareTree()
        self.ready = ReadyQueue(self.shares)
        # Without those for preemption, which no limit counts. The fleet has all.
        self.reservations: dict[Account, Reservation] = {}
        # Accounts whose first job had been first for too long at the last review, oldest first.
        self.overdue: list[Account] = []
        self.preemptible: dict[int, Attempt] = {}
        # Unfinished jobs by state; finished ones are counted from when this was loaded.
        self.counts = [0] * len(STATES)
        # Accounts whose share has fallen since they were ranked; whose history is not yet stored.
        self.to_rerank: dict[Account, None] = {}
        self.unsaved: dict[Account, None] = {}
        self.next_preemption = 0
        # Only the simulator turns this off, for first come, first served.
        self.backfills = True
        self.configure(settings)

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        self.is_scheduled = not (settings.private or settings.drained)
        self.disk = parse_size(settings.disk) if settings.disk else 0
        self.has_rates = settings.rates != Rates()
        # What each project's running attempts hold, and the sum of that times when each started.
        self._meters: defaultdict[Project, tuple[Resources, Resources]]
        self._meters = defaultdict(lambda: (Resources(), Resources()))
        for instance in self.fleet.instances.values() if self.has_rates else ():
            for attempt in instance.attempts.values():
                self._meter(attempt, 1)
        self.supply.configure(settings)
        self.shares.set_half_life(half_life := parse_duration(settings.half_life, allow_zero=True))
        self.starvation_age = parse_duration(settings.starvation_age)
        self.patience = Backoff(parse_duration(settings.reservation_timeout))
        # How stale the order may grow, as history fades and jobs age.
        self.review_period = max(100, min(half_life // 1000 or 2**62, self.starvation_age // 100))
        self.next_review = 0

    def set_time(self, now: int) -> None:
        self.now = self.fleet.now = self.shares.now = now

    def join(self, instance: Instance) -> None:
        self.fleet.instances[instance.name] = instance
        self._resize(instance, 1)

    def leave(self, instance: Instance) -> None:
        del self.fleet.instances[instance.name]
        self._resize(instance, -1)

    def _resize(self, instance: Instance, sign: int) -> None:
        self.fleet.total.add(instance.capacity, sign)
        self.shares.resize(self.fleet.total)
        self.fleet.reshaped = True
        self.fleet.changed(instance)

    def could_start_next(self, account: Account) -> bool:
        """Whether an instance could run any of the jobs that no cap holds back."""
        backlog = self.ready.backlogs[account]
        return any(self.fleet.could_run(q.floor) for q in chain(backlog.runnable, backlog.blocked))

    def reserve(self, reservation: Reservation) -> None:
        if not reservation.for_preemption:
            self.reservations[reservation.line.account] = reservation
        self.fleet.reserve(reservation)

    def release(self, reservation: Reservation) -> None:
        if not reservation.for_preemption:
            del self.reservations[reservation.line.account]
        del self.fleet.reserved[reservation.instance]
        self.fleet.changed(reservation.instance)

    def occupy(self, attempt: Attempt) -> None:
        key, line, instance = attempt.job.key, attempt.line, attempt.instance
        instance.attempts[key] = line.batch.running[key] = attempt
        self._charge(attempt, 1)
        if line.traits.preemptible:
            self.preemptible[key] = attempt
        self.fleet.filled(instance)
        self.shares.note_served(line.account)
        self.ready.rerank(line.account)

    def vacate(self, attempt: Attempt) -> None:
        key, line, instance = attempt.job.key, attempt.line, attempt.instance
        del instance.attempts[key], line.batch.running[key]
        self._charge(attempt, -1)
        if line.traits.preemptible:
            del self.preemptible[key]
        instance.needed_at = self.now
        self.fleet.changed(instance)
        self.to_rerank[line.account] = None

    def _charge(self, attempt: Attempt, sign: int) -> None:
        account, cpu = attempt.line.account, sign * attempt.line.traits.cpu
        account.user.cpu += cpu
        account.project.cpu += cpu
        attempt.instance.free.add(attempt.resources, -sign)
        self.shares.charge(account, attempt.resources, sign)
        self.unsaved[account] = None
        if self.has_rates:
            self._meter(attempt, sign)

    def _meter(self, attempt: Attempt, sign: int) -> None:
        held, began = self._meters[attempt.line.account.project]
        held.add(attempt.resources, sign)
        began.add(attempt.resources, sign * attempt.started_at)

    def running_cost(self, project: Project, now: int) -> float:
        """Of its running attempts so far, without a look at any of them."""
        held, began = self._meters.get(project, (NOTHING, NOTHING))
        used = NOTHING.plus(held, now).left_after(began)
        return self.settings.rates.for_an_hour(used) / HOUR_MS

    def book(self, booking: Booking) -> None:
        """Its cores count against caps from now on."""
        job, line, instance = booking
        instance.booking = line.batch.creating[job.key] = booking
        self.shares.note_served(line.account)
        for principal in (line.account.user, line.account.project):
            principal.cpu += line.traits.cpu

    def unbook(self, booking: Booking) -> None:
        job, line, instance = booking
        instance.booking = None
        del line.batch.creating[job.key]
        for principal in (line.account.user, line.account.project):
            principal.cpu -= line.traits.cpu
