"""Schedules, on the real store and through real servers."""

import contextlib
import json

import msgspec
import pytest

from fairq import Client, Problem
from fairq.db.database import StoreError
from fairq.model.requests import DeleteSchedule, DeleteUser, PutSchedule, PutUser
from fairq.model.schedules import Schedule, ScheduleChanges

from ..support.mail import mail_server
from ..support.turns import fail_next_commit
from ..support.waiting import until

MINUTE = 60_000


async def put(rig, name="s", owner="admin", **settings):
    batch = msgspec.Raw(b'{"jobs": [{"command": "x"}]}')
    await rig.ask(PutSchedule(owner, name, ScheduleChanges("* * * * *", batch=batch, **settings)))


async def live_batches(rig):
    return len(await rig.database.read("find_batches", limit=100, skip=0))


@pytest.mark.parametrize("takes_effect", [False, True])
async def test_a_firing_that_is_asked_for_again_has_one_batch(rig, takes_effect):
    await put(rig, if_running="submit")
    rig.now += MINUTE
    assert len(await rig.fire_schedules()) == len(await rig.fire_schedules()) == 1
    fail_next_commit(rig.database, takes_effect)
    with contextlib.suppress(StoreError):
        await rig.driver.schedule()
    await rig.start_driver()
    await rig.fire_schedules()
    await rig.settle()
    assert (await live_batches(rig), await rig.fire_schedules()) == (1, [])

    rig.now += MINUTE
    await rig.record(DeleteSchedule("admin", "s"))
    await rig.fire_schedules()
    await rig.settle()
    assert await live_batches(rig) == 1


async def test_by_default_nothing_piles_up_and_one_that_waits_follows(rig):
    await put(rig, "skips")
    await put(rig, "waits", if_running="wait")
    for minutes in (1000, 1, 1):
        rig.now += minutes * MINUTE
        await rig.fire_schedules()
        await rig.settle()
        assert await live_batches(rig) == 2
    worker = rig.worker(2)
    await rig.settle()
    worker.end_all()
    await rig.settle()
    await rig.fire_schedules()
    await rig.settle()
    rows = await rig.database.read("find_schedules")
    outcomes = [(row.last_outcome, row.last_batch) for row in rows]
    assert outcomes == [("skipped: batch 1 was still running", 1), ("submitted", 3)]


async def test_users_take_turns_and_a_deleted_one_leaves_none(rig):
    await rig.ask(PutUser("z", {}))
    for name in "abc":
        await put(rig, name)
    await put(rig, owner="z")
    due = await rig.database.read("due_schedules", now=rig.now + MINUTE, limit=2)
    assert {row.user_name for row in due} == {"admin", "z"}
    await rig.ask(DeleteUser("z"))
    assert len(await rig.database.read("find_schedules")) == 3


@pytest.mark.sqlite_only
def test_from_the_command_line_to_the_job_and_to_a_refusal(deployment, tmp_path):
    with mail_server() as inbox:
        admin, ann = deployment.start_server(*inbox.flags).admin, deployment.user("ann")
        deployment.start_worker()
        admin.call("PUT", "/projects/lab", {"members": ["ann"]})
        (file := tmp_path / "batch.yaml").write_text(
            "project: lab\nnotify: [{to: ann, on: failure}]\njobs:\n- command: echo $FAIRQ_FIRING\n"
        )

        def cli(*arguments):
            return deployment.cli("schedule", *arguments, env=deployment.client_env(ann.token))

        assert "cron: is needed" in cli("set", "s", "-f", file).stderr
        assert "jobs[0].cpu" in cli("set", "s", "--cron=@daily", "--cpu=x", "true").stderr
        assert "shared:" in cli("set", "s", "--cron=@daily", "--workdir", tmp_path, "true").stderr
        said = cli("set", "s", "--cron", "0 2 1 1 *", "--zone=Asia/Tokyo", "-f", file).stderr
        assert "fires next at" in said
        deployment.make_schedules_due(3 * 366)
        deployment.start_server(*inbox.flags)
        ann.wait(batch := until(lambda: ann.get("/schedules/s")["last_batch"]))
        [shown] = json.loads(cli("list", "--json").stdout)["schedules"]
        assert shown["last_firing"].endswith("-12-31T17:00:00.000Z")
        assert ann.log(batch).decode() == shown["last_firing"] + "\n"
        [only] = ann.get("/batches?attribute=schedule=s")["batches"]
        assert (only["name"], only["user"], only["project"]) == ("s", "ann", "lab")

        admin.call("PUT", "/projects/lab", {"members": []})
        deployment.make_schedules_due(3 * 366)
        deployment.start_server(*inbox.flags)
        assert "not a member of lab" in until(lambda: inbox)[0].get_content()
        assert "refused: project: you are not a member" in cli("list").stdout

    assert deployment.user("ben").send("DELETE", "/schedules/s?user=ann").status == 403
    client = Client(deployment.url, ann.token)
    assert client.schedule("t", [{"command": "true"}], cron="@weekly", name="n").zone == "UTC"
    assert client.schedule("t", paused=True).next_firing is None
    client.unschedule("s")
    assert [each.name for each in client.schedules()] == ["t"]
    assert admin.get("/schedules/t?user=ann")["batch"]["name"] == "n"


def test_the_audit_log_has_no_batch_and_survives_a_strange_one(shared):
    body = b'{"cron": "@yearly", "batch": {"jobs": [1e999], "jobs": [{"command": "secret"}]}}'
    shared.admin.call("PUT", "/schedules/s", body)
    assert shared.admin.get("/schedules/s")["batch"]["jobs"] == [{"command": "secret"}]
    assert "secret" not in json.dumps(shared.admin.get("/requests"))


@pytest.mark.parametrize(("days", "first"), [("SAT-SUN", 3), ("sun-mon", 4), ("SUN-SUN", 4)])
def test_sunday_may_begin_or_end_a_range(days, first):
    """1970 began on a Thursday."""
    assert Schedule("ann", "s", f"0 0 * * {days}").next_after(0) == (first - 1) * 86_400_000


def test_a_range_that_falls_is_refused_with_a_remedy():
    with pytest.raises(Problem, match="FRI-SUN,MON"):
        Schedule("ann", "s", "0 0 * * FRI-MON").next_after(0)
