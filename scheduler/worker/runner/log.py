"""A job's output, within a cap."""

import os

LONGEST_TAIL = 2**20


def head_of(cap: int) -> int:
    return cap - min(cap // 2, LONGEST_TAIL)


class Log:
    """Writes the head to a file as it comes, and keeps the tail for the end."""

    def __init__(self, path: str, cap: int) -> None:
        self.size = 0
        self.error: str | None = None
        self.last_output = b""
        self._path = path
        self._file = -1
        self._head_room = head_of(cap)
        self._tail_room = cap - self._head_room
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self.last_output = (self.last_output + data[-1000:])[-1000:]
        room = 0 if self.error else self._head_room - self.size
        self._write(data[:room])
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_room) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def say(self, message: str) -> None:
        """A line of our own."""
        newline = "" if self.last_output[-1:] in b"\n" else "\n"
        self.add(f"{newline}fairq: {message}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._dropped:
            self._write(f"\n[fairq: {self._dropped} bytes of this log were left out]\n".encode())
        self._write(bytes(self._tail))
        if self._file >= 0:
            os.close(self._file)

    def _write(self, data: bytes) -> None:
        try:
            while data:
                if self._file < 0:
                    self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                written = os.write(self._file, data)
                self.size += written
                data = data[written:]
        except OSError as error:
            self.error = f"the log is incomplete: the worker could not write it: {error.strerror}"
