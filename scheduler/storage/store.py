"""What the copier and the server need of a place that holds files.

Every method blocks, and fails with an OSError. Paths have no slash at their end.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

BLOCK_BYTES = 2**20


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Content(NamedTuple):
    stream: Stream
    size: int | None
    executable: bool = False

    def blocks(self) -> Iterator[bytes]:
        count = 0
        while block := self.stream.read(BLOCK_BYTES):
            count += len(block)
            yield block
        if self.size is not None and count < self.size:
            raise ConnectionResetError(f"it ended after {count} of {self.size} bytes")


class Kinds(NamedTuple):
    """In an object store one name can be both."""

    file: bool
    directory: bool


class Entry(NamedTuple):
    name: str
    is_directory: bool
    size: int | None = None


class Store(ABC):
    # What stands before a path when it is shown.
    prefix = ""

    @abstractmethod
    def kinds(self, path: str) -> Kinds: ...

    @abstractmethod
    def entries(self, path: str) -> Iterator[Entry]:
        """Of a directory."""

    @abstractmethod
    def read(self, path: str) -> AbstractContextManager[Content]: ...

    @abstractmethod
    def write(self, path: str, content: Content) -> int:
        """Whole or not at all, in a directory that has been made. Gives the size."""

    @abstractmethod
    def make_directory(self, path: str) -> None:
        """With its parents."""

    @abstractmethod
    def remove_some(self, path: str) -> bool:
        """Remove a slice of a file or tree. False once nothing is left."""

    def resolve(self, path: str) -> str:
        """The one name that all of a directory's names lead to."""
        return path

    def send(self, path: str, store: "Store", target: str) -> int:
        with self.read(path) as content:
            return store.write(target, content)


class KeptStore(Store):
    """One in which the server can keep things."""

    @abstractmethod
    def open(self, path: str) -> "Seekable": ...

    def size(self, path: str) -> int | None:
        with self.read(path) as content:
            return content.size

    @abstractmethod
    def clone(self, path: str, target: str) -> None:
        """Copy a directory that no one changes in place."""


class Seekable(Stream, Protocol):
    def seek(self, offset: int, whence: int = 0, /) -> int: ...

    def close(self) -> None: ...


def join(directory: str, name: str) -> str:
    return f"{directory.rstrip('/')}/{name}" if directory else name
