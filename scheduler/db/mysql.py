"""MySQL and MariaDB, through aiomysql."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import aiomysql
import pymysql
from pymysql.constants import CLIENT, ER
from pymysql.converters import escape_string

from .database import ROWS_PER_DUMP, Database, Params, Row, Slice, StoreError, Transaction
from .mysql_lease import Lease
from .queries import query_text

CONNECTIONS = 12
STATEMENT_CHARACTERS = 2**20
# An explicit sql_mode, since the escaping below relies on backslashes.
SESSION = "SET SESSION sql_notes = 0, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
CIPHER = "SHOW SESSION STATUS LIKE 'Ssl_cipher'"
ISOLATION = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"

_LITERALS: dict[type, Callable[[Any], str]] = {
    int: str,
    bool: str,
    float: repr,
    type(None): lambda _: "NULL",
    str: lambda text: f"'{escape_string(text)}'",
    bytes: lambda data: f"X'{data.hex()}'",
    list: lambda items: _tuple(items),
}


def _tuple(values: Sequence[Any]) -> str:
    return f"({','.join([_LITERALS[type(value)](value) for value in values]) or 'NULL'})"


def _translate(sql: str) -> str:
    sql = sql.replace("INSERT OR IGNORE", "INSERT IGNORE").replace("CROSS JOIN", "STRAIGHT_JOIN")
    sql = re.sub(r"INDEXED BY (\w+)", r"FORCE INDEX (\1)", sql)
    sql = sql.replace("/* by key */", "FORCE INDEX (PRIMARY)")
    sql = re.sub(r"ON CONFLICT \([^)]*\) DO UPDATE SET", "ON DUPLICATE KEY UPDATE", sql)
    return re.sub(r"excluded\.(\w+)", r"VALUES(\1)", sql)


@lru_cache(maxsize=1024)
def _template(query: str, where: str = "") -> str:
    return re.sub(r":(\w+)", r"{\1}", _translate(query_text(query, where)))


def _sql(query: str, params: Params) -> str:
    literals = {name: _LITERALS[type(value)](value) for name, value in params.items()}
    return _template(query, params.get("where", "")).format_map(literals)


def _tls(query: str) -> ssl.SSLContext | None:
    options = dict(parse_qsl(query, keep_blank_values=True))
    if (
        options.keys() - {"ssl", "ssl_ca", "ssl_cert", "ssl_key"}
        or options.get("ssl", "true") != "true"
    ):
        raise StoreError("--db: after ? may come only ssl=true, ssl_ca, ssl_cert and ssl_key")
    if not options:
        return None
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError as error:
        raise StoreError(f"--db: cannot use the files for TLS: {error.strerror}") from None
    return context


class _Cursor(aiomysql.Cursor):  # type: ignore[misc]
    async def _show_warnings(self, _: object) -> None:
        """It would cost a round trip for each upsert: MySQL deprecates the only spelling that
        MariaDB has. In strict mode, whatever would lose data is an error."""


class MySQL(Database):
    _OPTIONS = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin"
    spellings = {
        "key": "BIGINT",
        "bytes": "MEDIUMBLOB",
        "options": _OPTIONS,
        "clustered_options": _OPTIONS,
    }
    list_tables = "SHOW TABLES"
    driver_errors = (pymysql.MySQLError, OSError)

    def __init__(self, url: str, lease: float) -> None:
        parts = urlsplit(url)
        try:
            port = parts.port or 3306
        except ValueError:
            port = 0
        if not (parts.hostname and port and parts.path[1:]) or parts.fragment:
            raise StoreError(
                "--db must look like mysql://user:password@host:port/name, "
                "with special characters in the password percent-encoded"
            )
        super().__init__(f"mysql://{parts.hostname}:{port}{parts.path}")
        self._address = {
            "host": parts.hostname,
            "port": port,
            "user": unquote(parts.username or "root"),
            "password": unquote(parts.password or ""),
            "db": unquote(parts.path[1:]),
            "charset": "utf8mb4",
            "autocommit": True,
            "cursorclass": _Cursor,
            "client_flag": CLIENT.FOUND_ROWS,
            "ssl": _tls(parts.query),
        }
        self.lease, self._silence = lease, max(1, int(lease / 2))
        self._lease = Lease(lease, self._connect, self.lead_lost)
        # Each with the time when it was last used.
        self._idle: list[tuple[Any, float]] = []
        # Apart, so that no number of readers can keep the driver from a connection.
        self._read_slots = asyncio.Semaphore(CONNECTIONS)
        self._write_slots = asyncio.Semaphore(CONNECTIONS)

    async def take_lead(self) -> bool:
        with self.running("connecting"):
            return await self._lease.take()

    def give_up_lead(self) -> None:
        self._lease.give_up()

    async def close(self) -> None:
        self._lease.give_up()
        for connection, _ in self._idle:
            connection.close()

    async def dump(self) -> AsyncGenerator[Slice, None]:
        async with self._connection(self._read_slots) as connection:
            with self.running("dump"):
                await _run(connection, f"SET SESSION net_write_timeout = {self._silence}")
                await _run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                await _run(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT")
                for (table,) in (await _run(connection, self.list_tables)).rows:
                    cursor = await connection.cursor(aiomysql.SSCursor)
                    await cursor.execute(f"SELECT * FROM {table}")
                    yield table, (columns := [column[0] for column in cursor.description]), []
                    while rows := await cursor.fetchmany(ROWS_PER_DUMP):
                        yield table, columns, rows
                await _run(connection, "ROLLBACK")

    async def _connect(self, silence: int) -> Any:
        """The database closes it after that many seconds of silence, and so frees its locks."""
        try:
            async with asyncio.timeout(10):
                connection = await aiomysql.connect(**self._address)
        except TimeoutError:
            raise StoreError(f"database {self.name} did not answer in 10 seconds") from None
        # aiomysql goes on in the clear with a server that offers no TLS.
        if self._address["ssl"] and not (await _run(connection, CIPHER)).rows[0][1]:
            connection.close()
            raise StoreError(f"database {self.name} does not offer TLS")
        await _run(connection, f"{SESSION}, wait_timeout = {silence}")
        await _run(connection, ISOLATION)
        return connection

    @asynccontextmanager
    async def _connection(self, slots: asyncio.Semaphore) -> AsyncIterator[Any]:
        async with slots:
            fresh = time.monotonic() - self._silence / 2
            while self._idle and not (self._idle[-1][1] > fresh and _is_alive(self._idle[-1][0])):
                self._idle.pop()[0].close()
            with self.running("connecting"):
                connection = (
                    self._idle.pop()[0] if self._idle else await self._connect(self._silence)
                )
            try:
                yield connection
            except BaseException:
                connection.close()  # This also rolls back.
                raise
            self._idle.append((connection, time.monotonic()))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._connection(self._write_slots) as connection:
            transaction = _Transaction(self, connection)
            yield transaction
            if transaction.begun:
                if not self._lease.is_safe:
                    raise StoreError(f"this server's lease on {self.name} has lapsed")
                with self.running("commit"):
                    await _run(connection, "COMMIT")

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        async with self._connection(self._read_slots) as connection:
            return await _Transaction(self, connection).read(query, **params)

    async def explain(self, query: str, /, **params: Any) -> list[str]:
        async with self._connection(self._read_slots) as connection:
            with self.running(query):
                result = await _run(connection, f"EXPLAIN FORMAT=TRADITIONAL {_sql(query, params)}")
        steps = [dict(zip(result.columns, row, strict=True)) for row in result.rows]
        return [f"{s['table']} type={s['type']} key={s['key']} {s['Extra']}" for s in steps]


def _is_alive(connection: Any) -> bool:
    """The test that aiomysql's own pool makes of an idle connection."""
    reader = connection._reader
    return reader is not None and not (reader.at_eof() or reader.exception() or reader.eof_received)


