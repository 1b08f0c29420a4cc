"""Batches that grow, uploads, retries and callbacks."""

import hashlib
import hmac
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fairq.api.intake.batches import clear_staged_update
from fairq.driver import passes
from fairq.model.keys import make_key
from fairq.model.requests import CancelJob

TRUE = {"command": "true"}


async def test_parents_that_end_while_an_update_is_staged_are_caught_up_with_in_slices(rig):
    worker, size = rig.worker(cores=2), 3 * passes.RELEASES_PER_TURN
    batch = await rig.submit({"name": "a"}, {"name": "a", "count": size, "cpu": 9})
    staged = await rig.stage(batch, {"after": [1]}, {"after": ["a"]})
    assert (await rig.batch(batch)).n_jobs == size + 1
    worker.end_all()
    await rig.ask(staged)
    assert rig.driver.cluster.open_barriers, "one turn does not look at every parent"
    await rig.settle()
    assert (await rig.states(batch))[-2:] == ["Running", "Pending"]


async def test_an_added_clean_up_job_waits_behind_a_cancelled_parents_parents(rig):
    worker = rig.worker(cores=2)
    batch = await rig.submit({}, {"after": [1]})
    await rig.ask(CancelJob(make_key(batch, 2)))
    await rig.ask(await rig.stage(batch, {"after": [2], "always_run": True}))
    await rig.settle()
    assert worker.jobs == [1]
    worker.end_all()
    await rig.settle()
    assert worker.jobs == [3]


async def test_an_update_staged_into_a_batch_that_has_gone_is_removed(rig):
    batch = await rig.submit()
    await rig.stage(batch, {"count": 3})
    async with rig.database.transaction() as transaction:
        await transaction.write("delete_batch", id=batch)
    await clear_staged_update(rig.database, batch)
    assert not await rig.database.read("batches_with_staged_lines")
    assert not await rig.database.read("job_keys_between", low=0, high=2**60, limit=1)


def test_a_finished_batch_takes_more_jobs_but_a_cancelled_one_does_not(shared):
    api = shared.admin
    api.wait(batch := api.submit(TRUE | {"name": "good"}, {"command": "false"}))
    grown = api.add(batch, TRUE | {"after": ["good"]}, TRUE | {"after": [2]}, TRUE | {"after": [3]})
    assert (grown["n_jobs"], grown["complete"]) == (5, False)
    api.wait(batch)
    assert api.states(batch) == ["Success", "Failed", "Success", "Cancelled", "Success"]
    path = f"/batches/{batch}/jobs"
    assert api.send("POST", path, {"jobs": [TRUE | {"after": ["no"]}]}).status == 422
    api.add(batch, {"command": "sleep 600"})
    api.call("POST", f"/batches/{batch}/cancel")
    assert api.send("POST", path, {"jobs": [TRUE]}).status == 409
    assert api.wait(batch)["n_jobs"] == 6


def test_chunks_come_in_any_order_and_appear_at_once(shared):
    api = shared.admin
    batch = api.submit()
    update = f"/batches/{batch}/updates/{api.call('POST', f'/batches/{batch}/updates')['id']}"
    for number in (2, 0, 2):
        api.call("PUT", f"{update}/chunks/{number}", {"jobs": [TRUE | {"name": f"n{number}"}]})
    assert api.get(update)["chunks"] == [0, 2]
    assert "chunk 1 has not" in api.send("POST", f"{update}/commit").json["detail"]
    api.call("PUT", f"{update}/chunks/1", {"jobs": [TRUE | {"after": ["n2"]}]})
    assert api.states(batch) == []
    replies = [api.send("POST", f"{update}/commit", None, {"Idempotency-Key": "c"}) for _ in "ab"]
    assert [(reply.status, reply.json["n_jobs"]) for reply in replies] == [(201, 3)] * 2
    assert api.wait(batch)["state"] == "Success"
    assert [api.job(batch, n)["name"] for n in (1, 2, 3)] == ["n0", None, "n2"]
    assert api.send("GET", update).status == 404


