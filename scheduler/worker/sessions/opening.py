"""Each session has a connection of its own, so that a busy terminal delays no order."""

import asyncio
import contextlib
import logging
import os
import socket
from collections import Counter
from contextlib import AsyncExitStack, ExitStack
from functools import partial

import aiohttp
import msgspec

from ...model import AttemptId, describe_error
from ...model.messages import SESSION_PATH, Dial
from ...model.sessions import Opened, SessionSpec, Terminal
from ...runtime.channels import Channel, ResumableChannel
from ...runtime.loops import alongside, first_of
from ..attempts import console
from ..attempts.attempt import WorkerAttempt
from ..attempts.registry import Attempts
from ..host import network
from ..host.launch import Refused
from ..runner.protocol import Exec
from ..runner_handle import RunnerHandle
from .relay import Ending, Ends, finish, read, relay

log = logging.getLogger(__name__)

SESSIONS_PER_ATTEMPT = 128
# A session may be asked for a moment before its job has come, or has started its command.
START_SECONDS, LOOK_SECONDS = 5, 0.02
# How long a client has to resume its session, once the server is there.
RESUME_SECONDS = 15

_Key = tuple[AttemptId, str]


class Sessions:
    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._tasks: set[asyncio.Task[None]] = set()
        self._counts = Counter[AttemptId]()
        self._resumable: dict[_Key, ResumableChannel] = {}
        self.has_server = False

    def dial(self, http: aiohttp.ClientSession, url: str, order: Dial) -> None:
        task = asyncio.create_task(self._serve(http, url, order))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, http: aiohttp.ClientSession, url: str, order: Dial) -> None:
        self._counts[order.attempt] += 1
        try:
            dialling = http.ws_connect(f"{url}{SESSION_PATH}/{order.ticket}")
            async with dialling as socket, AsyncExitStack() as stack:
                connection, key = Channel(socket), (order.attempt, order.wanted.resume_key)
                if key in self._resumable:
                    await connection.send(Opened())
                    await self._resumable[key].carry(connection)
                    return
                try:
                    ends = await self._open(order, stack)
                except (Refused, OSError) as error:
                    await connection.send(Opened(describe_error(error)))
                    return
                await connection.send(Opened())
                if order.wanted.resume_key:
                    await self._relay_resumably(key, connection, ends)
                else:
                    with alongside(connection.beat()):
                        await relay(connection, ends)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            log.info("a session broke off: %r", error)
        finally:
            self._counts -= Counter([order.attempt])

    async def _relay_resumably(self, key: _Key, connection: Channel, ends: Ends) -> None:
        channel = self._resumable[key] = ResumableChannel()

        async def carry_until_deserted() -> None:
            await channel.carry(connection)
            # The time during which the client could not have come back does not count.
            seconds_alone = 0
            while seconds_alone < RESUME_SECONDS and not channel.is_over:
                await asyncio.sleep(1)
                is_alone = self.has_server and not channel.is_connected
                seconds_alone = seconds_alone + 1 if is_alone else 0

        try:
            with alongside(relay(channel, ends), carry_until_deserted()) as tasks:
                await first_of(tasks)
        finally:
            self._resumable.pop(key, None)
            channel.end()
            await asyncio.wait(tasks)  # The relay must have ended before its descriptors close.

    async def _open(self, order: Dial, stack: AsyncExitStack) -> Ends:
        if self._counts[order.attempt] > SESSIONS_PER_ATTEMPT:
            raise Refused(f"it has {SESSIONS_PER_ATTEMPT} sessions already")
        if (wanted := order.wanted).is_resumed:
            raise Refused("that session is over")
        attempt = await self._find(order.attempt, with_command=wanted.kind != "attach")
        ended = attempt.end_of()
        if wanted.kind == "attach":
            return _attach(attempt, wanted.terminal, ended, stack)
        assert attempt.command
        if wanted.kind == "exec":
            return _execute(attempt.command, wanted, ended, stack)
        return await _connect(attempt.command, wanted.port or 0, ended, stack)

    async def _find(self, attempt_id: AttemptId, with_command: bool) -> WorkerAttempt:
        for _ in range(int(START_SECONDS / LOOK_SECONDS)):
            attempt = self._attempts.unacknowledged.get(attempt_id)
            if attempt and attempt.result:
                break
            if attempt and (attempt.command or not with_command):
                return attempt
            await asyncio.sleep(LOOK_SECONDS)
        if attempt and not attempt.result:
            raise Refused("its command is not running: its image or files are being copied")
        raise Refused("it has just ended")


