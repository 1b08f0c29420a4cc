"""The files that the server keeps for batches and projects, as users and jobs reach them."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from ...model import STRIDE, Problem, invalid, not_found, parse_field
from ...model.limits import LIMITS
from ...model.places import inner_path
from ...model.specs import Mode
from ...storage.store import BLOCK_BYTES, Attributes, Content, KeptStore, join
from ..http import RAW_BYTES, Access, Call, Query, Response, Routes, Upload

log = logging.getLogger(__name__)
routes = Routes()

LONGEST_PATH = 1024
DEEPEST_PATH = 100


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


def _add_routes(prefix: str, access: Access, area: Callable[[Call], Awaitable[str]]) -> None:
    pattern = prefix + r"/{path:[\s\S]*}"

    async def located(call: Call) -> tuple[str, str]:
        """The path as the caller knows it, and as the store does."""
        root, path = await area(call), call.request.match_info["path"]
        path = parse_field("path", inner_path, path)
        if len(path) > LONGEST_PATH or path.count("/") > DEEPEST_PATH:
            raise invalid("path", f"may have {LONGEST_PATH} characters and {DEEPEST_PATH} levels")
        return path, join(root, path) if path else root

    @routes.add(
        "GET", pattern, access, gives="application/octet-stream", also_gives=("application/json",)
    )
    async def get_file(call: Call, query: _FileQuery) -> Response | Listing | dict[str, bool]:
        """A file's bytes, or a directory's list. `stat` only says which of the two it is."""
        files, (path, stored) = call.services.files, await located(call)
        with _storage_errors(path):
            kinds = await files.do(files.store.kinds, stored)
            is_directory = kinds.directory or not path
            if query.stat:
                return {"file": kinds.file, "directory": is_directory}
            if kinds.file and not call.request.path.endswith("/"):
                return await _send(call, stored)
            if not is_directory:
                raise FileNotFoundError
            return Listing(await files.do(_list, files.store, stored) if kinds.directory else [])

    @routes.add("PUT", pattern, access)
    async def put_file(call: Call, query: _PutQuery, body: Upload) -> FileView:
        """Store a file, whole or not at all. A path that ends in / makes a directory."""
        files, (path, stored) = call.services.files, await located(call)
        with _storage_errors(path):
            if call.request.path.endswith("/") or not path:
                await files.do(files.store.make_directory, stored)
                return FileView(path, directory=True)
            kept = Attributes(
                int(query.mode, 8) if query.mode else None, query.modified, query.executable
            )
            content = Content(_Body(call.request), call.request.content_length, kept)
            await files.do(files.store.make_directory, stored.rpartition("/")[0])
            async with files.turn_of(call.caller.name):
                return FileView(path, False, await files.do(files.store.write, stored, content))

    @routes.add("DELETE", pattern, access)
    async def delete_file(call: Call) -> dict[str, Any]:
        """Remove a file, or a directory with all that is in it."""
        files, (path, stored) = call.services.files, await located(call)
        with _storage_errors(path):
            await files.remove(stored)
        return {"name": path, "deleted": True}


def _list(store: KeptStore, path: str) -> list[FileView]:
    return [
        FileView(name, is_directory, None if is_directory else size or store.size(join(path, name)))
        for name, is_directory, size in sorted(store.entries(path))
    ]


async def _send(call: Call, stored: str) -> Response:
    files = call.services.files
    with ExitStack() as stack:
        content = await files.do(stack.enter_context, files.store.read(stored))
        kept = content.attributes.as_text() | {
            "executable": str(content.attributes.executable).lower()
        }
        headers = {f"Fairq-{name.title()}": value for name, value in kept.items()}
        response = web.StreamResponse(headers=RAW_BYTES | headers)
        response.content_length = content.size
        await response.prepare(call.request)
        while block := await files.do(content.stream.read, BLOCK_BYTES):
            await response.write(block)
    return response


class _Body:
    """A request's body, for a thread to read."""

    def __init__(self, request: web.Request) -> None:
        self._request, self._loop, self._size = request, asyncio.get_running_loop(), 0
        self._check(request.content_length or 0)

    def _check(self, size: int) -> None:
        LIMITS.check("file_bytes", size, "a file")

    def read(self, size: int) -> bytes:
        reading = asyncio.wait_for(self._request.content.read(size), LIMITS.silence_seconds)
        try:
            block = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        except (ConnectionError, TimeoutError):
            raise Problem(400, "unreadable", "the body was cut short") from None
        self._size += len(block)
        self._check(self._size)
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
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Problem(507, "storage_full", "the server's storage is full") from None
        raise Problem(503, "unavailable", "the server's storage is not available") from None


async def _of_batch(call: Call) -> str:
    return call.services.files.of_batch((await call.batch()).batch_id)


async def _of_attempt(call: Call) -> str:
    return call.services.files.of_batch(int(call.caller.name) // STRIDE)


async def _of_project(call: Call) -> str:
    caller, name = call.caller, call.name()
    if name not in (
        call.services.driver.view.projects() if caller.admin else (*caller.projects, "default")
    ):
        raise not_found(f"project {name}")
    return call.services.files.shared(caller.name, name)


async def _shared_with_attempt(call: Call) -> str:
    row = await call.services.database.read_one("batch_owner", id=int(call.caller.name) // STRIDE)
    if row is None:
        raise not_found("batch of this attempt")
    return call.services.files.shared(row.user_name, row.project)


_add_routes("/projects/{name}/files", "user", _of_project)
_add_routes("/attempt/shared", "attempt", _shared_with_attempt)
_add_routes("/batches/{batch}/files", "user", _of_batch)
_add_routes("/attempt/files", "attempt", _of_attempt)
