"""What the API shows."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, to_builtins

from . import states
from .clock import format_time
from .details import Sample, Step
from .records import BatchRecord, Freeze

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
]
# The SDK of 0.1.0 refuses a reason that it does not know, and is given the nearest.
FIRST_REASONS: dict[str, WaitingReason] = {"budget": "limit", "maintenance": "no_instances"}


class Waiting(Struct):
    """Later versions may have more reasons."""

    reason: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(WaitingReason))})]
    detail: str


class BatchView(Struct):
    """`waiting` says why none of its jobs runs. Lists give no `estimated_finish`."""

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

    @classmethod
    def of(cls, batch: BatchRecord, counts: Sequence[int]) -> "BatchView":
        return cls(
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
        )


def batch_state(batch: BatchRecord, counts: Sequence[int]) -> str:
    if batch.finished_at is None:
        return "Running"
    if batch.cancel_cause == states.BY_REQUEST:
        return "Cancelled"
    if states.count_in(states.FAILURES, counts):
        return "Failed"
    return "Cancelled" if counts[states.CANCELLED] else "Success"


class AttemptView(Struct):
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


class JobView(Struct):
    """Lists leave out `spec` and `attempts`, and give no estimates."""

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


class ShareView(Struct):
    user: str
    project: str
    weight: float
    running_cores: float
    ready_cores: float
    fair_cores: float
    recent_cores: float


class ProjectShareView(Struct):
    """With all that is beneath it."""

    project: str
    parent: str | None
    weight: float
    running_cores: float
    ready_cores: float
    fair_cores: float
    recent_cores: float


class Shares(Struct):
    pool: str
    cores: float
    users: list[ShareView]
    projects: list[ProjectShareView]


class InstanceView(Struct):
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


class SecretView(Struct):
    name: str
    changed_at: str | None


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


class Cancelled(Struct):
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


def settings_view(name: str, settings: Struct) -> dict[str, Any]:
    return {"name": name, **to_builtins(settings)}
