"""Images: pulled once, and kept by digest within a limit. skopeo and umoci make a tree of each, or
else Apptainer a SIF file."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from ...model.specs import HOST, is_sif
from ...runtime.loops import SingleFlight
from ...runtime.tools import ToolError, run_tool
from ...runtime.urls import hide_passwords
from ..runner.protocol import Identity
from ..runner.scratch import remove_tree
from .apptainer import OWN_PATH
from .views import IO

log = logging.getLogger(__name__)

# How long a tag is taken to mean the digest that it last did.
TAG_SECONDS = 300
TAGS_KEPT = 1_000
PULL_SECONDS = 3_600
ASK_SECONDS = 60
TOOLS_AT_ONCE = 4
OUTAGE_DELAYS = (1, 2, 4, 8, 15, *[30] * 9)
# A sandbox has one account, and tar as root would fail to give files to any other.
_AS_THE_ONLY_USER = {"TAR_OPTIONS": "--no-same-owner"}

_NEEDS_LOGIN = re.compile(r"(?i)unauthorized|authentication required|denied")
# Apptainer also takes a login from these variables.
_WITHOUT_LOGINS = [
    "env",
    *(
        f"--unset={tool}DOCKER_{part}"
        for tool in ("", "APPTAINER_", "SINGULARITY_")
        for part in ("USERNAME", "PASSWORD")
    ),
]
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?/")
_ABSENT = re.compile("manifest unknown|name unknown|not found|requested access .* is denied")
_TRANSIENT = re.compile(
    r"connection re(fused|set)|timeout|EOF|took more than|toomanyrequests|server misbehaving"
    r"|unreachable|no route to host|(?:status|code)\D{0,24}(429|5\d\d)\b"
)

T = TypeVar("T")


class ImageError(Exception):
    pass


class Image(NamedTuple):
    root: str
    env: dict[str, str]
    cwd: str


class _Outage(ImageError):
    """A failure that is worth retrying."""


def _sif(path: str) -> Image:
    if not os.path.isfile(path):  # Apptainer would take any directory for an image.
        raise ImageError(f"the image {path} was not found: it must be a file on the worker")
    return Image(path, {"PATH": OWN_PATH}, IO)


def resolve_alias(aliases: dict[str, str], name: str) -> str:
    """An exact alias, or else the first pattern that matches."""
    matches = (target for pattern, target in aliases.items() if fnmatchcase(name, pattern))
    return HOST if name == HOST else aliases.get(name) or next(matches, name)


class ImageCache:
    """A digest's directory has the image as pulled, and a tree for each account that has run it,
    since a job can only change files that are its own."""

    def __init__(
        self, directory: Path, limit: int, by_apptainer: bool, shares_logins: bool = False
    ) -> None:
        self._shares_logins = shares_logins
        self._directory, self._limit, self._by_apptainer = directory, limit, by_apptainer
        self._began = time.time()
        self._tags: dict[str, tuple[str, float]] = {}
        self._in_use: Counter[str] = Counter()
        self._resolving: SingleFlight[str, str] = SingleFlight()
        self._making: SingleFlight[Path, None] = SingleFlight()
        self._tools = asyncio.Semaphore(TOOLS_AT_ONCE)
        for unfinished in (*directory.glob("*.partial"), *directory.glob("*/*.partial")):
            remove_tree(str(unfinished))
        # The sizes are by digest, with the least recently used image first.
        kept = sorted(directory.iterdir(), key=lambda entry: entry.stat().st_mtime)
        self._sizes = {entry.name: _size_of(entry) for entry in kept}

    @contextlib.asynccontextmanager
    async def use(self, name: str, account: Identity, in_place: bool) -> AsyncIterator[Image]:
        """Unless a SIF file may be used `in_place`, it is copied with the account's rights. Its
        path could otherwise be turned to a directory before the job starts."""
        if is_sif(name):
            image, status = _sif(name), os.stat(name)
            if in_place:
                yield image
                return
            digest = _key_of(name, status.st_ino, status.st_mtime_ns, status.st_size, account)
        else:
            name = name.removeprefix("docker://")
            digest = await _retrying(lambda: self._resolving.run(name, lambda: self._resolve(name)))
        home = self._directory / digest
        self._in_use[digest] += 1
        try:
            image = await _retrying(lambda: self._have(name, home, account))
            os.utime(home)
            self._sizes[digest] = self._sizes.pop(digest, 0)
            await self._evict()
            yield image
        finally:
            self._in_use -= Counter([digest])
            await self._evict()

    @contextlib.contextmanager
    def keeping(self, root: str | None) -> Iterator[None]:
        """Keep the image of a job that was taken over from being evicted."""
        held = Counter(os.path.relpath(root, self._directory).split("/")[:1] if root else ())
        self._in_use += held
        try:
            yield
        finally:
            self._in_use -= held

    async def _have(self, name: str, home: Path, account: Identity) -> Image:
        if is_sif(name) or self._by_apptainer:
            if not (home / "sif").exists():
                await self._making.run(home, lambda: self._make_sif(name, home, account))
            return _sif(str(home / "sif/image.sif"))
        owner = account[:2]
        if not (home / "oci").exists():
            await self._making.run(home, lambda: self._pull(name, home))
        if not (tree := home / "{}.{}".format(*owner)).exists():
            await self._making.run(tree, lambda: self._unpack(name, tree, owner))
        process = msgspec.json.decode((tree / "config.json").read_bytes())["process"]
        env = dict(pair.partition("=")[::2] for pair in process.get("env", ()))
        return Image(str(tree / "rootfs"), _AS_THE_ONLY_USER | env, process.get("cwd") or "/")

    async def _resolve(self, name: str) -> str:
        if pinned := re.search(r"@sha256:([0-9a-f]{64})$", name):
            return pinned[1]
        if not shutil.which("skopeo"):  # No one can say what a tag means, so it holds for our life.
            return _key_of(name, self._began)
        known, asked_at = self._tags.get(name, ("", -TAG_SECONDS))
        if time.monotonic() - asked_at < TAG_SECONDS:
            return known
        try:
            insecure = ["--tls-verify=false"] if _LOOPBACK.match(name) else []
            login = [] if self._shares_logins else ["--no-creds"]
            command = ["skopeo", "inspect", "--raw", *insecure, *login, f"docker://{name}"]
            manifest = await self._run(name, command, ASK_SECONDS)
            # The digest of a signed manifest of schema 1 is not simply its hash.
            command = ["skopeo", "manifest-digest", "/dev/stdin"]
            digest = await self._run(name, command, ASK_SECONDS, stdin=manifest)
            known = digest.decode().strip().removeprefix("sha256:")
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
        insecure = ["--src-tls-verify=false"] if _LOOPBACK.match(name) else []
        async with self._building(home / "oci") as layout:
            source, target = _by_digest(name, home), f"oci:{layout.name}:image"
            copy = ["skopeo", "copy", "--quiet", "--remove-signatures"]
            options = [
                "--retry-times=3",
                *insecure,
                *["--src-no-creds"] * (not self._shares_logins),
            ]
            await self._run(name, [*copy, *options, source, target], PULL_SECONDS, home)
            if _has_zstd(layout):  # Most versions of umoci cannot read that.
                plain = f"dir:{layout.name}/plain"
                for step in (["--dest-decompress", target, plain], [plain, target]):
                    await self._run(name, [*copy, *step], PULL_SECONDS, home)
                await asyncio.to_thread(remove_tree, str(layout / "plain"))

    async def _make_sif(self, name: str, home: Path, account: Identity) -> None:
        log.info("pulling %s", name)
        async with self._building(home / "sif") as place:
            place.mkdir()
            if is_sif(name):
                await asyncio.to_thread(_copy_as, account, name, place / "image.sif")
            else:
                source = _by_digest(name, home) if shutil.which("skopeo") else f"docker://{name}"
                pull = ["apptainer", "--silent", "pull", "--disable-cache", "--tmpdir", str(place)]
                if _LOOPBACK.match(name):
                    pull.append("--no-https")
                if not self._shares_logins:
                    (place / "auth.json").write_text("{}")
                    pull = [*_WITHOUT_LOGINS, *pull, "--authfile", "auth.json"]
                await self._run(name, [*pull, "image.sif", source], PULL_SECONDS, place)
            (place / "image.sif").chmod(0o644)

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
        self,
        name: str,
        command: list[str],
        seconds: float,
        cwd: Path | None = None,
        stdin: bytes = b"",
    ) -> bytes:
        async with self._tools:
            try:
                return await run_tool(command, seconds, cwd=cwd, stdin=stdin)
            except ToolError as error:
                said = re.sub(r'(?s).*msg="|\\|"$', "", str(error))
                what = "was not found" if _ABSENT.search(said) else "cannot be pulled"
                kind = _Outage if _TRANSIENT.search(said) else ImageError
                if _NEEDS_LOGIN.search(said) and not self._shares_logins:
                    said += ". A worker uses its own logins only with --share registry-logins"
                raise kind(f"the image {name} {what}: {hide_passwords(said)}") from None


def _key_of(*facts: object) -> str:
    """The cache's key for an image with no digest. It cannot equal a real digest."""
    return "own-" + hashlib.sha256(repr(facts).encode()).hexdigest()


