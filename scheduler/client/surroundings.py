"""What a job takes along from where it is submitted: its folder, the umask and variables."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ..model import FairqError, variables
from ..model.specs import HOST
from ..text.places import BATCH, SHARED, is_relative, is_url
from ..text.reading import read_text
from .connection import Connection, Json
from .own_process import current_directory, exportable, own_umask, real_path, value_of

_OF_THIS_MACHINE = ("PATH", "LD_LIBRARY_PATH")
_MAPPINGS = (dict, Mapping)  # The first is much quicker to test.
# For each field of transfers, the end that is outside the job's scratch directory.
_EXTERNAL_ENDS = (("inputs", "from"), ("outputs", "to"))


class Surroundings:
    """Adds this process's folder, umask and variables to jobs. A field of the wrong type is left
    as it is, for the server to refuse."""

    def __init__(
        self, server: Connection, export: str | Sequence[str] | None, own_files: Iterable[Path] = ()
    ) -> None:
        """`own_files` are those that the jobs were made from, such as a sheet. To a resume, an edit
        to one does not count as a change in the `workdir` that holds it."""
        # Packed workdirs by their paths in the batch's storage. Upload them before the jobs.
        self.files: dict[str, IO[bytes]] = {}
        self._own_files = set(map(real_path, own_files))
        self._workdirs: dict[str, str] = {}
        self._read: dict[str, list[str]] = {}
        self._shared = _shared_pools(server)
        listed = [export] if isinstance(export, str) else export or ()
        names = {name.strip() for item in listed for name in item.split(",")} - {"NONE", ""}
        self._named = {name: value_of(name, server.token) for name in sorted(names - {"ALL"})}
        whole = exportable(os.environ, server.token) if "ALL" in names else []
        self._all = {name: value_of(name, server.token) for name in whole}
        self._umask = own_umask() if self._shared else None

    def add_to(self, jobs: Iterable[Mapping[str, Any]], in_scratch: bool = False) -> Iterator[Any]:
        """With `in_scratch`, a job that copies files starts in $FAIRQ_IO and not in the current
        directory, unless it names a local file by a relative path."""
        has_any = self._shared or self._named or self._all
        for job in jobs:
            if isinstance(job, _MAPPINGS) and (
                has_any or "workdir" in job or "requirements" in job
            ):
                yield self._add_to_job(dict(job), in_scratch)
            else:
                yield job

    def for_later(self, jobs: Iterable[Mapping[str, Any]], in_scratch: bool = False) -> list[Any]:
        """The jobs for a schedule, which has no storage for a packed `workdir`."""
        whole = list(self.add_to(jobs, in_scratch))
        for archive in self.files.values():
            archive.close()
        if self.files:
            raise FairqError("workdir: a schedule cannot keep a folder: name an archive in shared:")
        return whole

    def pack_again(self) -> None:
        """Later jobs get their `workdir` as it is then."""
        self._workdirs.clear()

    def _packed(self, workdir: str) -> str:
        """Pack a local folder, and return the archive's place. Other places must be archives."""
        if workdir.startswith((BATCH, SHARED)) or is_url(workdir):
            return workdir
        if not (folder := real_path(workdir)).is_dir():
            if re.search(r"\.(tar|tgz|tar\.gz)$", workdir):
                return str(folder)
            raise FairqError(f"workdir: there is no folder {workdir}")
        from tempfile import TemporaryFile  # Importing these only now keeps other jobs quick.

        from .workdir import pack

        archive = TemporaryFile()  # noqa: SIM115 (whoever sends it closes it)
        path = f".fairq/workdir-{pack(folder, archive, self._own_files)}.tar.gz"
        self.files[path] = archive
        return BATCH + path

    def _requirements(self, item: object) -> list[Any]:
        """The lines of a local .txt file; any other item stands for itself."""
        name = _path_as_text(item)
        if not (isinstance(name, str) and re.fullmatch(r"[^-].*\.txt", name)):
            return [name]
        if name not in self._read:
            text = read_text(Path(name))
            lines = (line.strip() for line in re.sub(r"\\\r?\n", " ", text).splitlines())
            self._read[name] = [line for line in lines if line and not line.startswith("#")]
        return self._read[name]

    def _add_to_job(self, job: Json, in_scratch: bool) -> Json:
        workdir = job.get("workdir")
        if workdir and isinstance(workdir, str | os.PathLike):
            name = os.fspath(workdir)
            if name not in self._workdirs:
                self._workdirs[name] = self._packed(name)
            job["workdir"] = self._workdirs[name]
        if isinstance(listed := job.get("requirements"), str | os.PathLike | list | tuple):
            items = listed if isinstance(listed, list | tuple) else [listed]
            job["requirements"] = [line for item in items for line in self._requirements(item)]
        exported = dict(self._all)
        if job.get("image") not in (None, HOST):
            exported = {name: v for name, v in exported.items() if name not in _OF_THIS_MACHINE}
        if job.get("pool", "default") in self._shared:
            if job.get("umask") is None:
                job["umask"] = self._umask
            if not (job.get("image") or job.get("volumes")):  # A sandbox would not see our files.
                exported["PATH"] = os.environ.get("PATH", os.defpath)
                self._start_from_here(job, in_scratch)
        if isinstance(own := job.get("exported") or {}, dict):
            job["exported"] = exported | self._named | own or None
        return job

    def _start_from_here(self, job: Json, in_scratch: bool) -> None:
        places = list(_external_places(job))
        in_scratch &= bool(places) and not any(map(is_relative, places))
        for field, end in _EXTERNAL_ENDS:
            if isinstance(transfers := job.get(field), list | tuple):
                job[field] = [self._with_absolute_end(transfer, end) for transfer in transfers]
        cwd = _path_as_text(job.get("cwd") or "")
        in_scratch |= bool(job.get("workdir"))
        if isinstance(cwd, str) and not (in_scratch or re.match(r"\$\{?FAIRQ_IO\b", cwd)):
            job["cwd"] = self._absolute(cwd)

    def _with_absolute_end(self, transfer: object, end: str) -> object:
        if not (isinstance(transfer, Mapping) and end in transfer):
            return transfer
        if isinstance(place := transfer[end], list | tuple):
            return {**transfer, end: [self._absolute(each) for each in place]}
        return {**transfer, end: self._absolute(place)}

    def _absolute(self, place: object) -> object:
        if not isinstance(place := _path_as_text(place), str):
            return place
        if (rest := variables.after_home(place)) is not None:
            place = f"~{rest}"
        user, slash, rest = place.partition("/")
        if (home := os.path.expanduser(user)) != user:
            return variables.escaped(variables.as_data(home) + slash + rest)
        if slash and re.fullmatch(r"~[\w.-]+", user):
            raise FairqError(
                f"{place[:80]}: there is no account {user[1:]}; for a folder, write ./{user}"
            )
        if not is_relative(place):
            return place
        return variables.escaped(os.path.join(self._here, place) if place else self._here)

    @cached_property
    def _here(self) -> str:
        return variables.as_data(current_directory())


def _shared_pools(server: Connection) -> list[str]:
    """The pools whose workers see this machine's files. None sees those of a Windows client."""
    pools = server.get("/pools")["pools"] if os.name == "posix" else []
    return [pool["name"] for pool in pools if pool["shared_filesystem"]]


def has_shared_filesystem(server: Connection, pool: object) -> bool:
    return pool in _shared_pools(server)


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _external_places(job: Json) -> Iterator[str]:
    for field, end in _EXTERNAL_ENDS:
        if not isinstance(transfers := job.get(field), list | tuple):
            continue
        for transfer in transfers:
            if isinstance(transfer, Mapping) and end in transfer:
                place = transfer[end]
                yield from map(str, place if isinstance(place, list | tuple) else [place])
