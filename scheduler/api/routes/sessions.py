"""Terminals, further commands and ports. A client asks for a session, the job's worker dials in
for it, and then the client does."""

import asyncio
import os
from typing import Annotated

from aiohttp import WSMsgType, web
from msgspec import Struct

from ...model import STRIDE, Problem, invalid, not_found, sessions
from ...model.messages import Dial
from ...model.requests import EnterJob
from ...model.sessions import Opened, SessionSpec
from ...runtime.loops import alongside, wait_for_event
from ...runtime.relay import relay
from ..http import Call, Response, Routes, Services
from ..http.services import PendingSession
from .jobs import job_row

routes = Routes()

# How long the worker, and then the client, has to connect.
CONNECT_SECONDS = 20
PENDING_PER_USER = 256


class Ticket(Struct):
    ticket: str


def _check(wanted: SessionSpec) -> None:
    if bool(wanted.command) != (wanted.kind == "exec") or "\0" in "".join(wanted.command):
        raise invalid("command", "is for `exec`, which needs one, and cannot contain a NUL")
    if bool(wanted.port) != (wanted.kind == "forward"):
        raise invalid("port", "is for `forward`, which needs one")


@routes.add("POST", "/batches/{batch}/jobs/{job}/sessions", "user")
async def open_session(call: Call, body: SessionSpec) -> Ticket:
    """Have a running job's worker open a session. Take it up at /sessions/{ticket}.

    Its `kind` is to `attach` to the job's input, `exec` a `command`, or `forward` to a `port`. It
    gives a `ticket`, or 409 `refused` with the cause.
    """
    (owner, key), services = await call.job(), call.services
    _check(body)
    await job_row(call, key)
    attempt, link = services.driver.view.link_to_job(key, body.node)
    if owner.user != call.caller.name:
        await call.perform(EnterJob(owner.batch_id, key % STRIDE, body))
    waiting = services.pending_sessions
    if sum(each.user == call.caller.name for each in waiting.values()) >= PENDING_PER_USER:
        raise Problem(429, "too_many_requests", "too many of your sessions are being opened")
    ticket = os.urandom(16).hex()
    pending = waiting[ticket] = PendingSession(call.caller.name, link.pool, key)
    asyncio.get_running_loop().call_later(2 * CONNECT_SECONDS, waiting.pop, ticket, None)
    await link.send(Dial(ticket, attempt, body))
    has_come = await wait_for_event(pending.answered, CONNECT_SECONDS)
    if pending.worker is None:
        waiting.pop(ticket, None)
        if not has_come:
            raise Problem(503, "unavailable", "the job's worker does not answer")
        raise Problem(409, "refused", f"job {owner.batch_id}.{key % STRIDE}: {pending.refusal}")
    return Ticket(ticket)


async def _accept(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(max_msg_size=2 * sessions.BLOCK_BYTES, compress=False, timeout=1)
    await socket.prepare(request)
    return socket


@routes.add("GET", "/worker/sessions/{ticket}", "worker")
async def worker_dials(call: Call) -> web.WebSocketResponse:
    pending = call.services.pending_sessions.get(call.request.match_info["ticket"])
    if pending is None or pending.pool != call.caller.name or pending.answered.is_set():
        raise not_found("that session")
    socket = await _accept(call.request)
    first = await socket.receive(CONNECT_SECONDS)
    opened = sessions.decode(first.data) if first.type is WSMsgType.BINARY else None
    pending.refusal = opened.refusal if isinstance(opened, Opened) else "its worker broke off"
    pending.worker = None if pending.refusal else socket
    pending.answered.set()
    if pending.worker and await wait_for_event(pending.taken_up, CONNECT_SECONDS):
        await pending.over.wait()
    return socket


@routes.add("GET", "/sessions/{ticket}", "user")
async def take_up_session(call: Call) -> Annotated[Response, "application/msgpack"]:
    """A WebSocket, for whoever was given the ticket, once.

    A ticket lasts 20 seconds. Each frame is a MessagePack array: `["Data", bytes, is_stderr]`,
    which is empty at the end of a stream; `["Resize", rows, columns]`; `["Exit", code]`; or
    `["Beat"]`, to be sent every 15 seconds.
    """
    services, ticket = call.services, call.request.match_info["ticket"]
    pending = services.pending_sessions.get(ticket)
    if not (pending and pending.worker and pending.user == call.caller.name):
        raise not_found("that session")
    del services.pending_sessions[ticket]
    pending.taken_up.set()
    try:
        socket = await _accept(call.request)
        with alongside(_until_stopped(services, pending.job), relay(socket, pending.worker)) as two:
            await asyncio.wait(two, return_when=asyncio.FIRST_COMPLETED)
    finally:
        pending.over.set()
    return socket


async def _until_stopped(services: Services, key: int) -> None:
    with services.driver.changed_jobs.watch(key) as watch:
        while not services.stopping:
            await watch.wait(None)
