"""Logs that were too large, or too long in coming, to arrive with their result."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ..model.keys import split_key

BLOCK_BYTES = 256 * 2**10
JOBS_PER_DIRECTORY = 10_000
FILES_PER_SLICE = 1_000


class LogStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def _path(self, job: int, attempt: int) -> Path:
        batch_id, job_id = split_key(job)
        return self._root / f"{batch_id}/{job_id // JOBS_PER_DIRECTORY}/{job_id}.{attempt}.log"

    async def write(self, job: int, attempt: int, offset: int, data: bytes, final: bool) -> int:
        """Add `data` unless that would leave a gap, and give the log's size. The final piece
        makes the whole log durable, as it must be before its result is."""
        return await asyncio.to_thread(self._write, self._path(job, attempt), offset, data, final)

    def _write(self, path: Path, offset: int, data: bytes, final: bool) -> int:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
            size = os.fstat(file.fileno()).st_size
            if offset > size:
                return size
            file.seek(offset)
            file.write(data)
        if final:
            for entry in (path, *path.parents[:4]):
                descriptor = os.open(entry, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        return max(size, offset + len(data))

    async def remove_some(self, batch_id: int) -> bool:
        """Remove a slice of a batch's logs. False once none is left."""
        return await asyncio.to_thread(_remove_some, self._root / str(batch_id))

    def open(self, job: int, attempt: int) -> BinaryIO:
        try:
            return self._path(job, attempt).open("rb")
        except FileNotFoundError:  # The job has written nothing, or nothing yet.
            return BytesIO()


async def read_blocks(log: BinaryIO, start: int, stop: int) -> AsyncIterator[bytes]:
    log.seek(start)
    for at in range(start, stop, BLOCK_BYTES):
        yield await asyncio.to_thread(log.read, min(BLOCK_BYTES, stop - at))


def start_of_tail(log: BinaryIO, size: int, lines: int) -> int:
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


def _remove_some(directory: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        for part in directory.iterdir():
            files = list(islice(part.iterdir(), FILES_PER_SLICE))
            for file in files:
                file.unlink()
            if not files:
                part.rmdir()
            return True
        directory.rmdir()
    return False
