"""What the driver holds in memory."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ..model.keys import AttemptId
from ..model.messages import Offer
from ..model.provisioning import Elastic, Origin
from ..model.settings import NO_CAP, ProjectSettings, UserSettings
from ..model.states import ADMINS, FAILED, PROCESSES, READY, STATE_NAMES, SUCCESS, InstanceState
from ..model.views import BatchRecord

if TYPE_CHECKING:
    from .demand import Queue
    from .reservations import Reservation
    from .standing import Account


class Amounts(NamedTuple):
    cpu: int
    memory: int
    gpus: int

    def covers(self, wanted: Amounts) -> bool:
        return self.cpu >= wanted.cpu and self.memory >= wanted.memory and self.gpus >= wanted.gpus

    def gains(self, more: Amounts, wanted: Amounts) -> bool:
        """Whether `more` has any of what this lacks of `wanted`."""
        return any(
            extra and have < want for have, extra, want in zip(self, more, wanted, strict=True)
        )

    def plus(self, *others: Amounts) -> Amounts:
        cpu, memory, gpus = self
        for more_cpu, more_memory, more_gpus in others:
            cpu, memory, gpus = cpu + more_cpu, memory + more_memory, gpus + more_gpus
        return Amounts(cpu, memory, gpus)

    def minus(self, other: Amounts) -> Amounts:
        """Never below nothing."""
        cpu, memory, gpus = self.plus(other.negated())
        return Amounts(max(0, cpu), max(0, memory), max(0, gpus))

    def negated(self) -> Amounts:
        return Amounts(-self.cpu, -self.memory, -self.gpus)


NOTHING = Amounts(0, 0, 0)
# How long a provider may take to list what it has created.
LISTING_LAG_MS = 30_000


class Job(Struct, gc=False):
    """A row of `jobs`, without its spec."""

    key: int
    line: int
    state: int
    origin: int
    memory: int
    timeout: int | None
    feeds: bytes | None
    attempts: int = 0
    losses: int = 0
    retries: int = 0
    cause: int = 0


class Barrier(Struct, gc=False):
    """Opens when `remaining` parents have ended. It then releases the jobs numbered from
    `first_job` up to `end_job`, and counts as a parent of the barriers that it `feeds`.

    One that `attaches` releases nothing: its jobs are of an earlier update, and it makes each of
    them a parent of the barriers that it feeds.
    """

    key: int
    remaining: int
    failed: bool
    first_job: int
    end_job: int
    feeds: bytes | None
    attaches: bool


class Traits(Struct, frozen=True, omit_defaults=True):
    """What all the jobs of a line have in common. `memory_class` is their rough size."""

    cpu: int
    memory_class: int = 0
    gpus: int = 0
    labels: tuple[tuple[str, str], ...] = ()
    timed: bool = False
    preemptible: bool = False
    always_run: bool = False
    max_attempts: int = 3
    retries: int = 0
    runs: int = PROCESSES
    volumes: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    stages_files: bool = False
    regions: tuple[str, ...] = ()
    hail_pool: str = ""


class LineRecord(Struct):
    """A row of `job_lines`."""

    key: int
    pool: str
    group: str | None
    traits: Traits
    min_memory: int
    min_timeout: int | None
    counts: list[int]
    cause: int = 0
    busy_ms: int = 0
    cost: float = 0


class Group(Struct):
    """A row of `job_groups`, and the counts of all that is beneath it."""

    key: int
    path: str
    attributes: bytes | None
    callback: str | None
    cancel_after_n_failures: int | None
    created_at: int
    finished_at: int | None = None
    cancelled: bool = False
    unfinished: int = 0
    failures: int = 0


@dataclass(slots=True, eq=False)
class Holder:
    """`cpu` is what it holds in all pools, and `capped` the queues that its cap holds back."""

    name: str
    cpu: int = field(default=0, kw_only=True)
    max_cpu: int = field(default=NO_CAP, kw_only=True)
    capped: dict[Queue, None] = field(default_factory=dict, kw_only=True)


@dataclass(slots=True, eq=False)
class User(Holder):
    settings: UserSettings
    unfinished: int = 0
    sealed_secrets: dict[str, bytes] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Project(Holder):
    settings: ProjectSettings
    spent: float = 0


@dataclass(slots=True, eq=False)
class Batch:
    record: BatchRecord
    user: User
    lines: list[Line] = field(default_factory=list)
    running: dict[int, Attempt] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    creating: dict[int, Booking] = field(default_factory=dict)
    unfinished: int = 0
    failures: int = 0
    open_barriers: int = 0
    deleted: bool = False

    @property
    def counts(self) -> list[int]:
        per_state = zip(*(line.counts for line in self.lines), strict=True)
        return [sum(counts) for counts in per_state] or [0] * len(STATE_NAMES)


@dataclass(slots=True, eq=False)
class Line:
    """Jobs of one batch that are scheduled alike, in the order of their keys.

    `window` holds every Ready job whose key is at most `cursor`. `doomed` is why a line was
    cancelled, or 0: such a line asks for nothing, and a sweep ends its jobs.
    """

    key: int
    batch: Batch
    account: Account
    group: str | None
    traits: Traits
    min_memory: int
    min_timeout: int | None
    counts: list[int]
    cursor: int
    window: deque[Job] = field(default_factory=deque)
    read_size: int = 0
    queue: Queue | None = None
    doomed: int = 0
    # What its ended attempts add up to.
    busy_ms: int = 0
    cost: float = 0

    @property
    def trust_needed(self) -> int:
        """A job that must have a sandbox is kept apart on whichever worker can run it."""
        return ADMINS if self.traits.runs else self.batch.user.settings.trust_needed

    @property
    def has_exits(self) -> bool:
        return self.counts[SUCCESS] + self.counts[FAILED] > 0

    @property
    def unread(self) -> int:
        return self.counts[READY] - len(self.window)


@dataclass(slots=True, eq=False)
class Instance:
    """`orphans` are attempts that it still runs but that no longer count. `reason` is why it drains
    or has gone, and `leaving` that its worker will exit. `needed_at` is when it last had or was
    about to have a job; from `listed_by` on, its provider's list must have it."""

    name: str
    pool: str
    incarnation: str
    offer: Offer
    state: InstanceState = "Active"
    origin: Origin | None = None
    ends_at: int | None = None
    reason: str | None = None
    connected: bool = False
    leaving: bool = False
    needed_at: int = 0
    listed_by: int = 0
    booking: Booking | None = None
    # See quarantine.py.
    errors: int = 0
    suspensions: int = 0
    is_suspended: bool = False
    free_cpu: int = field(init=False)
    free_memory: int = field(init=False)
    free_gpus: int = field(init=False)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    orphans: set[AttemptId] = field(default_factory=set)
    reservation: Reservation | None = None

    def __post_init__(self) -> None:
        self.take_offer(self.offer)

    def take_offer(self, offer: Offer) -> None:
        self.offer = offer
        self.free_cpu, self.free_memory, self.free_gpus = offer.cpu, offer.memory, offer.gpus

    def time_left(self, now: int) -> int | None:
        return self.ends_at and self.ends_at - now

    def outlasts(self, timeout: int | None, now: int) -> bool:
        return not (timeout and self.ends_at) or now + timeout <= self.ends_at

    @property
    def is_private(self) -> bool:
        return bool(self.origin and self.origin.job)

    @property
    def free(self) -> Amounts:
        return Amounts(self.free_cpu, self.free_memory, self.free_gpus)

    @property
    def healthy(self) -> bool:
        return (
            self.connected
            and self.state == "Active"
            and not (self.orphans or self.is_private or self.is_suspended)
        )


class Booking(NamedTuple):
    """A job that is Creating, and the instance that is made for it."""

    job: Job
    line: Line
    instance: Instance


class Undeleted(NamedTuple):
    """Of an instance that is Gone, but that its provider may still have."""

    scope: Elastic
    job: int | None = None


class Attempt(Struct, eq=False):
    """A job's current try. Its number is `job.attempts`.

    It has `borrowed` its room if only being preemptible let it onto a reserved instance.
    """

    job: Job
    line: Line
    instance: Instance
    started_at: int
    borrowed: bool = False
    preempted: bool = False
    cost: float = 0

    @property
    def held(self) -> Amounts:
        return Amounts(self.line.traits.cpu, self.job.memory, self.line.traits.gpus)
