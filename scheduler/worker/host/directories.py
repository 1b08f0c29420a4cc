"""A worker's own directories, and those that dead workers have left."""

import contextlib
import fcntl
import logging
import os
import stat
import tempfile
from pathlib import Path

from ...model import describe_error
from ..config import WorkerConfig
from ..runner.scratch import discard

log = logging.getLogger(__name__)

PREFIX = "fairq-worker-"
PROBE_BYTES = 64 * 2**10


class OwnDirectory:
    """A lock in it is held for as long as its worker lives."""

    def __init__(self, path: str, lock: int = -1) -> None:
        self.path, self._lock = path, lock
        # It has results or jobs for the next worker.
        self.is_kept = False

    @classmethod
    def make(cls, parent: Path) -> "OwnDirectory":
        _make_passable(parent)
        made = cls(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        made._claim()
        return made

    @classmethod
    def take(cls, path: Path) -> "OwnDirectory | None":
        """Lock a directory whose worker has died. One with no lock file is left alone, since its
        worker may be just starting."""
        with contextlib.ExitStack() as stack:
            try:
                if not _is_ours(path):
                    return None
                lock = os.open(path / "lock", os.O_WRONLY)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (FileNotFoundError, BlockingIOError):  # It has gone, or its worker lives.
                return None
            except OSError as error:
                log.warning("cannot tell whether a worker has died: %s", describe_error(error))
                return None
            stack.pop_all()
        taken = cls(str(path), lock)
        taken.is_kept = True
        return taken

    def _claim(self) -> None:
        os.chmod(self.path, 0o711)  # A job under another user must reach its own directory.
        lock = os.open(f"{self.path}/lock.new", os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(f"{self.path}/lock.new", f"{self.path}/lock")
        if self._lock >= 0:
            os.close(self._lock)
        self._lock = lock

    def check(self) -> None:
        """Make it again if it was removed, and raise unless a job could have scratch in it."""
        if not os.path.lexists(self.path):
            _make_passable(Path(self.path).parent)
            os.mkdir(self.path, 0o700)
        if not _is_ours(self.path):
            raise PermissionError(0, "another account has taken its name", self.path)
        if not os.path.exists(f"{self.path}/lock"):
            self._claim()
        os.chmod(self.path, 0o711)
        with tempfile.TemporaryDirectory(dir=self.path) as probe:
            Path(probe, "probe").write_bytes(bytes(PROBE_BYTES))

    def close(self) -> None:
        """The lock's file goes last, since NFS keeps a file for as long as it is open."""
        with contextlib.suppress(PermissionError):  # `discard` has other ways.
            for path in () if self.is_kept else Path(self.path).glob("*"):
                if path.name != "lock":
                    discard(str(path))
        os.close(self._lock)
        if not self.is_kept:
            discard(self.path)


def _make_passable(directory: Path) -> None:
    """Make it and its parents so that any account can pass through, whatever the umask is."""
    for path in (*reversed(directory.parents), directory):
        if not path.exists():
            path.mkdir(exist_ok=True)
            path.chmod(0o755)


def _is_ours(path: str | Path) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def is_open_to_jobs(directory: Path) -> bool:
    above = (directory, *directory.resolve().parents)
    return os.geteuid() != 0 or all(path.stat().st_mode & stat.S_IXOTH for path in above)


def places_of(config: WorkerConfig) -> list[Path]:
    """Scratch and logs go beneath the first, and jobs' TMPDIRs beneath the last."""
    system_tmp = Path(tempfile.gettempdir())
    if not config.directory:
        return [system_tmp]
    has_own_tmp = "TMPDIR" in os.environ and is_open_to_jobs(system_tmp)
    return [config.directory.resolve(), *[system_tmp] * has_own_tmp]


def directories_in(parent: Path) -> list[Path]:
    """The directories of this account's workers, the latest first."""
    changed = {}
    for path in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):  # Another worker has just removed it.
            if _is_ours(path):
                changed[path] = path.lstat().st_mtime
    return sorted(changed, key=lambda path: -changed[path])
