"""The stored rows that the driver works on."""

from collections.abc import Iterable, Iterator, Mapping
from operator import add
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from .policy import TimeLimits
from .resources import Resources
from .settings import PoolSettings
from .specs import Dependency, DependencyKind, Notice
from .states import LOST_RIGHTS, PROCESSES, EndReason


class Conditions(Struct, omit_defaults=True):
    """What all the jobs of a batch wait for, and the terms on which they run."""

    # Jobs that are added to a held batch are held too.
    held: bool = False
    not_before: int | None = None
    depends_on: tuple[Dependency, ...] = ()
    # The dependencies without `each` that are not met, and those of them that never can be.
    unmet: tuple[Dependency, ...] = ()
    failed: tuple[Dependency, ...] = ()
    needs_any: bool = False
    waits_if_unmet: bool = False
    singleton: bool = False
    # The batches of the same name that a singleton waits for. It is None once its turn has come.
    behind: tuple[int, ...] | None = None
    max_running: int = 0
    # If the batch was one array when `max_running` was set, that replaces this array's own limit.
    replaces_limit_of: int = 0
    qos: str | None = None
    reservation: str | None = None

    @property
    def followed(self) -> list[Dependency]:
        return [dependency for dependency in self.depends_on if dependency.each]

    @property
    def is_stuck(self) -> bool:
        """Whether its dependencies can no longer be met."""
        return bool(self.failed) and (not self.needs_any or set(self.failed) == set(self.unmet))

    def delays(self, now: int) -> bool:
        return bool(self.unmet) or self.behind is not None or (self.not_before or 0) > now


class BatchRecord(Struct):
    """A row of `batches`. Only one that resumes another has `left_out`: its counts by name."""

    id: int
    user: str
    project: str
    name: str | None
    attributes: dict[str, str]
    priority: int
    cancel_after_n_failures: int | None
    created_at: int
    finished_at: int | None = None
    cancel_cause: int = 0
    callback: str | None = None
    retry_of: int | None = None
    hail_token: str | None = None
    conditions: Conditions | None = None
    left_out: dict[str, int] | None = None
    notify: tuple[Notice, ...] = ()
    task_ids: int = 0


class Notification(NamedTuple):
    """A row of `outbox`."""

    about: str
    number: int
    event: str
    user: str
    to: str
    due: int


class Job(Struct, array_like=True, gc=False):
    """A row of `jobs`. `spec_key` is the first job of its array, whose row holds the spec. It may
    have been read with its own `spec`."""

    key: int
    line: int
    state: int
    spec_key: int
    memory: int
    timeout: int | None
    feeds: bytes | None
    attempts: int = 0
    losses: int = 0
    retries: int = 0
    cause: int = 0
    spec: bytes | None = None


class MemberRecord(NamedTuple):
    """A row of `members`: one node of an attempt of a gang."""

    job: int
    attempt: int
    node: int
    instance: str
    address: str
    port: int
    device: int | None
    finished_at: int | None
    reason: EndReason | None
    exit_code: int | None
    error: str | None
    cpu_ms: int | None
    peak_memory: int | None
    details: bytes | None
    cost: float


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


class Edge(NamedTuple):
    """A row of `edges`: a parent in another batch, for which a job or a whole batch waits. The key
    of a batch is that of its job 0. A job's edge counts towards its `barrier`."""

    waiter: int
    number: int
    parent: int
    on: DependencyKind
    barrier: int | None = None


class Freeze(Struct):
    frozen: bool = False
    reason: str | None = None
    set_by: str | None = None
    set_at: int | None = None


class AllowanceRecord(Struct):
    """See core/state/pool.py. `jobs` are the keys of its attempts."""

    debt: float
    rate: float
    as_of: int
    jobs: list[int]


class Ask(Struct, array_like=True, frozen=True, gc=False):
    """What a job asks for now, in millicores, bytes and milliseconds. Its stored spec may say
    otherwise: a spec never changes, though an update or a list of values to try changes this."""

    pool: str
    cpu: int
    memory: int
    gpus: int | float
    timeout: int | None


class Traits(Struct, frozen=True, omit_defaults=True):
    """What all the jobs of a line have in common. They may differ in memory, within a factor of
    four that `memory_class` numbers, and in the length of their timeouts."""

    cpu: int
    memory_class: int = 0
    gpus: int | float = 0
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
    features: tuple[str, ...] = ()
    api_access: bool = False
    has_requirements: bool = False
    # The size of a spec in units of 16 KiB, rounded down to a power of two.
    bulk: int = 0
    # The values to try in turn, where a spec has a list or an update has given any.
    memories: tuple[int, ...] = ()
    timeouts: tuple[int, ...] = ()
    # Its memory is not its own choice, but comes from a pool's `memory_per_core`.
    has_default_memory: bool = False
    # With `max_running`, the id of the first job of the array.
    array: int = 0
    max_running: int = 0
    # Each of a gang's nodes takes all the resources.
    nodes: int = 1
    named: tuple[tuple[str, int], ...] = ()
    runs_on_first: bool = False
    instances: tuple[str, ...] = ()
    avoided: tuple[str, ...] = ()
    # The instance on which its jobs could not start, or failed before their last retry.
    tried_on: str = ""
    # For jobs that state no memory, the words of their command that tell them from others.
    # Only jobs of some kind have memory booked for them.
    kind: str = ""
    # Its timeout is not its own choice, but the default of its pool or QOS.
    has_default_timeout: bool = False
    qos: str = ""
    reservation: str = ""

    @property
    def needs_grants(self) -> bool:
        """Whether its attempts are sent more than a spec: secrets, tokens, peers or a device."""
        has_access = self.secrets or self.volumes or self.stages_files or self.api_access
        return bool(has_access or self.has_requirements or self.nodes > 1 or self.gpus)

    @property
    def may_be_leased(self) -> bool:
        """Whether a job can take over another's room, and begin before the driver knows of it."""
        is_followed_closely = self.preemptible or self.api_access or self.max_attempts == 1
        return not (is_followed_closely or self.gpus or self.nodes > 1)

    def ask(self, pool: str, memory: int, timeout: int | None) -> Ask:
        """Takes the line's pool, and the job's own memory and timeout. Of a job that states no
        memory, that is only a booking."""
        return Ask(pool, self.cpu, memory if self.memory_class else 0, self.gpus, timeout)

    def as_fields(self, pool: str) -> dict[str, Any]:
        """The fields of a spec that an update may have changed, as its jobs have them now."""
        fields: dict[str, Any] = {"pool": pool, "cpu": f"{self.cpu}m", "gpus": self.gpus}
        memories = () if self.has_default_memory else self.memories
        timeouts = () if self.has_default_timeout else self.timeouts
        for name, values, unit in (("memory", memories, "B"), ("timeout", timeouts, "ms")):
            if texts := [f"{value}{unit}" for value in values]:
                fields[name] = texts if texts[1:] else texts[0]
        return fields

    def resources(self, memory: int) -> Resources:
        (resources := Resources.of(self.cpu, memory, self.gpus)).update(self.named)
        return resources