def _by_digest(name: str, home: Path) -> str:
    return f"docker://{re.sub(r'(:[^:/@]*)?(@.*)?$', '', name)}@sha256:{home.name}"


def _copy_as(account: Identity, path: str, target: Path) -> None:
    uid, gid, groups = account
    rights = {"user": uid, "group": gid, "extra_groups": groups} if os.geteuid() == 0 else {}
    with target.open("wb") as copy:
        reading = ["head", "-c", str(os.path.getsize(path)), path]
        done = subprocess.run(
            reading, stdout=copy, stderr=subprocess.PIPE, timeout=PULL_SECONDS, **rights
        )  # type: ignore[call-overload]
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition(": ")[2]
        raise ImageError(f"the job's account cannot read the image {path}: {cause}")


async def _retrying(call: Callable[[], Awaitable[T]]) -> T:
    for seconds in OUTAGE_DELAYS:
        try:
            return await call()
        except _Outage as outage:
            log.warning("%s; trying again", outage)
            await asyncio.sleep(seconds)
    return await call()


def _has_zstd(layout: Path) -> bool:
    [listed] = msgspec.json.decode((layout / "index.json").read_bytes())["manifests"]
    return b"+zstd" in layout.joinpath("blobs", *listed["digest"].split(":")).read_bytes()


def _size_of(directory: Path) -> int:
    size = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            # Another account's tree may be unpacked or renamed meanwhile, and is counted then.
            with contextlib.suppress(FileNotFoundError):
                size += os.lstat(f"{parent}/{name}").st_blocks * 512
    return size
