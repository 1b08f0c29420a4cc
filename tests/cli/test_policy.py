"""An operator's policy, as users meet it on real servers and workers."""

import csv
import json

import pytest

import fairq

from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only

TRUE, LONG = {"command": "true"}, {"command": "sleep 600"}


@pytest.fixture(scope="module")
def people(shared):
    shared.admin.call("PUT", "/pools/default", {"max_timeout": "1h"})
    shared.admin.call("PUT", "/pools/brief", {"max_timeout": "10m", "users": ["admin"]})
    shared.admin.call("PUT", "/qos/debug", {"max_timeout": "5m"})
    return [shared.user(name) for name in ("ann", "ben")]


def cli(shared, user, *arguments, **options):
    done = shared.cli(*arguments, env=shared.client_env(user.token), **options)
    return done.stdout + done.stderr


def test_another_timeout_moves_the_end_and_the_warning(shared, people, tmp_path):
    (ann, _), said = people, tmp_path / "said"
    script = f"trap 'echo >> {said}' USR1; touch {said}; while :; do sleep 0.05 & wait; done"
    job = {"command": script, "timeout": 900, "signal": {"name": "USR1", "before": 300}}
    batch = ann.submit(job)
    until(said.exists)
    assert "of pool default is 1h" in cli(shared, ann, "update", f"{batch}.1", "--timeout=2h")
    for warnings in (1, 2):
        told = cli(shared, ann, "update", batch, f"--timeout=300.{warnings}")
        until(lambda warnings=warnings: said.read_text() == "\n" * warnings)
    assert told == f"updated {batch}\n"
    shared.admin.call("PATCH", f"/batches/{batch}/jobs/1", {"timeout": "2h"})
    assert ann.job(batch)["spec"]["timeout"] == 7200
    assert "too long" in cli(shared, ann, "requeue", f"{batch}.1")
    less = int(ann.job(batch)["usage"]["seconds"]) + 3
    ann.call("PATCH", f"/batches/{batch}/jobs/1", {"timeout": less})
    ann.wait(batch)
    assert ann.job(batch)["error"] == f"timed out after {less} s"


def test_the_limits_hold_by_every_way_in(shared, people):
    ann, _ = people
    batch, too_long = ann.submit(TRUE, qos="debug", held=True), TRUE | {"timeout": "6m"}
    schedule = {"cron": "@daily", "batch": {"qos": "debug", "jobs": [too_long]}}
    for method, path, body in (
        ("POST", f"/batches/{batch}/jobs", {"jobs": [too_long]}),
        ("PATCH", f"/batches/{batch}", {"timeout": "6m"}),
        ("PUT", "/schedules/nightly", schedule),
        ("POST", "/batches/check", schedule["batch"]),
    ):
        assert "of QOS debug is 5m" in ann.send(method, path, body).json["detail"], path
    ann.call("POST", f"/batches/{batch}/cancel")
    ann.wait(batch)
    assert ann.send("POST", f"/batches/{batch}/retry", {"timeout": "6m"}).status == 422
    again = ann.call("POST", f"/batches/{batch}/retry")
    assert (again["qos"], ann.job(again["id"])["spec"]["timeout"]) == ("debug", 300)
    assert "there is no QOS degub; there are debug" in cli(
        shared, ann, "submit", "--qos=degub", "true"
    )


def test_a_job_that_moves_gets_the_default_of_its_new_pool_or_is_refused(shared, people):
    ann, _ = people
    shared.admin.call("PUT", "/pools/other", {"max_timeout": "10m"})
    batch = ann.submit(TRUE, TRUE | {"timeout": "1m"}, TRUE | {"timeout": "20m"}, held=True)
    assert "20m is too long" in cli(shared, ann, "update", batch, "--pool=other")
    ann.call("PATCH", f"/batches/{batch}/jobs/1", {"pool": "other"})
    assert ann.job(batch)["spec"]["timeout"] == 600
    ann.call("POST", f"/batches/{batch}/cancel")


def test_people_see_who_is_in_their_way_and_nothing_of_their_work(shared, people, tmp_path):
    ann, ben = people
    cores = shared.admin.get("/shares")["cores"]
    secret = LONG | {"cpu": cores, "name": "secret", "attributes": {"secret": "secret"}}
    batch = ann.submit(secret, name="secret", attributes={"slurm_comment": "secret"})
    until(lambda: ann.counts(batch) == {"Running": 1})
    waits = ben.submit(TRUE)
    assert "it waits for jobs of ann" in cli(shared, ben, "why", waits)
    [held] = fairq.Client(shared.url, ben.token).holdings()
    assert (held.user, held.cores, held.until > held.since) == ("ann", cores, True)
    shared.cli("slurm", "install", tmp_path, check=True)
    assert f"{batch} (hidden) ann R\n" in cli(
        shared, ben, "-o%i %j %u %t", program=tmp_path / "squeue"
    )
    assert "secret" not in json.dumps(ben.get("/queue?all_users=true&with_others=true"))
    assert ben.send("GET", "/holdings?pool=brief").status == 403

    [instance] = held.instances
    assert cli(shared, ben, "cancel", "--instance", instance) == "cancelled nothing\n"
    assert "only an admin" in cli(shared, ben, "cancel", "--all", "--user=ann")
    assert cli(shared, shared.admin, "hold", "--user=ben") == f"held {waits}\n"
    assert cli(shared, shared.admin, "list", "--instance", instance).count("secret") == 1
    assert cli(shared, shared.admin, "cancel", "--all", "--user=ann") == f"cancelled {batch}\n"
    assert cli(shared, ben, "release", "--all") == f"released {waits}\n"
    assert ben.wait(waits)["state"] == "Success"


def test_the_report_is_rolled_up_and_shows_only_ones_own_projects(shared, people):
    dean, (ann, ben) = shared.user("dean"), people
    shared.admin.call("PUT", "/projects/biology", {"members": ["dean"]})
    shared.admin.call("PUT", "/projects/lab", {"parent": "biology", "members": ["ann"]})
    job = {"command": "sleep 0.2", "memory": "1Gi", "count": 2}
    ann.wait(ann.submit(job, project="lab"))
    dean.wait(dean.submit(job, project="biology"))
    rows = [*csv.DictReader(cli(shared, dean, "report", "--csv").splitlines())]
    assert [(row["project"], row["user"], row["n_starts"]) for row in rows if row["project"]] == [
        ("biology", "", "4"),
        ("biology", "dean", "2"),
        ("lab", "", "2"),
        ("lab", "ann", "2"),
    ]
    assert all(0 < float(row["memory_efficiency"]) < 0.1 for row in rows)
    assert {row.user for row in fairq.Client(shared.url, ben.token).report().people} <= {"ben"}
    assert "write it as 2027-01" in cli(shared, dean, "report", "--month=January")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("reservation set x --user ann", "say what it keeps"),
        ("reservation set x --cores 1 --instance w", "cannot go with cores or gpus"),
        ("reservation set x --cores 1 --until 2001-01-01", "has passed already"),
        ("reservation set x --cores 1 --user nobody", "there is no user nobody"),
        ("reservation set x --cores 1 --pool nowhere", "there is no pool nowhere"),
        ("qos set x --max-timeout 1h --default-timeout 2h", "is more than max_timeout"),
        ("submit --reservation x true", "there is no reservation x"),
    ],
)
def test_a_mistake_is_named(shared, people, words, told):
    assert told in cli(shared, shared.admin, *words.split())
