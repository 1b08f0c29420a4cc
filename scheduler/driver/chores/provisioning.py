"""Carries the autoscaler's decisions to the providers, and their lists back to it.

An instance is committed before it is asked for. So one of which the database has no record is
another cluster's, and is never deleted. Nor is one that the database had when it was copied or
restored, until its worker dials this cluster: it may still work for the original.
"""

import asyncio
import logging
import os
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from ...core.autoscaling import private, scaling
from ...core.instances import lifecycle
from ...core.state import LISTING_LAG_MS, Instance, Undeleted, gate
from ...model.provisioning import Elastic, Static
from ...providers.opening import open_provider
from ...providers.provider import Blueprint, Provider, ProviderError, Site
from ...runtime.pool import BoundedPool
from ...runtime.urls import hide_passwords
from .. import passes
from ..driver import Driver

log = logging.getLogger(__name__)

CALLS_AT_ONCE = 16
CALLS_WAITING = 500
DELETE_AGAIN_MS = 5_000
# After this many tries, an instance is deleted again only if its provider still lists it.
DELETE_TRIES = 20
# A provider that no pool names any more is watched this long, for what it creates late.
WATCH_MS = 3_600_000
FOREIGN_NAMED = 1_000


@dataclass
class _Scope:
    settings: Elastic
    used_at: int
    provider: Provider[Any] | None = None


