"""What local files are like, so that a resume can tell whether they have changed.

A state is the three fields of `FileState` in model/files.py, which also explains places and roles.
Runners import this module, so it uses nothing else of fairq, and loads little.
"""

import errno
import glob
import os
import stat
import time
from _blake2 import blake2b  # hashlib would load OpenSSL into every runner.
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

State = tuple[str, int, int]
Use = tuple[str, str, State | None, State]

MISSING: State = ("", 0, 0)
PRESENT: State = ("e", 0, 0)
# A file up to this size is known by its content, and a larger one by its size and times.
SMALL_BYTES = 2**20
MOST_ENTRIES = 10_000
TOO_LARGE: State = (f"?it has over {MOST_ENTRIES:,} entries", 0, 0)
# Some file systems count whole seconds, so a newer file could change and keep its times.
SETTLED_NS = 2 * 10**9
# Programs write these for themselves, whatever their work is.
UNCOUNTED = ("__pycache__", ".git", ".ipynb_checkpoints")
# Files are stamped by this clock, which may be some milliseconds behind the precise one.
_COARSE_CLOCK = 5


def file_clock() -> int:
    return time.clock_gettime_ns(_COARSE_CLOCK)


def unknown(cause: str) -> State:
    return f"?{cause}"[:200], 0, 0


def of_bytes(content: bytes) -> str:
    return "f" + blake2b(content, digest_size=12).hexdigest()


def of_copy(size: int, modified: int) -> str:
    """A large file in a store is known only by what a copy of it keeps."""
    return f"f{size}-{modified}"


def of_entries(entries: Iterable[tuple[str, str]]) -> str:
    """A folder's content, from the path and the content of all that is in it."""
    listed = "\0".join(map("\0".join, sorted(entries)))
    return "d" + blake2b(listed.encode(errors="surrogateescape"), digest_size=12).hexdigest()


def content_as_copied(path: str) -> str:
    """The content that this local file has in a store."""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size > SMALL_BYTES:
            return of_copy(status.st_size, status.st_mtime_ns)
        return of_bytes(file.read())


def state_of(place: str, known: State = MISSING, files_only: bool = False) -> State:
    """A file whose times are still those of `known` is not read again."""
    try:
        if place[0] == "*":
            return _of_pattern(place[1:])
        status = os.stat(place.removeprefix("="))
        if place[0] == "=":
            return PRESENT
        if stat.S_ISREG(status.st_mode):
            return _of_file(place, status, known)
        if files_only or not stat.S_ISDIR(status.st_mode):
            return MISSING
        return _of_tree(_beneath(place), max(status.st_ctime_ns, os.lstat(place).st_ctime_ns))
    except PermissionError:  # The job could not have read it either.
        return MISSING
    except OSError as error:
        return MISSING if _is_no_path(error) else unknown(error.strerror or "it cannot be read")


