"""A set of instances and all who share them: with what their attempts have cost so far, and how
much of the pool may go by age. scheduling/starvation.py has the policy for that."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from ...model import HOUR_MS
from ...model.clock import month_of
from ...model.quantities import parse_duration, parse_size
from ...model.records import AllowanceRecord
from ...model.resources import CPU, GPUS, MEMORY, Resources
from ...model.settings import PoolSettings, Rates
from ...model.states import STATES
from ..shares import Account, Project, ShareNode, ShareTree
from .entities import Attempt, Booking, Instance
from .fit import could_run, own_allotment
from .fleet import Earmark, Fleet
from .ready import ReadyQueue
from .requirements import Requirements
from .reservations import Calendar
from .supply import Supply

# Costs are counted in whole parts, so that what is added can be taken away again exactly.
PARTS = 10**12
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


class Meters:
    """A project whose budget is by the month counts only the time since `month_began`."""

    def __init__(self, month_began: int) -> None:
        self._month_began = month_began
        # Over the attempts in and beneath each project, the sums of `rate` and of `rate * since`.
        # The sum of `rate * (now - since)` follows from those.
        self._sums: dict[Project, tuple[int, int]] = {}

    def add(self, attempt: Attempt, hourly_cost: float, sign: int) -> None:
        rate = sign * round(hourly_cost * PARTS)
        for project in attempt.line.account.project.lineage:
            rates, weighted_starts = self._sums.get(project, (0, 0))
            since = max(attempt.started_at, self._month_began if project.is_monthly else 0)
            self._sums[project] = rates + rate, weighted_starts + rate * since

    def cost(self, project: Project, now: int) -> float:
        rates, weighted_starts = self._sums.get(project, (0, 0))
        return (rates * now - weighted_starts) / (PARTS * HOUR_MS)


class Pool:
    def __init__(self, name: str, settings: PoolSettings, now: int) -> None:
        self.name = name
        self.fleet, self.supply, self.shares = Fleet(), Supply(), ShareTree()
        self.now = self.fleet.now = self.shares.now = now
        self.ready = ReadyQueue(self.shares)
        self.calendar = Calendar()
        # These are only the earmarks that count towards `max_reserved`. The fleet has all.
        self.earmarks: dict[Account, Earmark] = {}
        self.n_earmarked = 0
        self.limits = self.shares.limits
        # What scheduling/starvation.py found at its last review.
        self.old: list[Account] = []
        self.overdue: list[Account] = []
        self.is_crowded = False
        self.handicapped: list[ShareNode] = []
        self.allowance = Allowance()
        self.preemptible: dict[int, Attempt] = {}
        # Unfinished jobs by state; finished ones are counted from when this was loaded.
        self.counts = [0] * len(STATES)
        # The accounts whose share has fallen since they were ranked, and those with unsaved
        # history.
        self.to_rerank: dict[Account, None] = {}
        self.unsaved: dict[Account, None] = {}
        self.next_preemption = 0
        # What appetites.py has found of the instances, by what jobs need of them.
        self.most_memory: dict[Hashable, int] = {}
        # Only the simulator turns this off, for first come, first served.
        self.backfills = True
        self.configure(settings)

    def configure(self, settings: PoolSettings) -> None:
        self.settings, self.most_memory = settings, {}
        self.disk = parse_size(settings.disk) if settings.disk else 0
        self.has_rates = settings.rates != Rates()
        self.reset_meters()
        if settings.resources != self.limits.caps:
            self._take_limits()
        self.supply.configure(settings)
        self.shares.set_half_life(half_life := parse_duration(settings.half_life, allow_zero=True))
        self.starvation_age = parse_duration(settings.starvation_age)
        self.ready.handicap_lasts = 2 * self.starvation_age
        self.patience = parse_duration(settings.reservation_timeout)
        # How stale the order may grow, as history fades and jobs age.
        self.review_period = max(100, min(half_life // 1000 or 2**62, self.starvation_age // 100))
        self.next_review = 0

    def _take_limits(self) -> None:
        self.limits.caps, self.limits.held = self.settings.resources, Resources()
        self.ready.lift_cap(self.limits)
        for account, held in self.holdings():
            self.limits.held.add(held)
            account.find_caps()
        self.fleet.total = Resources(self.limits.caps)
        for instance in list(self.fleet.instances.values()):
            self.join(instance)

    def set_time(self, now: int) -> None:
        self.now = self.fleet.now = self.shares.now = now

    @property
    def is_in_maintenance(self) -> bool:
        for window in self.calendar.windows:
            if self.now in window.span and window.settings.is_window:
                return True
        return False

    def attempts(self) -> Iterator[Attempt]:
        return (a for instance in self.fleet.instances.values() for a in instance.attempts.values())

    def reset_meters(self) -> None:
        """Call after a change of rates, of month, or of a project's parent or period."""
        self.meters = Meters(month_of(self.now).start)
        for attempt in self.attempts():
            if hourly := self.hourly_cost(attempt):
                self.meters.add(attempt, hourly, 1)

    def hourly_cost(self, part: Attempt) -> float:
        """Without rates, an attempt pays for the largest fraction that it takes of its instance.
        Memory that it did not ask for is free."""
        asked = part.line.unbooked or part.resources
        if self.has_rates:
            return self.settings.rates.for_an_hour(asked)
        if not ((origin := part.instance.origin) and origin.price):
            return 0
        whole = part.instance.offer.resources()
        shares = (asked[name] / whole[name] for name in (CPU, MEMORY, GPUS) if whole[name])
        return origin.price * (1 if origin.job else max(shares))

    def join(self, instance: Instance) -> None:
        """Add an instance to the fleet. To change its capacity, `leave` and then join again."""
        instance.pooled = self.limits.caps
        instance.recount()
        self.fleet.instances[instance.name] = instance
        self._resize(instance, 1)
        if self.calendar.reservations:
            self.allot(instance)

    def leave(self, instance: Instance) -> None:
        del self.fleet.instances[instance.name]
        self._resize(instance, -1)
        for each in instance.allotments:
            each.reservation.allotments.pop(instance.name, None)

    def allot(self, instance: Instance) -> None:
        """Take in what reservations keep of an instance, and count its attempts again."""
        for each in instance.allotments:
            each.reservation.allotments.pop(instance.name, None)
        instance.allotments = self.calendar.allot(instance.name, instance.aliases)
        for part in instance.attempts.values():
            must = part.line.floor.constraints
            if part.allotment or must.owned:
                self._charge(part, -1)
                part.allotment = own_allotment(must, part.resources, instance, self.now)
                self._charge(part, 1)
                self.to_rerank[part.line.account] = None
        self.fleet.changed(instance)

    def _resize(self, instance: Instance, sign: int) -> None:
        self.most_memory.clear()
        self.calendar.next_choice = 0
        self.fleet.total.add(instance.capacity, sign)
        self.fleet.total.update(self.limits.caps)
        self.shares.resize(self.fleet.total)
        self.fleet.reshaped = True
        self.fleet.changed(instance)

    def could_start_next(self, account: Account) -> bool:
        """Whether an instance could run any of the jobs that no cap holds back."""
        backlog = self.ready.backlogs[account]
        queues = chain(backlog.runnable, backlog.blocked)
        return any(not q.first.is_at_max_running and self.fleet.could_run(q.floor) for q in queues)

    def could_grow_for(self, gang: Requirements) -> bool:
        """Whether its own instances, with those that were started by hand, could be enough."""
        by_hand = (
            i for i in self.fleet.instances.values() if not (i.origin or self.settings.private)
        )
        able = sum(could_run(gang, instance, self.now) for instance in by_hand)
        return able + self.settings.max_instances >= gang.constraints.nodes

    def earmark(self, earmark: Earmark) -> None:
        if earmark.is_counted:
            self.earmarks[earmark.line.account] = earmark
            self.n_earmarked += len(earmark.instances)
        self.fleet.earmark(earmark)

    def release(self, earmark: Earmark) -> None:
        if earmark.is_counted:
            del self.earmarks[earmark.line.account]
            self.n_earmarked -= len(earmark.instances)
        for instance in earmark.instances:
            del self.fleet.earmarked[instance]
            self.fleet.changed(instance)

    def occupy(self, attempt: Attempt) -> None:
        key, line = attempt.job.key, attempt.line
        line.batch.running[key] = attempt
        if line.traits.preemptible:
            self.preemptible[key] = attempt
        for part in attempt.parts:
            instance = part.instance
            if line.traits.gpus and part.device is None:
                part.device = instance.free.device_for(part.resources)
            if instance.allotments and (must := line.floor.constraints).owned:
                part.allotment = own_allotment(must, part.resources, instance, self.now)
            instance.attempts[key] = part
            self._charge(part, 1)
            self.fleet.filled(instance)
        self.shares.note_served(line.account)
        self.ready.rerank(line.account.path)

    def vacate(self, part: Attempt) -> None:
        """The members of a gang go one by one."""
        key, line, instance, gang = part.job.key, part.line, part.instance, part.gang
        del instance.attempts[key]
        self._charge(part, -1)
        if gang:
            del gang.members[part.node]
        if not (gang and gang.members):
            del line.batch.running[key]
            if line.traits.preemptible:
                del self.preemptible[key]
        instance.needed_at = self.now
        self.fleet.changed(instance)
        self.to_rerank[line.account] = None

    def replace(self, ended: Attempt, attempt: Attempt) -> None:
        """Put an attempt in the room of an ended one, which has the same line, size and
        instance."""
        instance, running = ended.instance, ended.line.batch.running
        del instance.attempts[ended.job.key], running[ended.job.key]
        instance.attempts[attempt.job.key] = running[attempt.job.key] = attempt
        attempt.allotment = ended.allotment
        if self.has_rates or instance.origin:
            self.meters.add(ended, hourly := self.hourly_cost(ended), -1)
            self.meters.add(attempt, hourly, 1)

    def rebook(self, attempt: Attempt, memory: int) -> None:
        """What a job really uses counts, even past what its instance has free."""
        tell = self.fleet.filled if memory > attempt.resources[MEMORY] else self.fleet.changed
        self._charge(attempt, -1)
        attempt.resources = attempt.line.with_memory(memory)
        self._charge(attempt, 1)
        tell(attempt.instance)
        self.ready.rerank(attempt.line.account.path)

    def _charge(self, part: Attempt, sign: int) -> None:
        account, resources = part.line.account, part.resources
        for principal in account.capped:
            principal.held.add(resources, sign)
        part.instance.free.add(resources if part.device is None else part.footprint, -sign)
        if allotment := part.allotment:
            for held in (allotment.used, allotment.reservation.accounts[account], account.reserved):
                held.add(resources, sign)
        else:
            self.shares.charge(account, resources, sign)
            self.unsaved[account] = None
            if part.line.rank > 0:
                self.ready.count_by_rank(account.user, resources, sign)
        if self.has_rates or part.instance.origin:
            self.meters.add(part, self.hourly_cost(part), sign)

    def book(self, booking: Booking) -> None:
        """A booked job counts against caps before it runs."""
        job, line, instances = booking
        line.batch.creating[job.key] = booking
        for instance in instances:
            instance.booking = booking
        self.shares.note_served(line.account)
        for principal in line.account.capped:
            principal.held.add(booking.resources)

    def unbook(self, booking: Booking) -> None:
        job, line, instances = booking
        del line.batch.creating[job.key]
        for instance in instances:
            instance.booking = None
        for principal in line.account.capped:
            principal.held.add(booking.resources, -1)

    def holdings(self) -> Iterator[tuple[Account, Resources]]:
        """All that counts against caps."""
        for account in self.shares.accounts.values():
            yield account, account.held
            if account.reserved:
                yield account, account.reserved
        for instance in self.supply.instances.values():
            if (booking := instance.booking) and instance is booking.instances[0]:
                yield booking.line.account, booking.resources
