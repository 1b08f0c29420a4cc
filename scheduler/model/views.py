"""What the API shows."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, structs, to_builtins

from . import states
from .clock import format_time
from .details import Expected, GpuUse, Sample, SrunStep, Step
from .records import BatchRecord, Freeze
from .schedules import IfMissed, IfRunning, Schedule
from .specs import Dependency

WaitingReason = Literal[
    "dependencies",
    "frozen",
    "no_instances",
    "booting",
    "capacity",
    "fair_share",
    "reserved",
    "limit",
    "backoff",
    "budget",
    "maintenance",
    "held",
    "not_before",
    "unmet",
    "forbidden",
    "reservation",
]


class Waiting(Struct):
    """Later versions may have more reasons."""

    reason: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(WaitingReason))})]
    detail: str


class BatchView(Struct):
    """`waiting` says why none of its jobs runs. Lists give no `estimated_finish`. `retried_as` is
    the latest batch that retried or resumed it. `left_out` counts by name the jobs that it did not
    need to run, as it resumes another; the empty name has the rest. `unmet` and `singleton` are
    what it still waits for. The `task_ids` numbers after its id are its jobs' `SLURM_JOB_ID`s."""

    id: int
    name: str | None
    user: str
    project: str
    state: str
    complete: bool
    cancelled: bool
    cancel_reason: str | None
    retry_of: int | None
    n_jobs: int
    counts: dict[str, int]
    attributes: dict[str, str]
    priority: int
    cancel_after_n_failures: int | None
    created_at: str | None
    finished_at: str | None
    waiting: Waiting | None = None
    estimated_finish: str | None = None
    held: bool = False
    not_before: str | None = None
    depends_on: tuple[Dependency, ...] = ()
    retried_as: int | None = None
    left_out: dict[str, int] | None = None
    unmet: tuple[Dependency, ...] = ()
    needs: str = "all"
    singleton: bool = False
    max_running: int | None = None
    qos: str | None = None
    reservation: str | None = None
    task_ids: int = 0

    @classmethod
    def of(cls, batch: BatchRecord, counts: Sequence[int]) -> "BatchView":
        view = cls(
            id=batch.id,
            name=batch.name,
            user=batch.user,
            project=batch.project,
            state=batch_state(batch, counts),
            complete=batch.finished_at is not None,
            cancelled=bool(batch.cancel_cause),
            cancel_reason=states.CAUSE_TEXTS[batch.cancel_cause],
            retry_of=batch.retry_of,
            n_jobs=int(sum(counts)),
            counts=states.name_counts(counts),
            attributes=batch.attributes,
            priority=batch.priority,
            cancel_after_n_failures=batch.cancel_after_n_failures,
            created_at=format_time(batch.created_at),
            finished_at=format_time(batch.finished_at),
            left_out=batch.left_out,
            task_ids=batch.task_ids,
        )
        if conditions := batch.conditions:
            view.held, view.depends_on = conditions.held, conditions.depends_on
            view.not_before = format_time(conditions.not_before)
            view.unmet, view.needs = conditions.unmet, "any" if conditions.needs_any else "all"
            view.singleton = conditions.behind is not None
            view.max_running = conditions.max_running or None
            view.qos, view.reservation = conditions.qos, conditions.reservation
        return view


def batch_state(batch: BatchRecord, counts: Sequence[int]) -> str:
    if batch.finished_at is None:
        return "Running"
    if batch.cancel_cause == states.BY_REQUEST:
        return "Cancelled"
    if states.count_in(states.FAILURES, counts):
        return "Failed"
    return "Cancelled" if counts[states.CANCELLED] else "Success"


class NodeView(Struct):
    node: int
    instance: str
    address: str
    finished_at: str | None
    reason: str | None
    exit_code: int | None
    error: str | None


class AttemptView(Struct):
    """A gang's attempt lists its `nodes`, and its other fields describe the whole gang."""

    attempt: int
    instance: str
    started_at: str | None
    finished_at: str | None
    reason: str | None
    exit_code: int | None
    error: str | None
    cpu_seconds: float | None
    peak_memory: int | None
    out_of_memory: bool
    samples: list[Sample]
    steps: list[Step]
    gpu: GpuUse | None = None
    nodes: list[NodeView] = []
    expected: Expected | None = None
    srun_steps: list[SrunStep] = []


class JobUsage(Struct):
    """What a job asks for now, and what its last attempt used, or has so far. Cores, bytes and
    seconds. `cores_used` is the mean, as is `gpu_utilization`, a percentage. All but `cpu_seconds`
    are for each node."""

    cpu: float
    memory: int | None
    timeout: float | None
    seconds: float | None = None
    cpu_seconds: float | None = None
    cores_used: float | None = None
    peak_memory: int | None = None
    nodes: int = 1
    gpus: int | float = 0
    gpu_memory: int | None = None
    gpu_utilization: float | None = None


class StepUsage(JobUsage, kw_only=True):
    """The usage of the jobs of one name. `cpu_seconds` is their sum and the means are their mean;
    `timeout` and `memory` are those of the jobs that took longest and used most; each of the others
    is the most of any. Where they have all succeeded, and have asked for several
    times what they used, `advice` has the fields of a job to give instead."""

    name: str | None
    n_jobs: int
    n_started: int
    advice: dict[str, str] = {}


