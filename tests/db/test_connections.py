import asyncio

import pytest
import uvloop

from fairq.db.database import StoreError
from fairq.db.opening import open_database


async def test_a_connection_that_has_just_been_reset_is_a_failure_of_the_store(new_database):
    """Clients repeat such a call. It needs the event loop that servers use."""

    async def use(url):
        async with open_database(url) as database, database.transaction() as transaction:
            transaction._cursor.connection._writer.transport.abort()
            await asyncio.sleep(0)
            await transaction.read("sequences")

    with pytest.raises(StoreError, match="sequences failed"):
        await asyncio.to_thread(uvloop.run, use(new_database("mysql")))
