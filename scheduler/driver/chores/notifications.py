"""Composes the messages of `notify`, and sends each at least once."""

import logging
from functools import partial

from ...core.jobs.notices import is_superseded
from ...db import records
from ...db.database import Row
from ...db.search import JobSearch, Where
from ...model import STRIDE, format_time
from ...model.attributes import decode_attributes
from ...model.records import Notification
from ...model.specs import ROW, with_row
from ...model.states import CAUSE_TEXTS, FAILURES, UNRELEASED
from ...model.views import BatchView
from ...runtime.own_thread import in_own_thread
from ...text.terminal import visible
from ..driver import Driver
from ..firings import REFUSED
from .channels import Channels, Message, Undelivered
from .delivery import next_try
from .errands import Errands

log = logging.getLogger(__name__)

FAILURES_NAMED = 10
LONGEST_CAUSE = 200
_ENDS = {"Success": "succeeded", "Failed": "failed", "Cancelled": "was cancelled"}


class Notifications(Errands):
    def __init__(self, driver: Driver, channels: Channels, dashboard_url: str) -> None:
        super().__init__("notifications", "due_notifications", driver)
        self._channels, self._url = channels, dashboard_url

    def _identify(self, row: Row) -> tuple[Row, str]:
        return row[:3], row.user_name

    async def _do(self, row: Row) -> None:
        owed, next_due, error = Notification(*row[:6]), None, None
        compose = self._of_schedule if owed.event == REFUSED else self._of_batch
        if message := await compose(owed):
            try:
                await in_own_thread(partial(self._channels.send, owed.to, message))
            except Undelivered as failure:
                error = str(failure)
                next_due = None if failure.is_final else next_try(self._clock(), row.tries)
                said = "try %d at a notification about %s failed: %s"
                log.warning(said, row.tries + 1, owed.about, error, extra={"user": owed.user})
        which = {"about": owed.about, "number": owed.number, "event": owed.event, "due": owed.due}
        async with self._database.transaction() as transaction:
            await transaction.write(
                "note_notification", **which, next_due=next_due, tried=bool(message), error=error
            )

    async def _of_schedule(self, owed: Notification) -> Message | None:
        name = owed.about.partition("/")[2]
        row = await self._database.read_one("schedule", user=owed.user, name=name)
        if row is None or not (row.last_outcome or "").startswith(REFUSED):
            return None
        said = f"The schedule {name} of {owed.user} was to fire at {format_time(row.last_firing)}."
        lines = [said, f"Its batch was {visible(row.last_outcome)}"]
        return Message(
            "fairq: a schedule could not submit its batch", lines, f"{self._url}/schedules"
        )

    async def _of_batch(self, owed: Notification) -> Message | None:
        status = await self._database.read_one("bare_batch_status", ids=[int(owed.about)])
        if status is None or is_superseded(owed, records.batch_record(status)):
            return None
        batch = records.batch_view(status)
        news = (
            "has started" if owed.event == "start" else _ENDS.get(batch.state, "has a failed job")
        )
        counts = ", ".join(f"{count:,} {state}" for state, count in batch.counts.items() if count)
        name = f" ({batch.name})" if batch.name else ""
        lines = [f"Batch {batch.id}{name} of {batch.user} {news}.", f"Its jobs: {counts}."]
        if batch.cancelled:
            lines.append(f"Cancelled: {batch.cancel_reason}.")
        lines += await self._what_failed(batch)
        link = f"{self._url}/batches/{batch.id}"
        return Message(f"fairq: batch {batch.id} {news}", [*map(visible, lines)], link)

    async def _what_failed(self, batch: BatchView) -> list[str]:
        if not (failed := batch.counts["Failed"] + batch.counts["Error"]):
            return []
        search = JobSearch(
            Where().add("b.id = :id", id=batch.id), Where(), Where(), FAILURES, 2**17
        )
        lines = ["", "What failed:"]
        for _, job in await search.page(self._database, None, 0, FAILURES_NAMED):
            name = with_row(job.name, decode_attributes(job.attributes).get(ROW))
            cause = CAUSE_TEXTS[job.cause % UNRELEASED] or job.error or f"exit code {job.exit_code}"
            which = " ".join(filter(None, (f"{batch.id}.{job.id % STRIDE}", name)))
            lines.append(f"  {which}: {cause[:LONGEST_CAUSE]}")
        if failed > FAILURES_NAMED:
            lines.append(f"  and {failed - FAILURES_NAMED:,} more")
        return lines
