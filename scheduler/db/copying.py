"""Copies a whole database into another, of either kind."""

from contextlib import aclosing

from .database import Database, StoreError
from .migrations import newest_version


async def check_unused(database: Database) -> None:
    if await database.read_one("sequences") != (0, 0):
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
