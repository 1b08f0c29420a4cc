"""A folder, packed to be the directory of jobs."""

import hashlib
import os
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

from ..model import FairqError
from ..model.quantities import format_size

# Limits on a workdir, since every job copies it.
MOST_BYTES = 2**30
MOST_FILES = 100_000

_Rules = list[tuple[Path, GitIgnoreSpec]]
"""Each with the folder that its patterns start from, the outermost first."""


def _rules_in(file: Path, folder: Path) -> _Rules:
    if not file.is_file():
        return []
    lines = file.read_text("utf-8-sig", errors="surrogateescape").splitlines()
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise FairqError(f"workdir: {file}: {error}") from None


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for folder, patterns in reversed(rules):
        name = path.relative_to(folder).as_posix()
        found = patterns.check_file(f"{name}/" if is_folder else name)
        if found.include is not None:
            return found.include
    return False


def _rules_above(root: Path) -> _Rules:
    """Those of its repository, less any that ignore the folder itself: it was asked for by name."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules = _rules_in(top / ".git/info/exclude", top)
    for folder in reversed([folder for folder in root.parents if folder.is_relative_to(top)]):
        rules += _rules_in(folder / ".gitignore", folder)
    return [rule for rule in rules if rule[0] == root or not _is_ignored(root, True, [rule])]


def _contents(folder: Path, rules: _Rules) -> Iterator[Path]:
    rules = rules + _rules_in(folder / ".gitignore", folder)
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        is_generated = path.name in (".git", "__pycache__") or (
            is_folder and (path / "pyvenv.cfg").exists()
        )
        if is_generated or _is_ignored(path, is_folder, rules):
            continue
        if is_folder:
            yield path
            yield from _contents(path, rules)
        elif path.is_symlink() or path.is_file():  # Not a socket, a pipe or a device.
            yield path


def _listed(root: Path) -> list[Path]:
    paths, sizes, total = [], dict[str, int](), 0
    for path in _contents(root, _rules_above(root)):
        paths.append(path)
        size, top = path.lstat().st_size, path.relative_to(root).parts[0]
        sizes[top], total = sizes.get(top, 0) + size, total + size
        if total > MOST_BYTES or len(paths) > MOST_FILES:
            most = format_size(MOST_BYTES) if total > MOST_BYTES else f"{MOST_FILES:,} files"
            worst = max(sizes, key=sizes.__getitem__) if total > MOST_BYTES else top
            raise FairqError(
                f"workdir: {root} has over {most}, and every job would copy it. List what jobs do "
                f"not need, such as {worst}, in a .gitignore; give large data as `inputs`"
            )
    return paths


def pack(root: Path, into: IO[bytes], not_counted: Collection[Path] = ()) -> str:
    """Write it as a .tar.gz. Returns a digest of its names and contents, by which a resume tells
    whether they changed; the files `not_counted` are packed, but left out of the digest."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1) as archive:
        for path in _listed(root):
            archive.add(path, name := path.relative_to(root).as_posix(), recursive=False)
            if path.is_symlink():
                digest.update(os.fsencode(f"{name}\0{os.readlink(path)}\0"))
            elif path.is_file() and path not in not_counted:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()[:32]
