"""Copies that the command line makes itself."""

from contextlib import suppress
from threading import Timer
from typing import Any

from ..client.files import batch_store, shared_store
from ..model.details import SourceReport
from ..model.specs import Transfer
from ..text.places import BATCH, SHARED
from .patience import connect, default_project
from .progress import of_bytes

# A shorter copy is spared a second walk over its files.
LONG_SECONDS = 1


def copy_files(
    sources: list[str], to: str, to_is: Any, batch: int | None, project: str | None = None
) -> list[SourceReport]:
    from ..storage.copier import copy, size_of  # Importing it would slow every other command.

    if batch is not None:
        connect().get(f"/batches/{batch}")  # Or each file would fail, with less to say.
    served = {} if batch is None else {BATCH: batch_store(connect, batch)}
    if any(place.startswith(SHARED) for place in (*sources, to)):
        served[SHARED] = shared_store(connect, project or default_project())
    transfer = Transfer(sources if len(sources) > 1 else sources[0], to, to_is)
    if not (progress := of_bytes("copying")).is_shown:
        return copy([transfer], served)

    def add_up() -> None:
        with suppress(OSError):  # The copy reports that too, and the line goes without a total.
            progress.total = sum(size_of(source, served) for source in sources)

    (adding := Timer(LONG_SECONDS, add_up)).daemon = True
    adding.start()
    with progress:
        return copy([transfer], served, on_bytes=progress.add)


def describe_errors(reports: list[SourceReport]) -> list[str]:
    lines: list[str] = []
    for report in reports:
        lines += map(str, report.errors)
        if more := report.n_errors - len(report.errors):
            lines.append(f"{report.source}: {more} more errors")
    return lines
