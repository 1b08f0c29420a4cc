"""The connections of workers: what they report waits here for a turn, and orders leave by them."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec
from aiohttp import WSMsgType, web

from ..model.files import FileState
from ..model.messages import (
    LOOK_SECONDS,
    Dismissed,
    FromWorker,
    Heartbeat,
    Hello,
    Look,
    Looked,
    Reading,
    Readings,
    Rejected,
    Results,
    Start,
    ToWorker,
    Welcome,
)
from ..runtime.fairness import FairSemaphore

log = logging.getLogger(__name__)

INBOX_MESSAGES = 16
HELLO_SECONDS = 30
SEND_SECONDS = 2
# A send waits only when this much is already unsent.
UNSENT_BYTES = 16 * 2**20

_tickets = itertools.count(1)
_decode = msgspec.msgpack.Decoder(FromWorker).decode
_encode = msgspec.msgpack.Encoder().encode


@dataclass(eq=False)
class Link:
    """One WebSocket. `only_for` is the instance whose own token it came with. It has a `name` once
    a turn has accepted its worker."""

    socket: web.WebSocketResponse
    _transport: asyncio.Transport
    pool: str
    token_id: str
    only_for: str | None
    name: str = ""
    # A link with a few messages in the inbox is not read, so that it cannot crowd others out.
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(INBOX_MESSAGES))
    readings: dict[int, Reading] = field(default_factory=dict)
    # The looks that it has been asked for, by ticket; and who may ask for more.
    looks: dict[int, asyncio.Future[Looked]] = field(default_factory=dict)
    lookers: FairSemaphore = field(default_factory=lambda: FairSemaphore(each=2, total=4))
    # A worker can be asked for a session or a look while the turn that greets it still commits.
    # Such messages wait here, and this is None once the greeting has gone.
    _early: list[ToWorker] | None = field(default_factory=list)

    @property
    def closed(self) -> bool:
        return self._transport.is_closing()

    def abort(self) -> None:
        self._transport.abort()

    async def send(self, *messages: ToWorker) -> None:
        """A link that fails is dropped: what its worker missed is sent when it dials again."""
        if self.closed:
            return
        if self._early is not None:
            if not isinstance(messages[0], Welcome | Rejected | Dismissed):
                self._early += messages
                return
            messages, self._early = (*messages, *self._early), None
        try:
            backlog = self._transport.get_write_buffer_size()
            async with asyncio.timeout(SEND_SECONDS):
                for message in messages:
                    await self.socket.send_bytes(_encode(message))
        except (ConnectionError, TimeoutError) as error:
            log.warning("dropping %s, with %d bytes unsent: %r", self.name, backlog, error)
            self.abort()

    async def look(self, start: Start, spec: bytes, known: dict[str, FileState]) -> Looked:
        async with self.lookers:
            ticket = next(_tickets)
            answer = self.looks[ticket] = asyncio.Future[Looked]()
            try:
                await self.send(Look(ticket, start, spec, known))
                async with asyncio.timeout(0 if self.closed else LOOK_SECONDS):
                    return await answer
            except TimeoutError:
                return Looked(ticket, failure=f"{self.name} did not answer")
            finally:
                del self.looks[ticket]

    def answer(self, looked: Looked) -> None:
        if (awaited := self.looks.get(looked.ticket)) and not awaited.done():
            awaited.set_result(looked)


Report = tuple[Link, FromWorker | None]
"""None says that the link has closed."""


class Links:
    def __init__(self, on_report: Callable[[], None]) -> None:
        self.by_name: dict[str, Link] = {}
        # Seconds since each instance was heard, as counted by the monitor.
        self.silence: dict[str, float] = {}
        self.inbox: asyncio.Queue[Report] = asyncio.Queue()
        self.open: set[Link] = set()
        self._on_report, self._closed = on_report, False

    async def listen(self, link: Link) -> None:
        """Read a worker's messages until its connection ends."""
        self.open.add(link)
        try:
            if not self._closed:
                await self._read(link)
        except (msgspec.DecodeError, TimeoutError) as error:
            log.warning("dropping a worker of pool %s: %r", link.pool, error)
        finally:
            self.open.discard(link)
            link.abort()
            for ticket in link.looks:
                link.answer(Looked(ticket, failure=f"the connection to {link.name} broke"))
            await self._post(link, None)

    async def _read(self, link: Link) -> None:
        frame = await link.socket.receive(HELLO_SECONDS)
        greeted = False
        while frame.type is WSMsgType.BINARY:
            message = _decode(frame.data)
            if isinstance(message, Hello) is greeted:
                raise msgspec.DecodeError("a connection opens with Hello, and has only one")
            greeted = True
            self.silence.pop(link.name, None)
            if isinstance(message, Heartbeat):
                await link.send(message)
            elif isinstance(message, Readings):
                link.readings = {reading.job: reading for reading in message.readings}
                if message.has_news:
                    await self._post(link, message)
            elif isinstance(message, Looked):
                link.answer(message)
            else:
                await self._post(link, message)
            await asyncio.sleep(0)  # Buffered frames would be read without a pause.
            frame = await link.socket.receive()

    async def _post(self, link: Link, message: FromWorker | None) -> None:
        if not self._closed:
            await link.room.acquire()
            self.inbox.put_nowait((link, message))
            self._on_report()

    def take(self, budget: int) -> Iterator[Report]:
        """The oldest reports, with about `budget` results in all."""
        while budget > 0 and not self.inbox.empty():
            link, message = self.inbox.get_nowait()
            link.room.release()
            budget -= (len(message.results) or 1) if isinstance(message, Results) else 1
            yield link, message

    def attach(self, name: str, link: Link) -> None:
        self.drop(name)
        link.name = name
        self.by_name[name] = link

    def drop(self, name: str) -> None:
        self.silence.pop(name, None)
        if link := self.by_name.pop(name, None):
            link.abort()

    def drop_all(self) -> None:
        for link in self.open:
            link.abort()
        self.by_name.clear()
        self.silence.clear()

    def close(self) -> None:
        self._closed = True
        self.drop_all()
        deque(self.take(2**62), maxlen=0)  # Frees those who wait for room.
