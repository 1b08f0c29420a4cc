"""Bounds what clients keep open, so that none takes the server from the rest, and ends the calls
whose client has gone or may no longer see what it asked for."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from aiohttp import web

from ...model import Problem
from ...model.limits import LIMITS
from .directory import Caller
from .services import OpenCall, Services

LOOK_SECONDS = 0.25
BURST_SECONDS = 10
MANY_OPEN = 64


class RateLimits:
    """Each user's rate of requests, and how many of theirs are open."""

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        # For each user, when their requests so far would have ended at the allowed rate.
        self._paid_until: dict[str, float] = {}

    def has_many_open(self, user: str) -> bool:
        return self._open[user] > MANY_OPEN

    @contextmanager
    def admitted(self, user: str) -> Iterator[None]:
        now, rate = time.monotonic(), LIMITS.requests_per_second
        paid_until = max(now, self._paid_until.get(user, 0))
        if paid_until - now >= BURST_SECONDS:
            detail = f"you may make {rate:,} requests a second (the limit requests_per_second)"
            raise Problem(429, "too_many_requests", detail)
        if self._open[user] >= (most := LIMITS.open_requests_per_user):
            detail = f"you may have {most:,} requests open (the limit open_requests_per_user)"
            raise Problem(429, "too_many_requests", detail)
        self._paid_until[user] = paid_until + 1 / rate
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1


class Connections:
    """Closes connections that bring no request: aiohttp would wait for a first one for ever."""

    def __init__(self) -> None:
        self.busy: set[web.RequestHandler] = set()
        self._idle_since: dict[web.RequestHandler, float] = {}

    @contextmanager
    def serving(self, request: web.Request) -> Iterator[None]:
        self.busy.add(connection := request.protocol)
        self._idle_since.pop(connection, None)
        try:
            yield
        finally:
            self.busy.discard(connection)

    def close_idle(self, connections: Iterable[web.RequestHandler]) -> None:
        now = time.monotonic()
        idle = (connection for connection in connections if connection not in self.busy)
        self._idle_since = {each: self._idle_since.get(each, now) for each in idle}
        for connection, since in self._idle_since.items():
            if now - since > LIMITS.silence_seconds:
                connection.force_close()


class OpenCalls:
    def __init__(self, services: Services) -> None:
        self._services, self._checked = services, (0, 0)

    async def step(self) -> bool:
        services = self._services
        for call in [*services.open_calls]:
            if not call.request.transport or call.caller.has_expired:
                _end(call)
        # Each version is checked twice: a call authorised just before a change may open after it.
        version = services.directory.version()
        if self._checked != (version, version):
            for caller in {call.caller for call in services.open_calls}:
                if not await self._may_go_on(caller):
                    for call in [call for call in services.open_calls if call.caller == caller]:
                        _end(call)
            self._checked = (self._checked[1], version)
        return False

    async def _may_go_on(self, then: Caller) -> bool:
        now = await self._services.directory.caller(then.digest, then.session)
        return now is not None and now.admin >= then.admin and now.projects >= then.projects


def _end(call: OpenCall) -> None:
    """A change that has arrived whole goes on: it may be the one that revoked its own token."""
    request = call.request
    if request.transport and (request.method == "GET" or not request.content.is_eof()):
        request.transport.abort()
    if request.method == "GET" and call.task:
        call.task.cancel()
