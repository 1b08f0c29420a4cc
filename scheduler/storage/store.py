"""What the copier and the server need of a place that holds files.

Every method blocks, and fails with an OSError. Paths have no slash at their end.
"""

import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

# A file up to this size is sent to a server, and taken by it, in one piece.
SMALL_BYTES = 64 * 2**10
BLOCK_BYTES = 2**20


OnBytes = Callable[[int], None]
"""Is told how many more bytes have been copied."""


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Attributes(NamedTuple):
    """What `cp -p` keeps, as far as it is known. `modified` is in nanoseconds since 1970."""

    mode: int | None = None
    modified: int | None = None
    executable: bool = False

    def as_text(self) -> dict[str, str]:
        known = {} if self.mode is None else {"mode": f"{self.mode:03o}"}
        return known if self.modified is None else known | {"modified": str(self.modified)}

    @classmethod
    def from_text(cls, mode: str | None, modified: str | None) -> "Attributes":
        """Others write to object stores too, so what is not in our form is not known."""
        bits = int(mode, 8) if mode and re.fullmatch("[0-7]{3}", mode) else None
        time = int(modified) if modified and re.fullmatch("-?[0-9]{1,19}", modified) else None
        return cls(bits, time, bool((bits or 0) & stat.S_IXUSR))


class Content(NamedTuple):
    stream: Stream
    size: int | None
    attributes: Attributes = Attributes()
    on_bytes: OnBytes | None = None

    def blocks(self) -> Iterator[bytes]:
        count = 0
        while block := self.stream.read(BLOCK_BYTES):
            count += len(block)
            yield block
            if self.on_bytes:
                self.on_bytes(len(block))
        if self.size is not None and count < self.size:
            raise ConnectionResetError(f"it ended after {count} of {self.size} bytes")


class Kinds(NamedTuple):
    """In an object store one name can be both."""

    file: bool
    directory: bool


class DirectoryEntry(NamedTuple):
    name: str
    is_directory: bool
    size: int | None = None


class Store(ABC):
    # What stands before a path when it is shown.
    prefix = ""
    # Its `write` makes a file's directories, and says itself if a directory is in the way.
    prepares_targets = False

    @abstractmethod
    def kinds(self, path: str) -> Kinds: ...

    @abstractmethod
    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        """What a directory holds."""

    @abstractmethod
    def read(self, path: str) -> AbstractContextManager[Content]: ...

    @abstractmethod
    def write(self, path: str, content: Content) -> int:
        """Write into an existing directory, whole or not at all, and give the size."""

    @abstractmethod
    def make_directory(self, path: str) -> None:
        """Make it, with its parents."""

    @abstractmethod
    def remove_some(self, path: str) -> bool:
        """Remove a slice of a file or tree. False once nothing is left."""

    def resolve(self, path: str) -> str:
        """The one name that all of a directory's names lead to."""
        return path

    def send(self, path: str, store: "Store", target: str, on_bytes: OnBytes | None = None) -> int:
        with self.read(path) as content:
            return store.write(target, content._replace(on_bytes=on_bytes))


class KeptStore(Store):
    """A store that can hold the server's files and logs."""

    @abstractmethod
    def open(self, path: str) -> "Seekable": ...

    def size(self, path: str) -> int | None:
        with self.read(path) as content:
            return content.size

    @abstractmethod
    def clone(self, path: str, target: str) -> None:
        """Copy a directory that no one changes in place."""

    @abstractmethod
    def total_size(self, path: str) -> int:
        """The bytes of all the files beneath it, or 0 if it is not there."""

    def numbered(self, path: str) -> list[int]:
        """The names in a directory that are numbers, if it is there."""
        entries = self.entries(path) if self.kinds(path).directory else ()
        return [int(entry.name) for entry in entries if entry.name.isdecimal()]

    def check_room(self, path: str) -> None:
        """Raise if no more should be written in this directory."""
        return


class Seekable(Stream, Protocol):
    def seek(self, offset: int, whence: int = 0, /) -> int: ...

    def close(self) -> None: ...


def join(directory: str, name: str) -> str:
    return f"{directory.rstrip('/')}/{name}" if directory else name
