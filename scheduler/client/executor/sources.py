"""The project's own modules, as they are when a call is submitted. On a shared file system they are
sent along, or an edit would reach the calls that have not started."""

import os
import sys
import sysconfig
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

# A folder of scripts may be a home directory, so only this many of its entries are looked at.
MOST_ENTRIES = 5_000
DEEPEST_WITHOUT_INIT = 2
# Files' times are coarse, so what has changed this lately may change again and keep its time.
SETTLING_NS = 20_000_000

Stamp = tuple[int, int] | None


def _is_installed(path: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_among_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_among_packages or path.is_relative_to(standard) or path.suffix == ".zip"


def own_folders() -> list[Path]:
    """The entries of `sys.path` that are not of this Python or its packages."""
    return [path for entry in sys.path if not _is_installed(path := Path(entry).resolve())]


def own_modules(searched: list[str]) -> dict[str, str]:
    """The files of the project's modules, by name: those that are loaded, and those that a call
    could import. The folders that are looked into are added to `searched`."""
    found: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.endswith(".py") and _is_own(name, path):
            found[name] = path
    # A package that is installed as editable may be in no folder of the path.
    tops = ((name, os.path.split(path)) for name, path in found.items() if "." not in name)
    packages = [(folder, f"{name}.") for name, (folder, file) in tops if file == "__init__.py"]
    for folder, prefix in (*packages, *((str(folder), "") for folder in own_folders())):
        for name, path in _modules_in(folder, prefix, searched):
            if name not in sys.modules and name.partition(".")[0] not in sys.stdlib_module_names:
                found.setdefault(name, path)
    return found


@cache
def _is_own(name: str, path: str) -> bool:
    is_ours = name.partition(".")[0] in ("__main__", "__mp_main__", "fairq")
    return not is_ours and not _is_installed(Path(path).resolve())


def _modules_in(top: str, prefix: str, searched: list[str]) -> Iterator[tuple[str, str]]:
    folders, budget = deque([(top, prefix, 0)]), MOST_ENTRIES
    while folders and budget > 0:
        folder, prefix, bare_depth = folders.popleft()
        searched.append(folder)
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, budget))
        except OSError:  # Nothing can be imported from it either.
            continue
        budget -= len(entries)
        for entry in entries:
            name = entry.name.removesuffix(".py")
            if not name.isidentifier() or name in ("__init__", "__main__", "__pycache__"):
                continue
            if name != entry.name:
                yield prefix + name, entry.path
            elif entry.is_dir() and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
                if os.path.isfile(init := f"{entry.path}/__init__.py"):
                    yield prefix + name, init
                    folders.appendleft((entry.path, f"{prefix}{name}.", 0))
                elif bare_depth < DEEPEST_WITHOUT_INIT:
                    folders.append((entry.path, f"{prefix}{name}.", bare_depth + 1))


def _stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns


class Snapshot:
    """A folder is searched again, and a file is read again, only when it has changed."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, bytes]] = {}
        self._paths: dict[str, str] = {}
        self._searched: list[str] = []
        self._searched_with: object = None
        self._stamps: dict[str, Stamp] = {}

    def refresh(self) -> bool:
        """Gives whether anything has changed."""
        is_new, has_changed = self._searched_with is None, False
        searching_with = len(sys.modules), [*sys.path], os.getcwd()
        if [*filter(self._may_differ, self._searched)] or searching_with != self._searched_with:
            self._searched, self._searched_with = [], searching_with
            before, self._paths = self._paths, own_modules(self._searched)
            has_changed = before != self._paths
        for name, path in self._paths.items():
            if self._may_differ(path) or name not in self.modules:
                # A module that is gone stays as it was last read. No call could read the others.
                with suppress(FileNotFoundError, PermissionError):
                    module = path, Path(path).read_bytes()
                    has_changed |= self.modules.get(name) != module
                    self.modules[name] = module
        return is_new or has_changed

    def _may_differ(self, path: str) -> bool:
        """Whether the file or folder may have changed since the last call for it."""
        if (stamp := _stamp_of(path)) == self._stamps.get(path, ()):
            return False
        if stamp and abs(time.time_ns() - stamp[1]) < SETTLING_NS:
            self._stamps.pop(path, None)
        else:
            self._stamps[path] = stamp
        return True
