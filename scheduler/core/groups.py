"""Groups that were declared, as Hail's are. Beyond a path, such a group stays cancelled, has a
limit on failures, and has a callback."""

from collections.abc import Iterable, Iterator

from .entities import Batch, Group


def along(batch: Batch, path: str | None) -> Iterator[Group]:
    """The declared groups that hold this path, from the innermost."""
    while path:
        if path in batch.groups:
            yield batch.groups[path]
        path = path.rpartition("/")[0]


def any_cancelled(declared: Iterable[Group], paths: Iterable[str | None]) -> bool:
    cancelled = {group.path for group in declared if group.cancelled}
    for path in set(paths) if cancelled else ():
        while path:
            if path in cancelled:
                return True
            path = path.rpartition("/")[0]
    return False
