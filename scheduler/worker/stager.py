"""The program that copies a job's inputs or outputs. It runs where the job does, with its rights.
It also looks at the files that a runner cannot: those in a sandbox or a store.

It is a resident, which is asked a `Task` and answers with a `Report`.
"""

import encodings.idna  # noqa: F401 (what is loaded late may be out of the job's user's reach)
import gzip  # noqa: F401
import os
import tarfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec import Struct

from ..client.connection import Connection
from ..client.files import ServedStore
from ..client.login import Login
from ..model.details import CopyError, SourceReport
from ..model.files import MOST_NAMES, FileState, FileUse
from ..model.specs import Transfer
from ..runtime import resident
from ..storage import states
from ..storage.copier import as_text, copy, remove
from ..storage.local import leave_nothing_when_signalled
from ..storage.store import Store
from ..storage.stored_states import differing_anywhere
from ..text.places import BATCH, OWN_FILES, SHARED, is_url
from .copy_records import InputRecord, OutputRecord, created_in
from .runner.protocol import Identity

# A job's outputs are worth waiting out a long absence of the server.
PATIENCE_SECONDS = 3_600
REPORT_BYTES = 12 * 2**10
ARCHIVE = ".fairq-workdir"
KEPT_ARCHIVE_BYTES = 8 * 2**20

# The workdir's archive that was fetched last, by its batch and its place.
_last_archive: dict[tuple[str, str], bytes] = {}


class Task(Struct):
    """`identity` is taken on only once Python has loaded, and `env` after that."""

    transfers: list[Transfer]
    env: dict[str, str]
    url: str
    token: str
    identity: Identity | None = None
    remove: tuple[str, ...] = ()
    workdir: str | None = None
    is_output: bool = False
    may_overwrite: bool = False
    # The place for what the job has made in its workdir, and the ctime from which a file is that.
    keep: tuple[str, int] | None = None
    # The places that the job's command names, with their roles, and their states when it `began`.
    names: dict[str, str] = {}
    before: dict[str, FileState] = {}
    began: int = 0
    # For a resume: places to compare with these states.
    known: dict[str, FileState] = {}

    @property
    def schemes(self) -> set[str]:
        """The schemes of the URLs that it names."""
        copied = (place for each in self.transfers for place in (*each.sources, each.to))
        places = (self.workdir or "", *copied, *self.remove, *self.known)
        return {place.partition("://")[0] for place in places if is_url(place)}


class Report(Struct):
    """`states` has the task's `names`, or the places among its `known` that have changed."""

    sources: list[SourceReport]
    uses: list[FileUse]
    states: dict[str, FileState]


class Stager:
    def __init__(self) -> None:
        self._has_identity = False
        self._connections: list[Connection] = []

    def answer(self, request: bytes) -> tuple[int, bytes, bool]:
        task = msgspec.json.decode(request, type=Task)
        if task.identity and not self._has_identity:
            self._has_identity = True
            _become(task.identity, task)
        if task.schemes:  # Only the libraries for these read variables.
            os.environ.update(_without_machine_role(task.env))
        for connection in self._connections:
            connection.use_token(task.token)
        return 0, msgspec.json.encode(_carry_out(task, self._connections)), True


def _carry_out(task: Task, idle: list[Connection]) -> Report:
    connect = partial(Connection, Login(task.url, task.token), PATIENCE_SECONDS)
    served = {
        BATCH: ServedStore(connect, "/attempt/files", BATCH, idle),
        SHARED: ServedStore(connect, "/attempt/shared", SHARED, idle),
    }
    if task.known:
        report = Report([], [], differing_anywhere(task.known))
    elif task.is_output:
        report = _copy_outputs(task, served, OutputRecord(None if task.may_overwrite else connect))
    else:
        report = _copy_inputs(task, served)
    report.sources, report.uses = _within_limit(report.sources), report.uses[: MOST_NAMES + 1]
    return report


