"""A job's log: whole, in part, or as it grows."""

import os
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ...db.records import read_traits
from ...model import STRIDE, Problem, not_found
from ...model.keys import MOST_NODES, log_number
from ...model.states import RUNNING, WAITING
from ...storage.log_search import search
from ...storage.logs import start_of_tail
from ..http import RAW_BYTES, Call, NeedsLeader, Query, Response, Routes, streaming
from .following import follow, open_log, send_log
from .jobs import job_row

routes = Routes()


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
    row = await job_row(call, key)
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
    # Before the log is opened: one that has ended by now is whole.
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
        await follow(services, key, number, start, response)
        return response
    if query.tail is None and "Range" in call.request.headers:
        start, stop = _apply_range(call.request, response, stop)
    span = range(start, min(stop, start + query.length))
    response.content_length = len(span)
    await response.prepare(call.request)
    await send_log(services, key, number, span, response)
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
