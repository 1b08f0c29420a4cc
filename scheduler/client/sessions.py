"""The client's end of a session with a running job: a command's streams, or a port."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from ssl import SSLContext
from threading import Thread
from typing import Any, Protocol, TypeVar

import aiohttp
import msgspec
from msgspec.structs import replace

from ..model import FairqError, Problem, cause_of, sessions
from ..model.sessions import Data, Exit, SessionSpec
from ..runtime.channels import AnyChannel, Channel, ResumableChannel
from ..runtime.loops import alongside, first_of
from ..runtime.own_thread import in_own_thread
from ..runtime.relay import connector_by
from .dialling import CONNECT_SECONDS, trust_for
from .transport import Transport

T = TypeVar("T")
Connect = Callable[[], Transport]

# A session that can be resumed waits this long for its server.
OUTAGE_SECONDS = 600
# If the server answers but this many WebSockets fail, a proxy probably does not carry them.
MOST_DIALS = 3

# asyncio holds tasks only weakly. Each must last until its loop ends, and then close its port.
_SERVING: set[asyncio.Task[None]] = set()


class BrokenOff(FairqError):
    def __init__(self, message: str, was_open: bool) -> None:
        super().__init__(message)
        self.was_open = was_open


class JobSession:
    def __init__(self, channel: AnyChannel) -> None:
        self._channel, self.send = channel, channel.send
        self.cause = "the connection to the job broke"

    async def send_all(self, read: Callable[[], Awaitable[bytes]]) -> None:
        """Send every block, and then the empty one that marks the end of the stream."""
        while block := await read():
            await self.send(Data(block))
        await self.send(Data(b""))

    async def receive(self) -> Data | Exit:
        while frame := await self._channel.receive():
            if isinstance(frame, Data | Exit):
                return frame
        raise BrokenOff(self.cause, was_open=True)

    async def converse(
        self, sending: Awaitable[None], write: Callable[[Data], Awaitable[None] | None]
    ) -> int | None:
        """Run `sending` and pass output to `write` until the command ends. Returns its exit
        code."""

        async def listen() -> int | None:
            while isinstance(frame := await self.receive(), Data):
                if writing := write(frame):
                    await writing
            return frame.code

        with alongside(listening := asyncio.create_task(listen()), sending) as tasks:
            await first_of(tasks)
            return await listening


async def _dial(
    stack: contextlib.AsyncExitStack,
    url: str,
    token: str,
    proxy: str | None,
    tls: SSLContext | None,
) -> aiohttp.ClientWebSocketResponse:
    """If it fails through the proxy, it dials directly: many proxies do not carry WebSockets."""
    headers, timeout = {"Authorization": f"Bearer {token}"}, aiohttp.ClientTimeout(CONNECT_SECONDS)
    way = connector_by(proxy, tls)
    http = aiohttp.ClientSession(headers=headers, timeout=timeout, connector=way)
    await stack.enter_async_context(http)
    try:
        return await http.ws_connect(url, timeout=aiohttp.ClientWSTimeout(ws_close=1))
    except (aiohttp.ClientError, OSError):
        if not proxy:
            raise
    return await _dial(stack, url, token, None, tls)


@contextlib.asynccontextmanager
async def _connected(connect: Connect, job: str, wanted: SessionSpec) -> AsyncIterator[Channel]:
    def ask() -> tuple[str, str, str | None, SSLContext | None]:
        with connect() as server:
            ticket = server.change("POST", f"{job}/sessions", msgspec.to_builtins(wanted))["ticket"]
            tls = trust_for(server.server, server.proxy, server.token)
            return f"{server.server}/api/v1/sessions/{ticket}", server.token, server.proxy, tls

    way = await in_own_thread(ask)
    async with contextlib.AsyncExitStack() as stack:
        try:
            socket = await _dial(stack, *way)
        except (aiohttp.ClientError, TimeoutError) as error:
            remedy = "a proxy in front of the server must pass WebSockets on"
            message = f"cannot open a session ({cause_of(error)}): {remedy}"
            raise BrokenOff(message, was_open=False) from None
        async with socket:
            yield Channel(socket, sessions.SILENCE_SECONDS)


@contextlib.asynccontextmanager
async def open_session(
    connect: Connect, job: str, wanted: SessionSpec
) -> AsyncIterator[JobSession]:
    """`job` is the job's path in the API."""
    if not wanted.resume_key:
        async with _connected(connect, job, wanted) as connection:
            with alongside(connection.beat()):
                yield JobSession(connection)
        return
    session, opened = JobSession(channel := ResumableChannel()), asyncio.Event()

    async def stay_connected() -> None:
        try:
            await _carry(channel, connect, job, wanted, opened)
        except FairqError as error:
            if not opened.is_set():
                raise
            session.cause += f": {error}"
        finally:
            channel.end()

    with alongside(stay_connected(), opened.wait()) as tasks:
        await first_of(tasks)
        try:
            yield session
        finally:
            await channel.leave()
        await tasks[0]


