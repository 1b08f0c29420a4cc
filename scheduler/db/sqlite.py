"""SQLite, by sqlite3 and not aiosqlite, with one connection that writes and a few that read.

A transaction's statements run on the event loop, and only its commit, which waits for the disk,
in a thread. sqlite3 gives up the GIL around every row, and a thread would wait to get it back
from the busy loop each time. Reads outside a transaction may be long, so they run in threads.
"""

import asyncio
import fcntl
import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from ..runtime.fairness import FairSemaphore
from ..runtime.files import room_at, shared_file_system
from .database import (
    ROWS_PER_DUMP,
    Database,
    Params,
    Row,
    Slice,
    StoreError,
    Transaction,
    by_column,
    named,
)
from .queries import Slots, deadline_of, query_text, slots_of

READERS, READERS_PER_USER = 6, 2
# A read checks its deadline after this many of SQLite's steps. Each check needs the GIL.
STEPS_PER_CHECK = 1_000_000
# One statement for many rows is faster than executemany, and one size of it stays prepared.
ROWS_PER_STATEMENT = 50

# These change no value. Without them, sqlite3 makes a slow search for an adapter at each one.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bytes, bytes)
log = logging.getLogger(__name__)

# More than the write-ahead log holds between two checkpoints.
MOST_RESERVE_BYTES = 24 * 2**20


