"""Room that is held back beside an SQLite file, so that a full disk still leaves a way out."""

import logging
import os
from pathlib import Path

from ..runtime.files import room_at

log = logging.getLogger(__name__)

# More than the write-ahead log holds between two checkpoints.
MOST_BYTES = 24 * 2**20


class Reserve:
    """A file that takes up room, and is removed when nothing else is left."""

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}.reserve")

    def tend(self) -> int:
        """Gives how many bytes are lacking for new work to be taken on."""
        free, kept = room_at(self._path.parent)
        size, is_held = min(MOST_BYTES, kept // 2), self._path.exists()
        if is_held and free < kept // 8:
            log.warning("the disk of %s is full: delete batches or files", self._path.parent)
            self._path.unlink()
            return self.tend()
        if not is_held and free > kept + size:
            with open(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, max(1, size))
            return 0
        return max(0, kept // 2 + (0 if is_held else size) - free)
