"""Data stays its owner's."""

import asyncio
import os
import stat

import aiohttp
import pytest

from fairq.model import FairqError
from fairq.model.records import DayUsage
from fairq.storage.local import PARTIAL

from ..support.serving import eventually, serving


@pytest.fixture
async def served(tmp_path, db_url):
    async with serving(tmp_path, db_url) as made:
        yield made


async def test_nothing_in_an_open_directory_is_open(tmp_path):
    for part in ("files", "logs"):
        (tmp_path / part).mkdir(mode=0o755)
    (tmp_path / "fairq.db").touch(mode=0o644)
    umask = os.umask(0)
    try:
        async with serving(tmp_path, None) as served:
            await served.call("admin", "PUT", "/projects/default/files/f?mode=666", data=b"a")
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {}


@pytest.mark.parametrize("is_marked", [True, False])
async def test_storage_is_refused_to_another_database(tmp_path, new_database, db_kind, is_marked):
    async with serving(tmp_path, own := new_database(db_kind)) as served:
        await served.call(
            "admin", "PUT", f"/batches/{await served.submit('admin')}/files/f", data=b"a"
        )
    if not is_marked:
        (tmp_path / "cluster-id").unlink()
    other = new_database(db_kind)
    for _ in range(2):
        with pytest.raises(FairqError, match=r"another database|knows nothing of"):
            async with serving(tmp_path, other):
                pass
    async with serving(tmp_path, own) as served:
        assert await (await served.send("admin", "GET", "/batches/1/files/f")).read() == b"a"


@pytest.mark.parametrize("ending", ["revoked", "left the project", "signed out"])
async def test_what_is_open_ends_with_the_right_to_see_it(served, ending):
    token = await served.add_user("ann")
    await served.call("admin", "PUT", "/projects/lab", {"members": ["ann"]})
    path = f"/batches/{await served.submit('admin', {}, project='lab')}/jobs/1/log?follow=true"
    signed_in = await served.session.post("/session", json={"token": token["token"]})
    cookie = {"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0]}
    log = await served.session.get(f"/api/v1{path}", headers=cookie)
    admins = await served.send("admin", "GET", path)
    if ending == "revoked":
        await served.call("admin", "DELETE", f"/users/ann/tokens/{token['id']}")
    elif ending == "left the project":
        await served.call("admin", "PUT", "/projects/lab", {"members": []})
    else:
        csrf = {"Fairq-Csrf": (await signed_in.json())["csrf"]}
        await served.session.delete("/session", headers=cookie | csrf)
    with pytest.raises(aiohttp.ClientPayloadError):
        await asyncio.wait_for(log.read(), 60)
    assert (await served.session.get(f"/api/v1{path}", headers=cookie)).status in (401, 404)
    assert not admins.content.at_eof()
    admins.close()


async def test_a_namesake_inherits_nothing_and_nothing_is_lost(served):
    once, secrets = {"headers": {"Idempotency-Key": "once"}}, set()
    for generation in (1, 2, 3):
        await served.add_user("ann")
        await served.call("admin", "PUT", "/projects/lab", {"members": ["ann"]})
        for listed in ("batches?all_users=true", "requests", "usage", "projects/lab/files/"):
            assert not any((await served.call("ann", "GET", f"/{listed}")).values()), listed
        secrets.add((await served.call("ann", "GET", "/me"))["callback_secret"])
        assert (await served.call("ann", "POST", "/batches", {"project": "lab"}, **once))[
            "id"
        ] == generation
        await served.call("ann", "PUT", "/projects/lab/files/f", data=b"a")
        async with served.services.database.transaction() as transaction:
            await transaction.write_rows(
                "add_daily_usage", [DayUsage(9, "default", "lab", "ann", 1, 0, 0, 5)]
            )
        for kind in ("users/ann", "projects/lab"):
            later = await served.call(
                "admin", "DELETE", f"/{kind}", headers={"Prefer": "respond-async"}
            )
            await served.call("admin", "GET", f"/requests/{later['id']}?wait=60")
    owners = [("ann", "lab"), ("ann~2", "lab~2"), ("ann~1", "lab~1")]
    batches = (await served.call("admin", "GET", "/batches?all_users=true"))["batches"]
    usage = (await served.call("admin", "GET", "/usage"))["usage"]
    assert [(batch["user"], batch["project"]) for batch in batches] == owners
    assert {(row["user"], row["project"], row["cost"]) for row in usage} == {
        (*o, 5) for o in owners
    }
    assert len((await served.call("admin", "GET", "/batches?user=ann~1"))["batches"]) == 1
    assert len(secrets) == 3


async def test_a_quota_holds_until_something_is_deleted(served):
    await served.add_user("ann", max_storage="100Ki")
    await served.add_user("ben")
    batch, data = await served.submit("ann"), bytes(40 << 10)

    async def chunks():
        yield data

    async def put(user, path, body=data):
        return (await served.send(user, "PUT", path, data=body)).status

    assert [await put("ann", f"/batches/{batch}/files/a") for _ in range(4)] == [200] * 4
    assert await put("ann", "/projects/default/files/b") == 200
    assert [await put("ann", "/projects/default/files/c", body) for body in (data, chunks())] == [
        507
    ] * 2
    assert await put("ben", "/projects/default/files/c") == 200
    await served.call("ann", "DELETE", f"/batches/{batch}/files/a")
    assert await put("ann", "/projects/default/files/c") == 200


async def test_what_a_killed_server_was_receiving_is_swept_up(tmp_path):
    async with serving(tmp_path, None):
        pass
    (left := tmp_path / f"files/users/ann/{PARTIAL}0a-1").parent.mkdir(parents=True)
    left.touch()
    (kept := left.with_name("kept")).touch()
    async with serving(tmp_path, None):
        await eventually(lambda: not left.exists())
    assert kept.exists()
