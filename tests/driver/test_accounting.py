"""Usage, budgets, the admission hook and retention."""

import csv

import pytest

from fairq.model.clock import DAY_MS, HOUR_MS
from fairq.model.messages import Result, Results
from fairq.model.requests import PutPool

from ..db.test_store import rows_in
from ..support.scenario import plan_of
from ..support.waiting import until

HOOK = """
def admit(batch, user):
    for job in batch["jobs"]:
        if job.get("cpu", 1) > 2:
            raise ValueError(f"{user} may use two cores")
        job["env"] = {"WHO": user}
        job["timeout"] = 60 / job.get("retries", 1)
"""


async def test_usage_is_split_at_midnight_and_outlives_its_batch(rig):
    await rig.ask(PutPool("default", {"rates": {"core_hour": 0.5, "gib_hour": 0.1}}))
    rig.now, worker = DAY_MS - HOUR_MS, rig.worker(cores=4)
    await rig.submit({"cpu": 2, "memory": "1Gi"})
    rig.now += 3 * HOUR_MS
    worker.end_all()
    await rig.settle()
    rig.now += 1
    await rig.tidy(batches=0)
    assert [await rows_in(rig, table) for table in ("batches", "jobs", "attempts")] == [0, 0, 0]
    rows = await rig.database.read("daily_usage", first=0, last=9)
    assert [(row[0], *row[4:9]) for row in rows] == [(0, 2, 1, 0, 1.1, 1), (1, 4, 2, 0, 2.2, 0)]


async def test_each_age_removes_its_own_and_a_key_lasts_a_day(rig):
    worker = rig.worker(cores=1)
    await rig.record(plan_of({"command": "x"}), key="k")
    await rig.submit({"cpu": 9})
    worker.post(Results([Result(*worker.starts[0], "exited", 0, log=b"said")]))
    await rig.settle()

    async def left_after(ms, **ages):
        rig.now += ms
        await rig.tidy(**ages)
        return [await rows_in(rig, table) for table in ("requests", "logs", "batches")]

    assert (
        await left_after(10) == await left_after(0, requests=11, logs=11, batches=11) == [2, 1, 2]
    )
    assert await left_after(0, requests=5, logs=5) == [1, 0, 2]
    assert await left_after(DAY_MS, requests=5, batches=5) == [0, 0, 1]


def test_a_spent_budget_cancels_running_batches_and_refuses_new_ones(shared):
    spender = shared.user("spender")
    shared.cli("pool", "set", "default", "--rate", "core_hour=3600", check=True)
    shared.cli("project", "set", "thrifty", "--member", "spender", "--budget", 3, check=True)
    batch = spender.submit(
        {"command": "sleep 600", "cpu": 2, "always_run": True}, project="thrifty"
    )
    until(lambda: spender.get("/usage")["usage"])
    assert spender.wait(batch)["cancel_reason"] == "its project has spent its budget"
    refused = spender.send("POST", "/batches", {"project": "thrifty"})
    assert (refused.status, refused.json["code"]) == (403, "budget_spent")
    assert "of its budget of 3" in refused.json["detail"]
    [row] = csv.DictReader(shared.cli("usage", "--csv", "--by", "project").stdout.splitlines())
    assert row["project"] == "thrifty"
    assert 3 <= float(row["cost"]) == pytest.approx(3600 * float(row["core_hours"]), rel=1e-3)
    assert shared.admin.send("PUT", "/projects/=1+1", {}).status == 422, "so no cell is a formula"


def test_the_admission_hook_rewrites_and_refuses_and_old_uploads_go(deployment, tmp_path):
    (tmp_path / "hook.py").write_text(HOOK)
    flags = ("--admission-hook", f"{tmp_path}/hook.py:admit", "--keep-uploads", "0.1")
    deployment.start_server(*flags).start_worker()
    alice = deployment.user("alice")
    job = alice.run(command="echo $WHO")
    assert job["log"] == b"alice\n"
    for path in ("/batches", f"/batches/{job['batch_id']}/jobs"):
        refused = alice.send("POST", path, {"jobs": [{"command": "x", "cpu": 4}]})
        assert (refused.status, refused.json["detail"]) == (422, "alice may use two cores")
    assert alice.send("POST", "/batches", {"jobs": [{"command": "x", "retries": 0}]}).status == 500
    assert "ZeroDivisionError" in deployment.server.output.read_text()

    updates = f"/batches/{job['batch_id']}/updates"
    update = f"{updates}/{alice.call('POST', updates)['id']}"
    until(lambda: alice.send("GET", update).status == 404)
