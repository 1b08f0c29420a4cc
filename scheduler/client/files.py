"""The files that a server keeps, as a store for the copier."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from itertools import chain
from urllib.parse import quote

from ..model import FairqError, Problem
from ..storage.store import SMALL_BYTES, Attributes, Content, DirectoryEntry, Kinds, Store
from ..text.places import BATCH, SHARED
from .connection import Connection

_ERRNOS = {
    "not_found": errno.ENOENT,
    "forbidden": errno.EACCES,
    "file_onto_directory": errno.EISDIR,
    "directory_onto_file": errno.ENOTDIR,
    "unreadable": errno.ECONNRESET,
    "unavailable": errno.EAGAIN,
    "too_many_requests": errno.EAGAIN,
    "stopping": errno.EAGAIN,
    "too_slow": errno.EAGAIN,
}


class ServedStore(Store):
    prepares_targets = True

    def __init__(
        self,
        connect: Callable[[], Connection],
        route: str,
        prefix: str,
        idle: list[Connection] | None = None,
    ) -> None:
        """It takes connections from `idle`, and leaves them there."""
        self.prefix = prefix
        self._connect, self._route = connect, route
        self._idle = [] if idle is None else idle
        self._threads = threading.local()

    @contextmanager
    def _server(self, path: str) -> Iterator[tuple[Connection, str]]:
        """A connection that no other thread uses, and the route of the path."""
        state = vars(self._threads)
        try:
            server = self._idle.pop()
        except IndexError:
            server = self._connect()
        try:
            if state.pop("failed", False):
                server.get(f"{self._route}/", stat=True)  # Waits for a server that is away.
            yield server, f"{self._route}/{quote(path)}"
        except BaseException as error:
            server.reconnect()
            state["failed"] = True
            if isinstance(error, UnicodeEncodeError):
                raise OSError(errno.EILSEQ, "its name is not UTF-8") from None
            if isinstance(error, HTTPException):
                raise ConnectionResetError("the connection to the server broke") from error
            if isinstance(error, FairqError):
                code = error.code if isinstance(error, Problem) else ""
                raise OSError(_ERRNOS.get(code, errno.EINVAL), str(error)) from None
            raise
        self._idle.append(server)

    def kinds(self, path: str) -> Kinds:
        with self._server(path) as (server, route):
            return Kinds(**server.get(route, stat=True))

    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        with self._server(path) as (server, route):
            listed = server.get(f"{route}/")["files"]
        return (DirectoryEntry(item["name"], item["directory"], item["size"]) for item in listed)

    @contextmanager
    def read(self, path: str) -> Iterator[Content]:
        with self._server(path) as (server, route):
            response = server.send("GET", route, {})
            kept = (response.headers["Fairq-Mode"], response.headers["Fairq-Modified"])
            yield Content(response, response.length, Attributes.from_text(*kept))
            response.close()

    def write(self, path: str, content: Content) -> int:
        with self._server(path) as (server, route):
            # In chunks, so that a source that fails leaves a body that the server knows is cut.
            body: bytes | Iterator[bytes] = content.blocks()
            if content.size is not None and content.size <= SMALL_BYTES:
                body = _joined_if_small(content.blocks())
            answer = server.send("PUT", route, dict(content.attributes.as_text()), body)
            return int(server.decode(answer.read())["size"])

    def make_directory(self, path: str) -> None:
        with self._server(path) as (server, route):
            server.change("PUT", f"{route}/")

    def remove_some(self, path: str) -> bool:
        with self._server(path) as (server, route):
            server.change("DELETE", route)
        return False


def _joined_if_small(blocks: Iterator[bytes]) -> bytes | Iterator[bytes]:
    """A file may have more than its size says, as those in /proc do."""
    first, second = next(blocks, b""), next(blocks, b"")
    return chain((first, second), blocks) if second else first


def shared_store(connect: Callable[[], Connection], project: str) -> ServedStore:
    return ServedStore(connect, f"/projects/{quote(project, safe='')}/files", SHARED)


def batch_store(connect: Callable[[], Connection], batch_id: int) -> ServedStore:
    return ServedStore(connect, f"/batches/{batch_id}/files", BATCH)