def test_a_retry_has_what_failed_what_that_cancelled_and_the_clean_up(shared, tmp_path):
    api, mended = shared.admin, tmp_path / "mended"
    flaky = f"echo $FAIRQ_RANK/$FAIRQ_COUNT; [ $FAIRQ_RANK != 2 -o -e {mended} ]"
    batch = api.submit(
        TRUE | {"name": "prepare"},
        {"name": "part", "command": flaky, "count": 4, "after": ["prepare"]},
        TRUE | {"name": "merge", "after": [2, 4]},
        TRUE | {"name": "clean", "after": ["merge"], "always_run": True},
        TRUE | {"name": "unrelated", "after": ["prepare"], "always_run": True},
    )
    api.wait(batch)
    mended.touch()
    again = api.wait(int(shared.cli("retry", batch, check=True).stdout))
    assert (again["retry_of"], again["state"]) == (batch, "Success")
    jobs = [api.job(again["id"], n) for n in range(1, again["n_jobs"] + 1)]
    found = [(job["name"], job["spec"]["after"]) for job in jobs]
    assert found == [("part", []), ("merge", [1]), ("clean", ["merge"])]
    assert api.log(again["id"]) == b"2/4\n"
    assert api.send("POST", f"/batches/{again['id']}/retry").json["code"] == "nothing_to_retry"


@pytest.fixture
def receiver():
    """Redirects until it is told to `accept`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, accepted = self.rfile.read(int(self.headers["Content-Length"])), server.accept
            self.send_response(200 if accepted else 307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            server.calls.put((self.path, self.headers["Fairq-Signature"], body, accepted))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.accept = queue.Queue(), False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_callback_is_signed_retried_after_a_restart_and_only_sent_where_allowed(
    deployment, receiver
):
    host = f"127.0.0.1:{receiver.server_port}"
    admin = deployment.start_server("--callback-host", host).admin
    deployment.start_worker()
    refused = admin.send("POST", "/batches", {"callback": f"http://{host}@127.0.0.1:1/"})
    assert refused.json["code"] == "callback_not_allowed"
    batch = admin.submit(TRUE, callback=f"http://{host}/done")
    calls = [receiver.calls.get(timeout=60)]
    deployment.server.kill()
    deployment.server.wait()
    receiver.accept = True
    deployment.start_server("--callback-host", host)
    while not calls[-1][3]:
        calls.append(receiver.calls.get(timeout=60))
    assert {call[0] for call in calls} == {"/done"}
    _, signature, body, _ = calls[-1]
    sent_at, digest = (part.partition("=")[2] for part in signature.split(","))
    secret = admin.get("/me")["callback_secret"].encode()
    assert digest == hmac.new(secret, f"{sent_at}.".encode() + body, hashlib.sha256).hexdigest()
    assert (json.loads(body)["id"], json.loads(body)["state"]) == (batch, "Success")


def test_a_callback_waits_for_jobs_that_are_added_before_it_is_delivered(deployment, receiver):
    host = f"127.0.0.1:{receiver.server_port}"
    admin = deployment.start_server("--callback-host", host).admin
    deployment.start_worker()
    batch = admin.submit(TRUE, callback=f"http://{host}/done")
    calls = [receiver.calls.get(timeout=60)]
    admin.add(batch, {"command": "sleep 2.5"})  # It outlasts the pause before the second try.
    receiver.accept = True
    while json.loads(calls[-1][2])["n_jobs"] < 2:
        calls.append(receiver.calls.get(timeout=60))
    assert {json.loads(call[2])["state"] for call in calls} == {"Success"}


def test_a_retry_keeps_a_name_to_the_jobs_that_it_stood_for(shared):
    api = shared.admin
    batch = api.submit({"command": "false", "name": "a"}, TRUE | {"name": "b", "after": ["a"]})
    api.add(batch, TRUE | {"name": "a", "after": ["b"]})
    api.wait(batch)
    again = api.call("POST", f"/batches/{batch}/retry")["id"]
    for _ in range(2):
        api.wait(again)
        specs = [api.job(again, n)["spec"] for n in (1, 2, 3)]
        assert [(s["after"], s["after_until"]) for s in specs] == [
            ([], None),
            (["a"], 2),
            (["b"], None),
        ]
        assert api.states(again) == ["Failed", "Cancelled", "Cancelled"]
        again = api.call("POST", f"/batches/{again}/retry")["id"]


def test_a_cancel_ends_an_upload(shared):
    batch = shared.admin.submit()
    update = shared.admin.call("POST", f"/batches/{batch}/updates")["id"]
    shared.admin.call("POST", f"/batches/{batch}/cancel")
    assert shared.admin.send("POST", f"/batches/{batch}/updates/{update}/commit").status == 404
