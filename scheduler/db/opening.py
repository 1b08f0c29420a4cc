"""From a --db URL to a database that is ready for use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from .database import Database, StoreError
from .migrations import migrate
from .mysql import MySQL
from .sqlite import SQLite


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    database: Database
    if url.startswith("mysql://"):
        database = MySQL(url)
    elif url.startswith("sqlite://"):
        database = SQLite(Path(url.removeprefix("sqlite://")))
    else:
        raise StoreError("--db must be mysql://user:password@host:port/name or sqlite:///path")
    try:
        await database.open()
        await migrate(database)
        yield database
    finally:
        await database.close()
