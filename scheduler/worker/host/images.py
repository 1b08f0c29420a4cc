"""OCI images: pulled once with skopeo, unpacked with umoci, and kept by digest within a limit."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...model.specs import HOST
from ...runtime.single_flight import SingleFlight
from ...runtime.tools import ToolError, run_tool
from ..runner.scratch import remove_tree

log = logging.getLogger(__name__)

# How long a tag is taken to mean the digest that it last did.
TAG_SECONDS = 300
TAGS_KEPT = 1_000
PULL_SECONDS = 3_600
ASK_SECONDS = 60
TOOLS_AT_ONCE = 4

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?/")
_ABSENT = re.compile("manifest unknown|name unknown|not found|requested access .* is denied")


class ImageError(Exception):
    pass


class Image(NamedTuple):
    root: str
    env: dict[str, str]
    cwd: str


def missing_tool() -> str | None:
    return next((f"{n} is not installed" for n in ("skopeo", "umoci") if not shutil.which(n)), None)


def resolve_alias(aliases: dict[str, str], name: str) -> str:
    """An exact alias, or else the first pattern that matches."""
    matches = (target for pattern, target in aliases.items() if fnmatchcase(name, pattern))
    return HOST if name == HOST else aliases.get(name) or next(matches, name)


class ImageCache:
    """A digest's directory has the image as pulled, and a tree for each account that has run it,
    since a job can only change files that are its own."""

    def __init__(self, directory: Path, limit: int) -> None:
        self._directory, self._limit = directory, limit
        self._tags: dict[str, tuple[str, float]] = {}
        self._in_use: Counter[str] = Counter()
        self._resolving: SingleFlight[str, str] = SingleFlight()
        self._making: SingleFlight[Path, None] = SingleFlight()
        self._tools = asyncio.Semaphore(TOOLS_AT_ONCE)
        for unfinished in (*directory.glob("*.partial"), *directory.glob("*/*.partial")):
            remove_tree(str(unfinished))
        # By digest, the one that was used longest ago first.
        kept = sorted(directory.iterdir(), key=lambda entry: entry.stat().st_mtime)
        self._sizes = {entry.name: _size_of(entry) for entry in kept}

    @contextlib.asynccontextmanager
    async def use(self, name: str, owner: tuple[int, int]) -> AsyncIterator[Image]:
        digest = await self._resolving.run(name, lambda: self._resolve(name))
        home = self._directory / digest
        tree = home / "{}.{}".format(*owner)
        self._in_use[digest] += 1
        try:
            if not (home / "oci").exists():
                await self._making.run(home, lambda: self._pull(name, home))
            if not tree.exists():
                await self._making.run(tree, lambda: self._unpack(name, tree, owner))
            os.utime(home)
            self._sizes[digest] = self._sizes.pop(digest, 0)
            await self._evict()
            process = msgspec.json.decode((tree / "config.json").read_bytes())["process"]
            env = dict(pair.partition("=")[::2] for pair in process.get("env", ()))
            yield Image(str(tree / "rootfs"), env, process.get("cwd") or "/")
        finally:
            self._in_use -= Counter([digest])
            await self._evict()

    async def _resolve(self, name: str) -> str:
        if pinned := re.search(r"@sha256:([0-9a-f]{64})$", name):
            return pinned[1]
        known, asked_at = self._tags.get(name, ("", -TAG_SECONDS))
        if time.monotonic() - asked_at < TAG_SECONDS:
            return known
        try:
            insecure = ["--tls-verify=false"] * bool(_LOOPBACK.match(name))
            command = ["skopeo", "inspect", "--raw", *insecure, f"docker://{name}"]
            known = hashlib.sha256(await self._run(name, command, ASK_SECONDS)).hexdigest()
        except ImageError as error:
            if known not in self._sizes:
                raise
            log.warning("%s; using the copy that is here", error)
        if len(self._tags) >= TAGS_KEPT:
            self._tags.clear()
        self._tags[name] = known, time.monotonic()
        return known

    async def _pull(self, name: str, home: Path) -> None:
        log.info("pulling %s", name)
        repository = re.sub(r"(:[^:/@]*)?(@.*)?$", "", name)
        insecure = ["--src-tls-verify=false"] * bool(_LOOPBACK.match(name))
        async with self._building(home / "oci") as layout:
            places = [f"docker://{repository}@sha256:{home.name}", f"oci:{layout.name}:image"]
            command = ["skopeo", "copy", "--quiet", "--retry-times=3", *insecure, *places]
            await self._run(name, command, PULL_SECONDS, home)

    async def _unpack(self, name: str, tree: Path, owner: tuple[int, int]) -> None:
        async with self._building(tree) as bundle:
            command = ["umoci", "unpack", "--rootless", "--image", "oci:image", bundle.name]
            await self._run(name, command, PULL_SECONDS, tree.parent)
            if owner[0] != os.geteuid():
                command = ["chown", "-hR", "{}:{}".format(*owner), "rootfs"]
                await self._run(name, command, PULL_SECONDS, bundle)

    @contextlib.asynccontextmanager
    async def _building(self, path: Path) -> AsyncIterator[Path]:
        """What is built is there whole or not at all, and is counted."""
        home, unfinished = path.parent, path.with_name(f"{path.name}.partial")
        self._in_use[home.name] += 1  # Whoever asked may be cancelled meanwhile.
        try:
            home.mkdir(exist_ok=True)
            yield unfinished
            unfinished.rename(path)
        finally:
            await asyncio.to_thread(remove_tree, str(unfinished))
            self._sizes[home.name] = await asyncio.to_thread(_size_of, home)
            self._in_use -= Counter([home.name])

    async def _evict(self) -> None:
        while sum(self._sizes.values()) > self._limit:
            digest = next((digest for digest in self._sizes if not self._in_use[digest]), None)
            if digest is None:
                return
            del self._sizes[digest]
            unused = self._directory / f"{os.urandom(8).hex()}.partial"
            (self._directory / digest).rename(unused)
            await asyncio.to_thread(remove_tree, str(unused))

    async def _run(
        self, name: str, command: list[str], seconds: float, cwd: Path | None = None
    ) -> bytes:
        async with self._tools:
            try:
                return await run_tool(command, seconds, cwd=cwd)
            except ToolError as error:
                said = re.sub(r'(?s).*msg="|\\|"$', "", str(error))
                what = "was not found" if _ABSENT.search(said) else "cannot be pulled"
                raise ImageError(f"the image {name} {what}: {said}") from None


def _size_of(directory: Path) -> int:
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names)
    return sum(os.lstat(path).st_blocks * 512 for path in paths)