def _attach(
    attempt: WorkerAttempt, terminal: Terminal | None, ended: Ending, stack: AsyncExitStack
) -> Ends:
    own = attempt.console
    if own is None or own.is_terminal != bool(terminal):
        raise Refused(f"its `stdin` is not {'a terminal' if terminal else 'a pipe'}")
    if own.has_been_attached.is_set() and not own.is_terminal:
        raise Refused("it has been given its input already")
    descriptor = own.attach()
    ours = stack.enter_context(ExitStack())  # So that the end of the input can close it sooner.
    ours.callback(os.close, descriptor)
    stack.callback(own.detach)
    if terminal:
        own.term = terminal.term or "dumb"
        console.resize(descriptor, terminal.rows, terminal.columns)
        return Ends(descriptor, [descriptor], ended, is_terminal=True)
    delivered: Ending = asyncio.get_running_loop().create_future()
    ended.add_done_callback(partial(finish, delivered))

    def end_input() -> None:
        finish(delivered)
        own.end_input()
        ours.close()

    return Ends(descriptor, [], delivered, end_input)


def _execute(
    runner: RunnerHandle, wanted: SessionSpec, ended: Ending, stack: AsyncExitStack
) -> Ends:
    input_end = stack.enter_context(ExitStack())
    with ExitStack() as given:

        def opened(pair: tuple[int, int], owner: ExitStack | AsyncExitStack) -> tuple[int, int]:
            """`owner` closes our end. The runner's is closed here, once it has been sent."""
            owner.callback(os.close, pair[0])
            given.callback(os.close, pair[1])
            return pair

        if terminal := wanted.terminal:
            streams = [opened(console.open_terminal(), stack)] * 3
            console.resize(streams[0][0], terminal.rows, terminal.columns)
        else:
            streams = [opened(console.open_pipe(is_input=True), input_end)]
            streams += [opened(console.open_pipe(is_input=False), stack) for _ in range(2)]
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        status = opened((ours.detach(), theirs.detach()), stack)
        command = Exec(wanted.command, {"TERM": terminal.term} if terminal else {}, bool(terminal))
        runner.send(command, [end for _, end in (*streams, status)])

    async def exit_code() -> int | None:
        data = await read(status[0], ended)
        return data[0] if data else None

    exited = asyncio.create_task(exit_code())
    stack.push_async_callback(asyncio.wait, [exited])  # Before its descriptor is closed.
    stack.callback(exited.cancel)
    sink, *sources = (end for end, _ in streams)
    return Ends(sink, sources[: 1 if terminal else 2], exited, input_end.close, bool(terminal))


async def _connect(runner: RunnerHandle, port: int, ended: Ending, stack: AsyncExitStack) -> Ends:
    if await asyncio.to_thread(network.is_private, runner.pid):
        raise Refused("its network is its own: a port can be forwarded only with `network: host`")
    address = await asyncio.to_thread(network.listening_address, runner.pid, port)
    if address is None:
        raise Refused(f"none of its processes listens on port {port}")
    peer = await asyncio.to_thread(socket.create_connection, (address, port), START_SECONDS)
    stack.enter_context(peer).setblocking(False)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def end_input() -> None:
        with contextlib.suppress(OSError):  # The job has closed it already.
            peer.shutdown(socket.SHUT_WR)

    return Ends(peer.fileno(), [peer.fileno()], ended, end_input)
