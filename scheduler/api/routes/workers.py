"""The routes that workers use, and the one by which a server that follows asks the leader."""

import logging
import math
import time
from typing import Annotated

from aiohttp import WSMessageTypeError, web
from msgspec import DecodeError, Meta, Struct, msgpack

from ...driver import view
from ...driver.links import HELLO_SECONDS, UNSENT_BYTES, Link
from ...driver.view import Inquiry, TimedFindings
from ...model import STRIDE, VERSION, Problem, messages
from ...model.keys import log_number
from ...model.limits import LIMITS
from ...model.messages import PROTOCOL_VERSION, Dismissed, LogReceipt
from ...model.specs import Label, Name
from ...runtime.fairness import on_behalf_of
from ...storage.logs import NO_ROOM
from ..http import Call, Query, Routes, Services

log = logging.getLogger(__name__)
routes = Routes()

# A refused worker may be restarted for ever, so the log has one refusal for each pool in this time.
REFUSAL_LOG_SECONDS = 60
_refusal_logged_at: dict[str, float] = {}


@routes.add("GET", "/worker/socket", "worker")
async def connect(call: Call) -> web.WebSocketResponse:
    request, database = call.request, call.services.database
    name = call.caller.token_id
    if call.caller.kind == "instance" and not await database.read("own_instance", name=name):
        await database.write("claim_instance", name=name)
    socket = web.WebSocketResponse(
        max_msg_size=LIMITS.worker_message_bytes, compress=False, writer_limit=UNSENT_BYTES
    )
    await socket.prepare(request)
    protocol = request.query.get("protocol", "none")
    if protocol != str(PROTOCOL_VERSION):
        await _refuse(socket, call.caller.name, protocol)
    elif request.transport:
        caller = call.caller
        only_for = caller.token_id if caller.kind == "instance" else None
        link = Link(socket, request.transport, caller.name, caller.token_id, only_for)
        await call.services.driver.links.listen(link)
    return socket


class _AnyOffer(Struct):
    version: Label = "0.1.0"


class _AnyHello(Struct):
    """The part of `Hello` that is the same in every protocol."""

    name: Name
    offer: _AnyOffer


async def _refuse(socket: web.WebSocketResponse, pool: str, protocol: str) -> None:
    """Dismiss a worker of another protocol. Every release shows the reason for a dismissal and then
    exits for good, whereas a failed handshake would tell its operator nothing."""
    try:
        hello = msgpack.decode(await socket.receive_bytes(timeout=HELLO_SECONDS), type=_AnyHello)
    except (DecodeError, WSMessageTypeError, TimeoutError) as error:
        log.debug("dropping a worker of pool %s: %r", pool, error)
        return
    reason = (
        f"the worker {hello.name} is fairq {hello.offer.version} (protocol {protocol[:16]}), and "
        f"the server is fairq {VERSION} (protocol {PROTOCOL_VERSION}). Install fairq {VERSION} on "
        "the worker's machine or in its image, and start it again"
    )
    now = time.monotonic()
    if now - _refusal_logged_at.get(pool, -math.inf) > REFUSAL_LOG_SECONDS:
        _refusal_logged_at[pool] = now
        log.warning("refused a worker of pool %s: %s", pool, reason)
    await socket.send_bytes(msgpack.encode(Dismissed(reason, wrong_protocol=True)))


class _LogPiece(Query):
    job: int
    attempt: int
    offset: Annotated[int, Meta(ge=0)]
    final: bool
    incarnation: str


@routes.add("PUT", "/worker/logs", "worker", messages.LOG_CHUNK_BYTES)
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
    """Gives the log's size. A piece for which there is no room is dropped, so that the job can
    still end. Once there is room again, the true size makes the worker resend what was dropped."""
    logs, end = services.logs, piece.offset + len(data)
    quota = services.driver.view.storage_quota("user", owner)
    try:
        if end > messages.INLINE_LOG_BYTES:  # A short log is always kept, to tell why a job failed.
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


@routes.add("POST", view.INQUIRIES_PATH.removeprefix("/api/v1"), "server", body_limit=16 * 2**20)
async def inquire(call: Call, body: Inquiry) -> TimedFindings:
    began = time.perf_counter()
    findings = view.look_up(call.services.driver.view, body)
    return TimedFindings(findings, time.perf_counter() - began)
