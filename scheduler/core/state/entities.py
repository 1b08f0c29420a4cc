"""Batches, lines, instances and attempts, as the driver holds them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from ...model import AttemptId, make_key
from ...model.details import Expected
from ...model.messages import SMALL_PEAK, Offer, Result
from ...model.provisioning import Elastic, Origin
from ...model.quantities import MAX_SIZE
from ...model.records import BatchRecord, Group, Job, LineRecord, Traits, enclosing
from ...model.resources import GPUS, MEMORY, ONE_GPU, Resources
from ...model.specs import Event
from ...model.states import READY, STATES, InstanceState
from ..shares import Account, Principal, RunningCap, User
from .requirements import Requirements
from .reservations import Allotment

# How long a provider may take to list what it has created.
LISTING_LAG_MS = 30_000
# Two clocks are taken to drift apart by at most a part in this many.
MS_PER_MS_OF_DRIFT = 1_000

Awaited = Literal["batch start", "batch end", "job start", "job end"]


@dataclass(slots=True, eq=False)
class Batch:
    record: BatchRecord
    user: User
    cohort: Cohort
    lines: list[Line] = field(default_factory=list)
    running: dict[int, Attempt] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    creating: dict[int, Booking] = field(default_factory=dict)
    unfinished: int = 0
    failures: int = 0
    open_barriers: int = 0
    # How many edges its jobs still have to other batches. It stays in memory until none is left.
    edges: int = 0
    deleted: bool = False
    # It waits as a whole, for a time or for other batches.
    is_delayed: bool = False
    # The events for which other batches' edges wait. Only these make the driver look for edges.
    awaited: frozenset[Awaited] = frozenset()
    # Keyed by the id of an array's first job, or by 0 for a limit on the whole batch.
    running_caps: dict[int, RunningCap] = field(default_factory=dict)
    # The events for which notifications have been recorded.
    notified: frozenset[Event] = frozenset()
    # The instance on which each of the latest jobs that were retried last failed.
    failed_on: dict[int, str] = field(default_factory=dict)

    @property
    def key(self) -> int:
        return make_key(self.record.id)

    @property
    def is_held(self) -> bool:
        """Whether the batch is held as a whole, and not only some of its lines."""
        return bool(self.record.conditions and self.record.conditions.held)

    @property
    def counts(self) -> list[int]:
        per_state = zip(*(line.counts for line in self.lines), strict=True)
        return [sum(counts) for counts in per_state] or [0] * len(STATES)

    def groups_around(self, line: Line) -> list[Group]:
        """The declared groups that enclose a line, innermost first."""
        return [self.groups[path] for path in enclosing(line.group) if path in self.groups]


@dataclass(slots=True, eq=False)
class EdgeScan:
    """Edges that are to be looked at: those of the jobs with these `keys`, or those to them. They
    are read in order, a slice at a time, and `after` is the last that has been."""

    batch: Batch
    side: Literal["waiter", "parent"]
    keys: Sequence[int]
    after: tuple[int, int, int] = (0, 0, 0)


Size = tuple[int, int | None]
"""A job's memory and timeout."""


class Span(NamedTuple):
    """Ready jobs beyond a line's window, up to `last_key`: see prefetch.py."""

    last_key: int
    smallest: list[Size]


class Run(NamedTuple):
    """A job's peak of memory, and for how long that grew."""

    peak: int
    growing_ms: int


@dataclass(slots=True, eq=False)
class Appetite:
    """The memory use of one user's jobs of one kind. `runs` has the latest first. `rising` is the
    highest peak of a running job since the latest run. `lines` are the kind's live lines."""

    runs: list[Run] = field(default_factory=list)
    rising: int = 0
    booking: int = SMALL_PEAK
    lines: dict[Line, None] = field(default_factory=dict)
    # How often a lower booking has been put off.
    put_off: int = 0


class Misfit(NamedTuple):
    """A private pool's instances came up unable to run a job of this size, several `times` in a
    row. The pool makes no more for such jobs of the line before the time `until`."""

    wanted: Requirements
    times: int
    until: int


