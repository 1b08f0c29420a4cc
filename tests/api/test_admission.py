"""Every way in which work enters or changes passes the checks that a submission does."""

import json
import re

import pytest

from ..support.disks import filled, on_a_small_disk
from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT
from ..support.waiting import until

MANUAL = (ROOT / "docs/cluster/setup.md").read_text()
HOOK = (
    re.search(r"(?s)```python\n(.*?def admit.*?)```", MANUAL)[1]
    + """
import json, os

of_the_manual = admit

def admit(batch, user):
    with open(os.path.dirname(__file__) + "/seen", "w") as seen:
        json.dump(batch, seen)
    if os.path.exists(os.path.dirname(__file__) + "/closed"):
        raise PermissionError("closed for the night")
    of_the_manual(batch, user)
    batch["priority"] = min(batch["priority"], 5)
    for job in batch["jobs"]:
        job["name"] = "seen-" + job.get("name", "")
        if job.get("cpu", 1) > 2:
            job["pool"] = "wide"
        if job.get("memory", 0) > 2**30:
            job["labels"] = {"memory": "high"}
"""
)
JOB = {"command": "true"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, db_kind, new_database):
    directory = tmp_path_factory.mktemp("admission")
    (directory / "hook.py").write_text(HOOK)
    with Deployment(directory, new_database(db_kind)) as made:
        flags = ("--admission-hook", f"{directory}/hook.py:admit")
        made.start_server(*flags, "--limit", "queued_jobs_per_user=5000").start_worker()
        made.admin.call("PUT", "/pools/wide", {})
        made.ann = made.user("ann")
        yield made
        made.assert_consistent()


def seen(cluster):
    return json.loads((cluster.directory / "seen").read_text())


def refusal(api, method, path, body=None):
    reply = api.send(method, path, body)
    assert reply.status >= 400, reply.body
    return reply.status, reply.json["detail"]


def test_the_hook_gets_parsed_values_and_no_nulls(cluster):
    given = {"cpu": "500m", "memory": "1Mi", "timeout": None, "disk": "1K"}
    batch = cluster.ann.submit(JOB | given, held=True)
    assert seen(cluster)["jobs"] == [JOB | {"cpu": 0.5, "memory": 2**20, "disk": 1000}]
    assert "name" not in seen(cluster)
    spec = cluster.ann.job(batch)["spec"]
    assert (spec["cpu"], spec["memory"], spec["timeout"]) == (0.5, 2**20, 12 * 3600)


@pytest.mark.parametrize("field", [{"memory": 4096}, {"timeout": "soon"}, {"cpu": {}}])
def test_a_value_that_the_hook_cannot_compare_is_refused_by_name(cluster, field):
    status, detail = refusal(cluster.ann, "POST", "/batches", {"jobs": [JOB | field]})
    assert (status, detail.partition(":")[0]) == (422, f"jobs[0].{min(field)}")


@pytest.mark.parametrize("scope", ["", "/groups/g", "/jobs/2"])
def test_the_hook_sees_an_update(cluster, scope):
    ann = cluster.ann
    batch = ann.submit(JOB | {"count": 2, "group": "g"}, held=True)
    path = f"/batches/{batch}{scope}"
    assert refusal(ann, "PATCH", path, {"gpus": 2}) == (422, "GPU jobs need a project")
    assert refusal(ann, "PATCH", path, {"timeout": "30d"}) == (
        422,
        "no job may run for over 7 days",
    )
    assert "would also change their labels" in refusal(ann, "PATCH", path, {"memory": "2Gi"})[1]

    ann.call("PATCH", path, {"cpu": 3})
    job = ann.job(batch, 2)
    assert (job["pool"], job["spec"]["cpu"], job["name"]) == ("wide", 3, "seen-")


def test_the_manuals_hook_takes_a_list_of_timeouts(cluster):
    body = {"jobs": [JOB | {"timeout": ["1h", "8d"]}]}
    assert refusal(cluster.ann, "POST", "/batches", body)[1] == "no job may run for over 7 days"


def test_the_hook_sees_an_update_of_the_batch_itself(cluster):
    batch = cluster.ann.submit(JOB, held=True)
    assert cluster.ann.call("PATCH", f"/batches/{batch}", {"priority": 99})["priority"] == 5


def test_the_hook_sees_a_requeue(cluster):
    batch = cluster.ann.run(**JOB)["batch_id"]
    (cluster.directory / "closed").touch()
    try:
        said = refusal(cluster.ann, "POST", f"/batches/{batch}/jobs/1/requeue")
    finally:
        (cluster.directory / "closed").unlink()
    assert said == (422, "closed for the night")


def test_a_job_that_named_no_memory_gets_the_default_of_its_new_pool(cluster):
    ann = cluster.ann
    cluster.admin.call("PUT", "/pools/metered", {"memory_per_core": "100Mi"})
    batch = ann.submit(JOB, JOB | {"memory": "7Mi"}, held=True)
    for change, mib in (({"pool": "metered"}, 100), ({"cpu": 2}, 200)):
        ann.call("PATCH", f"/batches/{batch}", change)
        assert [ann.job(batch, n)["spec"]["memory"] >> 20 for n in (1, 2)] == [mib, 7]


