"""The directories that a job has to itself, and measuring them to hold it to its `disk`."""

import errno
import itertools
import os
import stat
import sys
import time

from .protocol import TEMPORARY

LOOK_SECONDS = 0.1
# Measuring takes at most this part of a core.
BUSY_PART = 0.1
# So that empty files count too: a file system has only so many.
LEAST_BYTES = 4096


def make_private(path: str, owner: tuple[int, int] | None) -> tuple[int, ...]:
    """Make the directory unless it is there. Gives its description, for `discard_if_changed`."""
    try:
        # Logs are written beside it, so a job must not start where nothing can be made.
        if os.access(path.rpartition("/")[0], os.W_OK):
            return _describe(path)
    except FileNotFoundError:
        pass
    os.mkdir(path, 0o700)
    if owner:
        os.chown(path, *owner)
    backdate(path)
    return _describe(path)


def backdate(path: str | int) -> None:
    """Files' times are coarse, so only from an earlier one does every change show."""
    os.utime(path, (earlier := time.time() - 10, earlier))


def discard_if_changed(path: str, as_made: tuple[int, ...]) -> bool:
    """Making and removing a directory costs the file system as much as a short job does. So one
    that a job left as it found it is kept for the next."""
    try:
        if _describe(path) == as_made:
            return False
    except OSError:  # The job may have removed it.
        pass
    discard(path)
    if os.path.lexists(path):  # The next job must not find what could not be removed.
        try:
            os.rename(path, f"{path}-left-{time.time_ns()}")
        except OSError as failure:
            print(f"fairq: cannot move {path} aside: {failure.strerror}", file=sys.stderr)
    return True


class Temporary:
    """A job's TMPDIR. Most jobs never touch it, and then it serves the account's next job too."""

    def __init__(self, parent: str) -> None:
        self._paths = (f"{parent}/tmp-{os.getpid()}-{number}" for number in itertools.count())
        self._path = ""
        self._owner: tuple[int, int] | None = None
        self._checked_at = 0.0

    def make(self, owner: tuple[int, int] | None) -> str:
        if owner != self._owner:
            self.close()
        elif time.monotonic() - self._checked_at > 1:  # A cleaner of /tmp may have been there.
            self.clear()
        if not self._path:
            discard(path := next(self._paths))  # A killed runner may have had the same pid.
            self._as_made = make_private(path, owner)
            self._path, self._owner = path, owner
        return self._path

    def clear(self) -> None:
        self._checked_at = time.monotonic()
        if self._path and discard_if_changed(self._path, self._as_made):
            self._path = ""

    def close(self) -> None:
        if self._path:
            discard(self._path)
        self._path = ""


def _describe(path: str) -> tuple[int, ...]:
    it = os.lstat(path)
    return it.st_ino, it.st_mode, it.st_uid, it.st_gid, it.st_ctime_ns, it.st_mtime_ns


def discard(path: str) -> None:
    try:
        remove_tree(path)
    except OSError as failure:
        print(f"fairq: cannot remove {path}: {failure.strerror or failure}", file=sys.stderr)


def remove_tree(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        return
    except NotADirectoryError:
        os.unlink(path)
    except OSError:
        import shutil  # Only now: most jobs leave nothing, and this import is slow.

        try:
            shutil.rmtree(path)
        except (OSError, RecursionError):  # It is read-only, or very deep.
            _remove_with_tools(path)


def _remove_with_tools(path: str) -> None:
    import subprocess

    options = {"env": {"PATH": os.defpath}, "capture_output": True, "errors": "replace"}
    if os.getuid() and not os.path.islink(path):  # Root needs no permission.
        subprocess.run(["chmod", "-R", "u+rwx", path], **options)  # type: ignore[call-overload]
    if (done := subprocess.run(["rm", "-rf", path], **options)).returncode:  # type: ignore[call-overload]
        raise OSError(done.stderr[-300:].strip())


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
