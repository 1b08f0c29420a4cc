"""Rows whose time has come, and each of which may take long: none waits for another."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from functools import partial

from ...db.database import Row
from ...runtime.loops import Loop
from ...runtime.pool import BoundedPool
from ..driver import Driver

log = logging.getLogger(__name__)

AT_ONCE, FOR_ONE_OWNER = 32, 2
LOOK_SECONDS = 1
REST_SECONDS = 5


class Errands(ABC):
    """The query `due` gives each owner's first row before anyone's second."""

    def __init__(self, name: str, due: str, driver: Driver) -> None:
        self._due = due
        self.loop = Loop(name, self.step, LOOK_SECONDS, driver.metrics.observe_pass)
        # Its own, so that a slow receiver never delays an order to a worker.
        self.pool = BoundedPool(tasks=AT_ONCE, queue_size=AT_ONCE)
        self._driver, self._database, self._clock = driver, driver.database, driver.clock
        self._owners: dict[Hashable, Hashable] = {}

    @abstractmethod
    def _identify(self, row: Row) -> tuple[Hashable, Hashable]:
        """Its key, and its owner."""

    @abstractmethod
    async def _do(self, row: Row) -> None:
        """Afterwards the row is no longer due."""

    async def step(self) -> bool:
        begun = set(self._owners)  # One that ends during the read may still be in it.
        rows = await self._database.read(self._due, now=self._clock(), limit=2 * AT_ONCE)
        busy = Counter(self._owners.values())
        for row in rows:
            key, owner = self._identify(row)
            if key not in begun and busy[owner] < FOR_ONE_OWNER and len(self._owners) < AT_ONCE:
                self._owners[key] = owner
                busy[owner] += 1
                await self.pool.view().call(partial(self._run, key, row))
        return False

    async def _run(self, key: Hashable, row: Row) -> None:
        try:
            await self._do(row)
        except Exception:
            log.exception("one of the %s failed, and is tried again", self.loop.name)
            await asyncio.sleep(REST_SECONDS)
        del self._owners[key]
        self.loop.wake()
