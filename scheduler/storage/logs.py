"""Stores the logs that were too large, or too long in coming, to arrive with their result, and
finds text in a log: in any letter case, as it reads without its colours."""

import errno
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from ..model import make_key, split_key
from ..runtime.fairness import Threads
from .local import LocalStore, sync
from .store import KeptStore, Seekable, join

BLOCK_BYTES = 256 * 2**10
JOBS_PER_DIRECTORY = 10_000
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_LOCAL = LocalStore()
PIECE_BYTES = 64 * 2**10
# Of a line that is longer than a piece, this much is read twice.
OVERLAP_BYTES = 4 * 2**10
PIECES_PER_CALL = 256

_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


def _name(job: int, attempt: int) -> str:
    batch_id, job_id = split_key(job)
    return f"{batch_id}/{job_id // JOBS_PER_DIRECTORY}/{job_id}.{attempt}.log"


def attempt_named(batch_id: int, file_name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d+)\.(\d+)\.log", file_name)
    return match and (make_key(batch_id, int(match[1])), int(match[2]))


class LogStore:
    """Logs grow in the directory `root`. An object store cannot append, so with an `archive` each
    moves there when it is whole. `is_shared` if every server has the same storage."""

    def __init__(
        self, root: Path, archive: tuple[KeptStore, str] | None = None, is_shared: bool = False
    ) -> None:
        self._root = root
        self._archive = archive
        self.places = [(_LOCAL, str(root)), *filter(None, [archive])]
        self._shared_places = self.places[-1:] if is_shared else []
        self.removals = 0
        # Logs that the disk refused though it seemed to have room, as under a quota of its own.
        self._refused: deque[str] = deque(maxlen=10_000)
        self.do = Threads("logs", each=4, total=32).do

    async def write(self, job: int, attempt: int, offset: int, data: bytes, final: bool) -> int:
        """Add `data` unless that would leave a gap, and give the log's size. The final piece
        makes the whole log durable, as it must be before its result is."""
        name = _name(job, attempt)
        try:
            size = await self.do(self._write, name, offset, data, final)
        except OSError as error:
            if error.errno in NO_ROOM and name not in self._refused:
                self._refused.append(name)
            raise
        if size < offset and name in self._refused:  # To ask for the gap again might never end.
            raise OSError(errno.ENOSPC, "the disk has refused a part of this log")
        return size

    async def check_room(self) -> None:
        await self.do(_LOCAL.check_room, str(self._root))

    async def cut_short(self, job: int, attempt: int, why: str) -> None:
        """End a log with a line that says why the rest is missing."""
        marker = f"\n[fairq: the rest of this log was not stored: {why}]\n".encode()
        size = await self.write(job, attempt, 0, b"", final=False)
        await self.write(job, attempt, size, marker, final=True)

    def _write(self, name: str, offset: int, data: bytes, final: bool) -> int:
        path = self._root / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
            size = os.fstat(file.fileno()).st_size
            if offset > size:
                return size
            file.seek(offset)
            file.write(data)
        if final and self._archive:
            store, root = self._archive
            _LOCAL.send(str(path), store, join(root, name))
            path.unlink()
        elif final:
            for entry in (path, *path.parents[:4]):
                sync(entry)
        return max(size, offset + len(data))

    async def remove_some(self, batch_id: int) -> bool:
        """Remove a slice of a batch's logs. False once none is left."""
        for store, root in self.places:
            more = await self.do(store.remove_some, join(root, str(batch_id)))
            self.removals += 1
            if more:
                return True
        return False

    async def open(self, job: int, attempt: int) -> Seekable:
        """Open an attempt's log, which is empty if the job has written nothing so far."""
        return await self._open_in(self.places, _name(job, attempt)) or BytesIO()

    async def open_shared(self, job: int, attempt: int) -> Seekable | None:
        """Open a log from shared storage only: this server's own copy may be a stale part."""
        return await self._open_in(self._shared_places, _name(job, attempt))

    async def _open_in(self, places: Sequence[tuple[KeptStore, str]], name: str) -> Seekable | None:
        for store, root in places:
            try:
                return await self.do(store.open, join(root, name))
            except FileNotFoundError:
                continue
        return None

    async def blocks(self, log: Seekable, start: int, stop: int) -> AsyncIterator[bytes]:
        log.seek(start)
        for at in range(start, stop, BLOCK_BYTES):
            size = min(BLOCK_BYTES, stop - at)
            yield log.read(size) if isinstance(log, BytesIO) else await self.do(log.read, size)


def start_of_tail(log: Seekable, size: int, lines: int) -> int:
    """Where the last `lines` lines begin."""
    if not lines:
        return size
    stop = size - 1  # A final newline ends the last line, and starts no other.
    while stop > 0:
        start = log.seek(max(0, stop - BLOCK_BYTES))
        block = log.read(stop - start)
        if block.count(b"\n") >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines -= block.count(b"\n")
        stop = start
    return 0


class Search(NamedTuple):
    """`found` is where the line begins, or the piece of a very long one. If there is none, and the
    end was not reached, the search goes on from `resume`."""

    found: int | None
    resume: int | None


def search(log: Seekable, size: int, text: str, offset: int, backwards: bool) -> Search:
    """Among the lines from `offset` on, or those before it."""
    wanted, at = text.casefold(), min(offset, size)
    for _ in range(PIECES_PER_CALL):
        if at == (0 if backwards else size):
            return Search(None, None)
        start, piece, at = _before(log, at) if backwards else _after(log, at, size)
        plain = _ESCAPE.sub(b"", piece).decode(errors="replace").casefold()
        if (index := plain.rfind(wanted) if backwards else plain.find(wanted)) >= 0:
            lines_before = plain.count("\n", 0, index)
            return Search(start + len(piece) - len(piece.split(b"\n", lines_before)[-1]), None)
    return Search(None, at)


def _after(log: Seekable, start: int, size: int) -> tuple[int, bytes, int]:
    """Where a piece begins, its bytes, and where the search goes on."""
    log.seek(start)
    piece = log.read(min(PIECE_BYTES, size - start))
    if len(piece) < PIECE_BYTES or start + len(piece) == size:
        return start, piece, size
    if whole := piece.rfind(b"\n") + 1:
        return start, piece[:whole], start + whole
    return start, piece, start + PIECE_BYTES - OVERLAP_BYTES


def _before(log: Seekable, stop: int) -> tuple[int, bytes, int]:
    start = log.seek(max(0, stop - PIECE_BYTES))
    piece = log.read(stop - start)
    if not start:
        return 0, piece, 0
    if cut := piece.find(b"\n", 0, -1) + 1:
        return start + cut, piece[cut:], start + cut
    return start, piece, start + OVERLAP_BYTES
