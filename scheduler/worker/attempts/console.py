"""The terminal or the pipe of a job that has `stdin`."""

import asyncio
import fcntl
import os
import struct
import termios
from collections.abc import Callable

# How long a job's owner has to attach, at first or after a broken connection.
PATIENCE_SECONDS = 60


def open_terminal() -> tuple[int, int]:
    """Our end, and the command's."""
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    return ours, theirs


def open_pipe(is_input: bool) -> tuple[int, int]:
    """Our end, and the command's."""
    reading, writing = os.pipe()
    ours, theirs = (writing, reading) if is_input else (reading, writing)
    os.set_blocking(ours, False)
    return ours, theirs


def resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


class Console:
    """The command starts only once someone has attached. Our end stays open while no one is, so
    that a broken connection never looks like the end of the input."""

    def __init__(self, is_terminal: bool, fail: Callable[[str], None]) -> None:
        self.is_terminal, self._fail = is_terminal, fail
        self.ours, self.theirs = open_terminal() if is_terminal else open_pipe(is_input=True)
        self.term, self.has_been_attached = "", asyncio.Event()
        # The session that has it.
        self.holder: asyncio.Task[object] | None = None
        self._open = {self.ours, self.theirs}
        self._wait("no one attached to its input: start such a job with `fairq run`")

    def _wait(self, otherwise: str) -> None:
        self._timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._fail, otherwise)

    def attach(self) -> int:
        """A copy of our end. A terminal is taken from a session that may not know it is dead."""
        if self.holder:
            self.holder.cancel()
        self._timer.cancel()
        self.holder = asyncio.current_task()
        self.has_been_attached.set()
        return os.dup(self.ours)

    def detach(self) -> None:
        if self.holder is asyncio.current_task() and self.ours in self._open:
            self.holder = None
            if self.is_terminal:
                self._wait("its terminal went away")
            else:
                self._fail("the connection broke before all its input had come")

    def end_input(self) -> None:
        self._close(self.ours)

    def close(self) -> None:
        self._timer.cancel()
        self._close(self.ours)
        self._close(self.theirs)

    def _close(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            os.close(descriptor)
