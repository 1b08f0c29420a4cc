"""Delivers each row of the outbox at least once: a callback, which is signed and goes only where
the operator allows, or a notification, whose text is composed here."""

import hashlib
import hmac
import logging
from collections.abc import Awaitable, Callable, Hashable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from ...core.jobs.notices import CALLBACK, REFUSED, is_superseded
from ...db import records
from ...db.database import Row
from ...db.former_names import generation_of
from ...db.records import batch_record, read_batch_views
from ...db.search import NAME_COLUMNS, JobSearch, Where, name_of
from ...model import STRIDE, Backoff, Problem, format_time, invalid
from ...model.records import BatchRecord, Notification
from ...model.specs import check_length_of_url
from ...model.states import CAUSE_TEXTS, FAILURES, UNRELEASED
from ...model.views import BatchView
from ...runtime.own_thread import in_own_thread
from ...runtime.proxies import ways_to
from ...text.terminal import visible
from ..driver import Driver
from .channels import TIMEOUT_SECONDS, Channels, Message, Undelivered
from .polling import Poller

log = logging.getLogger(__name__)

RETRY_MS = Backoff(1_000)
# With delays that double, the last try comes about a day and a half after the first.
MOST_TRIES = 18
FAILURES_NAMED = 10
LONGEST_CAUSE = 200
_OF_A_FAILURE = f"{NAME_COLUMNS} cause exit_code error"
_ENDS = {"Success": "succeeded", "Failed": "failed", "Cancelled": "was cancelled"}
# A proxy answers with these for a host that it will not or cannot reach, so we go direct.
_OF_A_PROXY = (403, 407, 500, 502, 503, 504)

HailStatus = Callable[[BatchRecord, int], Awaitable[dict[str, Any]]]
"""Gives the status of a batch's group with this number, as Hail shows it."""


class Callbacks:
    def __init__(
        self, driver: Driver, allowed_hosts: Sequence[str], hail_status: HailStatus
    ) -> None:
        self._allowed = [host.lower() for host in allowed_hosts]
        self._hail_status = hail_status
        self._database, self._keyring, self._clock = driver.database, driver.keyring, driver.clock

    async def secret_of(self, user: str) -> str:
        """A new user's secret differs from that of any deleted user who had the same name."""
        generation = await generation_of(self._database, user)
        return self._keyring.sign(f"callback {user} {generation}".removesuffix(" 0"))

    def check(self, callback: str) -> URL:
        check_length_of_url("callback", callback)
        try:
            url = URL(callback)
            host, port = url.host, url.port
        except ValueError as error:
            raise invalid("callback", f"is not a URL: {error}") from None
        if url.scheme not in ("http", "https") or not host:
            raise invalid("callback", "must be an http or https URL")
        names = (host, f"{host}:{port}")
        if not any(fnmatchcase(name, allowed) for name in names for allowed in self._allowed):
            cause = f"the operator has not allowed {names[1]}, which --callback-host does"
            raise invalid("callback", cause, "callback_not_allowed")
        return url

    async def send(self, callback: str, batch_id: int, group: int) -> bool:
        """Gives False if the batch has been deleted, or has grown and will call at its next end."""
        row = await self._database.read_one("batches_by_id", ids=[batch_id])
        views = await read_batch_views(self._database, [batch_id])
        if not (row and views):
            return False
        record, status = batch_record(row), msgspec.to_builtins(views[0])
        is_hail = bool(group) or record.hail_token is not None
        try:
            if is_hail:
                status = await self._hail_status(record, group)
            if status["complete"]:
                await self._post(self.check(callback), record.user, msgspec.json.encode(status))
        except (aiohttp.ClientError, OSError, ValueError, Problem) as error:
            # The error's own text may hold the URL, and so a secret of the user's.
            cause = getattr(error, "status", None) or type(error).__name__
            # Hail tries a callback only once, and its clients may rely on that.
            raise Undelivered(str(cause), is_hail or isinstance(error, Problem)) from None
        return bool(status["complete"])

    async def _post(self, url: URL, user: str, body: bytes) -> None:
        sent_at = self._clock() // 1000
        secret = await self.secret_of(user)
        signed = hmac.new(secret.encode(), b"%d.%b" % (sent_at, body), hashlib.sha256)
        headers = {
            "Content-Type": "application/json",
            "Fairq-Signature": f"t={sent_at},v1={signed.hexdigest()}",
        }
        post = partial(aiohttp.request, "POST", url, data=body, headers=headers)
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        for _, proxy in ways_to([str(url)]):
            try:
                async with post(proxy=proxy, allow_redirects=False, timeout=timeout) as answer:
                    if answer.status < 300:
                        return
                    raise aiohttp.ClientResponseError(answer.request_info, (), status=answer.status)
            except (aiohttp.ClientError, OSError) as error:
                if not proxy or getattr(error, "status", 502) not in _OF_A_PROXY:
                    raise


class Outbox(Poller):
    def __init__(
        self, driver: Driver, callbacks: Callbacks, channels: Channels, dashboard_url: str
    ) -> None:
        super().__init__("outbox", "due_in_outbox", driver)
        self._callbacks, self._channels, self._url = callbacks, channels, dashboard_url
        self._seals = driver.keyring.seals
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
        try:
            to = self._seals.open_url(owed.to)
        except Problem as problem:
            raise Undelivered(problem.detail, is_final=True) from None
        if owed.event == CALLBACK:
            return await self._callbacks.send(to, int(owed.about), owed.number)
        compose = self._of_schedule if owed.event == REFUSED else self._of_batch
        message = await compose(owed)
        if message:
            await in_own_thread(partial(self._channels.send, to, message))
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