class Terms(NamedTuple):
    """What can be changed about a job that waits. These are kept on its line."""

    pool: str
    traits: Traits
    held: bool
    stuck: bool


class Line(LineRecord, eq=False, kw_only=True):
    """A line as it is scheduled, with its jobs in the order of their keys.

    No Ready job asks for less than `floor`. `window` holds every one whose key is at most `cursor`.
    """

    batch: Batch
    account: Account
    floor: Requirements
    cursor: int
    # Why its owner may not start it, as of the last change of settings: see gate.py.
    barred: Literal["forbidden", "budget"] | None = None
    running_caps: tuple[RunningCap, ...] = ()
    # The rank of its QOS.
    rank: int = 0
    # The lines that differ from it only in their terms, to which its jobs may move.
    siblings: list[Line] | None = None
    misfit: Misfit | None = None
    window: deque[Job] = msgspec.field(default_factory=deque)
    read_size: int = 0
    spans: Sequence[Span] = ()
    leases: dict[Instance, Lease] = {}
    # No job with a higher key is leased.
    last_leased: int = 0
    # The longest run among the attempts that have ended since the line was loaded.
    longest_ms: int = 0
    # These are for jobs that state no memory: their kind's past use, the resources that they do
    # state, the bytes that each books, and the most that one could get. See appetites.py.
    appetite: Appetite | None = None
    unbooked: Resources | None = None
    booked: int = 0
    most_booked: int = MAX_SIZE
    # The time and memory expected of its jobs. If None, this is worked out at the next start.
    expected: Expected | None = None

    @property
    def unread(self) -> int:
        return self.counts[READY] - len(self.window)

    @property
    def least_size(self) -> Size:
        return 0 if self.appetite else self.floor.resources[MEMORY], self.floor.timeout

    @property
    def terms(self) -> Terms:
        return Terms(self.pool, self.traits, self.held, self.stuck)

    @property
    def capped(self) -> tuple[Principal, ...]:
        """The principals whose caps the line's jobs count against."""
        return self.running_caps + self.account.capped

    @property
    def is_at_max_running(self) -> bool:
        return any(cap.is_full for cap in self.running_caps)

    def leased_job(self, key: int) -> Job | None:
        return next((each.jobs[key] for each in self.leases.values() if key in each.jobs), None)

    def cap_against(self, wanted: Resources) -> Principal | None:
        """Whose cap a job of this size would pass."""
        for principal in self.running_caps + self.account.capped:
            if principal.exceeds(wanted):
                return principal
        return None

    def rest_for(self, wanted: Requirements, now: int) -> int:
        """How much longer its private pool makes no instance for a job of this size."""
        misfit = self.misfit
        return max(0, misfit.until - now) if misfit and wanted.at_least(misfit.wanted) else 0

    def waits_since(self, now: int) -> int:
        """Time for which its own `max_running` held it back does not count as waiting."""
        since = self.ready_since
        for cap in self.running_caps:
            since = max(since, now if cap.is_full else cap.full_until)
        return since

    def with_memory(self, memory: int) -> Resources:
        own = self.unbooked or self.floor.resources
        return Resources(own, memory=memory) if memory else own

    def requirements(self, memory: int, timeout: int | None) -> Requirements:
        """What a job of this line asks, given its own memory and timeout."""
        floor, resources = self.floor, self.floor.resources
        if self.appetite:
            memory = min(memory, self.most_booked) if memory > self.booked else self.booked
        if (memory or self.appetite) and memory != resources.get(MEMORY, 0):
            resources = self.with_memory(memory)
        elif timeout == floor.timeout:
            return floor
        return Requirements(resources, timeout, floor.constraints, floor.preemptible, floor.guess)


@dataclass(slots=True)
class WorkerClock:
    """As of our time `seen_at`, a worker's clock was at least `ahead` of ours. A reading is late by
    an unknown time, so this errs only towards an earlier time there, which shortens a lease."""

    ahead: int
    seen_at: int

    def at(self, now: int) -> int:
        return now + self.ahead - (now - self.seen_at) // MS_PER_MS_OF_DRIFT

    def note(self, reading: int, now: int) -> None:
        if reading >= self.at(now):
            self.ahead, self.seen_at = reading - now, now


