"""Decides which callbacks and notifications are owed. The driver writes them to the outbox in the
transaction that they tell of."""

from collections.abc import Iterable, Iterator
from itertools import chain

from ...model import split_key
from ...model.records import BatchRecord, Notification
from ...model.specs import Event, Notice
from ...model.views import batch_state
from ..state import Batch, Changes, Cluster

# The outbox's events, besides those that `notify` can name.
CALLBACK, REFUSED = "callback", "refused"


def owed(cluster: Cluster) -> Iterator[Notification]:
    """Everything that is owed for what this turn has done to batches and groups."""
    return chain(_callbacks(cluster), _notifications(cluster.changes, cluster.now))


def owed_for_refusal(
    schedule_key: str, user: str, notify: Iterable[Notice], now: int
) -> Iterator[Notification]:
    """A schedule whose batch is refused tells those who would have heard of its failure."""
    for number, notice in enumerate(notify):
        if {"failure", "end"}.intersection(notice.events):
            yield Notification(schedule_key, number, REFUSED, user, notice.to, now)


def _callbacks(cluster: Cluster) -> Iterator[Notification]:
    changed, now = cluster.changes.batches, cluster.now
    for batch in changed.values():
        record = batch.record
        if record.callback and record.finished_at is not None and batch.lines:
            yield Notification(str(record.id), 0, CALLBACK, record.user, record.callback, now)
    for group in cluster.changes.ended_groups.values():
        if group.callback and group.finished_at:
            batch_id, number = split_key(group.key)
            user = (changed.get(batch_id) or cluster.batches[batch_id]).record.user
            yield Notification(str(batch_id), number, CALLBACK, user, group.callback, now)


def _notifications(changes: Changes, now: int) -> Iterator[Notification]:
    """After a reload a start or a failure may be given a second time, which the outbox ignores."""
    batches = chain(changes.batches.values(), (line.batch for line in changes.lines.values()))
    for batch in dict.fromkeys(batch for batch in batches if batch.record.notify):
        events, record = _events(batch) - batch.notified, batch.record
        batch.notified |= events
        for number, notice in enumerate(record.notify):
            for event in sorted({_as_sent(event) for event in events.intersection(notice.events)}):
                yield Notification(str(record.id), number, event, record.user, notice.to, now)


def _events(batch: Batch) -> frozenset[Event]:
    # An empty batch is about to be given jobs, unless it is a resume that found nothing to run.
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
