"""A server that does not lead passes requests on to the one that does."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..model import Problem
from ..model.limits import LIMITS
from ..runtime.relay import relay

FORWARDED = "Fairq-Forwarded"
CONNECT_SECONDS = 3
CLOSING_SECONDS = 0.1
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "upgrade", "expect"}
_FOR_ONE_HOP = _HOP_BY_HOP | {"date", "server"}


def _onward(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict((n, value) for n, value in headers.items() if n.lower() not in _FOR_ONE_HOP)


def no_answer() -> Problem:
    return Problem(503, "unavailable", "the leader does not answer")


class Forwarder:
    def __init__(self) -> None:
        self._leader: tuple[str, aiohttp.ClientSession] | None = None
        self._term = 0
        self._under_way: set[asyncio.Timeout] = set()

    async def follow(self, url: str | None, term: int = 0) -> None:
        """A change breaks off what is under way: the old leader may be paused, and never answer."""
        if self._leader and (self._leader[0], self._term) == (url, term):
            return
        old, self._leader, self._term = self._leader, None, term
        while self._under_way:
            self._under_way.pop().reschedule(0)
        if url:
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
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
    async def _while_it_leads(self) -> AsyncIterator[None]:
        async with asyncio.timeout(None) as deadline:
            self._under_way.add(deadline)
            try:
                yield
            finally:
                self._under_way.discard(deadline)

    async def post(self, path: str, body: bytes, token: str) -> bytes:
        """Call the leader on this server's own behalf."""
        if self._leader is None:
            raise Problem(503, "unavailable", "no server leads at the moment")
        leader, session = self._leader
        headers = {"Authorization": f"Bearer {token}", FORWARDED: "1"}
        try:
            async with (
                self._while_it_leads(),
                session.post(
                    leader + path, data=body, headers=headers, raise_for_status=True
                ) as answer,
            ):
                return await answer.read()
        except (aiohttp.ClientError, OSError):
            raise no_answer() from None

    async def forward(self, request: web.Request) -> web.StreamResponse:
        if self._leader is None or FORWARDED in request.headers:
            raise Problem(503, "unavailable", "no server leads at the moment")
        (leader, session), headers = self._leader, _onward(request.headers)
        url = URL(leader + request.rel_url.raw_path_qs, encoded=True)
        headers[FORWARDED] = "1"
        headers.setdefault("X-Forwarded-Proto", request.scheme)
        if headers.popall("Content-Encoding", None):  # The body is read decompressed.
            headers.popall("Content-Length", None)
        try:
            async with self._while_it_leads():
                if request.headers.get("Upgrade", "").lower() == "websocket":
                    return await _relay_socket(request, session, url, headers)
                return await _relay(request, session, url, headers)
        except aiohttp.WSServerHandshakeError as refusal:
            raise Problem(refusal.status, "refused", "the leader refused this socket") from None
        except (aiohttp.ClientError, OSError):
            raise no_answer() from None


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
