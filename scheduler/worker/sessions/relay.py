"""Passes bytes between a session's channel and descriptors that do not block."""

import asyncio
import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...model import sessions
from ...model.sessions import Data, Exit, WindowSize
from ...runtime.channels import AnyChannel
from ...runtime.loops import alongside, first_of
from ..attempts.console import resize

Ending = asyncio.Future[int | None]


@dataclass
class Ends:
    """`sources` are its standard output and perhaps its standard error. What they hold when
    `ended` is done is still sent, and then its result, as the exit code."""

    sink: int
    sources: Sequence[int]
    ended: Ending
    end_input: Callable[[], None] = lambda: None
    is_terminal: bool = False


def finish(ending: Ending, *_: object) -> None:
    if not ending.done():
        ending.set_result(None)


async def relay(channel: AnyChannel, ends: Ends) -> None:
    """Until the client closes. Closing first could lose what it has not read yet."""
    try:
        with alongside(_receive(channel, ends), _send_all(channel, ends)) as tasks:
            await first_of(tasks)
            await tasks[0]
    finally:
        await asyncio.wait(tasks)  # They must have ended before the descriptors are closed.


async def _receive(channel: AnyChannel, ends: Ends) -> None:
    is_open = True
    while frame := await channel.receive():
        if isinstance(frame, WindowSize) and ends.is_terminal:
            resize(ends.sink, frame.rows, frame.columns)
        elif isinstance(frame, Data) and is_open:
            if frame.content:
                await _write(ends.sink, frame.content, ends.ended)
            elif not ends.is_terminal:
                is_open = False
                ends.end_input()
        await asyncio.sleep(0)


async def _send_all(channel: AnyChannel, ends: Ends) -> None:
    async def send(source: int, is_stderr: bool) -> None:
        while data := await read(source, ends.ended):
            await channel.send(Data(data, is_stderr))
        await channel.send(Data(b"", is_stderr))

    await asyncio.gather(*(send(source, bool(n)) for n, source in enumerate(ends.sources)))
    await channel.send(Exit(await asyncio.shield(ends.ended)))


async def read(source: int, until: Ending) -> bytes:
    """Empty at its end, or once it has nothing more after `until`."""
    while True:
        try:
            return os.read(source, sessions.BLOCK_BYTES)
        except BlockingIOError:
            if until.done():
                return b""
            await _ready(source, until, to_write=False)
        except OSError as error:  # A terminal whose other end is closed gives EIO.
            if error.errno not in (errno.EIO, errno.ECONNRESET):
                raise
            return b""


async def _write(sink: int, data: bytes, until: Ending) -> None:
    """What no one is left to read is dropped."""
    while data and not until.done():
        try:
            data = data[os.write(sink, data) :]
        except BlockingIOError:
            await _ready(sink, until, to_write=True)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ECONNRESET, errno.EPIPE):
                raise
            return


async def _ready(descriptor: int, until: Ending, to_write: bool) -> None:
    loop = asyncio.get_running_loop()
    add, remove = (
        (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    )
    ready: Ending = loop.create_future()
    add(descriptor, finish, ready)
    try:
        await asyncio.wait([ready, until], return_when=asyncio.FIRST_COMPLETED)
    finally:
        remove(descriptor)