@pytest.mark.parametrize("right", ["pool", "project"])
def test_a_right_that_was_taken_back_closes_every_way_in(cluster, right):
    admin, ann, name = cluster.admin, cluster.ann, f"of-{right}"
    admin.call("PUT", f"/projects/{name}", {"members": ["ann"]})
    admin.call("PUT", f"/pools/{name}", {})
    cluster.start_worker(pool=name)
    job = JOB | {"pool": name}
    ann.wait(ended := ann.submit(job, project=name))
    held = ann.submit(job, project=name, held=True)
    path, field = (
        (f"/pools/{name}", "users") if right == "pool" else (f"/projects/{name}", "members")
    )

    admin.call("PUT", path, {field: []})
    assert f"its {right}" in ann.wait(held)["cancel_reason"]
    for method, way, body in (
        ("POST", f"/batches/{ended}/jobs/1/requeue", None),
        ("POST", f"/batches/{ended}/jobs", {"jobs": [job]}),
        ("POST", f"/batches/{held}/retry", None),
        ("POST", "/batches/check", {"project": name, "jobs": [job]}),
    ):
        status, detail = refusal(ann, method, way, body)
        assert (status, detail.partition(":")[0]) == (403, right), way

    admin.call("PUT", path, {field: ["ann"]})
    assert ann.wait(ann.call("POST", f"/batches/{held}/retry")["id"])["state"] == "Success"


def test_the_old_pool_of_updated_jobs_can_be_deleted(cluster):
    admin, ann = cluster.admin, cluster.ann
    admin.call("PUT", "/pools/old", {})
    batch = ann.submit(JOB | {"pool": "old", "count": 3}, held=True)
    assert refusal(admin, "DELETE", "/pools/old") == (409, "pool old has unfinished jobs")
    ann.call("PATCH", f"/batches/{batch}", {"pool": "default"})
    admin.call("DELETE", "/pools/old")
    ann.call("PATCH", f"/batches/{batch}", {"priority": 1, "max_running": 1})
    ann.add(batch, JOB)
    ann.call("POST", f"/batches/{batch}/release")
    assert ann.wait(batch)["counts"]["Success"] == 4


def test_on_a_full_disk_queued_work_cannot_be_changed_but_can_be_cancelled(tmp_path):
    with Deployment(tmp_path) as cluster:
        disk = tmp_path / "state/fairq"
        admin = cluster.start_server(program=(*on_a_small_disk(disk), FAIRQ)).admin
        path = f"/batches/{admin.submit(JOB | {'count': 20_000}, held=True)}"
        with filled(cluster.server, disk):
            until(lambda: "nearly full" in cluster.server.output.read_text())
            assert refusal(admin, "PATCH", path, {"cpu": 2})[0] == 507
            assert refusal(admin, "POST", f"{path}/release")[0] == 507
            admin.call("POST", f"{path}/cancel")
            assert admin.get(f"{path}?wait=60")["state"] == "Cancelled"


def test_a_users_limit_is_asked_before_barriers_are_planned(cluster):
    size = {"count": 3_000_000}
    jobs = [JOB | size | {"name": "a"}, JOB | size | {"after_each": ["seen-a"]}]
    before = peak_memory_mib(cluster.server)
    status, detail = refusal(cluster.ann, "POST", "/batches", {"jobs": jobs})
    assert (status, "queued_jobs_per_user" in detail) == (413, True)
    assert peak_memory_mib(cluster.server) - before < 50


def peak_memory_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) >> 10


def blocking(gate):
    return {"command": f"until [ -e {gate} ]; do sleep 0.05; done"}


def test_a_singletons_retry_waits_for_its_namesake(cluster, tmp_path):
    ann, only = cluster.ann, {"name": "retried", "singleton": True}
    ann.wait(failed := ann.submit({"command": "false"}, **only))
    ann.submit(blocking(tmp_path / "gate"), **only)
    retry = ann.call("POST", f"/batches/{failed}/retry")
    assert (retry["singleton"], retry["waiting"]["reason"]) == (True, "dependencies")
    (tmp_path / "gate").touch()
    assert ann.wait(retry["id"])["state"] == "Failed"


@pytest.mark.parametrize("order", [1, -1])
def test_singletons_that_get_their_jobs_later_run_one_at_a_time(cluster, tmp_path, order):
    """A batch that has a workdir is made empty, and gets its jobs after its files."""
    ann = cluster.ann
    first, second = [ann.submit(name=f"later{order}", singleton=True) for _ in range(2)][::order]
    ann.add(first, blocking(tmp_path / "gate"))
    ann.add(second, JOB)
    until(lambda: ann.states(first) == ["Running"])
    assert ann.job(second)["waiting"]["reason"] == "dependencies"
    (tmp_path / "gate").touch()
    assert ann.wait(second)["state"] == "Success"


def test_a_retry_keeps_an_updated_max_running(cluster):
    ann = cluster.ann
    batch = ann.submit(JOB | {"count": 5, "max_running": 1, "pool": "wide"})
    ann.call("PATCH", f"/batches/{batch}", {"max_running": 3})
    ann.call("POST", f"/batches/{batch}/cancel")
    ann.wait(batch)
    retry = ann.call("POST", f"/batches/{batch}/retry")
    assert (retry["max_running"], ann.job(retry["id"])["spec"]["max_running"]) == (3, None)
