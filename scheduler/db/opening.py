"""From a --db URL to a database."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from .database import Database, StoreError
from .migrations import migrate
from .mysql import MySQL
from .sqlite import SQLite

# A command such as a backup needs no quick takeover, so its lease is long.
LONG_LEASE_SECONDS = 3_600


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
