"""The worker dials in, runs what it is sent, and keeps each result until it is acknowledged."""

import asyncio
import contextlib
import itertools
import logging
import os
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from http.client import HTTPException

import aiohttp
import msgspec

from ..client.dialling import trust_for, why_unreached
from ..model import VERSION, Backoff, FairqError, cause_of, messages
from ..model.errors import PROBLEM, USE_HTTPS, UnfitMachine
from ..model.messages import Dial, Dismissed, Heartbeat, Hello, Leaving, Orders, Rejected, Welcome
from ..model.provisioning import working_life
from ..model.quantities import format_cores, format_size
from ..model.tokens import TOKEN_PREFIX, fingerprint_in
from ..runtime.loops import Loop, alongside, wait_for_event
from ..runtime.own_thread import in_own_thread
from ..runtime.process import Stop
from ..runtime.proxies import ways_to
from ..runtime.relay import connector_by
from .attempts.log_shipping import LogShipper
from .attempts.registry import Attempts
from .attempts.sampling import SAMPLE_SECONDS
from .config import WorkerConfig
from .host import network
from .host.machine import Machine
from .looks import look
from .runner.protocol import clock
from .sessions.opening import Sessions
from .spot import leave_at_notice

log = logging.getLogger(__name__)

REDIAL_SECONDS = Backoff(0.05, 2, factor=1.5)
CONNECT_SECONDS = 10
REPORT_SECONDS = 3
READINGS_SECONDS = 2
# Taken off a worker's lifetime, to allow for the time that it took to start.
LIFETIME_MARGIN_MS = 2_000

_decode = msgspec.msgpack.Decoder(messages.ToWorker).decode
_encode = msgspec.msgpack.Encoder().encode
_REFUSALS = {
    401: "the token is unknown, or was revoked",
    403: "this is a user's token; make a worker's with `fairq pool token POOL`",
}


class _Dismissal(Exception):
    pass


