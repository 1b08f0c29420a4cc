"""How a server that does not lead reaches the one that does. It passes requests on, and it gathers
and paces its inquiries so that any number cost the leader little."""

import asyncio
import contextlib
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..driver.view import INQUIRIES_PATH, Findings, Inquiry, TimedFindings
from ..model import Problem
from ..model.limits import LIMITS
from ..model.records import Job
from ..runtime.loops import Loop
from ..runtime.relay import relay

FORWARDED = "Fairq-Forwarded"
CONNECT_SECONDS = 3
CLOSING_SECONDS = 0.1
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "upgrade", "expect"}
_NOT_PASSED_ON = _HOP_BY_HOP | {"date", "server"}

# A token bucket: one follower may take this share of the leader's time, and save up for a second.
SHARE, BURST_SECONDS = 0.02, 1
# What an exchange costs the leader, besides looking things up.
EXCHANGE_SECONDS = 0.001
LONGEST_PAUSE_SECONDS = 0.5
ITEMS_PER_EXCHANGE = 2_000
# Exchanges go one at a time, so one on a dead connection would hold up all that follow.
TIMEOUT_SECONDS = 10

_Leader = tuple[str, aiohttp.ClientSession]


def _onward(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (n, value) for n, value in headers.items() if n.lower() not in _NOT_PASSED_ON
    )


def _no_answer() -> Problem:
    return Problem(503, "unavailable", "the leader does not answer")


class Forwarder:
    def __init__(self, certificate: bytes = b"") -> None:
        """The leader's certificate may be signed by this authority, or by one of the machine's."""
        self._certificate = certificate
        self._leader: _Leader | None = None
        self._term = 0
        self._under_way: set[asyncio.Timeout] = set()

    async def follow(self, url: str | None, term: int = 0) -> None:
        """A new leader breaks off the calls to the old one, which may never answer."""
        if self._leader and (self._leader[0], self._term) == (url, term):
            return
        old, self._leader, self._term = self._leader, None, term
        while self._under_way:
            self._under_way.pop().reschedule(0)
        if url:
            tls = ssl.create_default_context() if self._certificate else None
            if tls:
                tls.load_verify_locations(cadata=self._certificate.decode())
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("Content-Type", "Accept-Encoding"),
            )
            self._leader = url, session
        if old:
            with contextlib.suppress(TimeoutError):  # What is unsent may never drain.
                await asyncio.wait_for(old[1].close(), CLOSING_SECONDS)

    @contextlib.asynccontextmanager
    async def _calling(self, is_forwarded: bool = False) -> AsyncIterator[_Leader]:
        """A call lasts only while its leader leads. One that was passed on once goes no further."""
        if self._leader is None or is_forwarded:
            raise Problem(503, "unavailable", "no server leads at the moment")
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._under_way.add(deadline)
                yield self._leader
        except aiohttp.WSServerHandshakeError as refusal:
            raise Problem(refusal.status, "refused", "the leader refused this socket") from None
        except aiohttp.ClientConnectorCertificateError:
            cause = "this server does not trust the leader: give both the same --secret-key-file"
            raise Problem(503, "unavailable", f"{cause}, or the same --tls-cert") from None
        except (aiohttp.ClientError, OSError):
            raise _no_answer() from None
        finally:
            self._under_way.discard(deadline)

    async def post(self, path: str, body: bytes, token: str) -> bytes:
        """Call the leader on this server's own behalf."""
        headers = {"Authorization": f"Bearer {token}", FORWARDED: "1"}
        async with (
            self._calling() as (leader, session),
            session.post(
                leader + path, data=body, headers=headers, raise_for_status=True
            ) as answer,
        ):
            return await answer.read()

    async def forward(self, request: web.Request) -> web.StreamResponse:
        headers = _onward(request.headers)
        headers[FORWARDED] = "1"
        headers.setdefault("X-Forwarded-Proto", request.scheme)
        if headers.popall("Content-Encoding", None):  # The body is read decompressed.
            headers.popall("Content-Length", None)
        async with self._calling(FORWARDED in request.headers) as (leader, session):
            url = URL(leader + request.rel_url.raw_path_qs, encoded=True)
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await _relay_socket(request, session, url, headers)
            return await _relay(request, session, url, headers)


async def _relay(
    request: web.Request, session: aiohttp.ClientSession, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    body = request.content if request.body_exists else None
    async with session.request(
        request.method, url, headers=headers, data=body, allow_redirects=False
    ) as answer:
        response = web.StreamResponse(status=answer.status, headers=_onward(answer.headers))
        await response.prepare(request)
        async for block in answer.content.iter_any():
            await response.write(block)
        return response


async def _relay_socket(
    request: web.Request, session: aiohttp.ClientSession, url: URL, headers: CIMultiDict[str]
) -> web.WebSocketResponse:
    own = {name: headers[name] for name in ("Authorization", FORWARDED) if name in headers}
    async with session.ws_connect(url, headers=own, max_msg_size=0) as leader:
        caller = web.WebSocketResponse(max_msg_size=LIMITS.worker_message_bytes, compress=False)
        await caller.prepare(request)
        try:
            await relay(caller, leader)
        finally:
            if request.transport:
                request.transport.close()
    return caller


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
            raise _no_answer()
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
                body = await self._forwarder.post(INQUIRIES_PATH, question, self._token)
        except (Problem, TimeoutError):
            return None
        timed, now = msgspec.json.decode(body, type=TimedFindings), time.monotonic()
        pause = (timed.seconds + EXCHANGE_SECONDS) / SHARE
        self._next_at = min(
            max(self._next_at, now - BURST_SECONDS) + pause, now + LONGEST_PAUSE_SECONDS
        )
        return timed.findings
