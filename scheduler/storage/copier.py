"""The transfer engine behind `inputs`, `outputs` and `fairq cp`."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import chain, islice, starmap
from typing import NamedTuple, Protocol, TypeVar

from ..model import cause_of
from ..model.details import CopyError, CopyErrorCode, SourceReport
from ..model.specs import Transfer
from ..text.places import is_spelled_as_directory
from .local import LocalStore, copy_directory_attributes
from .locating import locate
from .store import Kinds, OnBytes, Store, join

T = TypeVar("T")

COPIES_AT_ONCE = 8
# Files that are copied this fast never wait for I/O, so more threads would only slow them.
QUICK_SECONDS = 0.0005
QUICK_FILES_PER_CALL = 256
ERRORS_KEPT = 20
RETRY_DELAYS = (0.1, 0.5, 2.0, 5.0)
# s3fs gives EBUSY for "slow down", and EREMOTEIO for a server's own error.
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EIO, errno.ESTALE}
_TRANSIENT.add(getattr(errno, "EREMOTEIO", errno.EIO))  # Only Linux has it.
_CODES: dict[type, tuple[CopyErrorCode, str]] = {
    FileNotFoundError: ("not_found", "there is no such file or directory"),
    PermissionError: ("denied", "permission is denied"),
    IsADirectoryError: ("file_onto_directory", "a file cannot replace the directory"),
    FileExistsError: ("directory_onto_file", "a directory cannot replace a file"),
    NotADirectoryError: ("directory_onto_file", "a directory cannot replace a file"),
}


class _Refused(Exception):
    """Holds a code and a detail."""


class Route(NamedTuple):
    report: SourceReport
    source: Store
    target: Store


class CopyObserver(Protocol):
    def taken(self, target: Store, pairs: list[tuple[str, str]]) -> Mapping[str, str]:
        """Asked before a directory's files are copied, each from a path to a target. Gives the
        targets that must be left as they are, each with whose it is."""

    def copied(self, route: Route, path: str, to: str) -> None:
        """Called for each file, from any thread."""


def copy(
    transfers: Sequence[Transfer],
    served: Mapping[str, Store],
    observer: CopyObserver | None = None,
    on_bytes: OnBytes | None = None,
) -> list[SourceReport]:
    """Copy all that can be copied, and report on each source."""
    return _Copier(served, observer, on_bytes).run(transfers)


def size_of(place: str, served: Mapping[str, Store]) -> int:
    """The bytes of a file or a tree, for showing progress. A link to a directory counts once."""
    store, top = locate(place, served)

    def of_file(path: str) -> int:
        with store.read(path) as content:
            return content.size or 0

    if not store.kinds(top).directory:
        return of_file(top)
    size, paths, seen = 0, [top], set[str]()
    for path in paths:
        if (real := store.resolve(path)) not in seen:
            seen.add(real)
            for name, is_directory, known in store.entries(path):
                if is_directory:
                    paths.append(join(path, name))
                else:
                    size += of_file(join(path, name)) if known is None else known
    return size


def remove(place: str, served: Mapping[str, Store]) -> SourceReport:
    """A file or a tree, if it is there."""
    try:
        store, path = locate(place, served)
        while _retrying(store.remove_some, path):
            pass
    except OSError as error:
        return SourceReport(place, n_errors=1, errors=[CopyError("failed", place, cause_of(error))])
    return SourceReport(place)


class _Copier:
    def __init__(
        self, served: Mapping[str, Store], observer: CopyObserver | None, on_bytes: OnBytes | None
    ) -> None:
        self._served, self._observer, self._on_bytes = served, observer, on_bytes
        # The targets so far. A directory's files are noted only if there are several sources.
        self._file_targets: set[tuple[Store, str]] = set()
        # Their modes and times are set last, since filling them would be refused or change those.
        self._new_directories: list[tuple[SourceReport, str, str]] = []
        self._several = False
        self._lock = threading.Lock()
        self._stopping = self._quick = False

    def run(self, transfers: Sequence[Transfer]) -> list[SourceReport]:
        sources = [(each, SourceReport(source)) for each in transfers for source in each.sources]
        self._several = len(sources) > 1
        copies: set[Future[None]] = set()
        with ThreadPoolExecutor(COPIES_AT_ONCE) as pool:
            try:
                calls = chain.from_iterable(starmap(self._plan, sources))
                first = list(islice(calls, 2))
                if len(first) == 1:  # A thread would take longer to start than a small copy does.
                    first.pop()()
                for call in chain(first, calls):
                    copies.add(pool.submit(call))
                    copies = _wait_for(copies, 0 if self._quick else 2 * COPIES_AT_ONCE)
                _wait_for(copies, 0)
            finally:
                self._stopping = True
        for report, path, to in reversed(self._new_directories):
            try:
                copy_directory_attributes(path, to)
            except OSError as error:
                self._note(report, to, error)
        return [report for _, report in sources]

    def _plan(self, transfer: Transfer, report: SourceReport) -> Iterator[Callable[[], None]]:
        """The calls that copy one source. Directories are made on the way."""
        about = report.source
        try:
            source, path = locate(report.source, self._served)
            is_directory = _is_directory(source, path, report.source.endswith("/"))
            about = transfer.to
            target, to = locate(transfer.to, self._served)
            to = _target_of(transfer, target, to, path)
            about = target.prefix + to
            self._check_target(source, path, is_directory, target, to)
        except (OSError, _Refused) as error:
            self._note(report, about, error)
            return
        route = Route(report, source, target)
        if is_directory:
            yield from self._walk(route, path, to)
        else:
            yield partial(self._copy_files, route, [(path, to)])

    def _check_target(
        self, source: Store, path: str, is_directory: bool, target: Store, to: str
    ) -> None:
        checks_itself = target.prepares_targets and to and not is_directory
        there = Kinds(False, False) if checks_itself else _what_is_at(target, to)
        real, real_to = source.resolve(path), target.resolve(to)
        if source is target and (_is_within(real_to, real) if is_directory else real_to == real):
            raise _Refused("into_itself", "a source cannot be copied onto or into itself")
        if (target, to) in self._file_targets:
            raise _onto_one()
        if is_directory:
            if there.file:
                raise FileExistsError
        elif there.directory:
            raise IsADirectoryError
        else:
            self._file_targets.add((target, to))
            if not checks_itself:
                _retrying(target.make_directory, to.rpartition("/")[0])

    def _walk(self, route: Route, top: str, to_top: str) -> Iterator[Callable[[], None]]:
        report, source, target = route
        # A link to the target, or to a directory above itself, would never end.
        forbidden = (target.resolve(to_top),) if source is target else ()
        stack: list[tuple[str, str, tuple[str, ...]]] = [(top, to_top, forbidden)]
        while stack:
            path, to, above = stack.pop()
            about = target.prefix + to
            try:
                if (real := source.resolve(path)) in above:
                    raise _Refused("into_itself", f"the link {path} leads back into the copy")
                # `.` stands for what is in it: a job's own directory is private.
                is_local = isinstance(source, LocalStore) and isinstance(target, LocalStore)
                is_new = (
                    is_local and path.rpartition("/")[2] != "." and not target.kinds(to).directory
                )
                _retrying(target.make_directory, to)
                about = source.prefix + path
                files, directories = _retrying(_names, source, path)
            except (OSError, _Refused) as error:
                self._note(report, about, error)
                continue
            if is_new:
                self._new_directories.append((report, path, to))
            for name in sorted((files & directories) | ((files | directories) & {".", ".."})):
                self._note(report, join(about, name), _unusable(name))
                files.discard(name)
                directories.discard(name)
            stack += [(join(path, name), join(to, name), (*above, real)) for name in directories]
            here, there = join(path, ""), join(to, "")
            if self._several:
                for name in sorted(n for n in files if (target, there + n) in self._file_targets):
                    self._note(report, target.prefix + there + name, _onto_one())
                    files.remove(name)
                self._file_targets.update((target, there + name) for name in files)
            pairs = self._not_taken(route, [(here + name, there + name) for name in files])
            while some := list(islice(pairs, QUICK_FILES_PER_CALL if self._quick else 1)):
                yield partial(self._copy_files, route, some)

    def _not_taken(self, route: Route, pairs: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        try:
            taken = _retrying(self._observer.taken, route.target, pairs) if self._observer else {}
        except OSError as error:
            self._note(route.report, route.report.source, error)
            return iter(())
        for to, whose in taken.items():
            cause = f"{whose} has written another file there: give each job's a name of its own"
            self._note(route.report, route.target.prefix + to, _Refused("another_jobs", cause))
        return (pair for pair in pairs if pair[1] not in taken)

    def _copy_files(self, route: Route, pairs: list[tuple[str, str]]) -> None:
        report, source, target = route
        sizes, began = [], time.perf_counter()
        for path, to in pairs:
            if self._stopping:
                return
            try:
                sizes.append(_retrying(source.send, path, target, to, self._on_bytes))
                if self._observer:
                    self._observer.copied(route, path, to)
            except OSError as error:
                shown = source.prefix + path
                if error.filename != path:
                    shown += f" -> {target.prefix}{to}"
                self._note(report, shown, error)
        self._quick = time.perf_counter() - began < QUICK_SECONDS * len(pairs)
        with self._lock:
            report.files += len(sizes)
            report.bytes += sum(sizes)

    def _note(self, report: SourceReport, path: str, error: Exception) -> None:
        if isinstance(error, _Refused):
            code, detail = error.args
        else:
            cause = cause_of(error)
            code, detail = _CODES.get(type(error), ("failed", cause))
            if code == "denied" and cause != os.strerror(errno.EACCES):
                detail += f": {cause}"
        with self._lock:
            report.n_errors += 1
            if len(report.errors) < ERRORS_KEPT:
                report.errors.append(CopyError(code, as_text(path), as_text(detail)))


def _wait_for(copies: set[Future[None]], most_left: int) -> set[Future[None]]:
    while len(copies) > most_left:
        ended, copies = wait(copies, return_when=FIRST_COMPLETED)
        for each in ended:
            each.result()
    return copies


def as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _onto_one() -> _Refused:
    return _Refused("several_onto_one", "several sources cannot go onto one file")


def _unusable(name: str) -> _Refused:
    if name in (".", ".."):
        return _Refused("failed", "a file cannot have that name")
    return _Refused("file_and_directory", "it is both a file and a directory")


def _names(store: Store, path: str) -> tuple[set[str], set[str]]:
    """The names of a directory's files, and those of its directories."""
    names: tuple[set[str], set[str]] = set(), set()
    for entry in store.entries(path):
        names[entry.is_directory].add(entry.name)
    return names


