"""Moves a cluster's data. A backup is laid out as a server's directory is, whatever it is of."""

import asyncio
import os
import shutil
import tempfile
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple

from ..db.copying import check_unused, copy_database
from ..db.database import Database
from ..db.opening import connect, open_database
from ..model.errors import FairqError
from ..model.files import state_directory
from ..model.specs import Transfer
from ..storage.copier import copy

DATABASE = "fairq.db"


class Site(NamedTuple):
    directory: Path
    db: str
    storage: str

    @classmethod
    def of(cls, directory: Path | None, db: str | None, storage: str | None) -> "Site":
        directory = (directory or state_directory()).expanduser().resolve()
        return cls(directory, db or f"sqlite://{directory / DATABASE}", storage or str(directory))

    def existing_db(self) -> str:
        if self.db.startswith("sqlite://") and not os.path.exists(
            self.db.removeprefix("sqlite://")
        ):
            raise FairqError(f"there is no database at {self.db}: give the server's --dir or --db")
        return self.db


def _copy(source: AbstractAsyncContextManager[Database], to: str) -> dict[str, int]:
    async def run() -> dict[str, int]:
        async with source as origin, open_database(to) as target:
            return await copy_database(origin, target)

    return asyncio.run(run())


def _copy_storage(source: str, to: str) -> None:
    transfers = [
        Transfer(f"{source}/{part}", f"{to}/{part}", "target") for part in ("logs", "files")
    ]
    for report in copy(transfers, {}):
        # There may be none yet, and a running server deletes some.
        if errors := [error for error in report.errors if error.code != "not_found"]:
            raise FairqError(f"cannot copy the storage: {errors[0]}")


def backup(site: Site, to: Path) -> dict[str, int]:
    """The database first, so that every log that it knows of is there. It gets its name last."""
    source = site.existing_db()
    to.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(to.iterdir()):
        raise FairqError(f"{to} is not empty")
    with tempfile.TemporaryDirectory(dir=to) as unfinished:
        rows = _copy(connect(source), f"sqlite://{unfinished}/{DATABASE}")
        _copy_storage(site.storage, str(to))
        os.sync()
        os.rename(f"{unfinished}/{DATABASE}", to / DATABASE)
    return rows


def restore(backup: Path, site: Site) -> dict[str, int]:
    if not (backup / DATABASE).exists():
        raise FairqError(f"{backup} has no {DATABASE}, so it is no finished backup")
    site.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    asyncio.run(_check_unused(site.db))
    _copy_storage(str(backup), site.storage)
    with tempfile.TemporaryDirectory(dir=site.directory) as scratch:
        # An older backup is migrated, and that must not change it.
        return _copy(open_database(f"sqlite://{shutil.copy(backup / DATABASE, scratch)}"), site.db)


async def _check_unused(url: str) -> None:
    async with open_database(url) as database:
        await check_unused(database)


def copy_db(site: Site, to: str) -> dict[str, int]:
    return _copy(open_database(site.existing_db()), to)
