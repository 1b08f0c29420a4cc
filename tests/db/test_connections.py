import asyncio

import pytest
import uvloop

from fairq.db.database import StoreError
from fairq.db.opening import connect, open_database


async def test_a_connection_that_has_just_been_reset_is_a_failure_of_the_store(new_database):
    """Clients repeat such a call. It needs the event loop that servers use."""

    async def use(url):
        async with open_database(url) as database, database.transaction() as transaction:
            transaction._cursor.connection._writer.transport.abort()
            await asyncio.sleep(0)
            await transaction.read("sequences")

    with pytest.raises(StoreError, match="sequences failed"):
        await asyncio.to_thread(uvloop.run, use(new_database("mysql")))


async def test_a_bug_during_a_statement_is_not_blamed_on_the_store():
    async with connect("mysql://127.0.0.1/never_dialled") as database:
        with pytest.raises(RuntimeError, match="a bug"), database.running("sequences"):
            raise RuntimeError("a bug")
