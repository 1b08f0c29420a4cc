"""The routes that workers use."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta

from ...driver.links import UNSENT_BYTES, Link
from ...model import Problem
from ...model.limits import LIMITS
from ...model.messages import LOG_CHUNK_BYTES, PROTOCOL_VERSION, LogReceipt
from ..http import Call, Query, Routes

routes = Routes()


@routes.add("GET", "/worker/socket", "worker")
async def connect(call: Call) -> web.WebSocketResponse:
    request = call.request
    if request.query.get("protocol") != str(PROTOCOL_VERSION):
        detail = f"this server speaks protocol {PROTOCOL_VERSION}: run its version of fairq"
        raise Problem(400, "wrong_protocol", detail)
    socket = web.WebSocketResponse(
        max_msg_size=LIMITS.worker_message_bytes, compress=False, writer_limit=UNSENT_BYTES
    )
    await socket.prepare(request)
    if request.transport:
        caller = call.caller
        only_for = caller.token_id if caller.kind == "instance" else None
        link = Link(socket, request.transport, caller.name, caller.token_id, only_for)
        await call.services.driver.links.listen(link)
    return socket


class _LogPiece(Query):
    job: int
    attempt: int
    offset: Annotated[int, Meta(ge=0)]
    final: bool
    incarnation: str


@routes.add("PUT", "/worker/logs", "worker", LOG_CHUNK_BYTES)
async def put_log(call: Call, query: _LogPiece, body: bytes) -> LogReceipt:
    piece, driver = query, call.services.driver
    if driver.stale:
        raise Problem(503, "unavailable", "the driver is loading")
    if not driver.view.is_running_on(piece.job, piece.attempt, call.caller.name, piece.incarnation):
        raise Problem(409, "not_running", "that attempt is not running on this worker")
    size = await call.services.logs.write(piece.job, piece.attempt, piece.offset, body, piece.final)
    driver.changed_jobs.send(piece.job)
    return LogReceipt(size, followed=driver.changed_jobs.is_watched(piece.job))
