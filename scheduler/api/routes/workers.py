"""The routes that workers use."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta

from ...driver.links import UNSENT_BYTES, Link
from ...model import STRIDE, Problem
from ...model.keys import log_number
from ...model.limits import LIMITS
from ...model.messages import INLINE_LOG_BYTES, LOG_CHUNK_BYTES, PROTOCOL_VERSION, LogReceipt
from ...runtime.fairness import on_behalf_of
from ...storage.logs import NO_ROOM
from ..http import Call, Query, Routes, Services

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
    node = driver.view.node_running_on(
        piece.job, piece.attempt, call.caller.name, piece.incarnation
    )
    if node is None:
        raise Problem(409, "not_running", "that attempt is not running on this worker")
    piece.attempt = log_number(piece.attempt, node)
    owner = driver.view.owner_of(piece.job // STRIDE) or ""
    with on_behalf_of(owner):
        size = await _store(call.services, owner, piece, body)
    driver.changed_jobs.send(piece.job)
    return LogReceipt(size, followed=driver.changed_jobs.is_watched(piece.job))


async def _store(services: Services, owner: str, piece: _LogPiece, data: bytes) -> int:
    """What there is no room for is dropped, so that the job still ends. If room comes for all that
    was dropped, the answer to the next piece has its worker send that again."""
    logs, end = services.logs, piece.offset + len(data)
    quota = services.driver.view.storage_quota("user", owner)
    try:
        if end > INLINE_LOG_BYTES:  # A short log tells why a job failed.
            await logs.check_room()
            await services.quotas.charge(("user", owner), quota, len(data))
        size = await logs.write(piece.job, piece.attempt, piece.offset, data, piece.final)
        if size < piece.offset:
            await services.quotas.charge(("user", owner), quota, 0, ahead=end - size)
        return size
    except Problem as refusal:
        why = refusal.detail
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        why = "the server's disk is full"
    if piece.final:
        await logs.cut_short(piece.job, piece.attempt, why)
    return end
