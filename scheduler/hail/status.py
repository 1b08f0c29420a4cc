"""Batches, groups, jobs and attempts, as Hail shows them."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from ..db import records
from ..db.database import Reader, Row
from ..model import STRIDE, Json, format_time
from ..model.attributes import decode_attributes
from ..model.details import Details, Sample, Step
from ..model.quantities import format_size
from ..model.records import BatchRecord, Group, LineRecord, Traits
from ..model.specs import JobSpec, Transfer, in_group
from ..model.states import CANCELLED, FAILED, FAILURES, FINISHED, STATE_NAMES, SUCCESS, count_in
from ..text.places import SHARED
from .groups import number_of, read_groups
from .ids import Ids
from .specs import ResourceSpec
from .translating import resolve

COLUMNS = "memory timeout name attributes pool group_path traits finished_at exit_code busy_ms cost"
STATUS_VERSION, FORMAT_VERSION = 5, 7
USAGE_COLUMNS = [
    *("time_msecs", "memory_in_bytes", "cpu_usage"),
    *("non_io_storage_in_bytes", "io_storage_in_bytes"),
    *(f"network_bandwidth_{way}load_in_bytes_per_second" for way in ("up", "down")),
]
_REASONS = {
    "exited": "completed",
    "timeout": "error",
    "interrupted": "preempted",
    "lost": "deactivated",
}
_ENDINGS = {"Success": "succeeded", "Failed": "failed", "Error": "error", "Cancelled": "cancelled"}
_SHORT_ERRORS = {
    "the image .* was not found": "image not found",
    "the image .* cannot be pulled: .*invalid reference": "image repository is invalid",
    "the image .* cannot be pulled": "image cannot be pulled",
    "timed out": "timed out",
    "out of memory": "out of memory",
}
_decode_traits = msgspec.json.Decoder(Traits).decode


def describe_duration(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    minutes, seconds = divmod(milliseconds / 1000, 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "hour"), (minutes, "minute"), (round(seconds, 3), "second")]
    return " ".join(f"{n:g} {unit}{'s' * (n != 1)}" for n, unit in parts if n) or "0 seconds"


def breakdown(costs: Mapping[str, float]) -> list[Json] | None:
    """Hail's `cost_breakdown`, from the costs by pool."""
    return [{"resource": f"compute/{pool}", "cost": cost} for pool, cost in costs.items()] or None


def with_attributes(status: Json, attributes: Mapping[str, str], name: str | None = None) -> Json:
    """Hail keeps a name among the attributes, so a native name is shown there too."""
    shown = ({"name": name} if name else {}) | dict(attributes)
    return status | {"attributes": shown} if shown else status


def _common(
    lines: list[LineRecord], cancelled: bool, created_at: int, ended_at: int | None
) -> Json:
    n_jobs = succeeded = failed = n_cancelled = 0
    costs: defaultdict[str, float] = defaultdict(float)
    for line in lines:
        n_jobs += sum(line.counts)
        succeeded += line.counts[SUCCESS]
        failed += count_in(FAILURES, line.counts)
        n_cancelled += line.counts[CANCELLED]
        if line.busy_ms:
            costs[line.pool] += line.cost
    completed = succeeded + failed + n_cancelled
    ended_at = ended_at if completed == n_jobs else None
    ended = "success" if ended_at else "running"
    return {
        "state": "failure" if failed else "cancelled" if cancelled or n_cancelled else ended,
        "complete": ended_at is not None,
        "n_jobs": n_jobs,
        "n_completed": completed,
        "n_succeeded": succeeded,
        "n_failed": failed,
        "n_cancelled": n_cancelled,
        "time_created": format_time(created_at),
        "time_completed": format_time(ended_at),
        "cost": float(sum(costs.values())),
        "cost_breakdown": breakdown(costs),
        "duration": ended_at and ended_at - created_at,
    }


def of_batch(batch: BatchRecord, lines: list[LineRecord]) -> Json:
    status = _common(lines, bool(batch.cancel_cause), batch.created_at, batch.finished_at)
    status |= {
        "id": batch.id,
        "user": batch.user,
        "billing_project": batch.project,
        "token": batch.hail_token or "",
        "closed": True,
        "time_closed": status["time_created"],
        "duration": describe_duration(status["duration"]),
        "duration_ms": status["duration"],
        "msec_mcpu": sum(line.busy_ms * line.traits.cpu for line in lines),
    }
    return with_attributes(status, batch.attributes, batch.name)