class Agent:
    def __init__(
        self,
        config: WorkerConfig,
        machine: Machine,
        attempts: Attempts,
        incarnation: str,
        restart: Callable[[], Awaitable[None]],
    ) -> None:
        self._config, self._restart = config, restart
        self._attempts = attempts
        self._incarnation = incarnation
        self._warnings, self._term = deque[str](maxlen=8), 0
        # How long a server may be silent: three heartbeats, once one has said how long those are.
        self._silence_limit: float = CONNECT_SECONDS
        self._began = self._heard_at = time.monotonic()
        # Clear while the server may still send a job.
        self._no_job_coming = asyncio.Event()
        self._no_job_coming.set()
        self._redials = 0
        # By URL and proxy.
        self._ways: dict[tuple[str, str | None], aiohttp.ClientSession] = {}
        self._offer, self._launcher = machine.offer, machine.launcher
        self._machine, self._looks = machine, set[asyncio.Task[None]]()

    async def run(self, stop: Stop) -> None:
        dialling = asyncio.create_task(self._keep_connected())
        dialling.add_done_callback(lambda _: stop.set())
        loops = (
            Loop("sample", self._attempts.sampler.sample_processes, SAMPLE_SECONDS),
            Loop("housekeeping", self._attempts.housekeep, 1),
        )
        chores = [*(loop.run() for loop in loops), self._drain(stop), self._attempts.checks.watch()]
        if url := self._config.spot_notice:
            chores.append(
                leave_at_notice(url, self._config.kill_grace, stop, self._machine.is_ending)
            )
        with alongside(*chores):
            await stop.wait()
        if self._attempts.running:
            log.info("stopping %d jobs, which will be queued again", len(self._attempts.running))
        self._machine.is_ending.set()
        self._attempts.leave()
        await asyncio.sleep(0)  # Let `_report` tell the server that this worker is leaving.
        if self._attempts.unacknowledged and not dialling.done():
            await wait_for_event(self._attempts.emptied, self._config.kill_grace + REPORT_SECONDS)
        dialling.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await dialling
        if unreported := len(self._attempts.unacknowledged):
            log.warning(
                "the server has not taken %d results: they wait for the next worker", unreported
            )

    async def _drain(self, stop: Stop) -> None:
        """At SIGTERM, or near the end of its lifetime, finish the jobs that are here and stop."""
        attempts, lifetime = self._attempts, self._config.lifetime
        is_told = await wait_for_event(stop.gently, lifetime and working_life(lifetime) / 1000)
        if is_told and not self._config.token.startswith(TOKEN_PREFIX):
            self._machine.is_ending.set()  # A provider's engine will soon kill what is left.
        if attempts.running and not stop.is_set():
            log.info("draining %d jobs; a second SIGTERM stops them", len(attempts.running))
        attempts.drain()
        while attempts.unacknowledged or not self._no_job_coming.is_set():
            await (attempts.emptied if attempts.unacknowledged else self._no_job_coming).wait()
        stop.set()

    def _should_give_up(self) -> bool:
        config, silence = self._config, (time.monotonic() - self._heard_at) * 1000
        if config.give_up_after and silence > config.give_up_after:
            log.warning("no server has answered for %d s: giving up", silence // 1000)
            return True
        return config.parent not in (None, os.getppid())

    async def _keep_connected(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            self._sessions = Sessions(self._attempts)
            stack.push_async_callback(self._close_ways)
            stack.push_async_callback(self._sessions.close)
            for url, proxy in itertools.cycle(ways_to(self._config.urls)):
                try:
                    session = await self._way_to(url, proxy)
                    await self._serve_connection(session, url.rstrip("/"))
                except _Dismissal as dismissal:
                    log.info("the server dismissed this worker: %s", dismissal)
                    self._attempts.unacknowledged.clear()
                    return
                except UnfitMachine:
                    # Its server has been upgraded, and so this machine may have been too.
                    if self._term and self._attempts.unacknowledged:
                        await self._restart()
                    raise
                except aiohttp.WSServerHandshakeError as error:
                    self._note(await _refusal(session, url.rstrip("/"), error))
                except (aiohttp.ClientError, OSError, HTTPException) as error:
                    if isinstance(error, aiohttp.ClientSSLError):  # It may have a new certificate.
                        await self._ways.pop((url, proxy)).close()
                    cause = why_unreached(error) if str(error) else "it is silent"
                    self._note(f"no connection to {url}: {cause}")
                if not self._attempts.unacknowledged and self._should_give_up():
                    return
                await asyncio.sleep(REDIAL_SECONDS.delay(self._redials) * random.uniform(0.5, 1))
                self._redials += 1

    async def _way_to(self, url: str, proxy: str | None) -> aiohttp.ClientSession:
        if (url, proxy) not in self._ways:
            token, tls = self._config.token, None
            if fingerprint_in(token):
                trust_for.cache_clear()
                async with asyncio.timeout(min(self._silence_limit, CONNECT_SECONDS)):
                    tls = await in_own_thread(partial(trust_for, url, proxy, token))
            self._ways[url, proxy] = aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {token}"},
                timeout=aiohttp.ClientTimeout(total=300, sock_connect=CONNECT_SECONDS),
                connector=connector_by(proxy, tls),
            )
        return self._ways[url, proxy]

    async def _close_ways(self) -> None:
        for session in self._ways.values():
            await session.close()

    def _note(self, cause: str) -> None:
        if cause not in self._warnings:
            log.warning("%s; trying again", cause)
            self._warnings.append(cause)

    async def _serve_connection(self, session: aiohttp.ClientSession, url: str) -> None:
        attempts, config, node = self._attempts, self._config, self._launcher.node
        async with asyncio.timeout(min(self._silence_limit, CONNECT_SECONDS)):
            address, closing = url + messages.SOCKET_PATH, aiohttp.ClientWSTimeout(ws_close=0.2)
            socket = await session.ws_connect(address, max_msg_size=0, timeout=closing)
        async with socket:
            await attempts.following.forget()
            held, paused = list(attempts.unacknowledged), attempts.paused
            node.local_address = socket.get_extra_info("sockname")[0]
            node.address = config.address or network.own_address(node.local_address)
            self._offer.address = node.address
            self._offer.host = "" if config.address else network.host_name()
            hello = Hello(config.name, self._incarnation, self._offer, held, attempts.draining)
            hello.paused, hello.clock, hello.is_unsure = paused, clock(), attempts.is_unsure
            if config.lifetime:
                used = int((time.monotonic() - self._began) * 1000) + LIFETIME_MARGIN_MS
                hello.time_left = max(0, config.lifetime - used)
            await socket.send_bytes(_encode(hello))
            greeting = await _receive(socket, max(self._silence_limit, CONNECT_SECONDS))
            if isinstance(greeting, Rejected):
                self._note(f"{url} turned this worker away: {greeting.reason}")
                return
            assert isinstance(greeting, Welcome)
            if greeting.term < self._term:
                self._note(f"{url} was replaced as the leader")
                return
            self._term, self._silence_limit = greeting.term, 3 * greeting.heartbeat_seconds
            size = f"{format_cores(config.cpu)} and {format_size(config.memory)}"
            log.info("worker joined %s with %s", url, size, extra={"instance": config.name})
            node.name = greeting.node_name
            attempts.note_welcome(greeting.orphan_seconds)
            self._warnings.clear()
            self._redials = 0
            self._launcher.url = ",".join(dict.fromkeys((url, *config.urls)))
            self._no_job_coming.clear()
            attempts.resend_all()
            parts = (
                self._listen(socket, session, url),
                self._report(socket, paused),
                self._send_readings(socket),
                _beat(socket, greeting.heartbeat_seconds),
                LogShipper(attempts, session, url, self._incarnation).run(),
            )
            self._sessions.has_server = True
            try:
                with alongside(*parts) as tasks:
                    await asyncio.gather(*tasks)
            finally:
                self._sessions.has_server = False
                self._no_job_coming.set()
                self._heard_at = time.monotonic()

    async def _listen(
        self, socket: aiohttp.ClientWebSocketResponse, http: aiohttp.ClientSession, url: str
    ) -> None:
        while True:
            message = await _receive(socket, self._silence_limit)
            if isinstance(message, Orders):
                self._attempts.obey(message)
            elif isinstance(message, Dial):
                self._sessions.dial(http, url, message)
            elif isinstance(message, messages.Look):
                self._looks.add(task := asyncio.create_task(self._answer(socket, message)))
                task.add_done_callback(self._looks.discard)
            elif isinstance(message, Leaving):
                self._no_job_coming.set()

    async def _answer(self, socket: aiohttp.ClientWebSocketResponse, asked: messages.Look) -> None:
        answer = _encode(await look(self._machine, asked))
        with contextlib.suppress(ConnectionError):  # The server sees that the connection has gone.
            await socket.send_bytes(answer)

    async def _send_readings(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sampler, has_news = self._attempts.sampler, True  # A new server has heard nothing.
        while True:
            sampler.has_news.clear()
            if readings := sampler.readings():
                await socket.send_bytes(_encode(messages.Readings(readings, has_news)))
            has_news = await wait_for_event(sampler.has_news, READINGS_SECONDS)

    async def _report(self, socket: aiohttp.ClientWebSocketResponse, told: messages.Paused) -> None:
        """Send whatever is new. `told` is what the server last heard of a pause."""
        attempts, said_leaving = self._attempts, False
        unordered = attempts.awaiting_orders()
        while await attempts.has_news.wait():
            attempts.has_news.clear()
            while True:
                # Leaving precedes any interrupted result, or that job would be sent straight back.
                if attempts.draining and not said_leaving:
                    said_leaving = True
                    await socket.send_bytes(_encode(Leaving()))
                elif told != attempts.paused:
                    told = attempts.paused
                    await socket.send_bytes(_encode(told))
                elif (results := _one_message_of(attempts.unsent)) or attempts.leases.returned:
                    del attempts.unsent[: len(results)]
                    returned, attempts.leases.returned = attempts.leases.returned, []
                    message = messages.Results(results, returned, clock())
                    await socket.send_bytes(_encode(message))
                elif unordered:  # Only now does the server know of each that was leased.
                    await socket.send_bytes(_encode(messages.Repeat(unordered)))
                    unordered = []
                else:
                    break


def _one_message_of(unsent: list[messages.Result]) -> list[messages.Result]:
    results, room = unsent[: messages.RESULTS_PER_MESSAGE], messages.RESULT_BYTES_PER_MESSAGE
    for count, result in enumerate(results, start=1):
        if result.details and (room := room - len(result.details)) < 0:
            return results[:count]
    return results


async def _refusal(
    session: aiohttp.ClientSession, url: str, error: aiohttp.WSServerHandshakeError
) -> str:
    """Why a handshake failed. It raises if the server itself refuses for good; a proxy's refusal
    must not stop the jobs."""
    if not (error.headers and error.headers.get("Content-Type", "").startswith(PROBLEM)):
        return f"something in front of {url} answered {error.status}"
    if USE_HTTPS in error.headers:
        raise UnfitMachine(f"{url} speaks only TLS: write https:// in --url") from None
    if error.status in _REFUSALS:
        raise FairqError(f"{url} refused this worker: {_REFUSALS[error.status]}") from None
    if error.status != 400:
        return f"{url} answered {error.status}"
    # A server of protocol 1 refuses the handshake. aiohttp drops that answer's body, so ask again.
    try:
        async with session.get(url + messages.SOCKET_PATH) as answer:
            problem = await answer.content.read(2**12)
    except (aiohttp.ClientError, OSError) as failure:
        return f"no connection to {url}: {cause_of(failure)}"
    if b'"wrong_protocol"' in problem:
        raise UnfitMachine(
            f"this worker is fairq {VERSION} (protocol {messages.PROTOCOL_VERSION}), and {url} is "
            "fairq 0.2.0 or earlier (protocol 1). Upgrade the server, and start this worker again"
        )
    return f"a proxy in front of {url} must pass on the headers Upgrade and Connection"


async def _receive(socket: aiohttp.ClientWebSocketResponse, seconds: float) -> messages.ToWorker:
    frame = await socket.receive(seconds)
    if frame.type is not aiohttp.WSMsgType.BINARY:
        raise ConnectionResetError("it was closed")
    message: messages.ToWorker = _decode(frame.data)
    if isinstance(message, Dismissed) and message.wrong_protocol:
        raise UnfitMachine(message.reason)
    if isinstance(message, Dismissed):
        raise _Dismissal(message.reason)
    return message


async def _beat(socket: aiohttp.ClientWebSocketResponse, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        await socket.send_bytes(_encode(Heartbeat()))
