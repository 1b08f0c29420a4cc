"""Searches, steps and parents, whose SQL differs most between the databases."""

from urllib.parse import quote

import pytest

pytestmark = pytest.mark.every_database


def ids(api, query):
    return [job["job_id"] for job in api.get(f"/jobs?{query}")["jobs"]]


def test_any_case_and_errors(shared):
    admin = shared.admin
    batch = admin.submit(
        {"command": "exit 2", "name": "Ärger_100%"},
        {"command": "true", "attributes": {"a": "no", "row": "ЖУК", "z": "not this"}, "after": [1]},
        {"command": "true", "cwd": "/absent"},
        name="Mixed",
    )
    admin.wait(batch)
    for name, found in (("äRGER_", [1]), ("жук", [2]), ("%", [1]), ("not", []), ("row", [])):
        assert ids(admin, f"batch={batch}&any_case=true&name={quote(name)}") == found, name
    assert ids(admin, f"batch={batch}&name=rger") == [1] != ids(admin, f"batch={batch}&name=RGER")
    assert len(admin.get("/batches?any_case=true&name=miX&user=ADMIN")["batches"]) == 1
    for job in (2, 3):
        assert ids(admin, f"batch={batch}&error={quote(admin.job(batch, job)['error'])}") == [job]


def test_steps_and_parents(shared):
    admin = shared.admin
    rows = [{"name": f"trim-S{n}", "attributes": {"row": f"S{n}"}} for n in (1, 2)]
    entries = (
        *rows,
        {"name": "align", "count": 3, "after": ["trim-S2"]},
        {"name": "call", "count": 3, "after_each": ["align"]},
        {"after": [1, "call"]},
    )
    batch = admin.submit(*({"command": "true"} | entry for entry in entries), held=True)
    steps = admin.get(f"/batches/{batch}/steps")["steps"]
    assert [(step["name"], sum(step["counts"].values()), step["after"]) for step in steps] == [
        ("trim", 2, []),
        ("align", 3, ["trim"]),
        ("call", 3, ["align"]),
        ("", 1, ["call", "trim"]),
    ]
    each = [{"batch": batch, "each": True, "offset": 2}]
    follower = admin.submit({"command": "true", "count": 2}, depends_on=each)
    for job, parents in (
        ((batch, 1), []),
        ((batch, 7), [4]),
        ((batch, 9), [1, 6, 7, 8]),
        ((follower, 2), [4]),
    ):
        found = admin.get("/batches/{}/jobs/{}/parents".format(*job))["jobs"]
        assert [parent["job_id"] for parent in found] == parents
    assert (
        f"it waits for {batch}.2 (trim-S2), which is held" in shared.cli("why", f"{batch}.3").stdout
    )


def test_every_view_of_a_job_shows_what_it_asks_now(shared):
    admin, asked = shared.admin, ("cpu", "memory", "timeout")
    batch = admin.submit({"command": "exit 3", "name": "a", "timeout": 60}, held=True)
    changed = {"cpu": 2, "memory": "1Gi", "timeout": 4321}
    assert admin.send("PATCH", f"/batches/{batch}", changed).status == 200
    job, [listed] = admin.job(batch, 1), admin.get(f"/jobs?batch={batch}&usage=true")["jobs"]
    [step] = admin.get(f"/batches/{batch}/usage")["steps"]
    [queued] = admin.get(f"/queue?batch={batch}")["parts"][0]["jobs"]
    for view in (job["spec"], job["usage"], listed["usage"], step, queued):
        assert [view[name] for name in asked] == [2, 2**30, 4321]
    admin.send("POST", f"/batches/{batch}/release")
    admin.wait(batch)
    exported = admin.send("GET", "/admin/swf").body.decode().splitlines()[-1]
    assert exported.split()[7:9] == ["2", "4321"]
    [failure] = admin.get(f"/batches/{batch}/failures")["failures"]
    assert (failure["exit_code"], failure["names"]) == (3, ["a"])


def test_a_user_in_no_project_finds_only_their_own(shared):
    shared.admin.wait(shared.admin.submit({"command": "true"}))
    loner = shared.user("loner")
    own = loner.submit({"command": "true"}, held=True)
    assert [batch["id"] for batch in loner.get("/batches?all_users=true")["batches"]] == [own]
    assert {job["batch_id"] for job in loner.get("/jobs?all_users=true")["jobs"]} == {own}
    assert loner.get("/usage")["usage"] == []
    assert shared.admin.get("/usage")["usage"]
