"""What must hold of every provider. Each engine's module runs these with its `engine` fixture."""

import asyncio
import json
import os
import re
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import pytest

from fairq.model.provisioning import Elastic, Origin
from fairq.providers.opening import open_provider
from fairq.providers.provider import Blueprint, Site

from .processes import Deployment
from .waiting import until

NUMBER = "a123456789"
OURS, THEIRS = f"ours-{NUMBER}", f"theirs-{NUMBER}"


class Engine(NamedTuple):
    """`take_away` ends an instance from outside; `on_show` is what others see of them."""

    provider: dict
    take_away: Callable[[Deployment, str], None]
    on_show: Callable[[], str] = str


def provider_for(engine, site, **more):
    settings = msgspec.convert(engine.provider | more, Elastic)
    return open_provider(site, settings.scope), settings


def blueprint(name, settings):
    origin = Origin(
        settings.scope, "g", 500, 0, 0, 0, types=getattr(settings, "instance_types", ())
    )
    return Blueprint(name, "token", origin, {}, settings)


async def eventually(call, condition):
    async with asyncio.timeout(60):
        while not condition(found := await call()):
            await asyncio.sleep(0.05)
    return found


class EveryProvider:
    @pytest.fixture
    def cluster(self, engine, tmp_path):
        with Deployment(tmp_path / "cluster") as made:
            made.start_server("--instance-timeout", "6s")
            pool = {"provider": engine.provider, "instance": {"cpu": 2, "memory": "1Gi"}}
            made.admin.call("PUT", "/pools/p", pool | {"max_instances": 2, "idle_timeout": 2})
            yield made
            made.assert_consistent()

    async def test_it_creates_lists_and_deletes_only_its_own(self, engine, tmp_path):
        sites = [Site(name, "http://127.0.0.1:1", tmp_path) for name in ("ours", "theirs")]
        providers = []
        for site in sites:
            ending = "exec sleep 600" if site is sites[0] else "exit 3"
            provider, settings = provider_for(
                engine, site, command=["sh", "-c", f"echo hi; {ending}"]
            )
            await provider.create(blueprint(f"{site.cluster_id}-{NUMBER}", settings))
            providers.append(provider)
        ours, theirs = providers
        assert await ours.list() == {OURS: None}
        await eventually(theirs.list, lambda listed: listed.get(THEIRS, "gone"))
        await eventually(lambda: ours.output(OURS), lambda said: re.search(b"hi|pod|VM", said))
        await theirs.delete(OURS)
        assert await ours.list() == {OURS: None}
        for _ in range(2):
            await ours.delete(OURS)
            await theirs.delete(THEIRS)
        await eventually(ours.list, lambda listed: None not in listed.values())

    def test_a_pool_grows_runs_a_batch_and_empties(self, engine, cluster, tmp_path):
        admin, gate = cluster.admin, tmp_path / "gate"
        wait = f"echo; until [ -e {gate} ]; do sleep 0.1; done"
        batch = admin.submit({"command": wait, "count": 20, "pool": "p"})
        until(lambda: admin.counts(batch).get("Running") == 4)
        name = min(admin.live("p"))
        on_show = engine.on_show() + os.popen("ps -eww -o args").read()
        assert name in on_show
        assert f"{name}." not in on_show.replace(f"{name}.log", "")  # How its token begins.
        gate.touch()
        assert admin.wait(batch)["state"] == "Success"
        until(lambda: not admin.live("p"))
        site = Site(cluster_id(cluster), "", cluster.directory / "state/fairq")
        provider, _ = provider_for(engine, site)
        until(lambda: None not in asyncio.run(provider.list()).values())
        assert "Gone: it was idle" in cluster.cli("instance", "logs", name).stdout

    def test_losing_an_instance_costs_one_attempt_and_no_job(self, engine, cluster):
        admin = cluster.admin
        batch = admin.submit({"command": "echo; [ $FAIRQ_ATTEMPT = 2 ] || sleep 600", "pool": "p"})
        until(lambda: admin.log(batch))
        engine.take_away(cluster, admin.job(batch)["attempts"][0]["instance"])
        assert admin.wait(batch)["state"] == "Success"
        assert [attempt["reason"] for attempt in admin.job(batch)["attempts"]] == ["lost", "exited"]
        admin.call("DELETE", "/pools/p")

    async def test_what_the_server_has_no_record_of_is_left_alone(self, engine, cluster):
        """As are the instances of a second cluster whose database was copied from this one's."""
        site = Site(cluster_id(cluster), cluster.url, cluster.directory / "state/fairq")
        provider, settings = provider_for(engine, site, command=["sh", "-c", "exec sleep 600"])
        await provider.create(blueprint(name := f"other-{NUMBER}", settings))
        try:
            said = f"{name} may be another cluster's"
            await asyncio.to_thread(until, lambda: said in cluster.server.output.read_text())
            listed = await provider.list()
            assert listed == {name: None}, listed
        finally:
            await provider.delete(name)


def cluster_id(deployment):
    with sqlite3.connect(deployment.directory / "state/fairq/fairq.db") as database:
        query = "SELECT body FROM settings WHERE kind = 'cluster' AND name = 'id'"
        [(body,)] = database.execute(query)
    return json.loads(body)
