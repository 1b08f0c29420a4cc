"""Moves a cluster's data. A backup is laid out as a server's directory is, whatever it is of."""

import os
import shutil
import tempfile
from asyncio import to_thread
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from ..db.database import Database, StoreError
from ..db.opening import SQLITE_FILE, connect, default_url, newest_version, open_database
from ..db.records import read_mark, read_settings
from ..model import FairqError
from ..model.keys import attempt_of_log
from ..model.specs import Transfer
from ..storage.copier import copy
from ..storage.local import LocalStore
from ..storage.logs import attempt_named
from ..storage.store import join
from .storage_mark import Storage
from .upgrades import check_running_jobs, store_protocol, table_names


class ServerData(NamedTuple):
    directory: Path
    db: str
    storage: str | None

    @classmethod
    def of(cls, directory: Path, db: str | None, storage: str | None) -> "ServerData":
        return cls(directory, db or default_url(directory), storage)

    def existing_db(self) -> str:
        path = self.db.removeprefix("sqlite://")
        if path != self.db and not os.path.exists(path):
            raise FairqError(f"there is no database at {self.db}: give the server's --dir or --db")
        return self.db


class Moved(NamedTuple):
    """`rows` is by table."""

    rows: dict[str, int]
    files: int = 0
    storage: str | None = None


async def identify(site: ServerData) -> tuple[str, str | None]:
    """Its database's mark, and the URL of the server that last used it."""
    async with connect(site.existing_db()) as database:
        [(_, url)] = await database.read("leader_address")
        return await read_mark(database), url


async def backup(site: ServerData, to: Path) -> Moved:
    """The database is copied first, so that every log that it names is in the backup. It is renamed
    into place last, so that an unfinished backup cannot be restored."""
    async with connect(site.existing_db()) as source:
        recorded = (await read_settings(source, "cluster", str)).get("storage")
        storage = Storage(site.directory, site.storage or recorded)
        if isinstance(storage.store, LocalStore) and not os.path.isdir(root := storage.root):
            raise FairqError(f"there is no storage at {root}: give the server's --dir or --storage")
        to.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(to.iterdir()):
            raise FairqError(f"{to} is not empty")
        to.chmod(0o700)
        with tempfile.TemporaryDirectory(dir=to) as unfinished:
            async with open_database(default_url(Path(unfinished))) as target:
                rows = await copy_database(source, target)
            files = await _copy_storage(storage.place, str(to))
            os.sync()
            os.rename(f"{unfinished}/{SQLITE_FILE}", to / SQLITE_FILE)
    return Moved(rows, files, storage.place)


async def restore(site: ServerData, backup: Path) -> Moved:
    if not (backup / SQLITE_FILE).exists():
        raise FairqError(f"{backup} has no {SQLITE_FILE}, so it is no finished backup")
    site.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.directory) as scratch:
        # An older backup is migrated, and that must not change it.
        copied = f"sqlite://{shutil.copy(backup / SQLITE_FILE, scratch)}"
        async with (
            open_database(site.db, check_unused) as target,
            open_database(copied) as source,
        ):
            # The jobs that ran at the backup are to run again, so they must not block the start.
            await store_protocol(source)
            await source.write("inherit_instances")  # The cluster that made it may still run.
            storage = Storage(site.directory, site.storage)
            known = await read_settings(source, "cluster", str)
            if "id" in known:
                storage.check_is_free_for(known["id"], storage.read_mark())
                storage.write_mark(known["id"])
            files = await _copy_storage(str(backup), storage.place)
            await _reconcile_storage(source, storage)
            return Moved(await copy_database(source, target), files, storage.place)


async def copy_db(site: ServerData, to: str) -> Moved:
    async with (
        open_database(site.existing_db(), check_running_jobs) as source,
        open_database(to, check_unused) as target,
    ):
        return Moved(await copy_database(source, target))


async def _copy_storage(source: str, to: str) -> int:
    parts = [Transfer(f"{source}/{part}", f"{to}/{part}", "target") for part in ("logs", "files")]
    reports = await to_thread(copy, parts, {})
    # A file that is not found is no failure: there may be none yet, or a server has deleted it.
    for error in (error for report in reports for error in report.errors):
        if error.code != "not_found":
            raise FairqError(f"cannot copy the storage: {error}")
    return sum(report.files for report in reports)


async def _reconcile_storage(database: Database, storage: Storage) -> None:
    """A storage is newer than a backup's database. No new batch may take the id, and so the files,
    of one that is forgotten; and no attempt may find a log already there."""
    store, root, names, numbers = storage.store, storage.root, storage.names, storage.numbers
    [(last_known, _)], logged = await database.read("sequences"), numbers("logs")
    await database.write("set_last_batch", last_batch=max(last_known, storage.last_batch()))
    for batch in (batch for batch in logged if batch <= last_known):
        for directory in (f"logs/{batch}/{part}" for part in numbers(f"logs/{batch}")):
            found = {name: attempt_named(batch, name) for name in names(directory)}
            logs = {attempt: name for name, attempt in found.items() if attempt}
            rows = await database.read("jobs_by_key", ids=[job for job, _ in logs])
            known = {row.id: row.attempts for row in rows}
            for (job, attempt), name in logs.items():
                if attempt_of_log(attempt) > known.get(job, 0):
                    store.remove_some(join(root, f"{directory}/{name}"))


async def check_unused(database: Database) -> None:
    has_tables = {"schema_versions", "jobs"} <= await table_names(database)
    if has_tables and await database.read_one("sequences") != (0, 0):
        raise StoreError(f"database {database.name} has been used: copy into an empty one")


async def copy_database(source: Database, target: Database) -> dict[str, int]:
    """As the source stood at one moment, and all or nothing. Gives the rows of each table."""
    [(version,)] = await source.read("schema_version")
    if version != newest_version():
        cause = f"has schema version {version}, and this fairq has {newest_version()}"
        raise StoreError(f"database {source.name} {cause}: use the fairq that its server runs")
    await check_unused(target)
    counts: dict[str, int] = {}
    async with target.transaction() as transaction, aclosing(source.dump()) as slices:
        await transaction.write("lock_sequences", requests=0)
        async for table, columns, rows in slices:
            if table not in counts:
                await transaction.run_ddl(f"DELETE FROM {table}")
            await transaction.load(table, columns, rows)
            counts[table] = counts.get(table, 0) + len(rows)
    return counts
