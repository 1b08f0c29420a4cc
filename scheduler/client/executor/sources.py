"""The project's own modules, as they are when a call is submitted. On a shared file system they are
sent along, or an edit would reach the calls that have not started."""

import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

# A folder of scripts may be a home directory, so only this many of its entries are looked at.
MOST_ENTRIES = 5_000
DEEPEST_WITHOUT_INIT = 2


def _is_installed(path: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_among_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_among_packages or path.is_relative_to(standard) or path.suffix == ".zip"


def own_folders() -> list[Path]:
    """The entries of `sys.path` that are not of this Python or its packages."""
    return [path for entry in sys.path if not _is_installed(path := Path(entry).resolve())]


def own_modules() -> dict[str, str]:
    """The file of each, by its name: those that are loaded, and those that a call could import."""
    found: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.endswith(".py") and _is_own(name, path):
            found[name] = path
    # A package that is installed as editable may be in no folder of the path.
    tops = ((name, os.path.split(path)) for name, path in found.items() if "." not in name)
    packages = [(folder, f"{name}.") for name, (folder, file) in tops if file == "__init__.py"]
    for folder, prefix in (*packages, *((str(folder), "") for folder in own_folders())):
        for name, path in _modules_in(folder, prefix):
            if name not in sys.modules and name.partition(".")[0] not in sys.stdlib_module_names:
                found.setdefault(name, path)
    return found


@cache
def _is_own(name: str, path: str) -> bool:
    is_ours = name.partition(".")[0] in ("__main__", "__mp_main__", "fairq")
    return not is_ours and not _is_installed(Path(path).resolve())


def _modules_in(top: str, prefix: str) -> Iterator[tuple[str, str]]:
    folders, budget = deque([(top, prefix, 0)]), MOST_ENTRIES
    while folders and budget > 0:
        folder, prefix, bare_depth = folders.popleft()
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


class Snapshot:
    """Files are read again only when one of them has changed."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[str, int, int]] | None = None
        self.modules: dict[str, tuple[str, bytes]] = {}

    def refresh(self) -> bool:
        """Gives whether anything has changed."""
        stamps = {}
        for name, path in own_modules().items():
            with suppress(OSError):  # A module that is gone stays as it was last read.
                status = os.stat(path)
                stamps[name] = path, status.st_size, status.st_ctime_ns
        before, self._stamps = self._stamps, stamps
        for name, stamp in stamps.items() - (before or {}).items():
            with suppress(PermissionError):  # The call could not import it either.
                self.modules[name] = stamp[0], Path(stamp[0]).read_bytes()
        return stamps != before