class Provisioner:
    def __init__(self, driver: Driver, site: Site) -> None:
        # It has a pool of its own, so that a slow provider never delays an order to a worker.
        self.pool = BoundedPool(CALLS_AT_ONCE, CALLS_WAITING)
        self._calls = self.pool.view()
        self._driver, self._site = driver, site
        self._scopes: dict[bytes, _Scope] = {}
        self._remembered = False
        # The instances and lists that a call is queued or under way for.
        self._busy: set[str | bytes] = set()
        # Creations that did not happen: each with its error, or None if it was not tried.
        self._not_created: dict[str, str | None] = {}
        self._foreign: set[str] = set()
        self._deletions: dict[str, tuple[int, int]] = {}

    def _scope(self, settings: Elastic) -> _Scope:
        now = self._driver.clock.steady()
        scope = self._scopes.setdefault(msgspec.json.encode(settings), _Scope(settings, now))
        scope.used_at = now
        return scope

    async def _ask(
        self, scope: _Scope, what: str, call: Callable[[Provider[Any]], Awaitable[Any]]
    ) -> Any:
        try:
            scope.provider = scope.provider or open_provider(self._site, scope.settings)
            async with asyncio.timeout(scope.provider.call_seconds):
                return await call(scope.provider)
        except Exception as error:  # The providers' libraries may raise anything.
            kind = str(scope.settings.__struct_config__.tag)
            self._driver.metrics.provider_errors.labels(kind, what).inc()
            cause = hide_passwords(str(error))[:600] or type(error).__name__
            raise ProviderError(f"{kind} could not {what}: {cause}") from error

    async def _start(self, about: str | bytes, call: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await call()
            except Exception as error:
                ids = {"instance": about} if isinstance(about, str) else {}
                log.warning("%s", error, exc_info=not isinstance(error, ProviderError), extra=ids)
            finally:
                self._busy.discard(about)

        if about not in self._busy:
            self._busy.add(about)
            await self._calls.call(run)

    async def autoscale(self) -> bool:
        driver = self._driver
        if not (driver.cluster.elastic_pools or driver.cluster.undeleted):
            return False
        async with driver.turn() as turn:
            cluster = turn.cluster
            while self._not_created:
                name, error = self._not_created.popitem()
                if (instance := cluster.instances.get(name)) and instance.state == "Pending":
                    (scaling.fail if error else lifecycle.retire)(
                        cluster, instance, error or "its pool was frozen or closed"
                    )
            for pool in cluster.elastic_pools:
                scaling.scale(cluster, pool, _unique)
                private.tend(cluster, pool)
                if pool.settings.private:
                    await passes.read_for(turn, private.create(cluster, pool, _unique))
            blueprints = [self._blueprint(instance) for instance in turn.changes.asked_for]
            undeleted = dict(cluster.undeleted)
        for name, (settings, _) in undeleted.items():
            if self._deletions.get(name, (0, 0))[1] <= driver.clock.steady():
                await self._start(name, partial(self._delete, self._scope(settings), name))
        for blueprint in blueprints:
            await self._start(blueprint.name, partial(self._create, blueprint))
        if turn.changes.instances:
            driver.wake()
        return False

    def _blueprint(self, instance: Instance) -> Blueprint[Any]:
        assert instance.origin
        settings = self._driver.cluster.pools[instance.pool].settings.provider
        keyring = self._driver.keyring
        token = keyring.for_holder(keyring.token("instance", instance.name))
        assert not isinstance(settings, Static)
        offer = instance.offer
        return Blueprint(instance.name, token, instance.origin, offer.labels, settings, offer.named)

    async def _create(self, blueprint: Blueprint[Any]) -> None:
        cluster, name = self._driver.cluster, blueprint.name
        instance = cluster.instances.get(name)
        if instance is None or gate.of_pool(cluster, cluster.pools[instance.pool]):
            self._not_created[name] = None
            return
        log.debug("creating", extra={"instance": name})
        try:
            await self._ask(
                self._scope(blueprint.origin.scope), "create", lambda p: p.create(blueprint)
            )
        except ProviderError as error:
            self._not_created[name] = str(error)
            raise

    async def _delete(self, scope: _Scope, name: str) -> None:
        tries = self._deletions.pop(name, (0, 0))[0] + 1
        try:
            if not await self._is_ours(name):
                return
            await self._keep_output(scope, name)
            await self._ask(scope, "delete", lambda provider: provider.delete(name))
            log.debug("deleted", extra={"instance": name})
        except Exception:
            if tries < DELETE_TRIES and name in self._driver.cluster.undeleted:
                self._deletions[name] = tries, self._driver.clock.steady() + DELETE_AGAIN_MS * tries
            raise
        finally:
            if name not in self._deletions:
                self._driver.cluster.undeleted.pop(name, None)

    async def _is_ours(self, name: str) -> bool:
        if await self._driver.database.read("own_instance", name=name):
            return True
        if name not in self._foreign and len(self._foreign) < FOREIGN_NAMED:
            self._foreign.add(name)
            said = "%s may be another cluster's, and is left alone: if it is not, delete it by hand"
            log.warning(said, name)
        return False

    async def _keep_output(self, scope: _Scope, name: str) -> None:
        try:
            output = await self.output(scope.settings, name)
        except ProviderError as error:  # The machine is deleted even so.
            output = f"{error}\n".encode()
        await self._driver.database.write("keep_instance_output", name=name, output=output)

    async def output(self, settings: Elastic, name: str) -> bytes:
        read = await self._ask(self._scope(settings), "read output", lambda p: p.output(name))
        return bytes(read)

    async def reconcile(self) -> bool:
        driver = self._driver
        if not self._remembered:
            for (stored,) in await driver.database.read("instance_scopes"):
                self._scope(msgspec.json.decode(stored, type=Elastic))
            self._remembered = True
        for pool in driver.cluster.elastic_pools:
            if not isinstance(pool.settings.provider, Static):
                self._scope(pool.settings.provider.scope)
        for key, scope in list(self._scopes.items()):
            await self._start(key, partial(self._compare, key, scope))
        return False

    async def _compare(self, key: bytes, scope: _Scope) -> None:
        began, creating = self._driver.clock(), set(self._busy)
        if self._driver.clock.steady() - scope.used_at > WATCH_MS:
            del self._scopes[key]
        try:
            listed = await self._ask(scope, "list", lambda provider: provider.list())
        except ProviderError as error:
            scaling.note_listing(self._driver.cluster, scope.settings, str(error))
            raise
        scaling.note_listing(self._driver.cluster, scope.settings, "")
        assert scope.provider
        if listed:
            self._scope(scope.settings)
        async with self._driver.turn() as turn:
            for name in creating & turn.cluster.instances.keys():
                turn.cluster.instances[str(name)].listed_by = began + LISTING_LAG_MS
            scaling.note_delays(turn.cluster, scope.settings, scope.provider.delays)
            unknown = scaling.reconcile(turn.cluster, scope.settings, listed, began)
            turn.events += [("lost_instances", i.pool) for i in turn.changes.instances.values()]
            if unknown:  # To a leader that was replaced, all that is new is unknown.
                await turn.ledger.check_fence()
            for name in unknown:
                if not (listed[name] and scope.provider.forgets_ended):
                    turn.cluster.undeleted.setdefault(name, Undeleted(scope.settings))
        if turn.changes.instances:
            self._driver.wake()


def _unique() -> str:
    """A suffix that matches INSTANCE_NAME. Digits alone could be a date in a stranger's name."""
    return f"{random.choice('abcdef')}{os.urandom(5).hex()[1:]}"