class _Result:
    def __init__(self, cursor: Any, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.matched: int = cursor.rowcount
        self.columns = [column[0] for column in cursor.description or ()]


async def _run(connection: Any, sql: str) -> _Result:
    async with connection.cursor() as cursor:
        await cursor.execute(sql)
        return _Result(cursor, await cursor.fetchall())


class _Transaction(Transaction):
    """Begins at its first write: under READ COMMITTED, reads before that are no different."""

    def __init__(self, database: MySQL, connection: Any) -> None:
        self.begun = False
        self._running = database.running
        self._connection = connection

    async def _query(self, query: str, sql: str, *, writes: bool = False) -> _Result:
        with self._running(query):
            if writes and not self.begun:
                await _run(self._connection, "BEGIN")
                self.begun = True
            return await _run(self._connection, sql)

    async def read(self, query: str, /, **params: Any) -> Sequence[Row]:
        return (await self._query(query, _sql(query, params))).rows

    async def read_each(self, query: str, params: Sequence[Params]) -> Sequence[Row]:
        sql = " UNION ALL ".join(f"({_sql(query, each)})" for each in params)
        return (await self._query(query, sql)).rows if params else ()

    async def write(self, query: str, /, **params: Any) -> int:
        return (await self._query(query, _sql(query, params), writes=True)).matched

    async def write_rows(self, query: str, rows: Sequence[Row]) -> None:
        await self._insert(query, _template(query), rows)

    async def load(self, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        await self._insert(
            "load", f"INSERT INTO {table} ({','.join(columns)}) VALUES {{rows}}", rows
        )

    async def _insert(self, query: str, template: str, rows: Sequence[Row]) -> None:
        values: list[str] = []
        size = 0
        for number, row in enumerate(rows, start=1):
            values.append(_tuple(row))
            size += len(values[-1])
            if size > STATEMENT_CHARACTERS or number == len(rows):
                sql = template.format(rows=",".join(values))
                await self._query(query, sql, writes=True)
                values, size = [], 0

    async def run_ddl(self, sql: str) -> Sequence[Row]:
        try:
            return (await self._query("migration", _translate(sql))).rows
        except StoreError as error:
            # MySQL has no CREATE INDEX IF NOT EXISTS.
            if error.__cause__ and error.__cause__.args[:1] == (ER.DUP_KEYNAME,):
                return ()
            raise