def of_group(
    batch: BatchRecord, lines: list[LineRecord], group: Group | None, known: Mapping[int, Group]
) -> Json:
    """`known` has the groups above it. With no group, the batch as group 0."""
    cancelled = bool(batch.cancel_cause)
    if group is None:
        status = _common(lines, cancelled, batch.created_at, batch.finished_at)
    else:
        cancelled |= any(known[int(number)].cancelled for number in group.path.split("/"))
        lines = [line for line in lines if in_group(line.group, group.path)]
        ended_at = group.finished_at if lines else group.created_at
        status = _common(lines, cancelled, group.created_at, ended_at)
    status |= {"batch_id": batch.id, "job_group_id": group.key % STRIDE if group else 0}
    attributes = decode_attributes(group.attributes) if group else batch.attributes
    return with_attributes(status, attributes)


async def read_lines(reader: Reader, batch_id: int) -> list[LineRecord]:
    return list(map(records.line_record, await reader.read("lines_of_batches", ids=[batch_id])))


async def group_status(reader: Reader, batch: BatchRecord, number: int) -> Json:
    """The status of a group, or of the whole batch for group 0."""
    known, lines = await read_groups(reader, batch.id, [number]), await read_lines(reader, batch.id)
    return of_group(batch, lines, known[number], known) if number else of_batch(batch, lines)


def _ended_steps(attempt: Row) -> dict[str, Step]:
    """A fault before the first step counts as the main step's."""
    if attempt.finished_at is None:
        return {}
    whole = Step("main", 0, (attempt.finished_at - attempt.started_at) / 1000, attempt.exit_code)
    return {step.name: step for step in Details.decode(attempt.details).steps or [whole]}


def _moment(attempt: Row, seconds: float) -> int:
    return int(attempt.started_at) + round(seconds * 1000)


def steps_of(spec: JobSpec) -> list[str]:
    if spec.hail and "process" in spec.hail.shown:
        return ["main"]
    return [*["input"] * bool(spec.inputs), "main", *["output"] * bool(spec.outputs)]


def in_list(batch: BatchRecord, job_id: int, job: Row) -> Json:
    traits, busy_ms = _decode_traits(job.traits), None if job.busy_ms is None else int(job.busy_ms)
    return {
        "batch_id": batch.id,
        "job_id": job_id,
        "job_group_id": number_of(job.group_path) if traits.hail_pool else 0,
        "name": decode_attributes(job.attributes).get("name", job.name),
        "user": batch.user,
        "billing_project": batch.project,
        "state": STATE_NAMES[job.state],
        "exit_code": job.exit_code if job.state in (SUCCESS, FAILED) else None,
        "end_time": format_time(job.finished_at) if job.state in FINISHED else None,
        "duration": busy_ms,
        "cost": job.cost or 0.0,
        "cost_breakdown": breakdown({} if job.cost is None else {job.pool: job.cost}),
        "msec_mcpu": (busy_ms or 0) * traits.cpu,
        "always_run": traits.always_run,
        "n_max_attempts": traits.max_attempts,
        "display_state": None,
    }


def spec_of(listed: Json, job: Row, spec: JobSpec, ids: Ids) -> Json:
    shown = dict(spec.hail.shown) if spec.hail else {}
    stored = zip(ResourceSpec.__struct_fields__, shown.pop("resources", ()), strict=False)
    asked = ResourceSpec(**dict(stored))
    storage = resolve(None, None, asked.storage, None).storage
    command = ["/bin/sh", "-c", spec.command] if isinstance(spec.command, str) else spec.command
    process = shown.pop("process", {"image": spec.image, "command": command})
    ask = _decode_traits(job.traits).ask(job.pool, job.memory, job.timeout)
    optional = {
        "timeout": ask.timeout and ask.timeout / 1000,
        "port": spec.hail and spec.hail.port,
        "attributes": spec.attributes,
        "input_files": "input" in steps_of(spec) and _files(spec.inputs),
        "output_files": "output" in steps_of(spec) and _files(spec.outputs),
    }
    resources = {
        "req_cpu": asked.cpu or "1",
        "req_memory": asked.memory or "standard",
        "req_storage": asked.storage,
        "preemptible": asked.preemptible,
        "cores_mcpu": ask.cpu,
        "memory_bytes": ask.memory,
        "storage_gib": math.ceil(storage / 2**30),
    }
    return {
        **{n: listed[n] for n in ("job_id", "job_group_id", "always_run", "n_max_attempts")},
        "process": {"type": "docker", **process},
        "absolute_parent_ids": [ids.hails(p) for p in spec.after if isinstance(p, int)],
        "always_copy_output": spec.always_copy_outputs,
        "env": [{"name": name, "value": value} for name, value in (spec.env or {}).items()],
        "resources": resources
        | ({"machine_type": asked.machine_type} if asked.machine_type else {}),
        "network": "public",
        "unconfined": False,
        "secrets": [],
        **{name: value for name, value in optional.items() if value},
        **shown,
    }


