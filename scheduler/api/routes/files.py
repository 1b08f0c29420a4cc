"""The files that the server keeps for batches and projects, as users and jobs reach them."""

import asyncio
import contextvars
import errno
import heapq
import io
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from itertools import islice
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from ...model import STRIDE, Problem, invalid, limits, not_found
from ...model.decoding import parse_field
from ...model.errors import existing
from ...model.files import Merge, Taken
from ...model.limits import LIMITS
from ...model.specs import Mode
from ...storage.files import FileStore
from ...storage.logs import NO_ROOM
from ...storage.store import (
    BLOCK_BYTES,
    SMALL_BYTES,
    Attributes,
    Content,
    DirectoryEntry,
    Stream,
    join,
)
from ...text.places import inner_path
from ..http import RAW_BYTES, Access, Call, Owner, Query, Response, Routes, Upload, streaming
from ..http.quotas import Holder
from ..intake import merges

log = logging.getLogger(__name__)
routes = Routes()

LONGEST_PATH = 1024
DEEPEST_PATH = 100
NAMES_PER_SORT = 10_000

Area = tuple[str, Holder]
"""A directory of the storage, and the user or project in whose quota it counts."""


class _FileQuery(Query):
    stat: bool = False


class _PutQuery(Query):
    """`modified` is in nanoseconds since 1970."""

    mode: Mode | None = None
    modified: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    executable: bool = False


class FileView(Struct):
    name: str
    directory: bool
    size: int | None = None


class Listing(Struct):
    files: list[FileView]


def _add_routes(prefix: str, access: Access, area: Callable[[Call], Awaitable[Area]]) -> None:
    pattern = prefix + r"/{path:[\s\S]*}"

    async def located(call: Call) -> tuple[str, str, Holder]:
        """The path as the caller knows it and as the store does, and whose quota it counts in."""
        (root, holder), path = await area(call), call.request.match_info["path"]
        path = parse_field("path", inner_path, path)
        if len(path) > LONGEST_PATH or path.count("/") > DEEPEST_PATH:
            raise invalid("path", f"may have {LONGEST_PATH} characters and {DEEPEST_PATH} levels")
        return path, join(root, path) if path else root, holder

    @routes.add(
        "GET", pattern, access, gives="application/octet-stream", also_gives=("application/json",)
    )
    async def get_file(call: Call, query: _FileQuery) -> Response | dict[str, bool]:
        """A file's bytes, or a directory's list. `stat` only says which of the two it is.

        A project's files are its members' `shared:`; in `default`, each user has their own.
        """
        files, (path, stored, _) = call.services.files, await located(call)
        with _storage_errors(path):
            kinds = await files.do(files.store.kinds, stored)
            is_directory = kinds.directory or not path
            if query.stat:
                return {"file": kinds.file, "directory": is_directory}
            if kinds.file and not call.request.path.endswith("/"):
                return await _send(call, stored)
            if not is_directory:
                raise FileNotFoundError
            async with streaming.lists:
                listed = _list(files, stored) if kinds.directory else ()
                return await streaming.send_list(call.request, "files", listed, {})

    @routes.add("PUT", pattern, access)
    async def put_file(call: Call, query: _PutQuery, body: Upload) -> FileView:
        """Store a file, whole or not at all. A path that ends in / makes a directory.

        `mode` (such as 640), `modified` (nanoseconds since 1970) and `executable` are kept, and
        come back in the headers `Fairq-Mode`, `Fairq-Modified` and `Fairq-Executable`. Changes to
        files are not requests.
        """
        files, (path, stored, holder) = call.services.files, await located(call)
        with _storage_errors(path):
            body_read, size = _Body(call, holder), call.request.content_length
            await body_read.admit(0, size or 0)
            if call.request.path.endswith("/") or not path:
                await files.do(files.store.check_room, files.root)
                await files.do(files.store.make_directory, stored)
                return FileView(path, directory=True)
            kept = Attributes(
                int(query.mode, 8) if query.mode else None, query.modified, query.executable
            )
            stream: Stream = body_read
            if size is not None and size <= SMALL_BYTES:
                stream = io.BytesIO(await body_read.whole())
            content = Content(stream, size, kept)
            return FileView(path, False, await files.write(stored, content))

    @routes.add("DELETE", pattern, access)
    async def delete_file(call: Call) -> dict[str, Any]:
        """Remove a file, or a directory with all that is in it."""
        files, (path, stored, _) = call.services.files, await located(call)
        with _storage_errors(path):
            await files.remove(stored)
        return {"name": path, "deleted": True}


