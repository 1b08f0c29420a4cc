"""A world whose workers come from a provider that fails, lags, and loses machines."""

import asyncio
import contextlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from unittest.mock import patch

from fairq.db.database import StoreError
from fairq.driver.chores import provisioning
from fairq.model.requests import PutPool
from fairq.providers.provider import Provider, Site

from .workers import Worker
from .world import EVENTS, REPLACED, World

MOST_INSTANCES = 4
POOL = {
    "provider": {"kind": "local"},
    "instance": {"cpu": 4, "memory": "1Ti", "gpus": 2},
    "max_instances": MOST_INSTANCES,
    "idle_timeout": "10s",
    "boot_timeout": "1m",
}
STEPS_TO_EMPTY = 100


@dataclass
class Machine:
    worker: Worker
    listed_from: int
    boots: bool
    ending: str | None = None


class Cloud(Provider):
    """It notes what it should never have been asked, as the provisioner logs all that it raises."""

    def __init__(self, world):
        super().__init__(None, None)
        self._world, self._random = world, world.random
        self.machines, self.wrongs, self.is_faulty = {}, [], True

    def _by_chance(self, chance):
        return self.is_faulty and self._random.random() < chance

    @contextlib.contextmanager
    def _unreliably(self):
        if self._by_chance(0.1):
            raise ConnectionError("the call was lost")
        yield
        if self._by_chance(0.1):
            raise ConnectionError("its answer was lost")

    async def _state_of(self, name):
        row = await self._world.rig.database.read_one("instance_by_name", name=name)
        return row and row.state

    async def create(self, blueprint):
        if await self._state_of(blueprint.name) is None or blueprint.name in self.machines:
            self.wrongs.append(f"{blueprint.name} was created twice, or before its commit")
        with self._unreliably():
            worker = self._world.new_worker(blueprint.name)
            listed_from = self._world.rig.now + 20_000 * self._by_chance(0.3)
            self.machines[worker.name] = Machine(worker, listed_from, not self._by_chance(0.1))

    async def list(self):
        with self._unreliably():
            now = self._world.rig.now
            return {name: m.ending for name, m in self.machines.items() if now >= m.listed_from}

    async def delete(self, name):
        if await self._state_of(name) not in (None, "Gone"):
            self.wrongs.append(f"{name} was deleted while it was live")
        with self._unreliably():
            if machine := self.machines.pop(name, None):
                machine.worker.restart()

    async def output(self, name):
        return b""

    @property
    def workers(self):
        return [m.worker for m in self.machines.values() if m.boots and not m.ending]


class CloudWorld(World):
    events = EVENTS | {"tick": 8, "reconfigure": 1}

    def __init__(self, rig, random, stack):
        super().__init__(rig, random, stack)
        self.ever.clear()
        self.cloud, self._calling, names = Cloud(self), [], (f"a{n:09}" for n in count())
        own = {"open_provider": lambda *_: self.cloud, "_unique": names.__next__}
        stack.enter_context(patch.multiple(provisioning, CALLS_AT_ONCE=1, **own))
        stack.callback(lambda: [task.cancel() for task in self._calling])
        self._start_provisioner()

    @property
    def workers(self):
        return self.cloud.workers

    def new_worker(self, name):
        self.ever.append(Worker(name, 4, self.random, self.ran, is_provided=True))
        return self.ever[-1]

    def _start_provisioner(self):
        self.provisioner = provisioning.Provisioner(self.rig.driver, Site("c", "", Path()))
        self._calling.append(asyncio.create_task(self.provisioner.pool.run()))

    async def storm(self):
        await self.rig.ask(PutPool("default", POOL | {"private": self.random.random() < 0.3}))
        await super().storm()

    async def calm(self):
        self.cloud.is_faulty = False
        await super().calm()
        for _ in range(STEPS_TO_EMPTY):
            if not (self.cloud.machines or self.rig.driver.cluster.instances):
                return
            self.rig.now += 10_000
            await self.step(faulty=False)
        raise AssertionError(f"machines were left behind: {[*self.cloud.machines]}")

    async def _provide(self, provisioner, faulty):
        for step in (provisioner.autoscale, provisioner.reconcile):
            if not faulty or self.random.random() < 0.6:
                with contextlib.suppress(StoreError):
                    await step()
                await provisioner._calls.wait()

    async def step(self, faulty):
        await self._provide(self.provisioner, faulty)
        for worker in () if faulty else self.workers:
            if worker.wire is None or worker.wire.closed:
                worker.dial(self.rig.driver.links)
        await super().step(faulty)
        assert self.cloud.wrongs == []
        assert len(self.rig.driver.cluster.instances) <= MOST_INSTANCES

    async def reconfigure(self, _):
        """Every instance is then outdated."""
        size = POOL["instance"] | {"labels": {"image": str(self.random.randrange(9))}}
        await self.ask(PutPool("default", {"instance": size}))

    async def restart_worker(self, worker):
        """Its machine ends, and may or may not stay in the list."""
        if worker:
            worker.restart()
            self.cloud.machines[worker.name].ending = "it was reclaimed"
            if self.random.random() < 0.5:
                del self.cloud.machines[worker.name]

    async def take_over(self):
        """To the old provisioner, all that the new one makes is unknown."""
        old = self.provisioner
        await super().take_over()
        self._start_provisioner()
        if self.random.random() < 0.5:
            await self.reconfigure(None)
        for _ in range(3):
            await self.step(faulty=False)
        for step in (old.reconcile, old.autoscale):
            with contextlib.suppress(*REPLACED):
                await step()
            await old._calls.wait()
