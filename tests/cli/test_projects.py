"""Projects, estimates and maintenance, as an admin and the members of a lab meet them."""

import csv
import json
from datetime import datetime

import pytest

from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only

TRUE = {"command": "true"}


@pytest.fixture(scope="module")
def people(shared):
    made = {name: shared.user(name) for name in ("dean", "ann", "ben")}
    shared.admin.call("PUT", "/pools/default", {"rates": {"core_hour": 3600}})
    shared.admin.call("PUT", "/projects/biology", {"members": ["dean"]})
    shared.cli("project", "set", "lab", "--parent=biology", "--add-member=ann", check=True)
    shared.cli("user", "set", "ann", "--default-project=lab", "--require-project", check=True)
    return made


def cli(shared, user, *arguments):
    return shared.cli(*arguments, env=shared.client_env(user.token), check=True).stdout


def test_work_goes_to_the_default_project_and_rolls_up(shared, people, tmp_path):
    dean, ann, ben = people.values()
    job = ann.run(command="sleep 0.1; echo x > f", outputs=[{"from": "f", "to": "shared:f"}])
    assert job["project"] == "lab"
    cli(shared, ann, "cp", "shared:f", tmp_path / "f")
    refused = ann.send("POST", "/batches", {"project": "default", "jobs": [TRUE]})
    assert refused.json["detail"] == "project: ann may not use default: name one of lab"

    [row] = csv.DictReader(cli(shared, dean, "usage", "--by=month", "--csv").splitlines())
    assert float(row["cost"]) >= 0.1
    assert row["month"] in (job["started_at"][:7], job["finished_at"][:7])
    rolled = dean.get("/usage?by=project&roll_up=true&project=biology")["usage"]
    spent = {project["name"]: project["spent"] for project in dean.get("/projects")["projects"]}
    costs = {r["project"]: r["cost"] for r in rolled}
    assert costs.keys() >= {"biology", "lab"}
    assert costs == pytest.approx({name: spent[name] for name in costs})
    assert f"{spent['lab']:.2f}" in cli(shared, dean, "project", "list")
    assert [r["project"] for r in ann.get("/usage?by=project&roll_up=true")["usage"]] == ["lab"]
    assert ben.get("/usage?project=biology")["usage"] == []
    assert dean.send("GET", f"/batches/{job['batch_id']}").status == 404


def test_shares_are_a_tree_and_a_spent_budget_holds_its_jobs(shared, people):
    ann, put = people["ann"], ("project", "set", "biology")
    shared.cli(*put, "--budget=0", "--budget-period=month", "--on-budget=hold", check=True)
    batch = ann.submit(TRUE)
    assert "waits (budget): project biology has spent" in cli(shared, ann, "why", batch)
    tree = [line[:12].rstrip() for line in cli(shared, ann, "shares").splitlines()]
    assert tree == ["PROJECT/USER", "biology/", "  lab/", "    ann"]
    shared.cli(*put, "--clear=budget", check=True)
    assert ann.wait(batch)["state"] == "Success"


def test_members_come_and_go_one_at_a_time_and_those_who_go_are_named(shared, people):
    def change(*flags):
        done = shared.cli("project", "set", "team", *flags, "--json", check=True)
        return json.loads(done.stdout)["members"], done.stderr

    assert change("--add-member=ann", "--add-member=ben") == (["ann", "ben"], "")
    assert change("--add-member=dean", "--add-member=ann") == (["ann", "ben", "dean"], "")
    assert change("--remove-member=ben") == (["ann", "dean"], "no longer in team: ben\n")
    assert change("--member=ben") == (["ben"], "no longer in team: ann, dean\n")
    read = shared.admin.get("/projects/team")
    for _ in range(2):
        del read["name"]
        read = shared.admin.call("PUT", "/projects/team", read)
    assert (read["members"], read["removed_members"]) == (["ben"], [])


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("PUT", "/projects/biology", {"parent": "lab"}, "biology would be inside itself"),
        ("PUT", "/projects/lab", {"parent": "lab"}, "lab would be inside itself"),
        ("PUT", "/projects/new", {"parent": "new"}, "there is no project new"),
        ("PUT", "/projects/lab", {"parent": "default"}, "default has no parent, and is none"),
        ("PUT", "/projects/lab", {"remove_members": ["an"]}, "there is no user an"),
        ("PUT", "/projects/lab", {"on_budget": "wait"}, "one of cancel, hold"),
        ("PUT", "/users/ben", {"default_project": "lap"}, "there is no project lap"),
        ("DELETE", "/projects/biology", None, "has the project lab in it"),
        ("DELETE", "/projects/lab", None, "is the default project of ann"),
        ("POST", "/pools/default/maintenance", {"from": "2030-01-01T00:00:00"}, "with its zone"),
    ],
)
def test_a_refusal_names_its_cause(shared, people, method, path, body, cause):
    assert cause in shared.admin.send(method, path, body).json["detail"]


def test_no_slip_cancels_work_or_drops_a_budget_or_a_cost(shared, people):
    admin = shared.admin
    admin.call("PUT", "/projects/moved", {"parent": "biology"})
    admin.wait(admin.submit({"command": "sleep 0.1"}, project="moved"))
    admin.call("PUT", "/projects/poor", {"budget": 0.01})
    far = ("--from=9999-12-31 23:00", "--until=+4h")
    for arguments, cause in (
        (("project", "set", "moved", "--parent=poor"), "would use up the budget of poor"),
        (("project", "delete", "moved"), "has costs that count for biology"),
        (("project", "set", "poor", "--budget=nan"), "--budget takes a number"),
        (("pool", "maintenance", "default", *far), "takes a time such as"),
    ):
        assert cause in shared.cli(*arguments).stderr


def test_what_a_project_is_granted_its_children_may_use(shared, people):
    shared.admin.call("PUT", "/pools/theirs", {"projects": ["biology"]})
    job = {"jobs": [TRUE | {"pool": "theirs"}]}
    assert people["ben"].send("POST", "/batches", job).status == 403
    batch = people["ann"].call("POST", "/batches", job)["id"]
    people["ann"].call("POST", f"/batches/{batch}/cancel")
    people["ann"].wait(batch)


def test_jobs_wait_for_maintenance_are_told_until_when_and_go_on(shared, people):
    ben, announce = people["ben"], ("pool", "maintenance", "default")
    shared.cli(*announce, "--from=+1h", "--until=+1h", "--reason=new disks", check=True)
    assert "new disks" in cli(shared, ben, *announce)
    batch = ben.submit(TRUE | {"timeout": "2h"}, TRUE | {"timeout": "1m"})
    until(lambda: ben.states(batch) == ["Ready", "Success"])
    told = cli(shared, ben, "why", batch)
    assert "(new disks), and its timeout would end too late" in told
    assert told.count("\nestimated ") == 3
    start = datetime.fromisoformat(ben.job(batch)["estimated_start"])
    [window] = ben.get("/pools/default")["maintenance"]
    assert abs((start - datetime.fromisoformat(window["until"])).total_seconds()) < 1

    shared.cli(*announce, "--cancel", check=True)
    assert ben.wait(batch)["estimated_finish"] is None
    shared.cli(*announce, "--from=now", "--until=+2s", check=True)
    [window] = ben.get("/pools/default")["maintenance"]
    start, end = map(datetime.fromisoformat, (ben.run(**TRUE)["started_at"], window["until"]))
    assert (start - end).total_seconds() > -0.002