async def _list(files: FileStore, path: str) -> AsyncIterator[list[FileView]]:
    store = files.store

    def in_sorted_runs() -> list[list[DirectoryEntry]]:
        """Sorting a million at once would hold the GIL for a second."""
        entries = store.entries(path)
        return list(iter(lambda: sorted(islice(entries, NAMES_PER_SORT)), []))

    def next_views(entries: Iterator[DirectoryEntry]) -> list[FileView]:
        return [
            FileView(
                name, is_directory, None if is_directory else size or store.size(join(path, name))
            )
            for name, is_directory, size in islice(entries, streaming.PIECE_ITEMS)
        ]

    entries = heapq.merge(*await files.do(in_sorted_runs))
    while views := await files.do(next_views, entries):
        yield views


async def _send(call: Call, stored: str) -> Response:
    files = call.services.files
    async with streaming.downloads, AsyncExitStack() as stack:
        content = await files.do(stack.enter_context, files.store.read(stored))
        kept = content.attributes.as_text() | {
            "executable": str(content.attributes.executable).lower()
        }
        headers = {f"Fairq-{name.title()}": value for name, value in kept.items()}
        response = web.StreamResponse(headers=RAW_BYTES | headers)
        response.content_length = content.size
        await response.prepare(call.request)
        left = content.size
        while left != 0 and (block := await files.do(content.stream.read, BLOCK_BYTES)):
            await streaming.write(response, block)
            left = left and left - len(block)
    return response


class _Body:
    """Lets a thread of the storage read a request's body as if it were a file."""

    def __init__(self, call: Call, holder: Holder) -> None:
        self._call, self._services, self._holder = call, call.services, holder
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()

    async def admit(self, size: int, ahead: int = 0) -> None:
        """Check the limits and the quota for `size` bytes that came, and `ahead` yet to come."""
        services = self._services
        LIMITS.check("file_bytes", self._call.received + ahead, "a file")
        quota = services.driver.view.storage_quota(*self._holder)
        await services.quotas.charge(self._holder, quota, size, ahead)

    async def whole(self) -> bytes:
        """Reading a short body here spares the storage's thread two calls to this loop."""
        data = b""
        while piece := await self._read(SMALL_BYTES):
            data += piece
        return data

    def read(self, size: int) -> bytes:
        reading = self._context.run(asyncio.run_coroutine_threadsafe, self._read(size), self._loop)
        if block := reading.result():
            self._services.files.store.check_room(self._services.files.root)
        return block

    async def _read(self, size: int) -> bytes:
        block = await self._call.read_piece(size)
        if block:
            await self.admit(len(block))
        return block


@contextmanager
def _storage_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise not_found(f"file {path!r}") from None
    except IsADirectoryError:
        raise Problem(409, "file_onto_directory", f"{path!r} is a directory") from None
    except (FileExistsError, NotADirectoryError):
        raise Problem(409, "directory_onto_file", f"a part of {path!r} is a file") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise invalid("path", "a name in it is too long") from None
        log.warning("storage failed for %r: %s", path, error)
        if error.errno in NO_ROOM:
            raise Problem(507, "storage_full", "the server's storage is full") from None
        raise Problem(503, "unavailable", "the server's storage is not available") from None


async def _owner_of_attempt(call: Call) -> Owner:
    batch_id = int(call.caller.name) // STRIDE
    if known := call.services.driver.view.user_and_project(batch_id):
        return Owner(batch_id, *known)
    row = await call.services.database.read_one("batch_owner", id=batch_id)
    return Owner(*existing(row, "batch of this attempt"))


async def _of_batch(call: Call) -> Area:
    owner = await (_owner_of_attempt(call) if call.caller.kind == "attempt" else call.batch())
    return call.services.files.of_batch(owner.batch_id), ("user", owner.user)


async def _of_project(call: Call) -> Area:
    caller, services = call.caller, call.services
    if caller.kind == "attempt":
        _, user, project = await _owner_of_attempt(call)
        if lacking := services.driver.view.lacking_right(user, project):
            raise Problem(403, "forbidden", f"{lacking} any more")
    else:
        user, project = caller.name, call.name()
        visible = services.driver.view.projects() if caller.admin else (*caller.projects, "default")
        if project not in visible:
            raise not_found(f"project {project}")
    holder = ("user", user) if project == "default" else ("project", project)
    return services.files.shared(user, project), holder


@routes.add("POST", "/attempt/merges", "attempt", limits.CHUNK_BYTES)
async def claim_merges(call: Call, body: Merge) -> Taken:
    """Before a job merges a directory: which of these places hold another job's files."""
    return Taken(await merges.claim(call.services, int(call.caller.name), body.files))


_add_routes("/projects/{name}/files", "user", _of_project)
_add_routes("/attempt/shared", "attempt", _of_project)
_add_routes("/batches/{batch}/files", "user", _of_batch)
_add_routes("/attempt/files", "attempt", _of_batch)