def memory_class(memory: int) -> int:
    return (memory.bit_length() + 1) // 2


class Resize(Struct, omit_defaults=True):
    """New resources for jobs that wait, in our own units. The names are those of a spec."""

    cpu: int | None = None
    memory: tuple[int, ...] | None = None
    gpus: int | float | None = None
    timeout: tuple[int, ...] | None = None
    pool: str | None = None

    @property
    def fields(self) -> list[str]:
        return [name for name in self.__struct_fields__ if getattr(self, name) is not None]

    def applied_to(self, traits: Traits, pool: PoolSettings, limits: TimeLimits) -> Traits:
        """`pool` is where the jobs will be. Those that named no memory or timeout get its default,
        as they would if they were submitted now."""
        cpu, memories = self.cpu or traits.cpu, self.memory
        is_default = not memories and (traits.has_default_memory or not traits.memory_class)
        if is_default and (self.pool or self.cpu) and pool.memory_per_core is not None:
            memories = (pool.default_memory(cpu),)
        if memories:
            size = {"memories": memories, "memory_class": memory_class(memories[0])}
            traits = replace(traits, **size, has_default_memory=is_default)
        if self.timeout:
            traits = replace(traits, timed=True, timeouts=self.timeout, has_default_timeout=False)
        elif self.pool and limits.default and (traits.has_default_timeout or not traits.timed):
            timeouts = (limits.default,)
            traits = replace(traits, timed=True, timeouts=timeouts, has_default_timeout=True)
        return replace(traits, cpu=cpu, gpus=traits.gpus if self.gpus is None else self.gpus)


class LineRecord(Struct):
    """A row of `job_lines`: jobs of one batch that are scheduled alike.

    With a `cancel_cause` it asks for nothing, and a sweep ends its jobs. `busy_ms` and `cost` add
    up its ended attempts. `ready_since` is about when its Ready jobs became so, on average.
    """

    key: int
    pool: str
    group: str | None
    traits: Traits
    min_memory: int
    min_timeout: int | None
    counts: list[int]
    cancel_cause: int = 0
    busy_ms: int = 0
    cost: float = 0
    ready_since: int = 0
    update: int = 1
    held: bool = False
    # After an update, a sweep moves its waiting jobs to the line that has this key.
    successor: int | None = None
    # Its Pending jobs follow jobs of another batch that did not end as they need.
    stuck: bool = False

    @property
    def stops_attempts(self) -> bool:
        return bool(self.cancel_cause) and self.cancel_cause not in LOST_RIGHTS

    def latest(self, lines: Mapping[int, Self]) -> Self:
        """Where its waiting jobs belong after all updates, among the lines of its batch."""
        line = self
        while line.successor and not line.cancel_cause:
            line = lines[line.successor]
        return line


class Group(Struct):
    """A group that was declared, as Hail's are: it stays cancelled, and may have a limit on
    failures and a callback. A row of `job_groups`, and the counts of all that is beneath it."""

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


def enclosing(path: str | None) -> Iterator[str]:
    """A group's path, and then those of the groups above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def any_cancelled(declared: Iterable[Group], paths: Iterable[str | None]) -> bool:
    cancelled = {group.path for group in declared if group.cancelled}
    return bool(cancelled) and any(cancelled.intersection(enclosing(path)) for path in set(paths))


class DayUsage(NamedTuple):
    """A row of `daily_usage`. Days count from the epoch, in UTC. An attempt's wait counts on the
    day of its start. Each `measured_` amount is what was held by the attempts whose use is known,
    and the amount after it is what those have used."""

    day: int
    pool: str
    project: str
    user: str
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cost: float
    n_starts: int = 0
    wait_hours: float = 0
    measured_core_hours: float = 0
    used_core_hours: float = 0
    measured_gib_hours: float = 0
    peak_gib_hours: float = 0
    measured_gpu_hours: float = 0
    busy_gpu_hours: float = 0
    longest_wait_hours: float = 0

    def plus(self, other: "DayUsage") -> "DayUsage":
        """It keeps its own day and names."""
        sums: list[Any] = [*map(add, self[4:-1], other[4:-1]), max(self[-1], other[-1])]
        return DayUsage(*self[:4], *sums)
