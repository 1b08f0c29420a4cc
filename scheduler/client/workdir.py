"""Packs a folder as the `workdir` of jobs, without the files that git would ignore."""

import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from ..model import FairqError
from ..model.quantities import format_size

# Limits on a workdir, since every job copies it.
MOST_BYTES = 2**30
MOST_FILES = 100_000


def _git(folder: Path, *words: str, check: bool = True) -> subprocess.CompletedProcess[bytes]:
    # In a hook of git's, these would point every call at the hook's own repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    done = subprocess.run(["git", *words], cwd=folder, env=env, input=b"", capture_output=True)
    if check and done.returncode:
        raise FairqError(f"workdir: {folder}: git failed: {os.fsdecode(done.stderr).strip()}")
    return done


def _ignored_in(folder: Path) -> set[Path]:
    """The files and folders that git ignores, other than those inside a nested repository."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    if not shutil.which("git"):
        if top != folder or any(folder.rglob(".gitignore")):
            raise FairqError(f"workdir: install git, which tells what to leave out of {folder}")
        return set()
    with tempfile.TemporaryDirectory() as empty:

        def in_empty_repository(tree: Path) -> list[str]:
            """Options with which git obeys only the ignore files, from `tree` downwards."""
            _git(folder, f"--git-dir={empty}", "init", "--bare", "--template=")
            return [f"--git-dir={empty}", f"--work-tree={tree}"]

        # There may be no repository, or another user's, which git refuses to read.
        is_readable = _git(top, "rev-parse", "--show-cdup", check=False).stdout == b"\n"
        where = [] if is_readable else in_empty_repository(top)
        # A folder that is itself ignored was asked for by name, so only its own rules count.
        asking = ("check-ignore", "--quiet", "--no-index", f"./{folder.name}")
        if top != folder and not _git(folder.parent, *where, *asking, check=False).returncode:
            where = in_empty_repository(folder)
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        names = _git(folder, *where, *listing).stdout.split(b"\0")[:-1]
    listed = {folder / os.fsdecode(name) for name in names}
    # Git also lists a folder that only holds ignored files. Jobs may expect it, so it is kept.
    return listed - {path.parent for path in listed}


def _contents(folder: Path, ignored: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in ignored or path.name in (".git", "__pycache__"):
            continue
        if path.is_symlink() or path.is_file():  # Sockets, pipes and devices are left out.
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield path
            yield from _contents(path, _ignored_in(path) if (path / ".git").exists() else ignored)


def _listed(root: Path) -> list[Path]:
    paths, sizes, total = [], dict[str, int](), 0
    for path in _contents(root, _ignored_in(root)):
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
    """Write the folder as a .tar.gz. Returns a digest of its names and contents, by which a resume
    tells whether they changed. The files `not_counted` are packed, but left out of the digest."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1) as archive:
        for path in _listed(root):
            name = path.relative_to(root).as_posix()
            archive.add(path, name, recursive=False)
            if path.is_symlink():
                digest.update(os.fsencode(f"{name}\0{os.readlink(path)}\0"))
            elif path.is_file() and path not in not_counted:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()[:32]
