"""One end of a session: frames over a WebSocket, or over one WebSocket after another."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

import aiohttp

from ..model import sessions
from ..model.sessions import Beat, Frame, Leave, Taken, decode, encode
from .loops import alongside, first_of, wait_for_event

Socket = aiohttp.ClientWebSocketResponse

# How many frames an end may send before the other has taken them.
WINDOW = 16


class Channel:
    """It ends with its connection, or when nothing has come for `silence_seconds`."""

    def __init__(self, socket: Socket, silence_seconds: float | None = None) -> None:
        self._socket, self._silence_seconds = socket, silence_seconds

    async def send(self, frame: Frame) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports the broken connection.
            await self._socket.send_bytes(encode(frame))
        await asyncio.sleep(0)  # Or a busy stream would keep the loop from all else.

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(sessions.BEAT_SECONDS)
            await self.send(Beat())

    async def receive(self) -> Frame | None:
        """Gives None at the end."""
        with contextlib.suppress(TimeoutError):
            message = await self._socket.receive(self._silence_seconds)
            if message.type is aiohttp.WSMsgType.BINARY:
                frame: Frame = decode(message.data)
                return frame
        return None


class ResumableChannel:
    """It keeps each frame until the other end has taken it. A connection begins with each end's
    count of those, and the rest are sent again, so none is lost or repeated."""

    def __init__(self) -> None:
        self.is_over = False
        self._connection: Channel | None = None
        self._kept, self._arrived = deque[Frame](), deque[Frame]()
        # The frames that the other end has taken, those that this one has, and those that have been
        # sent. The last is unknown on a new connection, until the other end's count has come.
        self._n_delivered = self._n_taken = 0
        self._n_sent: int | None = None
        self._changed = asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not (self.is_over or condition()):
            await self._changed.wait()

    async def send(self, frame: Frame) -> None:
        await self._until(lambda: len(self._kept) < WINDOW)
        if not self.is_over:
            self._kept.append(frame)
            self._notify()
        await asyncio.sleep(0)

    async def receive(self) -> Frame | None:
        await self._until(lambda: self._arrived)
        if not self._arrived:
            return None
        self._n_taken += 1
        self._notify()
        return self._arrived.popleft()

    def end(self) -> None:
        self.is_over = True
        self._notify()

    async def leave(self) -> None:
        """Spare the other end its wait for a new connection."""
        if self._connection:
            await self._connection.send(Leave())
        self.end()

    async def carry(self, connection: Channel) -> None:
        """Use this connection until it breaks, another takes its place, or the session is over."""
        self._connection, self._n_sent = connection, None
        self._arrived.clear()
        self._notify()
        replaced = self._until(lambda: self._connection is not connection)
        try:
            with alongside(self._read(connection), self._write(connection), replaced) as tasks:
                await first_of(tasks)
        finally:
            if self._connection is connection:
                self._connection = None

    async def _read(self, connection: Channel) -> None:
        """It never waits for the taker, since the other end's counts come the same way."""
        while (frame := await connection.receive()) and self._connection is connection:
            if isinstance(frame, Taken):
                while self._kept and self._n_delivered < frame.count:
                    self._kept.popleft()
                    self._n_delivered += 1
                self._n_sent = max(self._n_sent or 0, self._n_delivered)
            elif isinstance(frame, Leave) or len(self._arrived) >= WINDOW:
                self.end()
                return
            else:
                self._arrived.append(frame)
            self._notify()

    async def _write(self, connection: Channel) -> None:
        await connection.send(Taken(told := self._n_taken))
        while self._connection is connection:
            if self._n_taken - told >= WINDOW // 2:
                await connection.send(Taken(told := self._n_taken))
            elif self._n_sent is not None and self._n_sent < self._n_delivered + len(self._kept):
                self._n_sent += 1
                await connection.send(self._kept[self._n_sent - 1 - self._n_delivered])
            elif not await wait_for_event(self._changed, sessions.BEAT_SECONDS):
                await connection.send(Taken(told := self._n_taken))


AnyChannel = Channel | ResumableChannel
