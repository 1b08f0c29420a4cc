"""The tasks' output, as srun writes it."""

import os
from threading import Lock

from .frames import BLOCK_BYTES


class Output:
    """Several tasks' is written by whole lines, so that theirs do not mix."""

    def __init__(
        self, files: dict[int, int], n_tasks: int, has_labels: bool, is_buffered: bool
    ) -> None:
        self._files, self._width = files, len(str(n_tasks - 1)) * has_labels
        self._is_by_lines = has_labels or (is_buffered and n_tasks > 1)
        self._unended: dict[tuple[int, int], bytes] = {}
        self._writing = Lock()

    def add(self, stream: int, rank: int, block: bytes) -> None:
        if self._is_by_lines:
            block = self._unended.pop((stream, rank), b"") + block
            end = block.rfind(b"\n") + 1 or len(block) * (len(block) > BLOCK_BYTES)
            block, self._unended[stream, rank] = block[:end], block[end:]
        self._write(stream, rank, block)

    def end(self, rank: int) -> None:
        for stream in self._files:
            self._write(stream, rank, self._unended.pop((stream, rank), b""))

    def _write(self, stream: int, rank: int, block: bytes) -> None:
        if self._width and block:
            label = b"%*d: " % (self._width, rank)
            block = b"".join(
                label + line + b"\n" for line in block.removesuffix(b"\n").split(b"\n")
            )
        with self._writing:
            while block:
                block = block[os.write(self._files[stream], block) :]