def _is_no_path(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


def _of_file(path: str, status: os.stat_result, known: State) -> State:
    is_remote = not os.major(status.st_dev)
    if not is_remote and known[1:] == (status.st_ctime_ns, _mark(status)):
        return known
    content = None
    try:
        # Only opening a file makes NFS ask its server again.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        pass  # A program may be executable but unreadable. It is then known by its times.
    else:
        try:
            status = os.fstat(descriptor)
            if known[1:] == (status.st_ctime_ns, _mark(status)):
                return known
            if status.st_size <= SMALL_BYTES:
                content = of_bytes(os.read(descriptor, status.st_size))
        finally:
            os.close(descriptor)
    return content or f"f{_stamp(status)}", status.st_ctime_ns, _mark(status)


def _mark(status: os.stat_result) -> int:
    """A file's inode and size, as one number."""
    return (status.st_ino << 20 ^ status.st_size) & (2**62 - 1)


def _stamp(status: os.stat_result) -> str:
    """No program can set ctime back, as `cp -p` and `rsync` do with mtime."""
    return f"{status.st_size}-{status.st_ino}-{status.st_ctime_ns}"


def _status(path: str) -> os.stat_result | None:
    """Links are followed, as folders of data are often made of them."""
    try:
        return os.stat(path)
    except OSError as error:
        if isinstance(error, PermissionError) or _is_no_path(error):
            return None
        raise


def _beneath(top: str) -> Iterator[tuple[str, os.stat_result | None]]:
    folders, seen = [top], set()
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name in UNCOUNTED:
                        continue
                    yield entry.path, (status := _status(entry.path))
                    if status and stat.S_ISDIR(status.st_mode) and status[1:3] not in seen:
                        seen.add(status[1:3])  # A link may lead back up.
                        folders.append(entry.path)
        except (FileNotFoundError, PermissionError):  # Its own entry stands for it.
            continue


def _of_tree(found: Iterable[tuple[str, os.stat_result | None]], changed_at: int) -> State:
    entries = []
    for path, status in found:
        is_file = status and not stat.S_ISDIR(status.st_mode)
        entries.append((path, _stamp(status) if status and is_file else ""))
        changed_at = max(changed_at, status.st_ctime_ns if status else 0)
        if len(entries) > MOST_ENTRIES:
            return TOO_LARGE
    return of_entries(entries), changed_at, len(entries)


def _of_pattern(pattern: str) -> State:
    def matches() -> Iterator[tuple[str, os.stat_result | None]]:
        for path in glob.iglob(pattern):
            yield path, (status := _status(path))
            if status and stat.S_ISDIR(status.st_mode):
                yield from _beneath(path)

    # Only the folder's own time tells when a match was removed.
    folder = pattern
    while glob.has_magic(folder):
        folder = os.path.dirname(folder)
    status = _status(folder)
    return _of_tree(matches(), status.st_ctime_ns if status else 0)


def look(names: Mapping[str, str]) -> dict[str, State]:
    """The states before a job runs. `names` has the role of each place."""
    return {place: state_of(place, MISSING, role == "f") for place, role in names.items()}


def uses_of(names: Mapping[str, str], before: Mapping[str, State], began: int) -> list[Use]:
    """Look again once the job has run. A word that turned out to be no file is left out."""
    uses: list[Use] = []
    for place, role in names.items():
        old = before[place]
        if role == "r" or old == TOO_LARGE:  # If someone edits it meanwhile, the job had the old.
            new = old
        else:
            new = state_of(place, old if old[1] < began - SETTLED_NS else MISSING, role == "f")
        if role not in "bfp":
            uses.append((place, role, None if new == old else old, new))
        elif old[0] or new[0]:
            uses.append((place, "n", None if new == old else old, new))
        elif role == "p":
            itself, files = _beginning_with(place, began)
            uses.append((place, "n", None, itself))
            uses += (use for use in files if use[0] not in names)
    return uses


def _beginning_with(prefix: str, began: int) -> tuple[State, list[Use]]:
    """The files of an index or of a tool's output, such as `ref.1.bt2` or `S1_R1.fq`. Before them
    comes the prefix's own state, which is unknown if they cannot be listed."""
    folder, _, start = prefix.rpartition("/")
    try:
        with os.scandir(folder or "/") as entries:
            names = [entry.name for entry in islice(entries, MOST_ENTRIES + 1)]
    except OSError:  # The job could not have found them either.
        return MISSING, []
    if len(names) > MOST_ENTRIES:
        return unknown(f"its folder has over {MOST_ENTRIES:,} entries"), []
    uses: list[Use] = []
    for name in sorted(name for name in names if name.startswith((f"{start}.", f"{start}_"))):
        if name != name.encode(errors="replace").decode():  # A record is JSON, so cannot hold it.
            return unknown("the name of one of its files is not UTF-8"), []
        if (state := state_of(path := f"{folder}/{name}", files_only=True))[0]:
            uses.append((path, "n", MISSING if state[1] >= began else None, state))
    return MISSING, uses


def differing(known: Mapping[str, State]) -> dict[str, State]:
    """The present states of those places whose content is not the one that is known."""
    found = ((place, state_of(place, old), old) for place, old in known.items())
    return {place: new for place, new, old in found if new[0] != old[0]}
