"""S3 and the other object stores of fsspec. Each finds its keys in the environment."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import fsspec

from .store import Attributes, Content, DirectoryEntry, KeptStore, Kinds, Seekable, join

PART_BYTES = 8 * 2**20
MOST_PARTS = 9_000
FILES_PER_SLICE = 1_000
# The stores' libraries have no common class for network errors, but name them with these words.
_TRANSIENT = ("Connect", "Timeout", "Payload", "Disconnected")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        is_transient = any(word in type(error).__name__ for word in _TRANSIENT)
        raise OSError(errno.ECONNRESET if is_transient else errno.EINVAL, str(error)) from error


def _attributes_in_s3(file: Any) -> Attributes:
    """An object that fairq did not write has the time at which it was stored."""
    kept, stored = file.metadata(), file.details.get("LastModified")
    modified = kept.get("modified") or (stored and f"{stored.timestamp():.0f}000000000")
    return Attributes.from_text(kept.get("mode"), modified)


class ObjectStore(KeptStore):
    def __init__(self, protocol: str) -> None:
        self.prefix = f"{protocol}://"
        self._keeps_attributes = protocol == "s3"
        with _as_os_errors():
            self._fs = fsspec.filesystem(protocol, use_listings_cache=False)

    def kinds(self, path: str) -> Kinds:
        url = self.prefix + path
        with _as_os_errors():
            try:
                is_file = self._fs.info(url)["type"] == "file"
            except FileNotFoundError:
                return Kinds(False, False)
            if not is_file:
                return Kinds(False, True)
            try:
                return Kinds(True, any(self.entries(path)))
            except (PermissionError, FileNotFoundError):  # A key may read and not list.
                return Kinds(True, False)

    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        with _as_os_errors():
            listed = self._fs.ls(f"{self.prefix}{path}/", detail=True)
        for item in listed:
            _, beneath, name = item["name"].rstrip("/").partition(f"{path}/")
            if beneath and name:  # Not the directory's own marker.
                yield DirectoryEntry(name, item["type"] == "directory", item.get("size"))

    def open(self, path: str) -> Seekable:
        with _as_os_errors():
            file: Seekable = self._fs.open(self.prefix + path, "rb", block_size=PART_BYTES)
        return file

    @contextmanager
    def read(self, path: str) -> Iterator[Content]:
        with _as_os_errors(), self._fs.open(self.prefix + path, "rb", PART_BYTES) as file:
            attributes = _attributes_in_s3(file) if self._keeps_attributes else Attributes()
            yield Content(file, file.size, attributes)

    def write(self, path: str, content: Content) -> int:
        part = max(PART_BYTES, (content.size or 0) // MOST_PARTS)
        with _as_os_errors():
            kept = {"Metadata": content.attributes.as_text()} if self._keeps_attributes else {}
            file = self._fs.open(self.prefix + path, "wb", part, autocommit=False, **kept)
            try:
                size: int = sum(map(file.write, content.blocks()))
                file.close()
                file.commit()
            except BaseException:
                file.closed = True  # Or collecting it would send the rest.
                file.discard()
                raise
        return size

    def make_directory(self, path: str) -> None:
        """Directories are only the beginnings of names."""

    def _files(self, path: str) -> list[str]:
        return [path + name.partition(path)[2] for name in self._fs.find(self.prefix + path)]

    def clone(self, path: str, target: str) -> None:
        with _as_os_errors():
            for name in self._files(path):
                copy = join(target, name.removeprefix(f"{path}/"))
                self._fs.cp_file(self.prefix + name, self.prefix + copy)

    def total_size(self, path: str) -> int:
        with _as_os_errors():
            found = self._fs.find(f"{self.prefix}{path}/", detail=True)
        return sum(item["size"] for item in found.values())

    def remove_some(self, path: str) -> bool:
        with _as_os_errors():
            files = self._files(path)
            for name in islice(files, FILES_PER_SLICE):
                self._fs.rm_file(self.prefix + name)
        return len(files) > FILES_PER_SLICE
