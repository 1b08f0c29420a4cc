"""Requests: waiting for them, cancelling them, and reading them as the audit log."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ...db.database import Row
from ...db.records import read_requests
from ...db.search import Where
from ...model import Problem, not_found, now_ms
from ...model.requests import Answer
from ...model.specs import BatchId, Name, PastName
from ...model.views import RequestStatus, RequestView
from ..http import Call, PageSize, Query, Response, Routes, fields_named, select_fields, streaming
from ..http.call import ANSWER_SECONDS
from .batches import WaitQuery

routes = Routes()

CANDIDATES_NAMED = 10
CANCELS_AT_ONCE = 1_000
PROGRESS_SECONDS = 0.5
MOST_WORDS = 8
_BODY_AS_TEXT = "LOWER(CAST(r.body AS CHAR))"
_UNFINISHED = ("Pending", "Running")
_FROM_BODIES = ("parameters", "result", "error", "message", "summary")


class _Concerning(Query):
    user: PastName | None = None
    batch: BatchId | None = None
    pool: Name | None = None
    any_case: bool = False

    def where(self, call: Call) -> Where:
        return (
            _visible(call)
            .add_name("r.user_name", self.user, self.any_case)
            .add("r.batch_id = :batch", batch=self.batch)
            .add("r.pool = :pool", pool=self.pool)
        )


class _RequestQuery(_Concerning):
    status: list[RequestStatus] = []
    name: list[Name] = []
    exclude: list[Name] = []
    words: Annotated[str, Meta(max_length=200)] = ""
    finished_before: Annotated[datetime, Meta(tz=True)] | None = None
    fields: list[str] = []
    limit: PageSize = 100
    cursor: Annotated[int, Meta(ge=1, lt=2**62)] | None = None


class RequestPage(Struct):
    requests: list[RequestView]
    next_cursor: str | None


def _visible(call: Call) -> Where:
    return Where().add("r.user_name = :me", me=None if call.caller.admin else call.caller.name)


@routes.add("GET", "/requests", "user")
async def list_requests(call: Call, query: _RequestQuery) -> Annotated[Response, RequestPage]:
    """Your requests, or for an admin everyone's, newest first. Each of its `words` must be in
    their name or parameters."""
    before = query.finished_before and int(query.finished_before.timestamp() * 1000)
    where = (
        query.where(call)
        .add("r.status IN :statuses", statuses=query.status or None)
        .add("r.name IN :names", names=query.name or None)
        .add("r.name NOT IN :excluded", excluded=query.exclude or None)
        .add("r.finished_at < :before", before=before)
        .add("r.seq <= :cursor", cursor=query.cursor)
    )
    for n, word in enumerate(query.words.lower().split()[:MOST_WORDS]):
        tests = (f"INSTR({text}, :word{n}) > 0" for text in ("r.name", _BODY_AS_TEXT))
        where.add(f"({' OR '.join(tests)})", **{f"word{n}": word})
    database, named = call.services.database, fields_named(RequestView, query.fields)
    whole = not named or any(name in _FROM_BODIES for name in named)

    async def views(rows: Sequence[Row]) -> AsyncIterator[list[RequestView]]:
        for piece in streaming.pieces(rows, lambda row: row.size * whole):
            these = Where().add("r.seq IN :ids", ids=[row.seq for row in piece])
            found = await read_requests(database, these, len(piece), whole)
            yield select_fields([view for _, view in found], RequestView, named)

    async with streaming.lists:
        rows = await where.read(database, "find_request_sizes", limit=query.limit + 1)
        rest = {"next_cursor": next((str(row.seq) for row in rows[query.limit :]), None)}
        return await streaming.send_list(call.request, "requests", views(rows[: query.limit]), rest)


async def _by_prefix(call: Call) -> tuple[int, RequestView]:
    prefix = call.request.match_info["request"].lower()[:33]
    found = []
    if prefix.isascii() and prefix.isalnum():
        where = _visible(call).add("r.id >= :low AND r.id < :high", low=prefix, high=f"{prefix}~")
        found = await read_requests(call.services.database, where, CANDIDATES_NAMED)
    if not found:
        raise not_found(f"request {prefix!r}")
    if len(found) > 1:
        ids = [view.id for _, view in found]
        raise Problem(409, "ambiguous", f"several requests begin so: {', '.join(ids)}", ids)
    return found[0]


class _GetQuery(WaitQuery):
    follow: bool = False


@routes.add(
    "GET", "/requests/{request}", "user", gives=RequestView, also_gives=("application/x-ndjson",)
)
async def get_request(call: Call, query: _GetQuery) -> RequestView | Response:
    """A request, by any unique prefix of its id. `wait` holds the answer until it has ended.
    `follow` sends a line of JSON whenever its message changes, until the work is done."""
    _, request = await _by_prefix(call)
    if query.follow:
        return await _follow(call, request)
    return await _with_progress(call, await _ended(call, request.id, query.wait))


async def _ended(call: Call, request_id: str, seconds: float) -> RequestView:
    read = partial(call.read_request, request_id)
    with call.services.driver.answers.watch(request_id) as watch:
        return await call.hold(watch, read, lambda view: view.status not in _UNFINISHED, seconds)


async def _with_progress(call: Call, request: RequestView) -> RequestView:
    """A cancel is applied at once, but its jobs are stopped and marked in the background."""
    if not (request.status == "Success" and request.name.startswith("cancel")):
        return request
    driver = call.services.driver
    ids = (request.result or {}).get("batches") or [request.batch_id or 0]
    async with driver.turn_lock:  # In a turn, memory is ahead of what is committed.
        left = driver.view.jobs_left_to_cancel(ids)
        if driver.stale:
            request.message = "applied; some jobs may be left to cancel"
        elif left:
            request.message = f"applied; {left:,} jobs are still being cancelled"
    return request


async def _follow(call: Call, request: RequestView) -> Response:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(call.request)
    said = None
    with contextlib.suppress(ConnectionError):  # A reader that goes away is no fault.
        while call.request.transport and not call.services.stopping:
            view = await _with_progress(call, msgspec.structs.replace(request))
            if view.message != said:
                said = view.message
                await streaming.write(response, msgspec.json.encode(view) + b"\n")
            if request.status in _UNFINISHED:
                request = await _ended(call, request.id, ANSWER_SECONDS)
            elif view.message != request.message:
                await asyncio.sleep(PROGRESS_SECONDS)  # Progress is read from memory.
            else:
                break
    return response


async def _cancel(call: Call, found: list[tuple[int, RequestView]]) -> list[str]:
    """A compare-and-set: the driver claims a request in the same way before it applies it."""
    driver, cancelled = call.services.driver, []
    answer = Answer.refusing(Problem(409, "cancelled", f"{call.caller.name} cancelled the request"))
    outcome = {"now": now_ms(), "status": answer.status, "answer": answer.body}
    async with call.services.database.transaction() as transaction:
        for seq, request in sorted(found):
            if await transaction.write("cancel_request", seq=seq, **outcome):
                cancelled.append(request)
    for request in cancelled:
        driver.answers.send(request.id, answer)
        if request.name == "submit" and request.batch_id:
            driver.recorder.abandoned.append(request.batch_id)
    return [request.id for request in cancelled]


@routes.add("POST", "/requests/{request}/cancel", "user")
async def cancel_request(call: Call) -> RequestView:
    """Cancel a request that is still Pending."""
    seq, request = await _by_prefix(call)
    await _cancel(call, [(seq, request)])
    request = await _ended(call, request.id, 0)
    if request.status != "Cancelled":
        raise Problem(409, "too_late", f"request {request.id} is {request.status}, not Pending")
    return request


class CancelledRequests(Struct):
    requests: list[str]


@routes.add("POST", "/requests/cancel", "user")
async def cancel_requests(call: Call, query: _Concerning) -> CancelledRequests:
    """Cancel all that are Pending for a user, batch or pool; with none of them, your own."""
    if not (query.user or query.batch or query.pool):
        query.user = call.caller.name
    where, cancelled = query.where(call).add("r.turn_order >= 0"), []
    while found := await read_requests(call.services.database, where, CANCELS_AT_ONCE, whole=False):
        cancelled += await _cancel(call, found)
        if len(found) < CANCELS_AT_ONCE:
            break
    return CancelledRequests(cancelled)
