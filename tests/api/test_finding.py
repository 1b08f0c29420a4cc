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
        f"it waits for {batch}.2 (trim-S2), which is Ready"
        in shared.cli("why", f"{batch}.3").stdout
    )
