"""A job's log: whole, in part, or as it grows. A log's `number` tells its attempt and its node."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from io import BytesIO
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ...db.records import read_traits
from ...db.search import read_job
from ...model import STRIDE, AttemptId, Problem, not_found
from ...model.keys import MOST_NODES, attempt_of_log, log_number
from ...model.states import FINISHED, RUNNING, WAITING
from ...storage.logs import search, start_of_tail
from ...storage.store import Seekable
from ..http import RAW_BYTES, Call, NeedsLeader, Query, Response, Routes, Services, streaming
from .jobs import job_row

routes = Routes()

NEWEST_BYTES = 64 * 2**10
WAKES_AT_ONCE = 20
# With more clients each is woken less often: with a thousand, once a second.
SECONDS_PER_CLIENT = 0.001

_feeds: dict[tuple[int, AttemptId], "_Feed"] = {}


class _Which(Query):
    attempt: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    node: Annotated[int, Meta(ge=0, lt=MOST_NODES)] = 0


class _LogQuery(_Which):
    follow: bool = False
    tail: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    offset: Annotated[int, Meta(gt=-(2**62), lt=2**62)] = 0
    length: Annotated[int, Meta(ge=0, lt=2**62)] = 2**62 - 1


async def _attempt(call: Call, query: _Which, follow: bool = False) -> tuple[int, int]:
    """The job's key, and the attempt's number. A log that may still grow needs the leader."""
    _, key = await call.job()
    row = await job_row(call, key, columns="line attempts")
    state, attempts = row.state, row.attempts
    if query.node:
        [(_, traits)] = (await read_traits(call.services.database, [row.line])).values()
        if query.node >= traits.nodes:
            raise Problem(404, "not_found", f"this job's nodes go from 0 to {traits.nodes - 1}")
    attempt = query.attempt or attempts
    if follow and not query.attempt and state in WAITING:
        attempt += 1  # The job waits, so the attempt to follow is the next.
    if attempt > (attempts + 1 if follow else attempts):
        raise not_found(f"attempt {attempt} of this job")
    if not call.services.leads and (follow or (state == RUNNING and attempt == attempts)):
        raise NeedsLeader
    return key, attempt


@routes.add("GET", "/batches/{batch}/jobs/{job}/log", "user", for_any_server=True)
async def get_log(call: Call, query: _LogQuery) -> Annotated[Response, "application/octet-stream"]:
    """What one attempt wrote, by default the last, or one node of it. It also takes a Range header.

    A negative `offset` counts from the end. The header `Fairq-Log` is `live`, `capped` or
    `removed`, unless the log is whole.
    """
    key, attempt = await _attempt(call, query, query.follow)
    services, number = call.services, log_number(attempt, query.node)
    # This is asked before the log is opened, so that a log which is called whole is read whole.
    head = services.driver.view.log_head(key, attempt, query.node) if services.leads else None
    response = web.StreamResponse(headers=RAW_BYTES | {"Fairq-Attempt": str(attempt)})
    with await open_log(services, key, number) as log:
        stop = log.seek(0, os.SEEK_END)
        start = max(0, stop + query.offset) if query.offset < 0 else query.offset
        if query.tail is not None:
            start = max(start, await services.logs.do(start_of_tail, log, stop, query.tail))
    response.headers.update({"Fairq-Size": str(stop), "Fairq-Offset": str(start)})
    if head is not None:
        response.headers["Fairq-Log"] = "live" if stop < head else "capped"
    elif not stop and await services.database.read("logs_are_removed", id=key // STRIDE):
        response.headers["Fairq-Log"] = "removed"
    if query.follow:
        await response.prepare(call.request)
        await _follow(services, key, number, start, response)
        return response
    if query.tail is None and "Range" in call.request.headers:
        start, stop = _apply_range(call.request, response, stop)
    span = range(start, min(stop, start + query.length))
    response.content_length = len(span)
    await response.prepare(call.request)
    await _send_log(services, key, number, span, response)
    return response


class _SearchQuery(_Which, kw_only=True):
    text: Annotated[str, Meta(min_length=1, max_length=256)]
    offset: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    backwards: bool = False


class Found(Struct):
    """`found` is where the line begins. If none is, but there is more, go on from `resume`."""

    found: int | None
    resume: int | None


@routes.add("GET", "/batches/{batch}/jobs/{job}/log/search", "user", for_any_server=True)
async def search_log(call: Call, query: _SearchQuery) -> Found:
    """The next line from `offset` that has the text, in any letter case. It reads up to 16 MiB.

    It says where the line was `found`, or else where to `resume`.
    """
    (key, attempt), services = await _attempt(call, query), call.services
    async with streaming.lists:
        with await open_log(services, key, log_number(attempt, query.node)) as log:
            where = (log.seek(0, os.SEEK_END), query.text, query.offset, query.backwards)
            return Found(*await services.logs.do(search, log, *where))


def _apply_range(request: web.Request, response: web.StreamResponse, size: int) -> tuple[int, int]:
    try:
        start, stop, _ = request.http_range.indices(size)
    except ValueError:
        raise Problem(416, "bad_range", "Range: expected one range, as in bytes=0-99") from None
    if start >= stop:
        raise Problem(416, "bad_range", f"Range: the log has only {size} bytes")
    response.set_status(206)
    response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    return start, stop


async def open_log(services: Services, key: int, number: int) -> "contextlib.closing[Seekable]":
    row = await services.database.read_one("small_log", job=key, attempt=number)
    if row:
        return contextlib.closing(BytesIO(row.content))
    if services.leads:
        return contextlib.closing(await services.logs.open(key, number))
    log = await services.logs.open_shared(key, number)
    if log is None:
        raise NeedsLeader
    return contextlib.closing(log)


class _Feed:
    """Reads a growing log once for all who follow it. `newest` is its end, from `start` on."""

    def __init__(self, services: Services, attempt: AttemptId) -> None:
        self.start, self.newest, self.clients = 0, b"", 0
        self._waiting: list[asyncio.Future[None]] = []
        self.reading = asyncio.create_task(self._read(services, *attempt))
        self.reading.add_done_callback(self._end)

    async def wait(self) -> None:
        self._waiting.append(asyncio.get_running_loop().create_future())
        await self._waiting[-1]

    def _wake(self, count: int) -> None:
        for woken in self._waiting[:count]:
            if not woken.done():
                woken.set_result(None)
        del self._waiting[:count]

    async def _wake_gradually(self) -> None:
        for _ in range(0, len(self._waiting), WAKES_AT_ONCE):
            self._wake(WAKES_AT_ONCE)
            await asyncio.sleep(WAKES_AT_ONCE * SECONDS_PER_CLIENT if self._waiting else 0)

    def _end(self, reading: asyncio.Task[None]) -> None:
        self._wake(WAKES_AT_ONCE)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._end, reading)

    async def _read(self, services: Services, key: int, number: int) -> None:
        """Reads until the attempt has ended, or until the job has ended without making it."""
        attempt = attempt_of_log(number)
        with services.driver.changed_jobs.watch(key) as watch:
            while True:
                job = await read_job(services.database, key, columns="attempts")
                with await open_log(services, key, number) as log:
                    size, known = log.seek(0, os.SEEK_END), self.start + len(self.newest)
                    if size > known:
                        start = max(known, size - NEWEST_BYTES)
                        more = b"".join([b async for b in services.logs.blocks(log, start, size)])
                        kept = self.newest if start == known else b""
                        self.newest = (kept + more)[-NEWEST_BYTES:]
                        self.start = size - len(self.newest)
                if job is None or job.state in FINISHED or job.attempts > attempt:
                    return
                if job.attempts == attempt and job.state != RUNNING:
                    return
                if services.stopping:  # A clean end would say that the log is whole.
                    raise Problem(503, "stopping", "the server is stopping")
                if size > known:
                    await self._wake_gradually()
                await watch.wait(None)


@contextlib.asynccontextmanager
async def _feed_of(services: Services, attempt: AttemptId) -> AsyncIterator[_Feed]:
    name = id(services), attempt
    if name not in _feeds or _feeds[name].reading.done():
        _feeds[name] = _Feed(services, attempt)
    feed = _feeds[name]
    feed.clients += 1
    try:
        yield feed
    finally:
        feed.clients -= 1
        if not feed.clients:
            feed.reading.cancel()
            if _feeds.get(name) is feed:
                del _feeds[name]


async def _follow(
    services: Services, key: int, number: int, at: int, response: web.StreamResponse
) -> None:
    async with _feed_of(services, (key, number)) as feed:
        while True:
            if at < feed.start:  # This client is behind what the feed keeps in memory.
                missed = range(at, feed.start)
                await _send_log(services, key, number, missed, response)
                at = missed.stop
            elif block := feed.newest[at - feed.start :]:
                at += len(block)
                await streaming.write(response, block)
            elif feed.reading.done():
                return feed.reading.result()
            else:
                await feed.wait()


async def _send_log(
    services: Services, key: int, number: int, span: range, response: web.StreamResponse
) -> None:
    async with streaming.downloads:
        with await open_log(services, key, number) as log:
            async for block in services.logs.blocks(log, span.start, span.stop):
                await streaming.write(response, block)
