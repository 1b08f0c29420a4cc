"""Batches and groups, as Hail shows them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..db import records
from ..db.database import Reader
from ..model import STRIDE, format_time
from ..model.attributes import decode_attributes
from ..model.records import BatchRecord, Group, LineRecord
from ..model.specs import in_group
from ..model.states import CANCELLED, FAILURES, SUCCESS, count_in
from .groups import read_groups

Json = dict[str, Any]


def describe_duration(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    minutes, seconds = divmod(milliseconds / 1000, 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "hour"), (minutes, "minute"), (round(seconds, 3), "second")]
    return " ".join(f"{n:g} {unit}{'s' * (n != 1)}" for n, unit in parts if n) or "0 seconds"


def breakdown(costs: Mapping[str, float]) -> list[Json] | None:
    """Of costs by pool."""
    return [{"resource": f"compute/{pool}", "cost": cost} for pool, cost in costs.items()] or None


def with_attributes(status: Json, attributes: Mapping[str, str], name: str | None = None) -> Json:
    """What was named natively has its name among them too."""
    shown = ({"name": name} if name else {}) | dict(attributes)
    return status | {"attributes": shown} if shown else status


def _common(
    lines: Iterable[LineRecord], cancelled: bool, created_at: int, ended_at: int | None
) -> tuple[Json, int | None]:
    """With the duration."""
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
    status = {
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
    }
    return status, ended_at and ended_at - created_at


def of_batch(batch: BatchRecord, lines: list[LineRecord]) -> Json:
    status, duration = _common(lines, bool(batch.cancel_cause), batch.created_at, batch.finished_at)
    status = {"id": batch.id, "user": batch.user, "billing_project": batch.project} | status
    status |= {
        "token": batch.hail_token or "",
        "closed": True,
        "time_closed": status["time_created"],
        "duration": describe_duration(duration),
        "duration_ms": duration,
        "msec_mcpu": sum(line.busy_ms * line.traits.cpu for line in lines),
    }
    return with_attributes(status, batch.attributes, batch.name)


def of_group(
    batch: BatchRecord, lines: list[LineRecord], group: Group | None, known: Mapping[int, Group]
) -> Json:
    """`known` has the groups above it. With no group, the batch as group 0."""
    cancelled = bool(batch.cancel_cause)
    if group is None:
        status, duration = _common(lines, cancelled, batch.created_at, batch.finished_at)
    else:
        cancelled |= any(known[int(number)].cancelled for number in group.path.split("/"))
        lines = [line for line in lines if in_group(line.group, group.path)]
        ended_at = group.finished_at if lines else group.created_at
        status, duration = _common(lines, cancelled, group.created_at, ended_at)
    status |= {"batch_id": batch.id, "job_group_id": group.key % STRIDE if group else 0}
    attributes = decode_attributes(group.attributes) if group else batch.attributes
    return with_attributes(status | {"duration": duration}, attributes)


async def read_lines(reader: Reader, batch_id: int) -> list[LineRecord]:
    return list(map(records.line_record, await reader.read("lines_of_batches", ids=[batch_id])))


async def group_status(reader: Reader, batch: BatchRecord, number: int) -> Json:
    """For a callback, to which group 0 is the batch."""
    known, lines = await read_groups(reader, batch.id, [number]), await read_lines(reader, batch.id)
    return of_group(batch, lines, known[number], known) if number else of_batch(batch, lines)
