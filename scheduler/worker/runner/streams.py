"""A job's standard streams, where it has named files for them."""

import contextlib
import os
import time

from .protocol import Streams

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class CannotOpen(Exception):
    pass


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
                flags = _WRITING | os.O_TRUNC * (not self._appends) if number else os.O_RDONLY
                try:  # A named pipe must not hold the runner up.
                    self.descriptors[number] = os.open(path, flags | os.O_NONBLOCK, 0o666)
                except OSError as error:
                    raise CannotOpen(f"cannot open {path}: {error.strerror}") from None
                os.set_blocking(self.descriptors[number], True)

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
