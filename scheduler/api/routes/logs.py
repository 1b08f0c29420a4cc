"""A job's log: whole, in part, or as it grows."""

import asyncio
import contextlib
import os
from io import BytesIO
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from ...model import Problem, not_found
from ...model.states import FINISHED, RUNNING, WAITING
from ...storage.logs import read_blocks, start_of_tail
from ...storage.store import Seekable
from ..http import RAW_BYTES, Call, Query, Response, Routes
from ..http.call import LIVENESS_SECONDS
from .jobs import job_row

routes = Routes()


class _LogQuery(Query):
    follow: bool = False
    tail: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    attempt: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    offset: Annotated[int, Meta(gt=-(2**62), lt=2**62)] = 0
    length: Annotated[int, Meta(ge=0, lt=2**62)] = 2**62 - 1


@routes.add("GET", "/batches/{batch}/jobs/{job}/log", "user")
async def get_log(call: Call, query: _LogQuery) -> Annotated[Response, "application/octet-stream"]:
    """What one attempt wrote, by default the last. It also takes a Range header."""
    _, key = await call.job()
    state, attempts = await _progress(call, key)
    attempt = query.attempt or attempts
    if query.follow and not query.attempt and state in WAITING:
        attempt += 1  # The job waits, so the attempt to follow is the next.
    if attempt > attempts + query.follow:
        raise not_found(f"attempt {attempt} of this job")

    response = web.StreamResponse(headers=RAW_BYTES | {"Fairq-Attempt": str(attempt)})
    with contextlib.suppress(ConnectionError), await open_log(call, key, attempt) as log:
        # A reader that goes away is no fault.
        stop = log.seek(0, os.SEEK_END)
        start = max(0, stop + query.offset) if query.offset < 0 else query.offset
        response.headers["Fairq-Size"] = str(stop)
        if query.tail is not None:
            start = max(start, await asyncio.to_thread(start_of_tail, log, stop, query.tail))
        response.headers["Fairq-Offset"] = str(start)
        if query.follow:
            await response.prepare(call.request)
            await _follow(call, response, key, attempt, start)
            return response
        if query.tail is None and "Range" in call.request.headers:
            start, stop = _apply_range(call.request, response, stop)
        stop = min(stop, start + query.length)
        response.content_length = max(0, stop - start)
        await response.prepare(call.request)
        async for block in read_blocks(log, start, stop):
            await response.write(block)
    return response


async def _progress(call: Call, key: int) -> tuple[int, int]:
    """A job's state, and how many attempts it has had."""
    row = await job_row(call, key)
    return row.state, row.attempts


async def open_log(call: Call, key: int, attempt: int) -> "contextlib.closing[Seekable]":
    row = await call.services.database.read_one("small_log", job=key, attempt=attempt)
    return contextlib.closing(
        BytesIO(row.content) if row else await call.services.logs.open(key, attempt)
    )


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


async def _follow(
    call: Call, response: web.StreamResponse, key: int, attempt: int, at: int
) -> None:
    """Send what the attempt writes until it has ended, or the job has without it."""
    request = call.request
    with call.services.driver.changed_jobs.watch(key) as watch:
        while request.transport:
            state, attempts = await _progress(call, key)
            with await open_log(call, key, attempt) as log:
                async for block in read_blocks(log, at, log.seek(0, os.SEEK_END)):
                    await response.write(block)
                    at += len(block)
            is_over = attempts > attempt or (attempts == attempt and state != RUNNING)
            if is_over or state in FINISHED:
                return
            if call.services.stopping and request.transport:
                request.transport.abort()  # A clean end would say that the log is whole.
                return
            while request.transport and not await watch.wait(LIVENESS_SECONDS):
                pass
