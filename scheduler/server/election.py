"""A server's place among several: it leads while it holds the lease, and otherwise follows."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count

from ..api.http import Services
from ..api.http.open_calls import LOOK_SECONDS, Connections, OpenCalls, RateLimits
from ..db.database import SchemaError, StoreError
from ..db.opening import migrate
from ..runtime.loops import Loop, alongside
from .proxy import Forwarder, Inquirer
from .sealing import seal_what_is_stored
from .storage_mark import Storage, check_storage
from .term import ServerResources, compare_with_last_leader, is_like_the_leader, lead
from .upgrades import check_running_jobs, store_protocol

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25
FINISHING_SECONDS = 5


class Node:
    def __init__(self, own: ServerResources) -> None:
        self.own = own
        # Set while it leads.
        self.services: Services | None = None
        # Set while it follows, if it can answer reads itself.
        self.reading: Services | None = None
        self.stopping = False
        self.forwarder = Forwarder(own.keyring.certificate)
        self.rate_limits, self.connections = RateLimits(), Connections()
        # Set once it first leads or follows.
        self.settled = asyncio.Event()

    async def run(self, on_leading: Callable[[], Awaitable[None]]) -> None:
        """Lead or follow until cancelled. A database that fails ends it only during start-up."""
        database, trouble = self.own.database, ""
        inquirer = Inquirer(self.forwarder, self.own.keyring.token("server", "follower"))
        # A follower never hears that a token has changed, so a rising version turns its cache off.
        reading = self.own.services(inquirer.ask, directory_version=count().__next__)
        loops = (inquirer.loop, Loop("open calls", OpenCalls(reading).step, LOOK_SECONDS))
        tasks = [asyncio.create_task(loop.run()) for loop in loops]
        try:
            while True:
                try:
                    if await database.take_lead():
                        await self._lead(on_leading)
                    else:
                        await self._follow(reading)
                    trouble = ""
                except StoreError as error:
                    self.reading = None
                    if isinstance(error, SchemaError) or not self.settled.is_set():
                        raise
                    if str(error) != trouble:
                        trouble = str(error)
                        log.warning("%s; trying again", error)
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await self.forwarder.follow(None)

    async def _follow(self, reading: Services) -> None:
        try:
            async with asyncio.timeout(self.own.config.lease):
                [(term, url)] = await self.own.database.read("leader_address")
                if not self.settled.is_set():
                    await compare_with_last_leader(self.own)
                    storage = Storage(self.own.config.directory, self.own.config.storage)
                    await check_storage(storage, self.own.database, leads=False)
                can_read = await is_like_the_leader(self.own)
            await self.forwarder.follow(url, term)
            self.reading = reading if can_read else None
        except TimeoutError:
            raise StoreError("the database is silent") from None
        finally:
            self.settled.set()  # The read fails while the leader is still making the tables.

    async def _lead(self, on_leading: Callable[[], Awaitable[None]]) -> None:
        database = self.own.database
        leading = asyncio.create_task(self._serve_a_term(on_leading))
        try:
            with alongside(leading, database.lead_lost.wait()) as both:
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await asyncio.wait([leading])
            database.give_up_lead()
        if not leading.cancelled():
            leading.result()
        log.warning("this server no longer leads")

    async def _serve_a_term(self, on_leading: Callable[[], Awaitable[None]]) -> None:
        self.reading = None
        await self.forwarder.follow(None)
        await check_running_jobs(self.own.database, self.own.config.abandon_running_jobs)
        await migrate(self.own.database)
        await seal_what_is_stored(self.own.database, self.own.keyring.seals)
        await store_protocol(self.own.database)
        await compare_with_last_leader(self.own)
        await on_leading()
        try:
            async with lead(self.own) as (self.services, driving):
                if self.settled.is_set():
                    log.info("this server now leads")
                self.settled.set()
                await asyncio.shield(driving)
        finally:
            self.services = None

    async def finish(self) -> None:
        """Refuse new requests, and let those that are under way end. Waits end at once."""
        self.stopping = True
        if services := self.services:
            services.stopping = True
            services.driver.wake_all_waiters()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + FINISHING_SECONDS
        while services and loop.time() < deadline:
            if len(self.connections.busy) <= len(services.driver.links.open):
                return
            await asyncio.sleep(0.01)