def _is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(join(directory, ""))


def _is_directory(store: Store, path: str, must_be: bool) -> bool:
    kinds = _retrying(store.kinds, path)
    if all(kinds) and not must_be:
        detail = "it is both a file and a directory; end it with / for the directory"
        raise _Refused("file_and_directory", detail)
    if not (kinds.directory if must_be else any(kinds)):
        raise FileNotFoundError
    return kinds.directory


def _what_is_at(target: Store, to: str) -> Kinds:
    """A key to S3 may be allowed to write, and not to look."""
    try:
        return _retrying(target.kinds, to)
    except PermissionError:
        return Kinds(False, False)


def _target_of(transfer: Transfer, store: Store, to: str, source: str) -> str:
    several = len(transfer.sources) > 1
    if several and (transfer.to_is == "target" or _what_is_at(store, to).file):
        raise _onto_one()
    if transfer.to_is == "target":
        return to
    into = (
        is_spelled_as_directory(transfer)
        or not to
        or (transfer.to_is == "infer" and _what_is_at(store, to).directory)
    )
    name = source.rpartition("/")[2]
    return join(to, name) if into and name not in ("", ".", "..") else to


def _retrying(call: Callable[..., T], *arguments: object) -> T:
    for delay in RETRY_DELAYS:
        try:
            return call(*arguments)
        except OSError as error:
            if not (isinstance(error, ConnectionError | TimeoutError) or error.errno in _TRANSIENT):
                raise
            time.sleep(delay)
    return call(*arguments)
