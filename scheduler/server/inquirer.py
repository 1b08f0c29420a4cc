"""A follower's inquiries: gathered, and paced so that any number cost the leader little."""

import asyncio
import time
from collections import deque

import msgspec

from ..driver import inquiries
from ..driver.inquiries import Findings, Inquiry, TimedFindings
from ..model import Problem
from ..runtime.loops import Loop
from .proxy import Forwarder

# The part of the leader's time that one follower takes, though at first it may take more.
SHARE, BURST_SECONDS = 0.02, 1
# What an exchange costs the leader, besides looking things up.
EXCHANGE_SECONDS = 0.001
LONGEST_PAUSE_SECONDS = 0.5
ITEMS_PER_EXCHANGE = 2_000


class Inquirer:
    """None joins an exchange that is under way, so findings are never older than their request."""

    def __init__(self, forwarder: Forwarder, token: str) -> None:
        self.loop = Loop("inquiries", self._exchange)
        self._forwarder, self._token = forwarder, token
        self._waiting = deque[tuple[Inquiry, asyncio.Future[Findings | Problem]]]()
        self._next_at = 0.0

    async def ask(self, inquiry: Inquiry) -> Findings:
        self._waiting.append((inquiry, answered := asyncio.Future[Findings | Problem]()))
        self.loop.wake()
        if isinstance(answer := await answered, Problem):
            raise Problem(answer.status, answer.code, answer.detail)
        return answer

    async def _exchange(self) -> bool:
        await asyncio.sleep(max(0, self._next_at - time.monotonic()))
        together, askers = Inquiry(), []
        while self._waiting and len(together) < ITEMS_PER_EXCHANGE:
            inquiry, answered = self._waiting.popleft()
            together.include(inquiry)
            askers.append(answered)
        answer: Findings | Problem = Problem(503, "unavailable", "the leader does not answer")
        try:
            if askers:
                answer = await self._send(together)
        except Problem as problem:
            answer = problem
        finally:
            for answered in (each for each in askers if not each.done()):
                answered.set_result(answer)
        return bool(self._waiting)

    async def _send(self, inquiry: Inquiry) -> Findings:
        body = await self._forwarder.post(inquiries.PATH, msgspec.json.encode(inquiry), self._token)
        timed, now = msgspec.json.decode(body, type=TimedFindings), time.monotonic()
        earned_at = (
            max(self._next_at, now - BURST_SECONDS) + (timed.seconds + EXCHANGE_SECONDS) / SHARE
        )
        self._next_at = min(earned_at, now + LONGEST_PAUSE_SECONDS)
        return timed.findings
