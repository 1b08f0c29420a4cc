"""MySQL and MariaDB, through aiomysql.

The lead is a named lock, on a connection that the database closes after a lease of silence. So a
crash frees it at once, and a pause or a partition by the database's own clock.
"""

import asyncio
import json
import logging
import math
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes, urlsplit

import aiomysql
import pymysql
from pymysql.constants import CLIENT, ER
from pymysql.converters import escape_str

from ..model import cause_of
from ..runtime.fairness import FairSemaphore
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

CONNECTIONS, CONNECTIONS_PER_USER = 12, 2
CONNECT_SECONDS = 10
STATEMENT_CHARACTERS = 2**20
# The database closes a connection after `wait_timeout` seconds of silence, and so frees its locks.
# The sql_mode is explicit since escaping relies on backslashes.
SESSION = (
    "SET SESSION sql_notes = 0, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
    "wait_timeout = {}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
)
log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 6
_LOCK = "CONCAT('fairq.', LEFT(DATABASE(), 58))"
_TAKE = f"SELECT IF(IS_USED_LOCK({_LOCK}) = CONNECTION_ID(), 1, GET_LOCK({_LOCK}, 1))"
_LAST_GALERA_CLAIM = "SELECT body, UNIX_TIMESTAMP() FROM settings WHERE kind = 'galera'"
_CLAIM_GALERA = (
    "REPLACE INTO settings (kind, name, body) "
    "VALUES ('galera', 'node', JSON_ARRAY(%s, UNIX_TIMESTAMP()))"
)


def _tuple(values: Sequence[Any]) -> str:
    return f"({','.join(_literals(values)) or 'NULL'})"


def _literals(values: Sequence[Any]) -> Iterator[str]:
    if len(kinds := set(map(type, values))) == 1:
        return map(_LITERALS[kinds.pop()], values)
    return (_LITERALS[type(value)](value) for value in values)


# With aiomysql's own parameters and executemany, submitting is a third slower, running a sixth.
_LITERALS: dict[type, Callable[[Any], str]] = {
    **dict.fromkeys((int, bool, float), repr),
    type(None): lambda _: "NULL",
    str: escape_str,
    bytes: lambda data: f"X'{data.hex()}'",
    list: _tuple,
}


def _translate(sql: str) -> str:
    sql = sql.replace("INSERT OR IGNORE", "INSERT IGNORE").replace("CROSS JOIN", "STRAIGHT_JOIN")
    sql = re.sub(r"INDEXED BY (\w+)", r"FORCE INDEX (\1)", sql)
    sql = sql.replace("/* by key */", "FORCE INDEX (PRIMARY)")
    sql = re.sub(r"ON CONFLICT \([^)]*\) DO UPDATE SET", "ON DUPLICATE KEY UPDATE", sql)
    return re.sub(r"excluded\.(\w+)", r"VALUES(\1)", sql)


@lru_cache(maxsize=1024)
def _template(query: str, slots: Slots = ()) -> str:
    return re.sub(r":(\w+)", r"{\1}", _translate(query_text(query, slots)))


def _sql(query: str, params: Params) -> str:
    literals = {name: _LITERALS[type(value)](value) for name, value in params.items()}
    return _template(query, slots_of(params)).format_map(literals)


def _tls(query: str) -> ssl.SSLContext | None:
    options = dict(parse_qsl(query, keep_blank_values=True))
    mode = options.get("ssl", "true")
    if options.keys() - {"ssl", "ssl_ca", "ssl_cert", "ssl_key"} or mode not in ("true", "ca"):
        raise StoreError("--db: after ? may come only ssl=true or ca, ssl_ca, ssl_cert and ssl_key")
    if mode == "ca" and not options.get("ssl_ca"):
        raise StoreError("--db: ssl=ca needs ssl_ca, or anyone's public certificate would do")
    if not options:
        return None
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if mode == "ca":  # The certificate that MySQL makes for itself names no host.
            context.check_hostname = False
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError as error:
        raise StoreError(f"--db: cannot use the files for TLS: {error.strerror}") from None
    return context


