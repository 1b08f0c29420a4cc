"""A loop that finds the rows which are due, and deals with each in a task of a bounded pool."""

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


class Poller(ABC):
    """The query `due` must give each owner's first row before anyone's second, so that no owner's
    backlog hides the rows of the others."""

    def __init__(self, name: str, due: str, driver: Driver) -> None:
        self._due = due
        self.loop = Loop(name, self.step, LOOK_SECONDS, driver.metrics.observe_pass)
        # The pool is not the driver's, so a slow receiver never delays an order to a worker.
        self.pool = BoundedPool(tasks=AT_ONCE, queue_size=AT_ONCE)
        self._driver, self._database, self._clock = driver, driver.database, driver.clock
        self._owners: dict[Hashable, Hashable] = {}

    @abstractmethod
    def _identify(self, row: Row) -> tuple[Hashable, Hashable]:
        """The row's key, and its owner."""

    @abstractmethod
    async def handle(self, row: Row) -> None:
        """Afterwards the row must no longer be due, or it is handled again."""

    async def step(self) -> bool:
        begun = set(self._owners)  # A row that is finished during the read may still look due.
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
            await self.handle(row)
        except Exception:
            log.exception("a task of the %s loop failed, and is tried again", self.loop.name)
            await asyncio.sleep(REST_SECONDS)
        del self._owners[key]
        self.loop.wake()
