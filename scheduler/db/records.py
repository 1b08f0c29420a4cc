"""From rows to the records that the rest of the program uses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from ..core.state import Instance
from ..model import STRIDE, format_time
from ..model.attributes import decode_attributes
from ..model.details import Details
from ..model.errors import existing
from ..model.messages import Offer
from ..model.provisioning import Origin
from ..model.records import BatchRecord, Conditions, Group, LineRecord, Traits
from ..model.requests import summarise
from ..model.schedules import Schedule
from ..model.specs import Notice
from ..model.states import STATES
from ..model.views import AttemptView, BatchView, ProblemView, RequestView
from .database import Reader, Row, Writer
from .search import Where

T = TypeVar("T")

_BATCH_COLUMNS = len(BatchRecord.__struct_fields__)
_decode_traits = msgspec.json.Decoder(Traits).decode


def batch_record(row: Row) -> BatchRecord:
    record = BatchRecord(*row[:_BATCH_COLUMNS])
    record.attributes = decode_attributes(row.attributes)
    if row.conditions:
        record.conditions = msgspec.json.decode(row.conditions, type=Conditions)
    if row.left_out:
        record.left_out = msgspec.json.decode(row.left_out)
    record.notify = msgspec.json.decode(row.notify, type=tuple[Notice, ...]) if row.notify else ()
    return record


def batch_view(row: Row) -> BatchView:
    view = BatchView.of(batch_record(row), row[-len(STATES) :])
    view.retried_as = row.retried_as
    return view


def schedule_record(row: Row) -> Schedule:
    return Schedule(*row[: len(Schedule.__struct_fields__)])


def line_record(row: Row) -> LineRecord:
    return LineRecord(
        *(row.id, row.pool, row.group_path, _decode_traits(row.traits)),
        *(row.min_memory, row.min_timeout, list(row[-len(STATES) :])),
        *(row.cause, row.busy_ms, row.cost, row.ready_since or 0),
        *(row.update_number, bool(row.held), row.successor, bool(row.stuck)),
    )


def instance(row: Row) -> Instance:
    # The offer is not validated, since an instance that has not connected may have no memory.
    offered = Offer(**msgspec.json.decode(row.offer))
    origin = row.origin and msgspec.json.decode(row.origin, type=Origin)
    return Instance(
        row.name, row.pool, row.incarnation, offered, row.state, origin, row.ends_at, row.reason
    )


def attempt_view(row: Row) -> AttemptView:
    details = Details.decode(row.details)
    return AttemptView(
        *(row.number, row.instance, format_time(row.started_at), format_time(row.finished_at)),
        *(row.reason, row.exit_code, row.error),
        cpu_seconds=row.cpu_ms and row.cpu_ms / 1000,
        peak_memory=row.peak_memory,
        out_of_memory=details.out_of_memory,
        samples=details.samples,
        steps=details.steps,
        gpu=details.gpu,
        expected=details.expected,
        srun_steps=details.srun_steps,
    )


async def read_batches(
    reader: Reader, ids: Sequence[int], bare: bool = True
) -> list[tuple[BatchRecord, list[LineRecord]]]:
    """Gives each batch with its lines. `bare` leaves out the attributes, which may be large."""
    lines = defaultdict(list)
    for row in await reader.read("lines_of_batches", ids=ids):
        lines[row.id // STRIDE].append(line_record(row))
    rows = await reader.read("bare_batches_by_id" if bare else "batches_by_id", ids=ids)
    return [(batch_record(row), lines[row.id]) for row in sorted(rows)]


async def read_traits(reader: Reader, lines: Iterable[int]) -> dict[int, tuple[str, Traits]]:
    """Gives each line's pool and traits."""
    rows = await reader.read("traits_of_lines", ids=ids) if (ids := list(lines)) else ()
    return {key: (pool, _decode_traits(traits)) for key, pool, traits in rows}


async def read_groups(reader: Reader, ids: Sequence[int]) -> defaultdict[int, list[Group]]:
    """Gives the declared groups of each batch."""
    groups = defaultdict(list)
    for row in await reader.read("groups_of_batches", ids=ids):
        groups[row.id // STRIDE].append(Group(*row))
    return groups


async def read_batch_views(
    reader: Reader, ids: Sequence[int], bare: bool = False
) -> list[BatchView]:
    """Gives the newest batch first."""
    rows = sorted(
        await reader.read("bare_batch_status" if bare else "batch_status", ids=ids), reverse=True
    )
    return list(map(batch_view, rows))


async def read_batch_view(reader: Reader, batch_id: int) -> BatchView:
    row = await reader.read_one("batch_status", ids=[batch_id])
    return batch_view(existing(row, f"batch {batch_id}"))


async def write_setting(writer: Writer, kind: str, name: str, value: object) -> None:
    await writer.write("put_setting", kind=kind, name=name, body=msgspec.json.encode(value))


async def read_settings(reader: Reader, kind: str, shape: type[T]) -> dict[str, T]:
    rows = await reader.read("settings_of_kind", kind=kind)
    return {name: msgspec.json.decode(body, type=shape) for name, body in rows}


async def read_mark(reader: Reader) -> str:
    """The cluster's id and term. A copy of a database shares them until a server starts on one."""
    [(term, _)] = await reader.read("leader_address")
    return f"{(await read_settings(reader, 'cluster', str)).get('id')}-{term}"


async def read_requests(
    reader: Reader, where: Where, limit: int, whole: bool = True
) -> list[tuple[int, RequestView]]:
    """Gives the newest request first, each with its number. Only `whole` ones have what was asked
    and answered."""
    rows = await where.read(reader, "find_requests", limit=limit, whole=whole)
    return [(row.seq, _request_view(row)) for row in rows]


def _request_view(row: Row) -> RequestView:
    _, request_id, name, user, status, batch_id, pool, body, answer, created, finished = row
    parameters = msgspec.json.decode(body or b"{}")
    for hidden in ("change", "digest", "sealed"):
        parameters.pop(hidden, None)
    if "batch" in parameters.get("changes", ()):  # A schedule's batch may have secrets in URLs.
        parameters["changes"]["batch"] = {}
    result, error, message = None, None, "waiting for the scheduler"
    if status == "Success":
        result, message = answer and msgspec.json.decode(answer), "applied"
    elif answer:
        error = msgspec.json.decode(answer, type=ProblemView)
        message = error.detail
    about = (batch_id, pool, parameters, result, error)
    # The name that a person claims need not be their user's.
    told = parameters | {"name": result["user"]} if name == "sign_on" and result else parameters
    times, summary = (format_time(created), format_time(finished)), body and summarise(name, told)
    return RequestView(request_id, name, user, status, message, *about, *times, summary or "")
