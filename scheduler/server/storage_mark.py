"""Ties a storage to its database. With another database, new batches would find old ones' files."""

import io
from asyncio import to_thread
from pathlib import Path

from ..db.database import Reader
from ..db.records import read_settings
from ..model import FairqError, describe_error
from ..storage.local import LocalStore
from ..storage.locating import locate_outside
from ..storage.store import Attributes, Content, join

MARK = "cluster-id"


class Storage:
    """`given` is --storage, without which each server has its own `directory`."""

    def __init__(self, directory: Path, given: str | None) -> None:
        self.given, self.place = given, given or str(directory)
        self.store, self.root = locate_outside(self.place, LocalStore(durable=True))

    def names(self, path: str) -> list[str]:
        place = join(self.root, path)
        is_there = self.store.kinds(place).directory
        return [entry.name for entry in self.store.entries(place)] if is_there else []

    def numbers(self, path: str) -> list[int]:
        return self.store.numbered(join(self.root, path))

    def last_batch(self) -> int:
        return max([0, *self.numbers("logs"), *self.numbers("files/batches")])

    def is_empty(self) -> bool:
        return not (self.last_batch() or self.names("files/users") or self.names("files/projects"))

    def read_mark(self) -> str | None:
        path = join(self.root, MARK)
        if not self.store.kinds(path).file:
            return None
        with self.store.read(path) as content:
            return content.stream.read(100).decode(errors="replace").strip()

    def write_mark(self, cluster: str) -> None:
        line = f"{cluster}\n".encode()
        self.store.make_directory(self.root)
        self.store.write(
            join(self.root, MARK), Content(io.BytesIO(line), len(line), Attributes(0o600))
        )

    def refuse(self, cause: str) -> FairqError:
        return FairqError(
            f"the storage {self.place} {cause}. Give the --db, --dir and --storage that belong "
            f"together, or restore a backup; to start anew, move its logs, files and {MARK} away"
        )

    def check_is_free_for(self, cluster: str, mark: str | None) -> None:
        if mark not in (None, cluster) and (self.given or not self.is_empty()):
            raise self.refuse("belongs to another database")


async def check_storage(storage: Storage, database: Reader, leads: bool) -> None:
    """A leader also marks the storage, which has no mark if it is new or only 0.1.0 has used it."""
    try:
        await _check(storage, database, leads)
    except OSError as error:
        raise FairqError(f"cannot use the storage: {describe_error(error)}") from None


async def _check(storage: Storage, database: Reader, leads: bool) -> None:
    known = await read_settings(database, "cluster", str)
    if "id" not in known:
        return
    mark = await to_thread(storage.read_mark)
    await to_thread(storage.check_is_free_for, known["id"], mark)
    if not leads:
        return
    [(last_batch, _)] = await database.read("sequences")
    if mark is None and last_batch and "marked" in known and (storage.given or known["marked"]):
        raise FairqError(
            f"the storage {storage.place} is not this database's, which is "
            f"{known['marked'] or 'in its --dir'}. Is it mounted? If you have moved it, bring its "
            f"{MARK} too; to go on without the old logs and files, write {known['id']} into that"
        )
    # Listing an object store at every failover would take too long.
    if mark is None or isinstance(storage.store, LocalStore):
        is_older = await to_thread(storage.last_batch) > last_batch
        is_new = mark is None and "storage" not in known  # No server has led on it yet.
        if is_older or (is_new and not await to_thread(storage.is_empty)):
            raise storage.refuse("has files that this database knows nothing of")
    if mark != known["id"]:
        await to_thread(storage.write_mark, known["id"])
