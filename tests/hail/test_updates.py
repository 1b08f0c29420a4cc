"""Updates, replays and groups."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from calls import IMAGE, call, finish, raw_batch, raw_job, refused, run, shell
from hailtop.batch_client import aioclient
from hailtop.utils import async_to_blocking


def test_a_chunked_submission_and_an_update_with_the_async_client():
    async def work():
        async with await aioclient.BatchClient.create("lab") as client:
            batch = client.create_batch()
            groups = [batch.create_job_group() for _ in range(55)]
            jobs = [group.create_job(IMAGE, ["true"]) for group in groups]
            batch.create_job(IMAGE, ["true"], parents=jobs)
            await batch.submit(max_bunch_size=7)
            assert not batch._submission_info.used_fast_path
            late = groups[0].create_job(IMAGE, ["true"], parents=jobs[-1:])
            batch.create_job(IMAGE, ["true"], parents=[late])
            await batch.submit(max_bunch_size=1)
            assert (await batch.wait(disable_progress_bar=True))["n_succeeded"] == 58
            assert [job["job_id"] async for job in batch.jobs()] == list(range(1, 59))
            assert [group.job_group_id async for group in batch.job_groups()] == list(range(1, 56))
            assert [job["job_id"] async for job in groups[0].jobs()] == [1, 57]

    async_to_blocking(work())


def test_updates_overlap_commit_in_any_order_and_replay(client):
    spec = raw_batch(2)
    opened = call("POST", "/batches/create", spec)[1]
    assert opened == call("POST", "/batches/create", spec)[1]
    path, batch = f"/batches/{opened['id']}", client.get_batch(opened["id"])
    assert batch.token == spec["token"]
    assert (
        call("POST", f"{path}/updates/create", {"token": "dropped", "n_jobs": 3})[1]["update_id"]
        == 2
    )

    say = {"type": "docker", "image": IMAGE, "command": ["sh", "-c", "echo $HAIL_JOB_ID"]}
    fast = {
        "update": {"token": "t", "n_jobs": 1},
        "bunch": [raw_job(1, process=say)],
        "job_groups": [],
    }
    third = {"update_id": 3, "start_job_id": 6, "start_job_group_id": 1}
    assert [call("POST", f"{path}/update-fast", fast)[1] for _ in range(2)] == [third] * 2
    child = [raw_job(2, in_update_parent_ids=[1], absolute_parent_ids=[6])]
    assert [call("POST", f"{path}/updates/1/jobs/create", child)[0] for _ in range(2)] == [200] * 2
    assert call("PATCH", f"{path}/updates/1/commit") == (
        400,
        "wrong number of jobs: expected 2, actual 1",
    )
    assert call("POST", f"{path}/jobs/create", [raw_job(1)])[0] == 200
    assert (batch.status()["n_jobs"], call("GET", f"{path}/jobs/1")[0]) == (1, 404)
    for route in ("close", "updates/1/commit"):
        assert call("PATCH", f"{path}/{route}")[1] == {"start_job_id": 1, "start_job_group_id": 1}
    assert call("POST", f"{path}/updates/1/jobs/create", child)[0] == 400

    call("POST", f"/api/v1{path}/jobs", {"jobs": [{"command": "true"}]})
    last = shell(batch, "true", parents=[batch.get_job(7)])
    assert (run(batch)["n_succeeded"], last.job_id) == (5, 8)
    assert [job["job_id"] for job in batch.jobs()] == [1, 2, 6, 7, 8]
    assert [job["job_id"] for job in batch.jobs("job_id > 1\njob_id < 7", version=2)] == [2, 6]
    assert batch.get_job_log(6) == {"main": "6\n"}
    assert sorted(batch.get_job(2).status()["spec"]["absolute_parent_ids"]) == [1, 6]


def test_an_empty_batch_and_a_cancelled_one(client, batch):
    assert call("POST", "/batches/create", raw_batch())[1]["update_id"] is None
    assert run(batch)["state"] == "success"
    path = f"/batches/{batch.id}"
    call("POST", f"{path}/updates/create", {"token": "t", "n_jobs": 1, "n_job_groups": 1})
    assert "wrong number of job groups" in call("PATCH", f"{path}/updates/1/commit")[1]
    assert call("PATCH", f"{path}/cancel")[0] == 200
    assert batch.status()["state"] == "cancelled"
    assert "cancelled batch" in call("PATCH", f"{path}/updates/1/commit")[1]
    shell(batch, "true")
    with refused(400, "Cannot submit new jobs or job groups to a cancelled batch"):
        batch.submit()


def test_cancelling_a_group_covers_only_what_is_beneath_it(client, batch):
    outer, sibling = batch.create_job_group(attributes={"name": "o"}), batch.create_job_group()
    inner, empty = outer.create_job_group(), sibling.create_job_group()
    for group in (outer, inner):
        shell(group, "sleep 600")
    shell(sibling, "echo $HAIL_JOB_GROUP_ID")
    batch.submit()
    assert [outer.status()[name] for name in ("state", "n_jobs", "attributes")] == [
        "running",
        2,
        {"name": "o"},
    ]
    assert [len(list(outer.jobs(recursive=deep))) for deep in (False, True)] == [1, 2]
    assert call("GET", f"/batches/{batch.id}/jobs")[1] == {"jobs": []}
    assert len(call("GET", f"/batches/{batch.id}/job-groups")[1]["job_groups"]) == 2
    assert (empty.status()["state"], empty.status()["complete"]) == ("success", True)
    outer.cancel()
    assert inner.status()["state"] == "cancelled"
    finish(batch)
    assert (sibling.status()["state"], batch.get_job_log(3)["main"]) == ("success", "2\n")
    empty.cancel()
    assert [group.status()["state"] for group in (empty, sibling)] == ["cancelled", "success"]

    for add, fragment in (
        (lambda b: shell(b.get_job_group(3), "true"), "job group has already been cancelled"),
        (lambda b: b.get_job_group(1).create_job_group(), "cancelled"),
        (
            lambda b: b.create_job_group().create_job_group().create_job_group(),
            "maximum level of nesting",
        ),
        (lambda b: b.get_job_group(99).create_job_group(), "does not exist"),
    ):
        add(again := client.get_batch(batch.id))
        with refused(400, fragment):
            again.submit()
    routes = (("GET", ""), ("GET", "/job-groups"), ("PATCH", "/cancel"))
    assert [call(m, f"/batches/{batch.id}/job-groups/99{end}")[0] for m, end in routes] == [
        404,
        403,
        403,
    ]


def test_failure_limits_and_callbacks(client):
    posts = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    batch = client.create_batch(callback=f"{url}/batch")
    group = batch.create_job_group(callback=f"{url}/group", cancel_after_n_failures=1)
    shell(group.create_job_group(), "false")
    victim = shell(group, "sleep 600")
    shell(batch, "true", parents=[victim], always_run=True)
    status = run(batch)
    assert (status["n_failed"], status["n_cancelled"], status["n_succeeded"]) == (1, 1, 1)
    assert dict(posts.get(timeout=60) for _ in range(2)) == {
        "/batch": status,
        "/group": group.status(),
    }
    assert (group.status()["state"], type(group.status()["duration"])) == ("failure", int)

    limited = client.create_batch(cancel_after_n_failures=1)
    for script in ("false", "sleep 600"):
        shell(limited, script)
    assert run(limited)["state"] == "failure"
    server.shutdown()


def test_a_refused_first_submission_leaves_no_batch_and_can_be_corrected():
    spec, before = raw_batch(1), call("GET", "/batches")[1]["batches"][:1]

    def submit(*bunch):
        return call(
            "POST", "/batches/create-fast", {"batch": spec, "bunch": bunch, "job_groups": []}
        )

    for bunch in (
        [],
        [raw_job(1, in_update_parent_ids=[1])],
        [raw_job(1, absolute_parent_ids=[9])],
    ):
        assert submit(*bunch)[0] == 400
    assert [b["id"] for b in call("GET", "/batches")[1]["batches"][:1]] == [b["id"] for b in before]
    assert submit(raw_job(1))[0] == 200


def test_a_retry_has_ids_of_its_own(client, batch):
    shell(batch, "true")
    shell(batch.create_job_group(), "echo $HAIL_JOB_ID $HAIL_JOB_GROUP_ID; exit 1")
    run(batch)
    finish(again := client.get_batch(call("POST", f"/api/v1/batches/{batch.id}/retry")[1]["id"]))
    job = client.get_job(again.id, 1)
    assert (job.log()["main"], job.status()["job_group_id"]) == ("1 0\n", 0)
