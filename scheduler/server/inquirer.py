"""A follower's inquiries: gathered, and paced so that any number cost the leader little."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

import msgspec

from ..driver import inquiries
from ..driver.inquiries import Findings, Inquiry, TimedFindings
from ..model import Problem
from ..model.records import Job
from ..runtime.loops import Loop
from .proxy import Forwarder, no_answer

# A token bucket: one follower may take this share of the leader's time, and save up for a second.
SHARE, BURST_SECONDS = 0.02, 1
# What an exchange costs the leader, besides looking things up.
EXCHANGE_SECONDS = 0.001
LONGEST_PAUSE_SECONDS = 0.5
ITEMS_PER_EXCHANGE = 2_000
# Exchanges go one at a time, so one on a dead connection would hold up all that follow.
TIMEOUT_SECONDS = 10


class _Asker(NamedTuple):
    inquiry: Inquiry
    answer: asyncio.Future[Findings | None]  # None if the leader did not answer.


class Inquirer:
    """No inquiry joins an exchange under way, so findings are never older than their request."""

    def __init__(self, forwarder: Forwarder, token: str) -> None:
        self.loop = Loop("inquiries", self._exchange)
        self._forwarder, self._token = forwarder, token
        self._waiting = deque[_Asker]()
        self._next_at = 0.0

    async def ask(self, inquiry: Inquiry) -> Findings:
        asker = _Asker(inquiry, asyncio.Future())
        self._waiting.append(asker)
        self.loop.wake()
        if (findings := await asker.answer) is None:
            raise no_answer()
        return findings.only_for(inquiry)

    async def _exchange(self) -> bool:
        await asyncio.sleep(max(0, self._next_at - time.monotonic()))
        together, askers = self._gather()
        findings = None
        try:
            if askers:
                findings = await self._send(together)
        finally:
            for asker in askers:
                if not asker.answer.cancelled():
                    asker.answer.set_result(findings)
        return bool(self._waiting)

    def _gather(self) -> tuple[Inquiry, list[_Asker]]:
        """Findings have one entry for a job, so a request that read it in another state than an
        earlier one did waits for the next exchange."""
        together, askers = Inquiry(), []
        as_read: dict[int, Job] = {}
        while self._waiting and len(together) < ITEMS_PER_EXCHANGE:
            inquiry, answer = self._waiting[0]
            jobs = inquiry.job_reasons + inquiry.estimates
            if any(as_read.get(job.key, job) != job for job in jobs):
                break
            asker = self._waiting.popleft()
            if not answer.cancelled():
                as_read |= {job.key: job for job in jobs}
                together.include(inquiry)
                askers.append(asker)
        return together, askers

    async def _send(self, inquiry: Inquiry) -> Findings | None:
        question = msgspec.json.encode(inquiry)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                body = await self._forwarder.post(inquiries.PATH, question, self._token)
        except (Problem, TimeoutError):
            return None
        timed, now = msgspec.json.decode(body, type=TimedFindings), time.monotonic()
        pause = (timed.seconds + EXCHANGE_SECONDS) / SHARE
        self._next_at = min(
            max(self._next_at, now - BURST_SECONDS) + pause, now + LONGEST_PAUSE_SECONDS
        )
        return timed.findings
