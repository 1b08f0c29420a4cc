"""Requests as things to wait for, to cancel, and to audit."""

import asyncio
import json
from collections import Counter

import pytest
from aiohttp.test_utils import TestClient, TestServer

from fairq.api.http.call import Services
from fairq.api.http.directory import Directory
from fairq.api.http.services import Leading
from fairq.driver import passes
from fairq.driver.handlers import dispatch
from fairq.model.requests import Change
from fairq.server.app import build_app
from fairq.server.election import Node
from fairq.server.term import ServerResources, own_token

from ..support.scenario import plan_of

pytestmark = pytest.mark.both_databases

ASYNC = {"Prefer": "respond-async"}


@pytest.fixture
async def api(rig, tmp_path):
    """The API of a driver that takes a turn only when the test says so."""
    token = await own_token(rig.database, rig.driver.keyring, tmp_path / "token", "user", "admin")
    directory = Directory(rig.database, lambda: rig.driver.directory_version)
    node = Node(
        ServerResources(
            None, rig.database, "", rig.driver.keyring, rig.driver.metrics, None, None, None
        )
    )
    node.services = Services(
        rig.database,
        Leading(rig.driver, *[None] * 3),
        rig.driver.keyring,
        None,
        None,
        directory,
        None,
        None,
    )
    app = build_app(node)
    async with TestClient(TestServer(app), headers={"Authorization": f"Bearer {token}"}) as client:

        async def call(method, path, body=None, headers=ASYNC):
            response = await client.request(method, f"/api/v1{path}", json=body, headers=headers)
            return await response.json()

        yield call


async def test_cancelling_a_pending_submission_leaves_no_job(rig, api):
    kept = await api("POST", "/batches", {"jobs": [{"command": "x"}]})
    request = await api("POST", "/batches", {"jobs": [{"command": "x", "count": 5000}]})
    assert (request["status"], request["name"], request["batch_id"]) == ("Pending", "submit", 2)
    assert (await api("POST", f"/requests/{request['id'][:10]}/cancel"))["status"] == "Cancelled"
    await rig.settle()
    await rig.tidy()
    assert len(await rig.database.read("job_keys_between", low=0, high=2**60, limit=9)) == 1
    assert (await api("POST", f"/requests/{kept['id']}/cancel"))["code"] == "too_late"


async def test_cancelling_all_that_are_pending_for_a_batch(rig, api):
    batch = await rig.submit({})
    added = await api("POST", f"/batches/{batch}/jobs", {"jobs": [{"command": "x", "after": [1]}]})
    await api("PUT", "/freeze", {"frozen": True})
    assert await api("POST", f"/requests/cancel?batch={batch}") == {"requests": [added["id"]]}
    await rig.settle()
    assert rig.driver.cluster.freeze.frozen
    await rig.ask(await rig.stage(batch, {"count": 2}))
    assert await rig.states(batch) == ["Ready"] * 3


async def test_a_request_cancelled_after_the_driver_read_it_is_not_applied(rig, monkeypatch):
    for _ in "ab":
        await rig.record(plan_of({"command": "x"}))
    claim = dispatch._claim

    async def cancel_then_claim(turn, rows):
        await turn.ledger.write("cancel_request", seq=rows[0][0], now=1, status=409, answer=b"{}")
        return await claim(turn, rows)

    monkeypatch.setattr(dispatch, "_claim", cancel_then_claim)
    await rig.driver.schedule()
    assert list(rig.driver.cluster.batches) == [2]


async def test_a_cancel_is_not_called_done_before_its_last_commit(rig, api):
    batch = await rig.submit({"count": 5})
    path = f"/requests/{(await api('POST', f'/batches/{batch}/cancel'))['id']}"
    await rig.driver.schedule()
    with pytest.raises(OSError, match="the commit failed"):
        async with rig.driver.turn() as turn:
            await passes.cancel_waiting(turn)
            asking = asyncio.create_task(api("GET", path))
            while not (asking.done() or rig.driver.turn_lock._waiters):
                await asyncio.wait([asking], timeout=0.01)
            raise OSError("the commit failed")
    assert (await asking)["message"] == "applied; some jobs may be left to cancel"
    await rig.settle()
    assert (await api("GET", path))["message"] == "applied"


def test_an_asynchronous_change_can_be_waited_for_and_followed(shared):
    batch = shared.admin.submit({"command": "sleep 600", "count": 20_000})
    reply = shared.admin.send("POST", f"/batches/{batch}/cancel", headers=ASYNC)
    assert (reply.status, reply.json["id"]) == (202, reply.headers["Fairq-Request-Id"])
    path = f"/requests/{reply.json['id']}"
    done = shared.admin.get(f"{path}?wait=60")
    assert (done["status"], done["result"]["cancelled"]) == ("Success", True)
    last = shared.admin.send("GET", f"{path}?follow=true").body.splitlines()[-1]
    assert json.loads(last)["message"] == "applied"
    assert shared.admin.counts(batch) == {"Cancelled": 20_000}


def test_requests_are_the_audit_log_and_hold_no_token(shared):
    admin, alice = shared.admin, shared.user("alice")
    admin.freeze(False, "all clear")
    admin.send("DELETE", "/pools/default")
    for _ in range(17):
        alice.submit()
    [thaw] = admin.get("/requests?name=set_freeze&fields=user,parameters")["requests"]
    assert thaw == {"user": "admin", "parameters": {"frozen": False, "reason": "all clear"}}
    [failed] = admin.get("/requests?status=Failed&pool=default")["requests"]
    assert failed["error"]["code"] == "permanent"
    assert admin.get("/requests?user=alice&exclude=submit")["requests"] == []
    assert admin.get("/requests?finished_before=2020-01-01T00:00:00Z")["requests"] == []
    everything = admin.send("GET", "/requests?limit=1000").body.decode()
    assert "add_token" in everything
    assert alice.token not in everything
    assert "digest" not in everything

    hers = alice.get("/requests")["requests"]
    assert {request["user"] for request in hers} == {"alice"}
    assert alice.send("GET", f"/requests/{failed['id']}").status == 404
    [(shared_start, _)] = Counter(request["id"][0] for request in hers).most_common(1)
    assert alice.send("GET", f"/requests/{shared_start}").json["code"] == "ambiguous"


def test_every_kind_of_change_has_a_handler():
    def kinds(change):
        return {kind for sub in change.__subclasses__() for kind in kinds(sub)} or {change}

    assert set(dispatch._HANDLERS) == kinds(Change)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("users", "commits"), [("a" * 12, 12), ("abcdefghijkl", 2)])
async def test_a_commit_stages_more_only_if_more_users_wait(rig, users, commits):
    queries = Counter()
    rig.database.observe = lambda query, _: queries.update([query])
    plans = [plan_of({"command": "x", "count": 1000}) for _ in users]
    await asyncio.gather(*map(rig.record, plans, users))
    assert queries["commit"] == commits
