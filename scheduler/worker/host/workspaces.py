"""The scratch directories of jobs. Each serves one job after another, so that a resident can keep
it as its own, and since making one costs the file system as much as a short job does."""

import os
import shutil
import stat
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count, islice

from ..runner.scratch import backdate, discard, make_private

IDLE_SECONDS = 6
MOST_IDLE = 1_024
FEW_FILES = 16


@dataclass(slots=True, eq=False)
class Workspace:
    """Only jobs of the same `kind` use it. Its directory is made by the first, and is empty between
    them, but for the files of calls that it `holds`: their sources, by their names there."""

    kind: Hashable
    path: str
    holds: dict[str, object] = field(default_factory=dict)
    idle_since: float = 0
    # Nothing says that the last job has left it unfit for the next.
    is_fit: bool = True
    marks: tuple[object, ...] = ()

    def make(self, owner: tuple[int, int]) -> None:
        """Make the directory for a job of several steps. A plain job's runner makes its own."""
        make_private(self.path, owner)
        if (marks := _marks_of(self.path)) != self.marks:  # It has been removed meanwhile.
            self.marks = marks
            self.holds.clear()

    def is_small(self) -> bool:
        try:
            with os.scandir(self.path) as listing:
                found = [entry.stat(follow_symlinks=False) for entry in islice(listing, FEW_FILES)]
        except OSError:  # Emptying it will deal with that.
            return False
        is_light = all(stat.S_ISREG(each.st_mode) and each.st_size < 2**20 for each in found)
        return is_light and len(found) < FEW_FILES

    def empty(self) -> None:
        """Make it as new. If that cannot be done, this removes it."""
        self.holds.clear()
        try:
            self.is_fit = _marks_of(self.path) == self.marks
            if self.is_fit:
                _remove_contents(self.path)
        except (OSError, RecursionError):  # `discard` has other ways, and says if they fail too.
            self.is_fit = False
        if not self.is_fit:
            discard(self.path)


class Workspaces:
    def __init__(self, directory: str) -> None:
        own = os.urandom(3).hex()  # Jobs that are taken over keep those of the last worker.
        self._paths = (f"{directory}/io-{own}{number}" for number in count(1))
        self._idle: dict[Hashable, list[Workspace]] = {}
        self._n_idle = 0
        self._spent: list[str] = []

    def next_of(self, kind: Hashable) -> Workspace:
        """It stays where it is until it is taken, so a job that is refused need give none back."""
        idle = self._idle.get(kind)
        return idle[-1] if idle else Workspace(kind, next(self._paths))

    def take(self, workspace: Workspace) -> None:
        if idle := self._idle.get(workspace.kind):
            self._n_idle -= 1
            idle.pop()

    def give_back(self, workspace: Workspace) -> None:
        if workspace.is_fit and self._n_idle < MOST_IDLE:
            workspace.idle_since = time.monotonic()
            self._idle.setdefault(workspace.kind, []).append(workspace)
            self._n_idle += 1
        else:
            self._spent.append(workspace.path)

    def retire(self) -> list[str]:
        """Gives the directories that are to be removed."""
        long_ago, spent, self._spent = time.monotonic() - IDLE_SECONDS, self._spent, []
        for kind, idle in list(self._idle.items()):
            while idle and idle[0].idle_since < long_ago:
                self._n_idle -= 1
                spent.append(idle.pop(0).path)
            if not idle:
                del self._idle[kind]
        return spent


def _marks_of(path: str) -> tuple[object, ...]:
    """What a job could change about a directory, other than what is in it."""
    it = os.lstat(path)
    try:
        attributes = os.listxattr(path, follow_symlinks=False)
    except OSError:  # Its file system has none.
        attributes = []
    return it.st_ino, it.st_mode, it.st_uid, it.st_gid, attributes


def _remove_contents(path: str) -> None:
    """By its descriptor, since another job of the account could put a link in its place."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.name, dir_fd=folder)
            else:
                os.unlink(entry.name, dir_fd=folder)
        backdate(folder)
    finally:
        os.close(folder)
