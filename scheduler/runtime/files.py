"""Files that are private, and the room for them."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from ..model.limits import LIMITS

_MOUNTS = Path("/proc/self/mounts")
_SHARED = tuple("nfs lustre gpfs cifs smb ceph beegfs afs 9p fuse panfs wekafs gfs2 ocfs2".split())  # noqa: SIM905
# These use FUSE for a disk of this machine.
_LOCAL = ("fuseblk", "fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.encfs")


def room_at(directory: str | Path) -> tuple[int, int]:
    """The free bytes of its disk, and how many of them are kept for the database."""
    disk = os.statvfs(directory)
    size = disk.f_blocks * disk.f_frsize
    is_out_of_files = disk.f_files and not disk.f_favail
    free = 0 if is_out_of_files else disk.f_bavail * disk.f_frsize
    return free, min(LIMITS.reserved_bytes, size // 8)


def shared_file_system(path: Path) -> str | None:
    """The kind of file system that the path is on, if other machines may use that too."""
    found, longest = "", ""
    for line in _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else ():
        _, written, kind, *_ = line.split(" ")
        mount = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), written)
        if path.is_relative_to(mount) and len(mount) >= len(longest):
            found, longest = kind, mount
    return found if found.startswith(_SHARED) and found not in _LOCAL else None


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
