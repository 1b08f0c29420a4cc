"""A job's standard streams, where it has named files for them."""

import contextlib
import os
import stat
import time

from .protocol import Streams

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class CannotOpen(Exception):
    pass


def _is_the_runners(descriptor: int) -> bool:
    """A link into /proc/self/fd reaches the worker's log, past the directories that guard it."""
    found = os.fstat(descriptor)
    is_null = stat.S_ISCHR(found.st_mode) and found.st_rdev == os.stat(os.devnull).st_rdev
    return not is_null and any(os.path.samestat(found, os.fstat(own)) for own in (1, 2))


class StreamFiles:
    def __init__(self, streams: Streams) -> None:
        *self._paths, self._appends, self._title = streams
        self.descriptors: dict[int, int] = {}

    def open(self) -> None:
        """Call it in the job's directory, with the job's rights and umask."""
        for number, path in enumerate(self._paths):
            if number == 2 and path and path == self._paths[1]:
                self.descriptors[2] = os.dup(self.descriptors[1])
            elif path:
                try:
                    self._open(number, path)
                except OSError as error:
                    raise CannotOpen(f"cannot open {path}: {error.strerror}") from None

    def _open(self, number: int, path: str) -> None:
        # A named pipe must not hold the runner up.
        flags = (_WRITING if number else os.O_RDONLY) | os.O_NONBLOCK | os.O_NOCTTY
        self.descriptors[number] = descriptor = os.open(path, flags, 0o666)
        if _is_the_runners(descriptor):
            os.close(self.descriptors.pop(number))
            raise CannotOpen(f"cannot open {path}: it leads to a file of the worker's")
        if number and not self._appends and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.ftruncate(descriptor, 0)
        os.set_blocking(descriptor, True)

    def say(self, message: str) -> None:
        """To whoever reads the job's errors, and never its log."""
        if (errors := self.descriptors.get(2)) and os.path.isfile(f"/proc/self/fd/{errors}"):
            with contextlib.suppress(OSError):  # The attempt's error says the same.
                os.write(errors, f"fairq: error: {message}\n".encode(errors="replace"))

    def say_stopped(self, cause: str) -> None:
        """In the words that people search such files for."""
        now = time.strftime("%Y-%m-%dT%H:%M:%S")
        self.say(f"*** {self._title} CANCELLED AT {now}{cause and f' DUE TO {cause}'} ***")

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)
