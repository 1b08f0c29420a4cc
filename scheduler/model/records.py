"""The stored rows that the driver works on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from .resources import Resources
from .specs import Dependency, Notice
from .states import PROCESSES, EndReason


class Conditions(Struct, omit_defaults=True):
    """What all the jobs of a batch wait for. While it is `held`, so are the jobs that are added.
    `unmet` has no dependency with `each`. `singleton` ends when its wait does, and it `is_stuck`
    on dependencies that can no longer be met. `max_running` replaces that of its arrays."""

    held: bool = False
    not_before: int | None = None
    depends_on: tuple[Dependency, ...] = ()
    unmet: tuple[Dependency, ...] = ()
    needs_any: bool = False
    waits_if_unmet: bool = False
    is_stuck: bool = False
    singleton: bool = False
    max_running: int = 0

    @property
    def followed(self) -> list[Dependency]:
        return [dependency for dependency in self.depends_on if dependency.each]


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


class Notification(NamedTuple):
    """A row of `notifications`."""

    about: str
    number: int
    event: str
    user: str
    to: str
    due: int


class Job(Struct, gc=False):
    """A row of `jobs`. `spec_key` is the first job of its array, whose row holds the spec."""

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


class Freeze(Struct):
    frozen: bool = False
    reason: str | None = None
    set_by: str | None = None
    set_at: int | None = None


class AllowanceRecord(Struct):
    """See core/state/allowance.py. `jobs` are the keys of its attempts."""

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
    # The fields of the spec that an update has replaced.
    updated: tuple[str, ...] = ()
    # With `max_running`, the id of the first job of the array.
    array: int = 0
    max_running: int = 0
    # Each of a gang's nodes takes all the resources.
    nodes: int = 1
    named: tuple[tuple[str, int], ...] = ()
    runs_on_first: bool = False
    instances: tuple[str, ...] = ()
    avoided: tuple[str, ...] = ()
    # Its Pending jobs wait for another batch's, which for those that are `stuck` ended wrongly.
    follows: bool = False
    stuck: bool = False

    @property
    def needs_grants(self) -> bool:
        """Whether its attempts are sent more than a spec: secrets, tokens, peers or a device."""
        has_access = self.secrets or self.volumes or self.stages_files or self.api_access
        return bool(has_access or self.has_requirements or self.nodes > 1 or self.gpus)

    def ask(self, pool: str, memory: int, timeout: int | None) -> Ask:
        """Takes the line's pool, and the job's own memory and timeout."""
        return Ask(pool, self.cpu, memory, self.gpus, timeout)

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

    def applied_to(self, traits: Traits) -> Traits:
        return replace(
            traits,
            cpu=self.cpu or traits.cpu,
            gpus=traits.gpus if self.gpus is None else self.gpus,
            memory_class=memory_class(self.memory[0]) if self.memory else traits.memory_class,
            memories=self.memory or traits.memories,
            timed=bool(self.timeout) or traits.timed,
            timeouts=self.timeout or traits.timeouts,
            updated=tuple(sorted({*traits.updated, *self.fields})),
        )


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
    ready_since: int | None = None
    update: int = 1
    held: bool = False
    successor: int | None = None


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
    """A row of `daily_usage`. Days count from the epoch, in UTC."""

    day: int
    pool: str
    project: str
    user: str
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cost: float
