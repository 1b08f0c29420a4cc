"""Results on the worker's disk, so that finished work outlives the worker. It is not synced: what
a power cut loses runs again."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from ...model import describe_error
from ...model.messages import Result
from .log_files import remove

log = logging.getLogger(__name__)

NAME = "results"
# While this file is there, every attempt that has begun is known to the journal or to a runner.
WHOLE = "whole"
REWRITE_BYTES = 64 * 2**10


class Author(msgspec.Struct):
    name: str
    incarnation: str
    urls: list[str]
    # Its machine's boot, its process, when that began by the monotonic clock, and its directories.
    boot: str = ""
    pid: int = 0
    began: float = 0
    directories: list[str] = []


class Progress(msgspec.Struct):
    """A command has ended, but not yet its attempt. `outcome` is marshalled."""

    memo: bytes
    outcome: bytes


JournalEntry = tuple[Result, bool] | Progress
"""A result comes with whether its log is still to be uploaded."""

_encode = msgspec.msgpack.Encoder().encode


def _frame(value: Author | JournalEntry) -> bytes:
    data = _encode(value)
    return len(data).to_bytes(4) + data


class Journal:
    def __init__(self, directory: str, author: Author) -> None:
        self._path, self._author = f"{directory}/{NAME}", author
        self._file, self._room, self._last_error = -1, 0, ""
        self._whole, self._may_mark_whole = Path(directory, WHOLE), True

    def mark_whole(self) -> None:
        """Call it once the server has been told of all that a predecessor may have begun. It holds
        only once, since the file may since have been removed along with the runners' sockets."""
        if self._may_mark_whole:
            self._may_mark_whole = False
            try:
                self._whole.touch(0o600)
            except OSError as error:
                self._note(error)

    def mark_incomplete(self) -> None:
        self._may_mark_whole = False
        remove(str(self._whole))

    def add(self, entry: JournalEntry, all_entries: Callable[[], Iterable[JournalEntry]]) -> None:
        """A journal that is full or closed is rewritten from `all_entries`, which has this one."""
        if self._room <= 0:
            self.rewrite(all_entries())
            return
        try:
            data = _frame(entry)
            is_whole = os.write(self._file, data) == len(data)
            self._room = self._room - len(data) if is_whole else 0
            if not is_whole:
                self.mark_incomplete()
        except OSError as error:
            self._note(error)

    def rewrite(self, entries: Iterable[JournalEntry]) -> None:
        """Keep only these entries. Until then, results that the server has taken only use space."""
        data = _frame(self._author) + b"".join(map(_frame, entries))
        self.close()
        try:
            self._file = os.open(f"{self._path}.new", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)
            with open(self._file, "wb", closefd=False) as file:
                file.write(data)
            os.rename(f"{self._path}.new", self._path)
            self._room, self._last_error = REWRITE_BYTES + len(data), ""
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        cause = describe_error(error)
        if cause != self._last_error:
            log.warning("results are kept only in memory: %s", cause)
        self._room, self._last_error = 0, cause
        self.mark_incomplete()

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file, self._room = -1, 0


def read_journal(directory: str) -> tuple[Author | None, list[JournalEntry]]:
    """Gives its author, and its entries up to the first that was cut short."""
    author, entries, at = None, [], 0
    try:
        data = memoryview(Path(directory, NAME).read_bytes())
        while at < len(data):
            end = at + 4 + int.from_bytes(data[at : at + 4])
            frame, at = data[at + 4 : end], end
            if author is None:
                author = msgspec.msgpack.decode(frame, type=Author)
            else:
                entries.append(msgspec.msgpack.decode(frame, type=JournalEntry))
    except FileNotFoundError:  # No job had ended.
        pass
    except OSError as error:
        log.warning("cannot read a dead worker's results: %s", describe_error(error))
    except msgspec.DecodeError:
        log.warning("the last result in %s was cut short", directory)
    return author, entries
