"""A job's output, within a cap."""

import os

LONGEST_TAIL = 2**20
HIDDEN = b"***"


def head_of(cap: int) -> int:
    return cap - min(cap // 2, LONGEST_TAIL)


class Mask:
    """Hides values in a stream. What may be the start of one is held back until that is known."""

    def __init__(self, values: tuple[bytes, ...]) -> None:
        import re  # Most runners never need it.

        self._values, self._held = sorted(values, key=len, reverse=True), b""
        self._pattern = re.compile(b"|".join(map(re.escape, self._values)))

    def apply(self, data: bytes, is_last: bool = False) -> bytes:
        data, shown, at = self._held + data, list[bytes](), 0
        doubtful = len(data) if is_last else min(_cut_short(data, v) for v in self._values)
        while (found := self._pattern.search(data, at)) and found.start() < doubtful:
            shown += (data[at : found.start()], HIDDEN)
            at = found.end()
            if at > doubtful:
                doubtful = at + min(_cut_short(data[at:], value) for value in self._values)
        self._held = data[doubtful:]
        return b"".join(shown) + data[at:doubtful]


def _cut_short(data: bytes, value: bytes) -> int:
    """Where the data's end could be the start of the value, or else its length."""
    at = max(0, len(data) - len(value) + 1)
    while (at := data.find(value[:1], at)) >= 0:
        if value.startswith(data[at:]):
            return at
        at += 1
    return len(data)


class Log:
    """Writes the head to a file as it comes, and keeps the tail for the end."""

    def __init__(self, path: str, cap: int, masked: tuple[bytes, ...] = ()) -> None:
        self._path, self._cap, self._mask = path, cap, Mask(masked) if masked else None
        self.size, self.last_output = 0, b""
        self.error: str | None = None
        self._file, self._tail, self._dropped = -1, bytearray(), 0

    def add(self, data: bytes, is_last: bool = False) -> None:
        if self._mask:
            data = self._mask.apply(data, is_last)
        self.last_output = (self.last_output + data[-1000:])[-1000:]
        head = head_of(self._cap)
        room = 0 if self.error else head - self.size
        self._write(data[:room])
        self._tail += data[room:]
        if (excess := len(self._tail) - (self._cap - head)) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def say(self, message: str) -> None:
        """A line of our own."""
        newline = "" if self.last_output[-1:] in b"\n" else "\n"
        self.add(f"{newline}fairq: {message}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._mask:
            self.add(b"", is_last=True)
        if self._dropped:
            self._write(f"\n[fairq: {self._dropped} bytes of this log were left out]\n".encode())
        if self._tail:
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
