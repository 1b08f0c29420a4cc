"""Holds a job to its `disk`, by measuring its scratch directory."""

import errno
import os
import stat
import time

from .protocol import TEMPORARY

LOOK_SECONDS = 0.1
# Measuring takes at most this part of a core.
BUSY_PART = 0.1
# So that empty files count too: a file system has only so many.
LEAST_BYTES = 4096


class DiskWatch:
    def __init__(self, directory: str, limit: int) -> None:
        self._directory, self._limit = directory, limit
        self.due, self.is_over = time.monotonic() + LOOK_SECONDS, False

    def look(self) -> bool:
        """Whether it has passed the limit."""
        began = time.monotonic()
        self.is_over = self.is_over or self._exceeds()
        self.due = (now := time.monotonic()) + max(LOOK_SECONDS, (now - began) / BUSY_PART)
        return self.is_over

    def _exceeds(self) -> bool:
        room, unvisited, linked = self._limit, [self._directory + TEMPORARY, self._directory], set()
        while unvisited and room >= 0:
            try:
                with os.scandir(directory := unvisited.pop()) as entries:
                    for entry in entries:
                        status = entry.stat(follow_symlinks=False)
                        size = 0 if status.st_ino in linked else status.st_blocks * 512
                        if (room := room - max(size, LEAST_BYTES)) < 0:
                            break
                        if stat.S_ISDIR(status.st_mode):
                            unvisited.append(entry.path)
                        elif status.st_nlink > 1:
                            linked.add(status.st_ino)
            except OSError as error:
                # What cannot be measured must not be a place to hide in.
                if error.errno == errno.ENAMETOOLONG:
                    return True
                if error.errno == errno.EACCES and _open_up(directory):
                    unvisited.append(directory)
                elif error.errno not in (errno.ENOENT, errno.ENOTDIR):  # Not just removed.
                    return True
        return room < 0


def _open_up(directory: str) -> bool:
    try:
        mode = os.lstat(directory).st_mode
        if is_closed := stat.S_ISDIR(mode) and mode & 0o500 != 0o500:
            os.chmod(directory, stat.S_IMODE(mode) | 0o500)
    except OSError:
        return False
    return is_closed