class _Cursor(aiomysql.Cursor):  # type: ignore[misc]
    async def _show_warnings(self, _: object) -> None:
        """Fetching warnings would cost a round trip for each upsert, since MySQL deprecates the
        only spelling that MariaDB has. In strict mode, whatever would lose data is an error."""


class MySQL(Database):
    _OPTIONS = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin"
    spellings = {
        "key": "BIGINT",
        "bytes": "MEDIUMBLOB",
        "options": _OPTIONS,
        "clustered_options": _OPTIONS,
    }
    list_tables = "SHOW TABLES"

    def __init__(self, url: str, lease: float) -> None:
        try:  # Brackets before the @ would be taken for an address.
            parts = urlsplit(re.sub(r"[\[\]](?=[^/]*@)", lambda found: quote(found[0]), url))
            port = parts.port or 3306
        except ValueError:
            parts, port = urlsplit(""), 0
        # With a `/` in a password, the rest of it would be shown as the database's name.
        if not (parts.hostname and port and parts.path[1:]) or parts.fragment or "@" in parts.path:
            raise StoreError(
                "--db must look like mysql://user:password@host:port/name, "
                "with special characters in the password percent-encoded"
            )
        super().__init__(f"mysql://{parts.hostname}:{port}{parts.path}")
        self._address = {
            "host": parts.hostname,
            "port": port,
            "user": unquote(parts.username or "root"),
            # aiomysql sends it as Latin-1, so this gives the database our bytes.
            "password": unquote_to_bytes(parts.password or "").decode("latin-1"),
            "db": unquote(parts.path[1:]),
            "charset": "utf8mb4",
            "autocommit": True,
            "cursorclass": _Cursor,
            "client_flag": CLIENT.FOUND_ROWS,
            "ssl": _tls(parts.query),
        }
        self.lease, self._silence = lease, max(1, int(lease / 2))
        self._lease = Lease(lease, self._connect, self.lead_lost)
        # There are two pools, so that no number of readers can keep the driver from a connection.
        self._readers, self._writers = self._pool(), self._pool()

    @staticmethod
    def is_failure(error: Exception) -> bool:
        # uvloop has no error of its own for a write to a connection that has just been reset.
        is_reset = isinstance(error, RuntimeError) and "the handler is closed" in str(error)
        return is_reset or isinstance(error, pymysql.MySQLError | OSError)

    async def place(self) -> str:
        """The database is asked, since fairq's servers may know it under different names."""
        [row] = await self.read("mysql_place")
        return " ".join(map(str, row))

    def _pool(self) -> tuple[Any, FairSemaphore]:
        """Callers wait at the semaphore: aiomysql wakes no one when a connection has broken."""
        options = self._address | {"init_command": SESSION.format(self._silence)}
        loop = asyncio.get_running_loop()
        pool = aiomysql.Pool(0, CONNECTIONS, False, self._silence / 2, loop, **options)
        return pool, FairSemaphore(CONNECTIONS_PER_USER, CONNECTIONS)

    async def take_lead(self) -> bool:
        with self.running("connecting"):
            return await self._lease.take()

    def give_up_lead(self) -> None:
        self._lease.give_up()

    async def close(self) -> None:
        self._lease.give_up()
        for pool, _ in (self._readers, self._writers):
            pool.terminate()
            await pool.wait_closed()

    async def dump(self) -> AsyncGenerator[Slice, None]:
        async with self._cursor(*self._readers) as cursor:
            with self.running("dump"):
                await cursor.execute(f"SET SESSION net_write_timeout = {self._silence}")
                await cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                await cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
                await cursor.execute(self.list_tables)
                for (table,) in await cursor.fetchall():
                    stream = await cursor.connection.cursor(aiomysql.SSCursor)
                    await self.in_time("dump", stream.execute(f"SELECT * FROM {table}"))
                    yield table, (columns := [name for name, *_ in stream.description]), []
                    while rows := await self.in_time("rows", stream.fetchmany(ROWS_PER_DUMP)):
                        yield table, columns, rows
                await cursor.connection.rollback()

    async def _connect(self, silence: int) -> Any:
        session = SESSION.format(silence)
        return await self._checked(aiomysql.connect(**self._address, init_command=session))

    async def _checked(self, connecting: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await connecting
        except TimeoutError:
            raise StoreError(
                f"database {self.name} did not answer in {CONNECT_SECONDS} seconds"
            ) from None
        except pymysql.OperationalError as error:  # Its own words are only "Can't connect".
            if not isinstance(cause := error.__cause__, OSError):
                raise
            said = getattr(cause, "verify_message", None) or cause_of(cause)
            remedy = "; to check only its authority, add ssl=ca" if "mismatch" in said else ""
            raise StoreError(f"database {self.name}: connecting failed: {said}{remedy}") from None
        # aiomysql goes on in the clear with a server that offers no TLS.
        if self._address["ssl"] and not connection._secure:
            connection.close()
            raise StoreError(f"database {self.name} does not offer TLS")
        return connection

    @asynccontextmanager
    async def _cursor(self, pool: Any, slots: FairSemaphore) -> AsyncIterator[Any]:
        async with self.acquiring(slots):
            with self.running("connecting"):
                connection = await self._checked(pool.acquire())
            try:
                yield await connection.cursor()
            except BaseException:
                connection.close()  # This also rolls back.
                raise
            finally:
                pool.release(connection)

    @asynccontextmanager
    async def transaction(self, durable: bool = True) -> AsyncIterator[Transaction]:
        async with self._cursor(*self._writers) as cursor:
            yield (transaction := _MySQLTransaction(self, cursor))
            if transaction.begun:
                await transaction.send()
                if not self._lease.is_safe:
                    raise StoreError(f"this server's lease on {self.name} has lapsed")
                await self.in_time("commit", cursor.connection.commit())

    async def in_time(self, query: str, call: Awaitable[Any]) -> Any:
        with self.running(query):
            async with asyncio.timeout(deadline_of(query)):
                return await call

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        async with self._cursor(*self._readers) as cursor:
            return await _MySQLTransaction(self, cursor).read(query, **params)


class _MySQLTransaction(Transaction):
    """Begins at its first write: under READ COMMITTED, reads before that are no different.
    A statement that gives no answer waits for one that does, and they share a round trip."""

    def __init__(self, database: MySQL, cursor: Any) -> None:
        self._in_time, self._cursor, self.begun = database.in_time, cursor, False
        self._unsent: list[tuple[str, str]] = []
        self._unsent_characters = 0

    async def _queue(self, query: str, sql: str) -> None:
        if self._unsent_characters + len(sql) > STATEMENT_CHARACTERS:
            await self.send()
        self._unsent.append((query, sql))
        self._unsent_characters += len(sql)

    async def send(self) -> None:
        """Send the queued statements. The database stops at the first that fails. The cursor is
        left at the answer of the last."""
        unsent, self._unsent, self._unsent_characters = self._unsent, [], 0
        if unsent:
            queries, texts = zip(*unsent, strict=True)
            await self._in_time(queries[0], self._cursor.execute(";".join(texts)))
            for query in queries[1:]:
                await self._in_time(query, self._cursor.nextset())

    async def fetch(self, query: str, sql: str) -> Sequence[Row]:
        await self._queue(query, sql)
        await self.send()
        return list(await self._cursor.fetchall())

    async def _change(self, query: str, sql: str) -> None:
        if not self.begun:
            await self._queue("begin", "BEGIN")
            self.begun = True
        await self._queue(query, sql)

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        return named(self._cursor, await self.fetch(query, _sql(query, params)))

    async def read_each(self, query: str, params: Sequence[Params]) -> Sequence[Row]:
        sql = " UNION ALL ".join(f"({_sql(query, each)})" for each in params)
        return await self.fetch(query, sql) if params else ()

    async def write(self, query: str, /, **params: Any) -> int:
        await self._change(query, _sql(query, params))
        await self.send()
        return int(self._cursor.rowcount)

    async def write_each(self, query: str, params: Sequence[Params]) -> None:
        for each in params:
            await self._change(query, _sql(query, each))

    async def write_rows(self, query: str, rows: Sequence[Row]) -> None:
        await self._insert(query, _template(query), rows)

    async def load(self, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        await self._insert(
            "load", f"INSERT INTO {table} ({','.join(columns)}) VALUES {{rows}}", rows
        )

    async def _insert(self, query: str, template: str, rows: Sequence[Row]) -> None:
        values, size = [], 0
        literals = [
            [*_literals(column[:1])] * len(rows) if is_shared else _literals(column)
            for column, is_shared in zip(*by_column(rows), strict=True)
        ]
        for number, row in enumerate(zip(*literals, strict=True), start=1):
            values.append(f"({','.join(row)})")
            if (size := size + len(values[-1])) > STATEMENT_CHARACTERS or number == len(rows):
                await self._change(query, template.format(rows=",".join(values)))
                values, size = [], 0

    async def run_ddl(self, sql: str) -> Sequence[Row]:
        try:
            return await self.fetch("migration", _translate(sql))
        except StoreError as error:
            # MySQL has no IF NOT EXISTS for an index or a column.
            cause = error.__cause__
            if cause and cause.args and cause.args[0] in (ER.DUP_KEYNAME, ER.DUP_FIELDNAME):
                return ()
            raise


class Lease:
    def __init__(
        self, seconds: float, connect: Callable[[int], Awaitable[Any]], lost: asyncio.Event
    ) -> None:
        self._seconds, self._connect, self._lost = seconds, connect, lost
        self._connection: Any = None
        self._galera_node = ""
        self._renewed_at = -math.inf
        self._keeper: asyncio.Task[None] | None = None

    @property
    def is_safe(self) -> bool:
        """Whether a commit sent now ends within the lease: the connections that write are closed
        after half a lease of silence."""
        return time.monotonic() - self._renewed_at < self._seconds / 2

    async def take(self) -> bool:
        """Try to take the lock, waiting up to a second for it."""
        if not await self._ask(self._seconds + 10):
            return False
        self._renewed_at = time.monotonic()
        self._lost.clear()
        self._keeper = asyncio.create_task(self._keep())
        return True

    async def _ask(self, patience: float) -> bool:
        try:
            async with asyncio.timeout(patience):
                is_new = not self._connection
                self._connection = self._connection or await self._connect(math.ceil(self._seconds))
                async with self._connection.cursor() as cursor:
                    if is_new:
                        await cursor.execute("SHOW STATUS LIKE 'wsrep_gcomm_uuid'")
                        self._galera_node = (await cursor.fetchone() or ("", ""))[1]
                    await cursor.execute(_TAKE)
                    if (is_ours := bool((await cursor.fetchone())[0])) and self._galera_node:
                        await self._claim_galera(cursor)
                    return is_ours
        except BaseException:
            self._close()
            raise

    async def _claim_galera(self, cursor: Any) -> None:
        """Each node of Galera has its own locks. So a row says through which one a server leads."""
        try:
            await cursor.execute(_LAST_GALERA_CLAIM)
        except pymysql.ProgrammingError as error:
            if error.args[0] == ER.NO_SUCH_TABLE:  # The first leader has yet to make it.
                return
            raise
        for claim, now in await cursor.fetchall():
            node, at = json.loads(claim)
            if node != self._galera_node and now < at + self._seconds:
                raise StoreError(
                    "another fairq server leads through another node of this Galera cluster, which "
                    "does not share its locks. Give every server the same node, or a proxy that "
                    "sends all of them to one"
                )
        await cursor.execute(_CLAIM_GALERA, (self._galera_node,))

    async def _keep(self) -> None:
        """A leader that is cut off from the database must let its workers go to another."""
        try:
            while True:
                await asyncio.sleep(self._seconds / RENEWALS_PER_LEASE)
                asked_at = time.monotonic()
                if not await self._ask(self._renewed_at + self._seconds - asked_at):
                    return
                self._renewed_at = asked_at
        except Exception as error:
            if not (isinstance(error, StoreError) or MySQL.is_failure(error)):
                raise
            log.warning("cannot renew the lease: %s", str(error) or "the database is silent")
        finally:
            self._renewed_at = -math.inf
            self._lost.set()

    def give_up(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        self._renewed_at, self._keeper = -math.inf, None
        self._close()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
