"""From a --db URL to a database whose schema is up to date, by sql/migrations.

MySQL commits each statement of a migration by itself, so every statement must be safe to run again.
Adding an index or one column is. A step in Python changes only rows, and so is one transaction.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from string import Template

from . import migration_0008, migration_0013
from .database import Database, SchemaError, StoreError
from .mysql import MySQL
from .queries import read_sql_files, without_comments
from .sqlite import SQLite

_STEPS_IN_PYTHON = {8: migration_0008.migrate, 13: migration_0013.migrate}
_TABLE = re.compile(r"CREATE TABLE IF NOT EXISTS (\w+)")
_VERSIONS = "CREATE TABLE IF NOT EXISTS schema_versions (version INTEGER NOT NULL PRIMARY KEY)"
# A command such as a backup needs no quick takeover, so its lease is long.
LONG_LEASE_SECONDS = 3_600
SQLITE_FILE = "fairq.db"


def default_url(directory: Path) -> str:
    """The database of a server that is given no --db, and that of a backup."""
    return f"sqlite://{directory / SQLITE_FILE}"


def _scripts() -> dict[int, str]:
    return {int(name[:4]): text for name, text in read_sql_files("migrations").items()}


@cache
def newest_version() -> int:
    return max(_scripts())


async def migrate(database: Database) -> None:
    scripts = _scripts()
    async with database.transaction() as transaction:
        tables = {name for (name,) in await transaction.run_ddl(database.list_tables)}
        taken = tables.intersection(_TABLE.findall("".join(scripts.values())))
        if taken and "schema_versions" not in tables:
            cause = f"has a table {min(taken)} that fairq did not make"
            raise SchemaError(f"database {database.name} {cause}: use an empty one")
        await transaction.run_ddl(_VERSIONS)
        [(current,)] = await transaction.run_ddl(
            "SELECT COALESCE(MAX(version), 0) FROM schema_versions"
        )
    if current > max(scripts):
        raise SchemaError(
            f"database {database.name} has schema version {current}, and this fairq knows only "
            f"up to {max(scripts)}: upgrade fairq"
        )
    for version in sorted(version for version in scripts if version > current):
        script = Template(without_comments(scripts[version])).substitute(database.spellings)
        async with database.transaction() as transaction:
            for statement in filter(str.strip, script.split(";\n")):
                await transaction.run_ddl(statement)
            if version in _STEPS_IN_PYTHON:
                await _STEPS_IN_PYTHON[version](transaction)
            await transaction.run_ddl(f"INSERT INTO schema_versions VALUES ({version})")


@asynccontextmanager
async def connect(url: str, lease: float = LONG_LEASE_SECONDS) -> AsyncIterator[Database]:
    """It can be read. To write, take the lead."""
    database: Database
    if url.startswith("mysql://"):
        database = MySQL(url, lease)
    elif url.startswith("sqlite://"):
        database = SQLite(Path(url.removeprefix("sqlite://")))
    else:
        raise StoreError("a database is mysql://user:password@host:port/name or sqlite:///path")
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_database(
    url: str, check: Callable[[Database], Awaitable[None]] | None = None
) -> AsyncIterator[Database]:
    """Take the lead, and migrate it. If `check` raises, it is left as it was."""
    async with connect(url) as database:
        if not await database.take_lead():
            raise StoreError(f"another fairq server is using {database.name}")
        if check:
            await check(database)
        await migrate(database)
        yield database