class JobView(Struct):
    """Lists leave out `spec`, `attempts` and `expected`, give no estimates, and `usage` only on
    request. One that is `stopping` has been cancelled or requeued, and its processes have yet to
    end. `instance` is that of its last attempt, and for a gang that of node 0."""

    batch_id: int
    job_id: int
    name: str | None
    user: str
    project: str
    pool: str
    group: str | None
    attributes: dict[str, str]
    state: str
    exit_code: int | None
    error: str | None
    n_attempts: int
    started_at: str | None
    finished_at: str | None
    waiting: Waiting | None = None
    spec: dict[str, Any] | UnsetType = UNSET
    attempts: list[AttemptView] | UnsetType = UNSET
    estimated_start: str | None = None
    estimated_end: str | None = None
    usage: JobUsage | UnsetType = UNSET
    stopping: bool = False
    expected: Expected | UnsetType | None = UNSET
    instance: str | None = None


class ShareView(Struct):
    """`running_cores` include the `reserved_cores`, which are within the user's own reservations
    and count against no share."""

    user: str
    project: str
    weight: float
    running_cores: float
    ready_cores: float
    fair_cores: float
    recent_cores: float
    reserved_cores: float = 0


class ProjectShareView(Struct):
    """A project's share, which includes all that is beneath it."""

    project: str
    parent: str | None
    weight: float
    running_cores: float
    ready_cores: float
    fair_cores: float
    recent_cores: float
    reserved_cores: float = 0


class Holding(Struct):
    """What one user's running jobs hold of a pool, in one project. The first of them started at
    `since`. They are expected to end from `first_end` to `until`, which is null if that is unknown
    of any."""

    pool: str
    user: str
    project: str
    n_jobs: int
    cores: float
    memory: int
    gpus: float
    instances: list[str]
    since: str | None
    first_end: str | None
    until: str | None


class Figures(Struct):
    """Waits are in seconds, and each efficiency is the part of what was held that was used. They
    are null where nothing was measured."""

    n_starts: int
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cost: float
    mean_wait: float | None
    longest_wait: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None


class ReportRow(Figures):
    """Without a `user`, it is a project with all that is in it, which is `depth` levels down."""

    project: str | None = None
    user: str | None = None
    depth: int = 0


class ReportDay(Figures, kw_only=True):
    day: str


class Report(Struct):
    """In `projects`, each is followed by its people and then by the projects in it. `people` has
    each person's sums over all projects."""

    month: str
    total: Figures
    projects: list[ReportRow]
    people: list[ReportRow]
    days: list[ReportDay]


class Shares(Struct):
    pool: str
    cores: float
    users: list[ShareView]
    projects: list[ProjectShareView]


class InstanceView(Struct):
    """`free_gpus` are whole ones. `gpus_held` have no job, but some process has not let go. It is
    `drained` if it is drained or set aside, which undraining ends. It is also Draining while its
    pool is drained, or its worker has paused."""

    name: str
    pool: str
    state: states.InstanceState
    connected: bool
    cores: float
    free_cores: float
    memory: int
    free_memory: int
    gpus: int
    free_gpus: int
    labels: dict[str, str]
    running_jobs: int
    runs: list[str]
    provider: str
    job: str | None
    reason: str | None
    ends_at: str | None
    version: str | None
    address: str | None
    node_name: str
    resources: dict[str, int]
    free_resources: dict[str, int]
    gpus_held: int
    drained: bool


class SecretView(Struct):
    name: str
    changed_at: str | None


class ScheduleView(Struct):
    """`last_outcome` is `submitted`, or begins with `skipped` or `refused` and says why.
    `last_batch` is the latest that it submitted. Lists leave out the `batch`, and have that
    one's `last_state`."""

    name: str
    user: str
    cron: str
    zone: str
    if_missed: IfMissed
    if_running: IfRunning
    paused: bool
    next_firing: str | None
    last_firing: str | None
    last_outcome: str | None
    last_batch: int | None
    last_state: str | None = None
    batch: dict[str, Any] | UnsetType = UNSET

    @classmethod
    def of(cls, s: Schedule, last_state: str | None = None) -> "ScheduleView":
        fields: dict[str, Any] = structs.asdict(s) | {"last_firing": format_time(s.last_firing)}
        due = fields.pop("due")
        return cls(
            **fields, paused=due is None, next_firing=format_time(due), last_state=last_state
        )


class FreezeView(Struct):
    frozen: bool
    reason: str | None
    set_by: str | None
    set_at: str | None


def freeze_view(freeze: Freeze) -> FreezeView:
    return FreezeView(freeze.frozen, freeze.reason, freeze.set_by, format_time(freeze.set_at))


class JobState(Struct):
    batch_id: int
    job_id: int
    state: str


class Signalled(Struct):
    n_jobs: int


class Cancelled(Struct):
    batches: list[int]


class Chosen(Struct):
    batches: list[int]


class ProblemView(Struct, omit_defaults=True):
    status: int
    code: str
    detail: str
    candidates: list[int | str] = []


RequestStatus = Literal["Pending", "Running", "Success", "Failed", "Cancelled"]


class RequestView(Struct):
    id: str
    name: str
    user: str
    status: RequestStatus
    message: str
    batch_id: int | None
    pool: str | None
    parameters: dict[str, Any]
    result: dict[str, Any] | None
    error: ProblemView | None
    created_at: str | None
    finished_at: str | None
    summary: str = ""


def settings_view(name: str, settings: Struct) -> dict[str, Any]:
    return {"name": name, **to_builtins(settings)}
