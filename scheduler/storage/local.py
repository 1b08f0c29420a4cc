"""The file system. Links are followed, with the rights of the process."""

import errno
import itertools
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ..runtime.files import room_at
from .store import Attributes, Content, DirectoryEntry, KeptStore, Kinds, OnBytes, Seekable, Store

FILES_PER_SLICE = 1_000
PARTIAL = ".fairq-partial-"

Fill = Callable[[int], int]

# The client runs on Windows too, which would translate line ends, and has no pipe to block on.
_OPEN_FLAGS = getattr(os, "O_BINARY", 0) or os.O_NONBLOCK
_OUR_PARTIAL = f"{PARTIAL}{os.urandom(6).hex()}-"
_partial_numbers = itertools.count()
_unfinished: set[str] = set()


def leave_nothing_when_signalled() -> None:
    """For a program that only copies. Its threads cannot be interrupted, so it ends at once."""

    def end(number: int, _: object) -> None:
        for path in list(_unfinished):
            with suppress(FileNotFoundError):
                os.unlink(path)
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)


class LocalStore(KeptStore):
    """A `durable` one is a server's: it syncs what it writes, and changes no file in place."""

    def __init__(self, durable: bool = False) -> None:
        self._durable = durable

    def kinds(self, path: str) -> Kinds:
        try:
            is_directory = stat.S_ISDIR(os.stat(path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return Kinds(False, False)
        return Kinds(not is_directory, is_directory)

    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        with os.scandir(path) as found:
            for entry in found:
                if not entry.name.startswith(PARTIAL):
                    is_directory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    yield DirectoryEntry(entry.name, is_directory)

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def open(self, path: str) -> Seekable:
        return open(path, "rb")

    @contextmanager
    def read(self, path: str) -> Iterator[Content]:
        descriptor, status = _open_regular(path)
        with open(descriptor, "rb", buffering=0) as file:
            yield Content(file, status.st_size, _attributes(status))

    def write(self, path: str, content: Content) -> int:
        def fill(descriptor: int) -> int:
            with open(descriptor, "wb", closefd=False) as file:
                return sum(map(file.write, content.blocks()))

        return self._put(path, content.attributes, fill)

    def send(self, path: str, store: Store, target: str, on_bytes: OnBytes | None = None) -> int:
        if not isinstance(store, LocalStore) or sys.platform != "linux":  # For sendfile.
            return super().send(path, store, target, on_bytes)
        source, status = _open_regular(path)
        try:
            fill = partial(_send_file, source, status.st_size, on_bytes)
            return store._put(target, _attributes(status), fill, status)
        finally:
            os.close(source)

    def _put(
        self, path: str, attributes: Attributes, fill: Fill, source: os.stat_result | None = None
    ) -> int:
        """Like cp, it writes through a link, and spares a file that was made read-only."""
        if self._durable or not os.path.lexists(path):
            return self._replace(path, attributes, fill)
        try:
            there = os.stat(path)
        except FileNotFoundError:  # A link to what is not there yet.
            return self._replace(os.path.realpath(path), attributes, fill)
        if source and os.path.samestat(source, there):
            raise OSError(errno.EINVAL, "they are the same file")
        real = os.path.realpath(path) if os.path.islink(path) else path
        offered = attributes.mode
        if offered is not None or attributes.executable:
            attributes = attributes._replace(mode=_no_wider(offered, there.st_mode))
        if not os.access(path, os.W_OK):
            # But the copy of a read-only file can be made again.
            if offered != stat.S_IMODE(there.st_mode) or offered & stat.S_IWUSR:
                raise PermissionError(errno.EACCES, "it is read-only")
        elif not _is_replaceable(real, there):
            return _write_in_place(path, attributes if stat.S_ISREG(there.st_mode) else None, fill)
        if attributes.mode is None and not attributes.executable:
            attributes = attributes._replace(mode=there.st_mode & 0o777)
        return self._replace(real, attributes, fill)

    def _replace(self, path: str, attributes: Attributes, fill: Fill) -> int:
        directory = path[: path.rfind("/") + 1]
        unfinished = f"{directory}{_OUR_PARTIAL}{next(_partial_numbers)}"
        if self._durable and attributes.mode is not None:  # The server has to read it again.
            attributes = attributes._replace(mode=attributes.mode | stat.S_IRUSR)
        mode = attributes.mode or (0o777 if attributes.executable else 0o666)
        descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _OPEN_FLAGS, mode)
        _unfinished.add(unfinished)
        try:
            try:
                size = fill(descriptor)
                _apply(descriptor if os.utime in os.supports_fd else unfinished, attributes)
                if self._durable:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
            os.replace(unfinished, path)
        except BaseException:
            os.unlink(unfinished)
            raise
        finally:
            _unfinished.remove(unfinished)
        if self._durable:
            sync(directory)
        return size

    def make_directory(self, path: str) -> None:
        missing = []
        while path and not os.path.isdir(path):
            missing.append(path)
            path = os.path.dirname(path)
        for directory in reversed(missing):
            os.makedirs(directory, exist_ok=True)
            if self._durable:
                sync(os.path.dirname(directory))

    def clone(self, path: str, target: str) -> None:
        self.make_directory(target)
        unfinished = shutil.ignore_patterns(f"{PARTIAL}*")
        shutil.copytree(path, target, ignore=unfinished, copy_function=os.link, dirs_exist_ok=True)
        for directory, _, _ in os.walk(target):
            sync(directory)

    def total_size(self, path: str) -> int:
        total = 0
        for file in _files_beneath(path):
            with suppress(FileNotFoundError):
                status = os.lstat(file)
                total += status.st_size // (status.st_nlink or 1)  # Clones share their files.
        return total

    def check_room(self, path: str) -> None:
        free, kept = room_at(path)
        if free < kept:
            raise OSError(errno.ENOSPC, "the rest of the disk is kept for the database")

    def remove_some(self, path: str) -> bool:
        stack, budget = [path], FILES_PER_SLICE
        while stack and budget > 0:
            with suppress(FileNotFoundError):  # Someone else removes it too.
                if not stat.S_ISDIR(os.lstat(last := stack.pop()).st_mode):
                    os.unlink(last)
                elif names := _some_names(last):
                    stack += [last, *(f"{last}/{name}" for name in names)]
                    continue
                else:
                    os.rmdir(last)
            budget -= 1
        return bool(stack)


def _attributes(status: os.stat_result) -> Attributes:
    return Attributes(
        status.st_mode & 0o777, status.st_mtime_ns, bool(status.st_mode & stat.S_IXUSR)
    )


def _apply(file: int | str, attributes: Attributes) -> None:
    try:
        if attributes.modified is not None:
            os.utime(file, ns=(time.time_ns(), attributes.modified))
        if attributes.mode is not None:
            os.chmod(file, attributes.mode)
    except OSError as error:  # The data is copied even where modes and times cannot be set.
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise


def copy_directory_attributes(source: str, target: str) -> None:
    """The target keeps the set-group-id bit that it inherited."""
    mode, modified, _ = _attributes(os.stat(source))
    _apply(target, Attributes((mode or 0) | os.stat(target).st_mode & stat.S_ISGID, modified))


def _no_wider(new: int | None, old: int) -> int:
    """The mode for a file that replaces another: no one may do more with it than before. But it
    may be a program now, for those who could read it."""
    allowed = old & 0o777 | (old & 0o444) >> 2
    return allowed if new is None else new & allowed


def _is_replaceable(path: str, status: os.stat_result) -> bool:
    """Whether a new file can take its name, and lose neither its owner nor its other names."""
    if sys.platform == "win32":
        return True
    is_only_mine = status.st_nlink == 1 and status.st_uid == os.geteuid()
    folder = os.stat(os.path.dirname(path) or ".")
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    # With another group, or the folder's ACL in place of its own, others might read it.
    has_same_readers = status.st_gid == group and not _has_acl(path)
    return (
        stat.S_ISREG(status.st_mode)
        and is_only_mine
        and has_same_readers
        and os.access(os.path.dirname(path) or ".", os.W_OK)
    )


def _has_acl(path: str) -> bool:
    if sys.platform != "linux":
        return False
    with suppress(OSError):  # Its file system has no such attributes.
        names = (*os.listxattr(path), *os.listxattr(os.path.dirname(path) or "."))
        return any(name.startswith("system.posix_acl") for name in names)
    return False


def _write_in_place(path: str, attributes: Attributes | None, fill: Fill) -> int:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)  # A pipe would block.
    try:
        os.set_blocking(descriptor, True)
        size = fill(descriptor)
        if attributes:
            _apply(descriptor, attributes)
    finally:
        os.close(descriptor)
    return size


def _files_beneath(path: str) -> Iterator[str]:
    return (f"{directory}/{name}" for directory, _, names in os.walk(path) for name in names)


def remove_partial_files(path: str) -> Iterator[None]:
    """Remove other processes' unfinished files. It yields after each file that it has seen."""
    for file in _files_beneath(path):
        name = os.path.basename(file)
        if name.startswith(PARTIAL) and not name.startswith(_OUR_PARTIAL):
            with suppress(FileNotFoundError):
                os.unlink(file)
        yield


def _some_names(directory: str) -> list[str]:
    with os.scandir(directory) as found:
        return [entry.name for entry in itertools.islice(found, FILES_PER_SLICE)]


def _open_regular(path: str) -> tuple[int, os.stat_result]:
    descriptor = os.open(path, os.O_RDONLY | _OPEN_FLAGS)  # A pipe would block.
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", path)
    return descriptor, status


def _send_file(source: int, expected: int, on_bytes: OnBytes | None, target: int) -> int:
    size = 0
    while sent := os.sendfile(target, source, None, 2**26):
        if on_bytes:
            on_bytes(sent)
        if (size := size + sent) == expected:
            break
    return size


def sync(path: str | os.PathLike[str]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
