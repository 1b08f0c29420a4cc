"""Files that are private, and the room for them."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from ..model.limits import LIMITS


def room_at(directory: str | Path) -> tuple[int, int]:
    """The free bytes of its disk, and how many of them are kept for the database."""
    disk = os.statvfs(directory)
    size = disk.f_blocks * disk.f_frsize
    is_out_of_files = disk.f_files and not disk.f_favail
    free = 0 if is_out_of_files else disk.f_bavail * disk.f_frsize
    return free, min(LIMITS.reserved_bytes, size // 8)


def make_private(directory: Path) -> None:
    """Create the directory if need be, and close it to others, whatever the umask is."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)


def write_secret(path: Path, content: bytes, replace: bool = True) -> None:
    """Write a file, whole or not at all, that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if replace:
        os.replace(file.name, path)
        return
    with suppress(FileExistsError):
        os.link(file.name, path)
    os.unlink(file.name)