def _files(transfers: tuple[Transfer, ...]) -> list[Json]:
    def hails(place: str) -> str:
        return re.sub(f"^{SHARED}", "gs:/", re.sub(r"^\./", "/io/", place))

    return [{"from": hails(source), "to": hails(t.to)} for t in transfers for source in t.sources]


def status_of(listed: Json, spec: JobSpec, attempt: Row, region: str) -> Json:
    ended, names = _ended_steps(attempt), steps_of(spec)
    if len(names) == 1 and ended:  # Hail's own copy jobs ask for one step, but we run more.
        spans = list(ended.values())
        ended = {"main": Step("main", spans[0].began_s, spans[-1].ended_s, attempt.exit_code)}
    blamed = "main" if "main" in ended else max(ended, default=None)
    containers = {
        name: _container(name, ended.get(name), attempt, name == blamed) for name in names
    }
    status = {
        "version": STATUS_VERSION,
        "worker": attempt.instance,
        **{name: listed[name] for name in ("batch_id", "job_id", "job_group_id", "user")},
        "attempt_id": str(attempt.number),
        "region": region,
        "state": _ENDINGS.get(listed["state"], "running"),
        "start_time": attempt.started_at,
        "end_time": attempt.finished_at,
        "resources": [],
        "timing": {},
        "format_version": FORMAT_VERSION,
        "container_statuses": containers,
    }
    if listed["state"] == "Error" and not any("error" in step for step in containers.values()):
        status["error"] = attempt.error or "it was interrupted, and may not be tried again"
    return status


def _container(name: str, step: Step | None, attempt: Row, is_blamed: bool) -> Json:
    status: Json = {"name": name, "state": "pending", "timing": {}}
    inner = {"state": "running", "started_at": attempt.started_at, "finished_at": None}
    if attempt.finished_at is None and name == "main":
        running = inner | {"exit_code": None, "out_of_memory": False}
        return status | {"state": "running", "container_status": running}
    if step is None:
        return status
    began, ended = _moment(attempt, step.began_s), _moment(attempt, step.ended_s)
    code = step.exit_code
    span = {"start_time": began, "finish_time": ended, "duration": ended - began}
    status["timing"] = {"running": span, "runtime": span}
    if is_blamed and attempt.error:
        short = (text for cause, text in _SHORT_ERRORS.items() if re.match(cause, attempt.error))
        if found := next(short, None):
            status["short_error"] = found
        code = attempt.exit_code if found == "out of memory" else code
    if code is None and attempt.reason in ("error", "timeout"):
        kind = "ContainerTimeoutError: " if attempt.reason == "timeout" else ""
        return status | {"state": "error", "error": f"{kind}{attempt.error}"}
    status["state"] = "cancelled" if code is None else "failed" if code else "succeeded"
    inner |= {"state": "finished", "started_at": began, "finished_at": ended}
    return status | {"container_status": inner | {"exit_code": code, "out_of_memory": code == 137}}


def attempt_of(listed: Json, attempt: Row) -> Json:
    shown: Json = {
        "batch_id": listed["batch_id"],
        "job_id": listed["job_id"],
        "attempt_id": str(attempt.number),
        "instance_name": attempt.instance,
        "rollup_time": attempt.finished_at or attempt.started_at,
        "reason": attempt.reason and _REASONS.get(attempt.reason, attempt.reason),
        "start_time": format_time(attempt.started_at),
        "start_time_ms": attempt.started_at,
    }
    if attempt.finished_at is not None:
        duration = attempt.finished_at - attempt.started_at
        shown |= {"end_time": format_time(attempt.finished_at), "end_time_ms": attempt.finished_at}
        shown |= {"duration": describe_duration(duration), "duration_ms": duration}
    return shown


def usage_of(spec: JobSpec, attempt: Row) -> Json:
    """Only the main step is measured, and its use of the disk and the network is not."""
    samples = Details.decode(attempt.details).samples
    if not samples and attempt.finished_at and attempt.cpu_ms is not None:
        took = max(1, attempt.finished_at - attempt.started_at)
        samples = [Sample(took / 1000, attempt.cpu_ms / took, attempt.peak_memory or 0)]
    rows = [[_moment(attempt, s.at_s), s.memory, s.cores, None, None, None, None] for s in samples]
    tables = {name: rows if name == "main" else [] for name in steps_of(spec)}
    return {
        name: {"columns": USAGE_COLUMNS, "index": list(range(len(data))), "data": data}
        for name, data in tables.items()
    }


def copy_log(attempt: Row, name: str) -> bytes:
    step, lines = _ended_steps(attempt).get(name), []
    for source in step.sources if step else ():
        lines += [f"{source.source}: {source.files} files, {format_size(source.bytes)}\n"]
        lines += [f"{error.code}: {error}\n" for error in source.errors]
    return "".join(lines).encode()
