"""Joins this process's own streams, or its terminal, to a command in a job."""

import asyncio
import contextlib
import errno
import os
import re
import signal
import time
from collections.abc import Iterator
from functools import partial
from threading import Semaphore, Thread

from ..model import FairqError, sessions
from ..model.sessions import Data, SessionSpec, Terminal, WindowSize
from ..runtime.loops import alongside
from ..runtime.own_thread import in_own_thread
from .sessions import BrokenOff, Connect, JobSession, open_session

try:
    import termios
    import tty
except ModuleNotFoundError:
    raise FairqError("terminals and standard input need Linux or macOS: use WSL") from None

END_OF_INPUT = b"\x04"
RETRY_SECONDS, MOST_FAILURES = 0.5, 10


def own_terminal() -> Terminal:
    term = os.environ.get("TERM", "")
    terminal = Terminal(term=term) if re.fullmatch(r"[\w.+-]{1,64}", term, re.ASCII) else Terminal()
    for stream in filter(os.isatty, (2, 1, 0)):
        if all(size := os.get_terminal_size(stream)):
            terminal.columns, terminal.rows = size
    return terminal


@contextlib.contextmanager
def _raw(wanted: SessionSpec) -> Iterator[None]:
    """Every key goes to the job's terminal, Ctrl-C too."""
    saved = termios.tcgetattr(0) if wanted.terminal and os.isatty(0) else None
    try:
        if saved:
            tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        if saved:
            with contextlib.suppress(termios.error):  # The terminal has gone.
                termios.tcsetattr(0, termios.TCSADRAIN, saved)


def _read_in_foreground() -> bytes:
    """With SIGTTIN blocked, a background process that reads its terminal gets EIO instead of being
    stopped. So this waits until it is in the foreground."""
    while True:
        try:
            return os.read(0, sessions.BLOCK_BYTES)
        except OSError as error:
            if error.errno != errno.EIO or not os.isatty(0) or os.tcgetpgrp(0) == os.getpgrp():
                raise
            time.sleep(RETRY_SECONDS)


class _Input:
    """Read by a thread, since it may be a plain file, and only as fast as the job takes it."""

    def __init__(self) -> None:
        self._blocks, self._room = asyncio.Queue[bytes | OSError](), Semaphore(4)
        Thread(target=self._fill, args=[asyncio.get_running_loop()], daemon=True).start()

    def _fill(self, loop: asyncio.AbstractEventLoop) -> None:
        block: bytes | OSError = b"."
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        while block and isinstance(block, bytes) and self._room.acquire():
            try:
                block = _read_in_foreground()
            except OSError as error:
                block = OSError(error.errno, error.strerror, "standard input")
            with contextlib.suppress(RuntimeError):  # The session is over.
                loop.call_soon_threadsafe(self._blocks.put_nowait, block)

    async def read(self) -> bytes:
        block = await self._blocks.get()
        self._room.release()
        if isinstance(block, OSError):
            raise block
        return block


def _write(data: Data) -> None:
    content = data.content
    while content:
        content = content[os.write(2 if data.is_stderr else 1, content) :]


async def _send_keys(session: JobSession, keys: _Input) -> None:
    resized = asyncio.Event()

    async def follow_size() -> None:
        while await resized.wait():
            resized.clear()
            await session.send(WindowSize((now := own_terminal()).rows, now.columns))

    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, resized.set)
    with alongside(follow_size()) as [following]:
        while block := await keys.read():
            await session.send(Data(block))
        await session.send(Data(END_OF_INPUT))
        await following


async def _join(connect: Connect, job: str, wanted: SessionSpec, keys: _Input) -> int | None:
    async with open_session(connect, job, wanted) as session:
        with _raw(wanted):
            sending = _send_keys(session, keys) if wanted.terminal else session.send_all(keys.read)
            # While its reader stalls, the session must still be able to connect again.
            return await session.converse(
                sending, lambda data: in_own_thread(partial(_write, data))
            )


async def join(connect: Connect, job: str, wanted: SessionSpec) -> int | None:
    """Join our streams to a session. Returns the exit code, if `exec` ran the command."""
    return await _join(connect, job, wanted, _Input())


async def attach_terminal(connect: Connect, job: str) -> None:
    """Join our terminal to the job's until the job has ended, and connect again after a break.

    A resumable session would keep the terminal raw while the server is away, so that Ctrl-C could
    not end the wait. Here the terminal is restored between connections.
    """
    keys, failures = _Input(), 0
    while True:
        try:
            await _join(connect, job, SessionSpec("attach", terminal=own_terminal()), keys)
            return
        except BrokenOff as error:
            failures = 0 if error.was_open else failures + 1
            if failures == MOST_FAILURES:
                raise
            await asyncio.sleep(RETRY_SECONDS)