async def _carry(
    channel: ResumableChannel,
    connect: Connect,
    job: str,
    wanted: SessionSpec,
    opened: asyncio.Event,
) -> None:
    """Make one connection after another, until the session is over or is refused."""
    last_connected, failed_dials = time.monotonic(), 0
    while not channel.is_over:
        try:
            again = replace(wanted, is_resumed=opened.is_set())
            async with _connected(connect, job, again) as connection:
                opened.set()
                await channel.carry(connection)
            last_connected, failed_dials = time.monotonic(), 0
        except FairqError as error:
            failed_dials += isinstance(error, BrokenOff)
            is_refused = isinstance(error, Problem) and error.status < 500 and error.status != 429
            is_late = time.monotonic() > last_connected + OUTAGE_SECONDS
            if is_refused or is_late or failed_dials == MOST_DIALS:
                raise
            await asyncio.sleep(1)


async def execute(
    connect: Connect, job: str, wanted: SessionSpec, given: bytes
) -> tuple[int, bytes, bytes]:
    """Run a command with this input. Returns its exit code, its output and its errors."""
    size, written = sessions.BLOCK_BYTES, (bytearray(), bytearray())
    blocks = (given[at : at + size] for at in range(0, len(given), size))

    async def read() -> bytes:
        return next(blocks, b"")

    async with open_session(connect, job, wanted) as session:
        code = await session.converse(
            session.send_all(read), lambda data: written[data.is_stderr].extend(data.content)
        )
    return require_exit_code(code), bytes(written[0]), bytes(written[1])


def require_exit_code(code: int | None) -> int:
    if code is None:
        raise FairqError("the job ended, and the command with it")
    return code


async def forward(
    connect: Connect,
    job: str,
    wanted: SessionSpec,
    local_port: int,
    complain: Callable[[str], object],
) -> asyncio.Server:
    """Each connection of our own account to this port of our loopback becomes a session."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
            if not await asyncio.to_thread(_is_our_account, *ends):
                raise FairqError("refused a connection from another account of this machine")
            async with open_session(connect, job, wanted) as session:
                await _pass_on(session, reader, writer)
        except FairqError as error:
            complain(str(error))
            writer.transport.abort()
        except ConnectionError:  # The local program has gone, as browsers do.
            writer.transport.abort()
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", local_port)
    _SERVING.add(serving := asyncio.create_task(server.serve_forever()))
    serving.add_done_callback(_SERVING.discard)
    return server


def _is_our_account(peer: tuple[str, int] | None, own: tuple[str, int]) -> bool:
    if peer is None:
        return False
    if sys.platform == "linux":
        from ..runtime.sockets import tcp_sockets

        # A socket that has been closed is listed as root's, but with no inode.
        owners = [
            each.uid
            for each in tcp_sockets(peer[1], listening=False)
            if each.peer_port == own[1] and each.name != "socket:[0]"
        ]
        # Under WSL, root relays the connections of the same person's Windows programs.
        relay = [0] if "microsoft" in os.uname().release.lower() else []
        return bool(owners) and set(owners) <= {os.geteuid(), *relay}
    return _is_of_our_processes(peer, own)


def _is_of_our_processes(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    import psutil

    account = psutil.Process().username()
    for process in psutil.process_iter(["username"]):
        with contextlib.suppress(psutil.Error):  # It has ended, or may not be asked.
            found = process.net_connections("tcp") if process.info["username"] == account else ()
            if any(each.laddr[1:] == peer[1:] and each.raddr[1:] == own[1:] for each in found):
                return True
    return False


async def check_access(connect: Connect, job: str, wanted: SessionSpec) -> None:
    """Raises what would refuse a connection now."""
    async with open_session(connect, job, wanted):
        pass


async def _pass_on(
    session: JobSession, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with alongside(session.send_all(lambda: reader.read(sessions.BLOCK_BYTES))) as [sending]:
        while True:
            frame = await session.receive()
            if not (isinstance(frame, Data) and frame.content):
                break
            writer.write(frame.content)
            await writer.drain()
        writer.write_eof()
        await sending


class _Run(Protocol):
    def __call__(self, work: Coroutine[Any, Any, T], /) -> T: ...


@contextlib.contextmanager
def own_loop() -> Iterator[_Run]:
    """Gives a function that runs a coroutine to its end. The event loop has a thread of its own,
    since the caller's thread may be running one already, as in a notebook."""
    started, done = Future[asyncio.AbstractEventLoop](), asyncio.Event()

    async def stay() -> None:
        started.set_result(asyncio.get_running_loop())
        await done.wait()

    def run(work: Coroutine[Any, Any, T], /) -> T:
        return asyncio.run_coroutine_threadsafe(work, started.result()).result()

    (thread := Thread(target=asyncio.run, args=[stay()], daemon=True)).start()
    try:
        yield run
    finally:
        started.result().call_soon_threadsafe(done.set)
        thread.join()
