"""The lead on MySQL: a named lock, on a connection that the database closes after a lease of
silence. So a crash frees it at once, and a pause or a partition by the database's own clock."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

import pymysql

from .database import StoreError

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 6
_LOCK = "CONCAT('fairq.', LEFT(DATABASE(), 58))"
_TAKE = f"SELECT IF(IS_USED_LOCK({_LOCK}) = CONNECTION_ID(), 1, GET_LOCK({_LOCK}, 1))"


class Lease:
    def __init__(
        self, seconds: float, connect: Callable[[int], Awaitable[Any]], lost: asyncio.Event
    ) -> None:
        self._seconds, self._connect, self._lost = seconds, connect, lost
        self._connection: Any = None
        self._renewed_at = -math.inf
        self._keeper: asyncio.Task[None] | None = None

    @property
    def is_safe(self) -> bool:
        """Whether a commit sent now ends within the lease: the connections that write are closed
        after half a lease of silence."""
        return time.monotonic() - self._renewed_at < self._seconds / 2

    async def take(self) -> bool:
        """Waits a second for it."""
        if not await self._ask(self._seconds + 10):
            return False
        self._renewed_at = time.monotonic()
        self._lost.clear()
        self._keeper = asyncio.create_task(self._keep())
        return True

    async def _ask(self, patience: float) -> bool:
        try:
            async with asyncio.timeout(patience):
                self._connection = self._connection or await self._connect(math.ceil(self._seconds))
                async with self._connection.cursor() as cursor:
                    await cursor.execute(_TAKE)
                    return bool((await cursor.fetchone())[0])
        except BaseException:
            self._close()
            raise

    async def _keep(self) -> None:
        """A leader that is cut off from the database must let its workers go to another."""
        try:
            while True:
                await asyncio.sleep(self._seconds / RENEWALS_PER_LEASE)
                asked_at = time.monotonic()
                if not await self._ask(self._renewed_at + self._seconds - asked_at):
                    return
                self._renewed_at = asked_at
        except (pymysql.MySQLError, OSError, StoreError) as error:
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