def _copy_inputs(task: Task, served: Mapping[str, Store]) -> Report:
    archive = [Transfer(task.workdir, ARCHIVE, "target")] if task.workdir else []
    record = InputRecord(archive + task.transfers)
    sources = [_unpack(_fetch(task, each, served, record)) for each in archive]
    sources += copy(task.transfers, served, record)
    before = {place: FileState(*state) for place, state in states.look(task.names).items()}
    return Report(sources, record.uses(served), before)


def _fetch(
    task: Task, archive: Transfer, served: Mapping[str, Store], record: InputRecord
) -> SourceReport:
    """A client names the archive of a folder by its content, so a kept copy stays good."""
    [source], path = archive.sources, Path(ARCHIVE)
    if content := _last_archive.get(key := (task.env["FAIRQ_BATCH_ID"], source)):
        with suppress(OSError):  # The copier will say why it cannot be written.
            return SourceReport(source, files=1, bytes=path.write_bytes(content))
    [report] = copy([archive], served, record)
    if source.startswith(OWN_FILES) and not report.n_errors and report.bytes <= KEPT_ARCHIVE_BYTES:
        _last_archive.clear()
        _last_archive[key] = path.read_bytes()
    return report


def _copy_outputs(task: Task, served: Mapping[str, Store], record: OutputRecord) -> Report:
    uses = msgspec.convert(states.uses_of(task.names, task.before, task.began), list[FileUse])
    transfers = task.transfers
    if task.keep:
        place, since = task.keep
        transfers += [Transfer(f"./{p}", f"{place}/{p}", "target") for p in created_in(".", since)]
    sources = copy(transfers, served, record)
    sources += [remove(place, served) for place in task.remove]
    return Report(sources, uses + record.uses, {})


def _without_machine_role(env: dict[str, str]) -> dict[str, str]:
    """A cloud machine's own role is the worker's key, and not the job's."""
    switches = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    if not any(name.startswith("AZURE_") for name in env.keys() - {"AZURE_STORAGE_ACCOUNT_NAME"}):
        switches["AZURE_STORAGE_ANON"] = "true"
    return switches | env


def _unpack(report: SourceReport) -> SourceReport:
    """Unpack the workdir into the job's directory. Inputs come later, and may replace its files."""
    try:
        if not report.n_errors:
            with tarfile.open(ARCHIVE) as archive:
                archive.extraction_filter = _as_ours
                archive.extractall(members=(_as_ours(member, ".") for member in archive))
            os.unlink(ARCHIVE)
    except (tarfile.TarError, zlib.error, EOFError, KeyError, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole tar archive"
        report.n_errors = 1
        report.errors = [CopyError("failed", report.source, f"cannot unpack: {cause}")]
    return report


def _as_ours(member: tarfile.TarInfo, _: str) -> tarfile.TarInfo:
    """No more is checked, as this has only the job's own rights."""
    member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
    return member


def _become(identity: Identity, task: Task) -> None:
    """It first imports all that the task needs: the job's account may be unable to read it."""
    for scheme in task.schemes:
        if scheme in ("http", "https", "ftp"):
            import_module("..storage.downloads", __package__)
            continue
        import fsspec

        import_module("..storage.objects", __package__)
        if scheme == "s3":
            fsspec.get_filesystem_class("s3")
    uid, gid, groups = identity
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)


def _within_limit(reports: list[SourceReport]) -> list[SourceReport]:
    """Reports with errors come first. Those that do not fit are summed in a last entry."""
    kept: list[SourceReport] = []
    rest: list[SourceReport] = []
    room = REPORT_BYTES
    for report in sorted(reports, key=lambda report: not report.n_errors):
        report.source, report.errors = as_text(report.source)[:300], report.errors[:3]
        for error in report.errors:
            error.path, error.detail = error.path[:300], error.detail[:300]
        room -= len(msgspec.json.encode(report))
        (kept if room >= 0 or not kept else rest).append(report)
    if rest:
        summed = SourceReport(
            f"{len(rest)} more",
            files=sum(report.files for report in rest),
            bytes=sum(report.bytes for report in rest),
            n_errors=sum(report.n_errors for report in rest),
        )
        kept.append(summed)
    return kept


if __name__ == "__main__":
    leave_nothing_when_signalled()
    resident.serve(Stager().answer)
