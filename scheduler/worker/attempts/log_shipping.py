"""Uploads logs: those of running jobs as they grow, and the rest of a large one when it ends."""

import asyncio
import logging
import time

import aiohttp
import msgspec

from ...model import describe_error
from ...model.messages import LOG_CHUNK_BYTES, LOG_PATH, LogReceipt
from ...runtime.loops import wait_for_event
from . import log_files
from .attempt import WorkerAttempt
from .registry import Attempts

log = logging.getLogger(__name__)

# A job that ends sooner than this sends its log with its result, if the log is small.
SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 2.0
RETRY_SECONDS = 1.0
UPLOADS_AT_ONCE = 8
# A server that is up but cannot store a log must not hold its result back for ever.
MOST_REFUSALS = 30


class LogShipper:
    def __init__(
        self, attempts: Attempts, session: aiohttp.ClientSession, url: str, incarnation: str
    ) -> None:
        self._attempts = attempts
        self._session = session
        self._url = f"{url}{LOG_PATH}?incarnation={incarnation}"
        self._slots = asyncio.Semaphore(UPLOADS_AT_ONCE)

    async def run(self) -> None:
        attempts = self._attempts
        while True:
            attempts.has_logs.clear()
            now = time.monotonic()
            due = [
                attempt
                for attempt in attempts.running.values()
                if attempt.log_wanted
                and attempt.id not in attempts.leases.behind  # Its log may go with its result.
                and now >= max(attempt.log_due, attempt.began + SHORTEST_PAUSE)
                and log_files.size_of(attempt.log_path) > attempt.log_sent
            ]
            due = [*attempts.uploading.values(), *due]
            if due := [each for each in due if not each.is_known or each.is_known.is_set()]:
                if not all(await asyncio.gather(*map(self._send_piece, due))):
                    await asyncio.sleep(RETRY_SECONDS)
            else:
                await wait_for_event(attempts.has_logs, SHORTEST_PAUSE)

    async def _send_piece(self, attempt: WorkerAttempt) -> bool:
        """False if the server is in trouble. The log stays here until it has it."""
        async with self._slots:
            ended = attempt.id in self._attempts.uploading
            size = log_files.size_of(attempt.log_path)
            if not ended and attempt.result:  # It has just gone with its result.
                return True
            attempt.log_due = time.monotonic()
            final = ended and size - attempt.log_sent <= LOG_CHUNK_BYTES
            try:
                if attempt.log_wanted and size:
                    await self._put(attempt, final)
            except (aiohttp.ClientError, OSError) as error:
                log.warning("cannot upload a log, and will try again: %s", error)
                return False
            is_all_sent = not size or (final and attempt.log_sent >= size)
            if ended and (is_all_sent or not attempt.log_wanted):
                self._attempts.log_uploaded(attempt)
            return True

    async def _put(self, attempt: WorkerAttempt, final: bool) -> None:
        try:
            data = log_files.read(attempt.log_path, LOG_CHUNK_BYTES, attempt.log_sent)
        except OSError as error:  # Waiting would not mend it, and the result must go.
            log.warning("cannot read a log: %s", describe_error(error), extra=attempt.ids)
            attempt.log_wanted = False
            return
        job, number = attempt.id
        piece = {"job": job, "attempt": number, "offset": attempt.log_sent, "final": int(final)}
        async with self._session.put(self._url, params=piece, data=data) as response:
            if response.status == 409:  # An orphan, whose log no one wants.
                attempt.log_wanted = False
                return
            if response.status == 500 and attempt.result:
                attempt.log_refusals += 1
                if attempt.log_refusals == MOST_REFUSALS:
                    attempt.log_wanted = False
                    attempt.result.error = (
                        attempt.result.error or "the server could not store the log"
                    )
            response.raise_for_status()
            receipt = msgspec.json.decode(await response.read(), type=LogReceipt)
        attempt.log_sent = receipt.size
        if len(data) < LOG_CHUNK_BYTES:
            now = time.monotonic()
            pause = 0 if receipt.followed else min((now - attempt.began) / 10, LONGEST_PAUSE)
            attempt.log_due = now + max(pause, SHORTEST_PAUSE)
