"""Hail's numbered groups. Each is declared, and its path is the numbers down to it: 3, or 3/7."""

from collections.abc import Iterable

from ..api.http import Services
from ..db.database import Reader, Row
from ..model import STRIDE, Problem, make_key, now_ms
from ..model.attributes import encode_attributes
from ..model.records import Group, any_cancelled
from .conventions import bad
from .ids import ReservedUpdate
from .specs import GroupSpec, checked_attributes
from .translating import group_id_of

DEEPEST = 2


def number_of(path: str | None) -> int:
    """0, the batch, for a group that was named natively."""
    last = (path or "").rpartition("/")[2]
    return int(last) if last.isascii() and last.isdigit() else 0


async def read_groups(
    reader: Reader, batch_id: int, numbers: Iterable[int], update: int = 0
) -> dict[int, Group]:
    """Those that exist, with the groups above them."""
    found: dict[int, Group] = {}
    while keys := [make_key(batch_id, n) for n in set(numbers) - found.keys() if 0 < n < STRIDE]:
        rows = await reader.read("groups_by_key", ids=keys, number=update)
        found |= {row.id % STRIDE: Group(*row) for row in rows}
        numbers = [number_of(row.path.rpartition("/")[0]) for row in rows]
    return found


def open_path(known: dict[int, Group], number: int) -> str | None:
    """That of a group which may be added to."""
    if not number:
        return None
    if number not in known:
        raise bad(f"job group {number} does not exist")
    path = known[number].path
    if any_cancelled((known[int(part)] for part in path.split("/")), [path]):
        raise Problem(409, "group_cancelled", f"job group {number} is cancelled, or beneath one")
    return path


def parent_of(update: ReservedUpdate, spec: GroupSpec) -> int:
    if spec.absolute_parent_id is None and spec.in_update_parent_id is None:
        raise bad(f"job group {spec.job_group_id} needs absolute_parent_id or in_update_parent_id")
    return group_id_of(update, spec.absolute_parent_id, spec.in_update_parent_id)


def declare(
    services: Services,
    batch_id: int,
    update: ReservedUpdate,
    spec: GroupSpec,
    known: dict[int, Group],
) -> Row:
    """The row that stages a group, which also joins `known`."""
    if not 1 <= spec.job_group_id <= update.n_groups:
        limit = f"the update has {update.n_groups} job groups"
        raise bad(f"job group id {spec.job_group_id} is out of range: {limit}")
    number, parent = update.start_group + spec.job_group_id - 1, parent_of(update, spec)
    path = "/".join(filter(None, (open_path(known, parent), str(number))))
    if path.count("/") >= DEEPEST:
        raise bad(f"job group exceeded the maximum level of nesting ({DEEPEST})")
    if spec.callback is not None:
        services.leading.callbacks.check(spec.callback)
    attributes = checked_attributes(f"job group {number}", spec.attributes)
    fields = (
        *(make_key(batch_id, number), path, attributes and encode_attributes(attributes)),
        *(
            spec.callback and services.keyring.seals.seal_url(spec.callback),
            spec.cancel_after_n_failures,
            now_ms(),
            None,
            False,
        ),
    )
    known[number] = Group(*fields)  # type: ignore[arg-type]
    return (batch_id, update.number, parent, *fields)
