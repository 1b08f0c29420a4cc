"""Which folders and patterns hold a place."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from ..model.files import EXISTENCE, PATTERN


def path_of(place: str) -> str:
    """The path of a place; for a pattern, of the folder in which its matches lie."""
    if place.startswith(PATTERN):
        return _fixed_start(place[1:]).rpartition("/")[0]
    return place.removeprefix(EXISTENCE)


def folders_above(path: str) -> Iterator[str]:
    """The folders above a path, nearest first. A store's top, such as `batch:`, is one too."""
    while "/" in path and (path := path.rpartition("/")[0]):
        yield path
    if path.partition(":")[2]:
        yield path.partition(":")[0] + ":"


def _fixed_start(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern, maxsplit=1)[0]


def _matches(pattern: str, path: str) -> bool:
    """Whether a shell's pattern matches the path, or a folder above it."""
    wanted, names = pattern.split("/"), path.split("/")
    return len(names) >= len(wanted) and all(
        fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))
        for part, name in zip(wanted, names, strict=False)
    )


class Covers:
    """A set of paths and patterns. Each *covers* the places beneath it, or that it matches."""

    def __init__(self, places: Iterable[str] = ()) -> None:
        self.paths: set[str] = set()
        # Each row may have a pattern of its own, so they are found by how they start.
        self._patterns: defaultdict[str, set[str]] = defaultdict(set)
        self._lengths: set[int] = set()
        for place in places:
            self.add(place)

    def __bool__(self) -> bool:
        return bool(self.paths or self._patterns)

    def add(self, place: str) -> None:
        if place.startswith(PATTERN):
            self._patterns[start := _fixed_start(place[1:])].add(place)
            self._lengths.add(len(start))
        else:
            self.paths.add(place)

    def of(self, place: str) -> list[str]:
        """The other places that hold this one."""
        path = path_of(place)
        above = [*folders_above(path)] + ([] if path == place else [path])
        found = [folder for folder in above if folder in self.paths]
        for length in self._lengths:
            alike = self._patterns.get(path[:length], ()) if length <= len(path) else ()
            found += (each for each in alike if each != place and _matches(each[1:], path))
        return found
