"""Rights are those of now, and there is no way back in."""

import pytest

from ..support.processes import Deployment
from ..support.waiting import until

JOB = {"command": "true"}


@pytest.fixture
def cluster(deployment):
    deployment.start_server().start_worker(cores=1)
    deployment.ann = deployment.user("ann")
    deployment.admin.call("PUT", "/projects/lab", {"members": ["ann"]})
    yield deployment
    deployment.assert_consistent()


def token_of_a_job(cluster: Deployment, api):
    kept = cluster.directory / "token"
    script = f"cp $FAIRQ_TOKEN_FILE {kept}.new; mv {kept}.new {kept}; exec sleep 600"
    api.submit({"command": script, "api_access": True})
    until(kept.exists)
    return cluster.api(kept.read_text())


def test_leaving_ends_what_is_queued_and_what_runs_loses_the_projects_files(cluster):
    ann, admin, gate = cluster.ann, cluster.admin, cluster.directory / "gate"
    waits = {"command": f"echo | tee x; until [ -e {gate} ]; do sleep 0.05; done", "count": 3}
    batch = ann.submit(
        waits | {"outputs": [{"from": "x", "to": "shared:$FAIRQ_RANK"}]}, project="lab"
    )
    until(lambda: ann.log(batch))
    own = ann.submit(JOB)
    admin.call("PUT", "/projects/lab", {"remove_members": ["ann"]})
    until(lambda: ann.states(batch) == ["Running", "Cancelled", "Cancelled"])
    assert "no longer a member" in ann.job(batch, 2)["error"]

    cluster.server.kill()
    cluster.server.wait()
    cluster.start_server()
    gate.touch()
    ann.wait(batch)
    assert "ann is not a member of lab any more" in ann.job(batch)["error"]
    assert admin.get("/projects/lab/files/")["files"] == []
    assert ann.wait(own)["state"] == "Success"


def test_what_was_left_to_run_can_still_be_cancelled(cluster):
    batch = cluster.ann.submit({"command": "echo; exec sleep 600", "count": 2})
    until(lambda: cluster.ann.log(batch))
    cluster.admin.call("PUT", "/pools/default", {"users": []})
    until(lambda: cluster.ann.states(batch) == ["Running", "Cancelled"])
    cluster.ann.call("POST", f"/batches/{batch}/cancel")
    assert cluster.ann.wait(batch)["counts"]["Cancelled"] == 2


def test_disabling_cuts_a_user_off_and_can_be_undone(cluster):
    ann, admin = cluster.ann, cluster.admin
    ann.wait(done := ann.submit(JOB))
    ann.call("PUT", "/schedules/s", {"cron": "@daily", "batch": {"jobs": [JOB]}})
    job = token_of_a_job(cluster, ann)
    held = ann.submit(JOB | {"always_run": True}, held=True)
    assert "there is no user anne" in cluster.cli("user", "disable", "anne").stderr
    assert "can be disabled" in cluster.cli("user", "disable", "admin").stderr

    cluster.cli("user", "disable", "ann", check=True)
    assert [api.send("GET", "/me").status for api in (ann, job)] == [401, 401]
    assert "ann is disabled" in ann.send("GET", "/me").json["detail"]
    for batch in (held - 1, held):
        ended = admin.wait(batch)
        assert (ended["state"], ended["cancel_reason"]) == ("Cancelled", "its owner was disabled")
    for path, body in (
        (f"/batches/{held}/retry", None),
        (f"/batches/{done}/jobs/1/requeue", None),
    ):
        assert "ann is disabled" in admin.send("POST", path, body).json["detail"]

    cluster.cli("user", "enable", "ann", check=True)
    assert [schedule["name"] for schedule in ann.get("/schedules")["schedules"]] == ["s"]
    assert ann.wait(ann.call("POST", f"/batches/{held}/retry")["id"])["state"] == "Success"


def test_revoking_a_token_ends_those_that_it_made(cluster):
    boss = cluster.user("boss", admin=True)
    first = boss.call("POST", "/users/boss/tokens")
    second = cluster.api(first["token"]).call("POST", "/users/boss/tokens")["token"]
    third = cluster.api(second).call("POST", "/users/ann/tokens")["token"]
    joining = cluster.api(second).call("POST", "/pools/default/tokens")["token"]
    said = cluster.cli("user", "disable", "boss").stderr
    assert "2 tokens that boss made for others go on" in said
    cluster.cli("user", "enable", "boss")

    assert boss.call("DELETE", f"/users/boss/tokens/{first['id']}")["others"] == 3
    for token in (second, third, joining):
        assert cluster.api(token).send("GET", "/me").status == 401
    assert [api.get("/me")["name"] for api in (boss, cluster.ann)] == ["boss", "ann"]


def test_an_admins_job_gets_nothing_that_is_only_an_admins(cluster):
    admin = cluster.admin
    admin.call("PUT", "/pools/closed", {"users": []})
    admin.call("PUT", "/volumes/closed", {"path": "/data"})
    in_lab = {"project": "lab", "jobs": [JOB]}
    admin.call("PUT", "/schedules/old", {"cron": "@daily", "batch": in_lab, "paused": True})
    job = token_of_a_job(cluster, admin)
    for batch in (
        in_lab,
        {"jobs": [JOB | {"pool": "closed"}]},
        {"jobs": [JOB | {"volumes": ["closed"]}]},
    ):
        assert job.send("POST", "/batches", batch).status == 403
        assert job.send("PUT", "/schedules/new", {"cron": "@daily", "batch": batch}).status == 403
    assert job.send("PUT", "/schedules/old", {"paused": False}).status == 403
    queued = job.submit(JOB)
    assert job.send("PATCH", f"/batches/{queued}", {"pool": "closed"}).status == 403
