"""Finds what the last worker of the same name has left: its directories, its results, and the
runners that still wait for a worker. A restart takes the very same way as a crash."""

import contextlib
import logging
import marshal
import os
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...model import AttemptId
from ...model.messages import Result
from ..config import WorkerConfig
from ..host.directories import OwnDirectory, directories_in, places_of
from ..runner.protocol import QUIT, REPORT_SUFFIX, SOCKET_PREFIX, Outcome, Report, frame
from ..runner_handle import RunnerHandle
from . import memos
from .journal import WHOLE, Author, Progress, read_journal
from .memos import Memo

log = logging.getLogger(__name__)

# How long all the runners together have to answer.
ANSWER_SECONDS = 15
# How long the results and the jobs' files of a dead worker are kept.
KEPT_SECONDS = 7 * 86_400


class Begun(NamedTuple):
    """An attempt without a result. Its command runs under a `runner`, or had this `outcome`."""

    memo: Memo
    runner: RunnerHandle | None = None
    outcome: Outcome | None = None
    ended_at: float | None = None
    has_warned: bool = False


@dataclass
class Recovered:
    """What is known of the last worker's attempts. Unless it `is_whole`, further ones may have
    begun. `spent` are the files that it was read from, and `dead` the sockets of runners that left
    no report."""

    results: list[tuple[Result, bool]] = field(default_factory=list)
    begun: dict[AttemptId, Begun] = field(default_factory=dict)
    is_whole: bool = True
    spent: list[Path] = field(default_factory=list)
    dead: list[Path] = field(default_factory=list)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def find_predecessor(config: WorkerConfig) -> tuple[Author | None, list[OwnDirectory]]:
    """Gives the latest dead worker of this name and server, and locks its directories."""
    for path in directories_in(places_of(config)[0]):
        author, _ = read_journal(str(path))
        is_ours = author and author.name == config.name
        if (
            author
            and is_ours
            and set(author.urls) & set(config.urls)
            and (left := OwnDirectory.take(path))
        ):
            others = (OwnDirectory.take(Path(path)) for path in author.directories[1:])
            return author, [left, *filter(None, others)]
    return None, []


def remove_the_rest(config: WorkerConfig) -> None:
    """Remove the directories of other dead workers, unless a successor of theirs could still want
    them. Those are not even locked, since that successor may be starting too."""
    wanted: list[str] = []
    for path in (path for place in places_of(config) for path in directories_in(place)):
        author, entries = read_journal(str(path))
        has_runners = any(path.glob(f"{SOCKET_PREFIX}*"))
        with contextlib.suppress(FileNotFoundError):  # Another worker has just removed it.
            is_recent = time.time() - path.stat().st_mtime < KEPT_SECONDS
            if author and is_recent and (has_runners or entries):
                wanted += (str(path), *author.directories)
        if str(path) not in wanted and (left := OwnDirectory.take(path)):
            left.is_kept = False
            left.close()


def sockets_in(directory: str) -> list[Path]:
    return [*filter(Path.is_socket, Path(directory).glob(f"{SOCKET_PREFIX}*"))]


def gather(directory: str, author: Author, sockets: list[Path]) -> Recovered:
    """From here on the runners wait no more, so all of them must be adopted."""
    recovered, place = Recovered(), Path(directory)
    recovered.is_whole = (place / WHOLE).exists() and author.boot == boot_id()
    reports: list[tuple[Report, RunnerHandle | None]] = list(_ask_runners(sockets, recovered))
    for path in place.glob(f"{SOCKET_PREFIX}*{REPORT_SUFFIX}"):
        recovered.spent.append(path)
        try:
            reports.append((Report(*marshal.loads(path.read_bytes())), None))
        except (OSError, EOFError, ValueError, TypeError) as error:
            log.warning("cannot read %s: %r", path, error)
            recovered.is_whole = False
    found = []
    for report, runner in reports:
        found += [Begun(memos.decode(m), None, Outcome(*o), at) for m, o, at in report.ended]
        if report.runs:
            found.append(Begun(memos.decode(report.runs), runner, has_warned=report.has_warned))
    for entry in read_journal(directory)[1]:
        if isinstance(entry, Progress):
            outcome = Outcome(*marshal.loads(entry.outcome))
            found.append(Begun(memos.decode(entry.memo), None, outcome))
        else:
            recovered.results.append(entry)
    if author.boot != boot_id():  # Its times mean nothing now, and its jobs' files were not synced.
        found = [each._replace(ended_at=None) for each in found if not each.memo.so_far]
        for each in found:
            each.memo.began = time.monotonic()
    recovered.begun = {each.memo.id: each for each in sorted(found, key=_how_late)}
    for result, _ in recovered.results:
        recovered.begun.pop((result.job, result.attempt), None)
    recovered.is_whole &= not recovered.dead
    return recovered


def _how_late(begun: Begun) -> tuple[bool, bool]:
    """Orders the records of one attempt, of which the last holds. A command that still runs comes
    last, and a try that had no scratch first. Among equals the journal wins, being read last."""
    return bool(begun.runner), not (begun.outcome and begun.outcome.reason == "broken")


def _ask_runners(
    sockets: list[Path], recovered: Recovered
) -> Iterator[tuple[Report, RunnerHandle]]:
    """A runner that has no job does not answer. It leaves its report, and exits."""
    deadline = time.monotonic() + ANSWER_SECONDS
    connections = {path: socket.socket(socket.AF_UNIX) for path in sockets}
    # Whichever of them has died still has its socket afterwards, so no error need be looked at.
    for path, connection in connections.items():
        connection.settimeout(1)
        with contextlib.suppress(OSError), contextlib.chdir(path.parent):
            connection.connect(path.name)  # A socket's address is too short for a whole path.
    for path, connection in connections.items():
        report = None
        connection.settimeout(max(0.1, deadline - time.monotonic()))
        with contextlib.suppress(OSError, EOFError):
            size = int.from_bytes(_receive(connection, 4))
            report = Report(*marshal.loads(_receive(connection, size)))
        if report:
            yield report, RunnerHandle(connection, report.pid, str(path))
        else:
            # A runner that was only slow must end its job, which now counts as lost.
            with connection, contextlib.suppress(OSError):
                connection.send(frame(QUIT))
            recovered.dead += [path] * path.exists()


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise EOFError
        data += piece
    return data


def leftovers(directories: list[OwnDirectory], recovered: Recovered) -> Iterator[Path]:
    """The files and directories of attempts that are not taken over."""
    ids = [*recovered.begun, *((result.job, result.attempt) for result, _ in recovered.results)]
    wanted = {f"{job}.{attempt}" for job, attempt in ids}
    for begun in recovered.begun.values():
        environment = begun.memo.so_far and begun.memo.so_far.environment
        wanted |= {begun.memo.workspace or "", os.path.basename(environment or "")}
    for path in (path for own in directories for path in Path(own.path).iterdir()):
        if named := re.match(r"\d+\.\d+|(io|python)-\w+", path.name):
            if named[0] not in wanted:
                yield path
        elif (of := re.match(r"tmp-(\d+)", path.name)) and not os.path.exists(f"/proc/{of[1]}"):
            yield path
