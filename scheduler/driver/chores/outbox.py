"""Delivers each row of the outbox at least once, and composes the text of notifications."""

import logging
from collections.abc import Hashable
from functools import partial

from ...core.jobs.notices import CALLBACK, REFUSED, is_superseded
from ...db import records
from ...db.database import Row
from ...db.search import NAME_COLUMNS, JobSearch, Where, name_of
from ...model import STRIDE, Backoff, format_time
from ...model.records import Notification
from ...model.states import CAUSE_TEXTS, FAILURES, UNRELEASED
from ...model.views import BatchView
from ...runtime.own_thread import in_own_thread
from ...text.terminal import visible
from ..driver import Driver
from .callbacks import Callbacks
from .channels import Channels, Message, Undelivered
from .polling import Poller

log = logging.getLogger(__name__)

RETRY_MS = Backoff(1_000)
# With delays that double, the last try comes about a day and a half after the first.
MOST_TRIES = 18
FAILURES_NAMED = 10
LONGEST_CAUSE = 200
_OF_A_FAILURE = f"{NAME_COLUMNS} cause exit_code error"
_ENDS = {"Success": "succeeded", "Failed": "failed", "Cancelled": "was cancelled"}


class Outbox(Poller):
    def __init__(
        self, driver: Driver, callbacks: Callbacks, channels: Channels, dashboard_url: str
    ) -> None:
        super().__init__("outbox", "due_in_outbox", driver)
        self._callbacks, self._channels, self._url = callbacks, channels, dashboard_url
        driver.on_owed = self.loop.wake

    def _identify(self, row: Row) -> tuple[Row, Hashable]:
        """A user's callbacks count apart from their notifications, which a slow receiver of
        callbacks would otherwise hold up."""
        return row[:3], (row.user_name, row.event == CALLBACK)

    async def handle(self, row: Row) -> None:
        owed, next_due, error = Notification(*row[:6]), None, None
        try:
            tried = await self._send(owed)
        except Undelivered as failure:
            tried, error, tries = True, str(failure), row.tries + 1
            if tries < MOST_TRIES and not failure.is_final:
                next_due = self._clock() + int(RETRY_MS.delay(row.tries))
            what = "callback" if owed.event == CALLBACK else "notification"
            said = "try %d at a %s about %s failed: %s"
            log.warning(said, tries, what, owed.about, error, extra={"user": owed.user})
        which = {"about": owed.about, "number": owed.number, "event": owed.event, "due": owed.due}
        await self._database.write(
            "note_delivery", **which, next_due=next_due, tried=tried, error=error
        )

    async def _send(self, owed: Notification) -> bool:
        """Gives False if there is no longer anything to tell."""
        if owed.event == CALLBACK:
            return await self._callbacks.send(owed.to, int(owed.about), owed.number)
        compose = self._of_schedule if owed.event == REFUSED else self._of_batch
        message = await compose(owed)
        if message:
            await in_own_thread(partial(self._channels.send, owed.to, message))
        return bool(message)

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
        failed = batch.counts["Failed"] + batch.counts["Error"]
        if not failed:
            return []
        own = Where().add("b.id = :id", id=batch.id)
        search = JobSearch(own, Where(), Where(), FAILURES, 2**17, _OF_A_FAILURE)
        lines = ["", "What failed:"]
        for _, job in await search.page(self._database, None, 0, FAILURES_NAMED):
            cause = CAUSE_TEXTS[job.cause % UNRELEASED] or job.error or f"exit code {job.exit_code}"
            which = " ".join(filter(None, (f"{batch.id}.{job.id % STRIDE}", name_of(job))))
            lines.append(f"  {which}: {cause[:LONGEST_CAUSE]}")
        if failed > FAILURES_NAMED:
            lines.append(f"  and {failed - FAILURES_NAMED:,} more")
        return lines
