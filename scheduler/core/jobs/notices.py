"""Who is to be told what of a batch."""

from collections.abc import Iterator
from itertools import chain

from ...model.records import BatchRecord, Notification
from ...model.specs import Event
from ...model.views import batch_state
from ..state import Batch, Changes


def owed(changes: Changes, now: int) -> Iterator[Notification]:
    """The notifications for what this turn has done. After a reload some come a second time, and
    the store ignores those."""
    batches = chain(changes.batches.values(), (line.batch for line in changes.lines.values()))
    for batch in dict.fromkeys(batch for batch in batches if batch.record.notify):
        events, record = _events(batch) - batch.notified, batch.record
        batch.notified |= events
        for number, notice in enumerate(record.notify):
            for event in sorted({_as_sent(event) for event in events.intersection(notice.events)}):
                yield Notification(str(record.id), number, event, record.user, notice.to, now)


def _events(batch: Batch) -> frozenset[Event]:
    # One with no jobs is about to be given some, unless it resumes another and has none left.
    has_ended = bool(
        batch.record.finished_at is not None and (batch.lines or batch.record.left_out)
    )
    is_success = has_ended and batch_state(batch.record, batch.counts) == "Success"
    happened: dict[Event, object] = {
        "start": batch.running,
        "failure": batch.failures or (has_ended and not is_success),
        "success": is_success,
        "end": has_ended,
    }
    return frozenset(event for event, has in happened.items() if has)


def _as_sent(event: Event) -> str:
    return "end" if event == "success" else event


def is_superseded(owed: Notification, batch: BatchRecord) -> bool:
    """Whether to drop it, since a message of the batch's end is on its way or will come later."""
    if batch.finished_at is None:
        return owed.event == "end"
    return owed.event == "failure" and "end" in batch.notify[owed.number].events
