"""The one table of callbacks and notifications, and its delivery."""

from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fairq.db import opening
from fairq.db.opening import connect
from fairq.driver.chores.outbox import Callbacks, Outbox
from fairq.model import make_key
from fairq.model.records import Notification

from ..support.turns import open_rig

pytestmark = pytest.mark.every_database

GROUP = 70_000


@pytest.fixture
async def receiver():
    """It notes each callback's path, and each notification's address, and answers `status`."""

    async def take(request):
        made.got.append(request.path)
        return web.Response(status=made.status)

    made = SimpleNamespace(got=[], status=200, send=lambda to, _: made.got.append(to))
    async with RawTestServer(take, host="127.0.0.1") as server:
        made.url = f"http://127.0.0.1:{server.port}"
        yield made


async def deliver(rig, receiver):
    async def hail_status(record, group):
        return {"complete": group == GROUP}

    callbacks = Callbacks(rig.driver, ["127.0.0.1"], hail_status)
    outbox, receiver.got = Outbox(rig.driver, callbacks, receiver, ""), []
    for row in await rig.database.read("due_in_outbox", now=rig.driver.clock(), limit=9):
        await outbox.handle(row)
    return sorted(receiver.got)


async def finish(rig, **batch):
    batch_id, worker = await rig.submit({}, **batch), rig.worker(1)
    await rig.settle()
    worker.end_all()
    await rig.settle()
    return batch_id, worker


async def test_what_schema_5_owed_is_delivered(db_url, receiver, monkeypatch):
    async with open_rig(db_url) as rig:
        batch, _ = await finish(rig, notify=[{"to": "ann", "on": ["start", "end"]}])
    scripts = opening._scripts()
    async with connect(db_url) as database:
        await database.take_lead()

        async def run(*statements):
            async with database.transaction() as transaction:
                for statement in statements:
                    await transaction.run_ddl(statement)

        async def migrate(to, after):
            await run(f"DELETE FROM schema_versions WHERE version > {after}")
            with monkeypatch.context() as patch:
                wanted = {version: text for version, text in scripts.items() if version <= to}
                patch.setattr(opening, "_scripts", lambda: wanted)
                await opening.migrate(database)

        await run("DROP TABLE outbox")
        await migrate(to=5, after=0)
        await run(
            f"INSERT INTO callbacks VALUES ({make_key(batch)}, '{receiver.url}/batch', 1, 2),"
            f" ({make_key(batch, GROUP)}, '{receiver.url}/group', 1, 0),"
            f" ({make_key(batch + 1)}, '{receiver.url}/deleted', 1, 0)",
            f"INSERT INTO notifications VALUES ('{batch}', 0, 'end', 'admin', 'ann', 1, 1, 'x'),"
            f" ('{batch}', 0, 'start', 'admin', 'told', NULL, 1, NULL)",
        )
        # A server that was killed before it recorded the version runs the file again.
        await migrate(to=6, after=5)
        await migrate(to=6, after=5)
    async with open_rig(db_url) as rig:
        assert await deliver(rig, receiver) == ["/batch", "/group", "ann"]
        assert await deliver(rig, receiver) == []
        told = await rig.database.read("notifications_about", about=str(batch))
        assert [(row.event, row.tries) for row in told] == [("start", 1), ("end", 2)]


async def test_a_callback_is_tried_again_but_hails_is_not(rig, receiver):
    batch, _ = await finish(rig, callback=f"{receiver.url}/batch")
    owed = Notification(str(batch), GROUP, "callback", "admin", f"{receiver.url}/group", rig.now)
    async with rig.driver.turn() as turn:
        await turn.ledger.write_outbox([owed])
    receiver.status = 500
    assert await deliver(rig, receiver) == ["/batch", "/group"]
    rig.step += 3_600_000
    await rig.settle()
    assert await deliver(rig, receiver) == [], "a step of the clock does not end the delay"
    rig.now += 2_000
    assert await deliver(rig, receiver) == ["/batch"]
    rig.now += 10_000
    await rig.tidy(batches=0)
    assert await rig.database.read("due_in_outbox", now=2**60, limit=9) == []


async def test_only_an_end_is_told_again(rig, receiver):
    notify = [{"to": event, "on": [event]} for event in ("start", "end")]
    batch, worker = await finish(rig, callback=f"{receiver.url}/batch", notify=notify)
    assert await deliver(rig, receiver) == ["/batch", "end", "start"]
    await rig.ask(await rig.stage(batch, {}))
    await rig.settle()
    worker.end_all()
    await rig.settle()
    assert await deliver(rig, receiver) == ["/batch", "end"]