class Reserve:
    """A file that takes up room, and is removed when nothing else is left."""

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}.reserve")

    def tend(self) -> int:
        """Gives how many bytes are lacking for new work to be taken on."""
        free, kept = room_at(self._path.parent)
        size, is_held = min(MOST_RESERVE_BYTES, kept // 2), self._path.exists()
        if is_held and free < kept // 8:
            log.warning("the disk of %s is full: delete batches or files", self._path.parent)
            self._path.unlink()
            return self.tend()
        if not is_held and free > kept + size:
            with open(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, max(1, size))
            return 0
        return max(0, kept // 2 + (0 if is_held else size) - free)


@lru_cache(maxsize=1024)
def _sql(query: str, slots: Slots = ()) -> str:
    # A failure rolls the whole transaction back, so no statement needs a journal of its own.
    sql = re.sub(r"(?m)^(UPDATE|INSERT(?= INTO))", r"\1 OR FAIL", query_text(query, slots), count=1)
    return re.sub(r"IN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


@lru_cache(maxsize=256)
def _insert(query: str, rows: int, is_shared: tuple[bool, ...]) -> str:
    """Its parameters go column by column, and a shared column has only one."""
    firsts = [*accumulate((1 if shared else rows for shared in is_shared), initial=1)]
    values = (
        ",".join(f"?{firsts[at] + row * (not shared)}" for at, shared in enumerate(is_shared))
        for row in range(rows)
    )
    return _sql(query).replace(":rows", ",".join(f"({each})" for each in values))


def _bind(params: Params) -> Params:
    return {
        name: msgspec.json.encode(value).decode() if isinstance(value, list) else value
        for name, value in params.items()
    }


class SQLite(Database):
    spellings = {
        "key": "INTEGER",
        "bytes": "BLOB",
        "options": "",
        "clustered_options": "WITHOUT ROWID",
    }
    list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._opened = ExitStack()
        self._write_lock = FairSemaphore(each=1, total=1)
        self._reading = FairSemaphore(READERS_PER_USER, READERS)
        self._reserve = Reserve(path)
        self._committer = ThreadPoolExecutor(1, "sqlite-commit")
        self._readers = ThreadPoolExecutor(READERS, "sqlite-read")
        self._local = threading.local()

    @staticmethod
    def is_failure(error: Exception) -> bool:
        return isinstance(error, sqlite3.Error | OSError)

    async def take_lead(self) -> bool:
        """Only one server can use the file, so a second is refused."""
        if not hasattr(self, "_writer"):
            self._open()
        return True

    def give_up_lead(self) -> None:
        """The lock on the file is kept until the database is closed."""

    async def is_short_of_space(self) -> bool:
        with self.running("keeping room"):
            lacking = await asyncio.to_thread(self._reserve.tend)
        return bool(lacking) and lacking > (await self.read("unused_bytes"))[0][0]

    async def erase_old_pages(self) -> None:
        # It rebuilds the database in a temporary file, which must not be in memory.
        script = "PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY;"
        async with self.acquiring(self._write_lock):
            with self.running("rewriting it, which needs room for two more copies"):
                self._writer.executescript(f"{script} PRAGMA wal_checkpoint(TRUNCATE)")

    async def place(self) -> str:
        machine = Path("/etc/machine-id")  # A container has none, and its name may change.
        which = machine.read_text().strip() if machine.exists() else ""
        return f"{which} {self._path.resolve()} {self._path.stat().st_ino}"

    async def dump(self) -> AsyncGenerator[Slice, None]:
        with self.running("dump"):
            (connection := self._connect()).execute("BEGIN")
            for (table,) in connection.execute(self.list_tables).fetchall():
                cursor = connection.execute(f"SELECT * FROM {table}")
                yield table, (columns := [column[0] for column in cursor.description]), []
                while rows := cursor.fetchmany(ROWS_PER_DUMP):
                    yield table, columns, rows
            connection.rollback()

    def _open(self) -> None:
        with self.running("opening it"):
            if kind := shared_file_system(self._path.resolve()):
                raise StoreError(
                    f"{self._path} is on {kind}, where SQLite's locks do not hold, and it could be "
                    "corrupted. Give --dir a folder on this machine's own disk, or move only the "
                    "database there, and name it with --db sqlite:///PATH; or use MySQL"
                )
            # The lock has its own file: closing any descriptor of the database drops SQLite's.
            lock = os.open(f"{self._path.resolve()}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            self._opened.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError(f"another fairq server is using {self._path}") from None
            self._reserve.tend()
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            for file in (Path(f"{self._path}{end}") for end in ("", "-wal", "-shm")):
                if file.exists() and file.stat().st_uid == os.geteuid():
                    file.chmod(0o600)
            pages = max(16, min(4_000, room_at(self._path.parent)[1] // 4 // 4096))
            self._writer = self._connect()
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -64000;"
                f"PRAGMA wal_autocheckpoint = {pages}; PRAGMA temp_store = MEMORY"
            )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        return self._opened.enter_context(closing(connection))

    async def close(self) -> None:
        self._committer.shutdown()
        self._readers.shutdown(cancel_futures=True)
        self._opened.close()

    @asynccontextmanager
    async def transaction(self, durable: bool = True) -> AsyncIterator[Transaction]:
        async with self.acquiring(self._write_lock):
            try:
                with self.running("begin"):
                    self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    self._writer.execute("BEGIN IMMEDIATE")
                changes_before = self._writer.total_changes
                yield _SQLiteTransaction(self, self._writer)
                with self.running("commit"):
                    if self._writer.total_changes == changes_before:
                        self._writer.commit()
                    else:
                        await self._commit()
            finally:
                with self.running("rollback"):
                    self._writer.rollback()

    async def _commit(self) -> None:
        commit = self._committer.submit(self._writer.commit)
        try:
            await asyncio.wrap_future(commit)
        except asyncio.CancelledError:
            if not commit.cancel():
                commit.result()  # The connection is the thread's until it is done.
            raise

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        sql = _sql(query, slots=slots_of(params))

        def in_thread() -> list[Row]:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect()
            connection = self._local.connection
            connection.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_PER_CHECK)
            cursor = connection.execute(sql, _bind(params))
            return named(cursor, cursor.fetchall())

        async with self.acquiring(self._reading):
            deadline = time.monotonic() + deadline_of(query)
            try:
                with self.running(query):
                    return await asyncio.get_running_loop().run_in_executor(
                        self._readers, in_thread
                    )
            finally:
                deadline = 0  # This stops a read whose caller has gone.


class _SQLiteTransaction(Transaction):
    def __init__(self, database: SQLite, connection: sqlite3.Connection) -> None:
        self._running = database.running
        self._execute = connection.execute
        self._execute_many = connection.executemany

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        with self._running(query):
            cursor = self._execute(_sql(query, slots=slots_of(params)), _bind(params))
            return named(cursor, cursor.fetchall())

    async def read_each(self, query: str, params: Sequence[Params]) -> Sequence[Row]:
        sql, rows = _sql(query), []
        with self._running(query):
            for each in params:
                rows += self._execute(sql, each).fetchall()
        return rows

    async def write(self, query: str, /, **params: Any) -> int:
        with self._running(query):
            return self._execute(_sql(query), _bind(params)).rowcount

    async def write_each(self, query: str, params: Sequence[Params]) -> None:
        with self._running(query):
            self._execute_many(_sql(query), map(_bind, params))

    async def write_rows(self, query: str, rows: Sequence[Row]) -> None:
        if not rows:
            return
        whole = len(rows) - len(rows) % ROWS_PER_STATEMENT
        with self._running(query):
            if whole:
                columns, is_shared = by_column(rows)
                sql = _insert(query, ROWS_PER_STATEMENT, is_shared)
                sizes = [1 if shared else ROWS_PER_STATEMENT for shared in is_shared]
                for start in range(0, whole, ROWS_PER_STATEMENT):
                    values: list[Any] = []
                    for column, size in zip(columns, sizes, strict=True):
                        values += column[start : start + size]
                    self._execute(sql, values)
            self._execute_many(_insert(query, 1, (False,) * len(rows[0])), rows[whole:])

    async def load(self, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        places = ",".join("?" * len(columns))
        with self._running("load"):
            self._execute_many(f"INSERT INTO {table} ({','.join(columns)}) VALUES ({places})", rows)

    async def run_ddl(self, sql: str) -> Sequence[Row]:
        with self._running("migration"):
            try:
                return self._execute(
                    re.sub(r"^\s*CREATE (UNIQUE )?INDEX", r"\g<0> IF NOT EXISTS", sql)
                ).fetchall()
            except sqlite3.OperationalError as error:
                if not str(error).startswith("duplicate column name"):
                    raise
                return ()
