"""Sends a log as it grows. It is read once, however many clients follow it. An `attempt` here is a
`log_number`, which also tells the node."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from io import BytesIO

from aiohttp import web

from ...db.search import read_job
from ...model import AttemptId, Problem
from ...model.keys import attempt_of_log
from ...model.states import FINISHED, RUNNING
from ...storage.store import Seekable
from ..http import NeedsLeader, Services, streaming

NEWEST_BYTES = 64 * 2**10
WAKES_AT_ONCE = 20
# With more clients each is woken less often: with a thousand, once a second.
SECONDS_PER_FOLLOWER = 0.001

_feeds: dict[tuple[int, AttemptId], "_Feed"] = {}


async def open_log(services: Services, key: int, attempt: int) -> "contextlib.closing[Seekable]":
    row = await services.database.read_one("small_log", job=key, attempt=attempt)
    if row:
        return contextlib.closing(BytesIO(row.content))
    if services.leads:
        return contextlib.closing(await services.logs.open(key, attempt))
    if (log := await services.logs.open_shared(key, attempt)) is None:
        raise NeedsLeader
    return contextlib.closing(log)


class _Feed:
    """`newest` is the end of the log, from `start` on."""

    def __init__(self, services: Services, attempt: AttemptId) -> None:
        self.start, self.newest, self.followers = 0, b"", 0
        self._waiting: list[asyncio.Future[None]] = []
        self.reading = asyncio.create_task(self._read(services, *attempt))
        self.reading.add_done_callback(self._end)

    async def wait(self) -> None:
        self._waiting.append(woken := asyncio.get_running_loop().create_future())
        await woken

    def _wake(self, count: int) -> None:
        for woken in self._waiting[:count]:
            if not woken.done():
                woken.set_result(None)
        del self._waiting[:count]

    async def _wake_gradually(self) -> None:
        for _ in range(0, len(self._waiting), WAKES_AT_ONCE):
            self._wake(WAKES_AT_ONCE)
            await asyncio.sleep(WAKES_AT_ONCE * SECONDS_PER_FOLLOWER if self._waiting else 0)

    def _end(self, reading: asyncio.Task[None]) -> None:
        self._wake(WAKES_AT_ONCE)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._end, reading)

    async def _read(self, services: Services, key: int, number: int) -> None:
        """Until the attempt has ended, or the job has without it."""
        attempt = attempt_of_log(number)
        with services.driver.changed_jobs.watch(key) as watch:
            while True:
                job = await read_job(services.database, key, attributes_up_to=0)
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
    (feed := _feeds[name]).followers += 1
    try:
        yield feed
    finally:
        feed.followers -= 1
        if not feed.followers:
            feed.reading.cancel()
            if _feeds.get(name) is feed:
                del _feeds[name]


async def follow(
    services: Services, key: int, attempt: int, at: int, response: web.StreamResponse
) -> None:
    async with _feed_of(services, (key, attempt)) as feed:
        while True:
            if at < (stop := feed.start):  # It is behind the others.
                await send_log(services, key, attempt, range(at, stop), response)
                at = stop
            elif block := feed.newest[at - feed.start :]:
                at += len(block)
                await streaming.write(response, block)
            elif feed.reading.done():
                return feed.reading.result()
            else:
                await feed.wait()


async def send_log(
    services: Services, key: int, attempt: int, span: range, response: web.StreamResponse
) -> None:
    async with streaming.downloads:
        with await open_log(services, key, attempt) as log:
            async for block in services.logs.blocks(log, span.start, span.stop):
                await streaming.write(response, block)