@dataclass(slots=True, eq=False)
class Lease:
    """The jobs of a line that an instance has been sent ahead. None begins after `ends_at`."""

    line: Line
    instance: Instance
    jobs: dict[int, Job] = field(default_factory=dict)
    ends_at: int = 0
    is_recalled: bool = False


@dataclass(slots=True, eq=False)
class Instance:
    """A worker, or a machine that has been asked for: that has no `incarnation` yet."""

    name: str
    pool: str
    incarnation: str
    offer: Offer
    state: InstanceState = "Active"
    origin: Origin | None = None
    ends_at: int | None = None
    # Why it drains, or has gone.
    reason: str | None = None
    # What reservations keep of it, now or later.
    allotments: tuple[Allotment, ...] = ()
    connected: bool = False
    # Its worker will exit.
    leaving: bool = False
    # When it last had a job, or was about to.
    needed_at: int = 0
    # The time from which its provider's list must have it.
    listed_by: int = 0
    booking: Booking | None = None
    # See instances/suspicion.py. `accusers` has, by user, the suspicions that have been raised
    # since a job last succeeded here.
    has_just_failed: bool = False
    cleared_at: int = 0
    avoiders: dict[Cohort, Suspicion] = field(default_factory=dict)
    accusers: dict[str, Suspicion] = field(default_factory=dict)
    set_aside: Probation | None = None
    # Why its worker can start no job for now.
    pause: str | None = None
    # Why it has not come yet, as its provider says.
    delay: str = ""
    # The names of the resources that its pool has as a whole, such as licences.
    pooled: Collection[str] = ()
    # The GPUs that are faulty, or that stray processes hold. Those that no job has are
    # `withheld` from its capacity.
    gpus_held: int = 0
    gpu_trouble: str | None = None
    withheld: int = 0
    capacity: Resources = field(init=False)
    free: Resources = field(init=False)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    # Attempts that it still runs, but that no longer count.
    orphans: set[AttemptId] = field(default_factory=set)
    leases: dict[Line, Lease] = field(default_factory=dict)
    # None while its worker takes no leases.
    clock: WorkerClock | None = None

    def __post_init__(self) -> None:
        self.recount()

    def recount(self) -> None:
        """Work out `capacity` and `free`. A pooled resource never runs out on an instance, since
        the pool's cap counts it."""
        self.capacity = Resources(self.offer.resources() | dict.fromkeys(self.pooled, 2**40))
        if self.withheld:
            self.capacity[GPUS] -= self.withheld * ONE_GPU
        self.free = Resources(self.capacity)
        for attempt in self.attempts.values():
            self.free.add(attempt.footprint, -1)

    @property
    def aliases(self) -> list[str]:
        """A worker that is given no name takes its machine's, and a second one adds a number."""
        machine, _, number = self.name.rpartition("-")
        return [self.name, self.offer.address, self.offer.node_name, *[machine] * number.isdigit()]

    def is_among(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(self.aliases)

    @property
    def is_private(self) -> bool:
        return bool(self.origin and self.origin.job)

    @property
    def is_out_of_use(self) -> bool:
        """It is drained, set aside, or paused by its worker."""
        return self.state == "Draining" or bool(self.pause or self.set_aside)

    @property
    def is_in_service(self) -> bool:
        """Unlike `healthy`, this holds while its worker is only away."""
        return self.state == "Active" and not (self.is_out_of_use or self.is_private)

    @property
    def healthy(self) -> bool:
        is_held_back = self.orphans or self.pause or (self.origin and self.origin.job)
        if self.set_aside and not self.set_aside.is_open:
            return False
        return self.connected and self.state == "Active" and not is_held_back


class Booking(NamedTuple):
    """A job that is Creating, and the instances that are made for it: one for each node."""

    job: Job
    line: Line
    instances: list[Instance]

    @property
    def resources(self) -> Resources:
        return self.line.requirements(self.job.memory, self.job.timeout).total


class Undeleted(NamedTuple):
    """An instance that is Gone, but that its provider may still have."""

    scope: Elastic
    job: int | None = None


class Attempt(Struct, eq=False):
    """A job's current try, or with a `gang` one node of that. Its number is `job.attempts`.

    It has `borrowed` its room if only being preemptible let it onto an earmarked instance,
    and `overtook` is the key of that earmark's job if its timeout did. `device` numbers the GPU
    that it has a part of. With an `allotment` it runs within a reservation of its own.
    """

    job: Job
    line: Line
    instance: Instance
    resources: Resources
    started_at: int
    borrowed: bool = False
    preempted: bool = False
    cost: float = 0
    device: int | None = None
    gang: Gang | None = None
    node: int = 0
    expected: Expected | None = None
    allotment: Allotment | None = None
    overtook: int = 0
    # The time since which its job had waited, or 0 if that is the same as for its line.
    ready_since: int = 0

    @property
    def parts(self) -> Collection[Attempt]:
        """The running parts of the attempt, each on one instance."""
        return (self,)

    @property
    def whole(self) -> Attempt:
        return self.gang or self

    @property
    def footprint(self) -> Resources:
        return self.resources.on_device(self.device)

    @property
    def held(self) -> Resources:
        """What its running parts hold together."""
        return next(iter(self.parts)).resources.times(len(self.parts))


class Gang(Attempt, eq=False):
    """An attempt on several instances. `members` are those that still run and `results` those of
    the others, both by node. It `is_ending` once one has not succeeded. `hosts` and `port` are
    where they meet, and `names` are those of their nodes."""

    members: dict[int, Attempt] = {}
    results: dict[int, Result] = {}
    is_ending: bool = False
    ended_at: int = 0
    hosts: str = ""
    names: str = ""
    port: int = 0
    # The instance whose member was the first not to succeed.
    culprit: str = ""

    @property
    def parts(self) -> Collection[Attempt]:
        return self.members.values()

    def add(self, node: int, instance: Instance, resources: Resources) -> Attempt:
        member = Attempt(self.job, self.line, instance, resources, self.started_at)
        member.gang, member.node, self.members[node] = self, node, member
        return member


@dataclass(slots=True)
class Probation:
    """An instance on probation gets one job at a time, a `probe`, with growing pauses between them.
    While the probation `is_open`, the instance waits for a probe. The last of the `rounds` began at
    `since`, when the cohort had this many `results`."""

    since: int
    results: int = 0
    rounds: int = 0
    is_open: bool = False
    probe: Attempt | None = None


@dataclass(slots=True, eq=False)
class Suspicion:
    """A cohort's results on one instance, since a failure there. `before` are the cohort's failures
    and results until then. `took` is the longest that a failure has taken."""

    probation: Probation
    before: tuple[int, int] = (0, 0)
    failures: int = 0
    successes: int = 0
    took: int = 0
    failed_at: int = 0
    # The evidence in words. It is empty unless it is enough to avoid the instance.
    evidence: str = ""
    batch_id: int = 0


@dataclass(slots=True, eq=False)
class Cohort:
    """Jobs that can be expected to fare alike: those of a batch and its retries, or a user's
    batches that have one job each and the same name. `batches` are the live ones."""

    user: str
    results: int = 0
    failures: int = 0
    batches: dict[Batch, None] = field(default_factory=dict)
    suspicions: dict[Instance, Suspicion] = field(default_factory=dict)
    # The names of the instances that the cohort avoids, except those that wait for a probe.
    avoided: frozenset[str] = frozenset()
    # Its lines of jobs that keep off the instance where they failed.
    tried: dict[Line, None] = field(default_factory=dict)

    @property
    def is_avoiding(self) -> bool:
        return any(found.evidence for found in self.suspicions.values())

    def postpone_probes(self, now: int) -> None:
        for instance, found in self.suspicions.items():
            probation = found.probation
            probation.is_open, probation.since, probation.results = False, now, self.results
            if found.evidence:
                self.avoided |= {instance.name}
