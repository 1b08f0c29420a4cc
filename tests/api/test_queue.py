"""Finding, cancelling and deleting work, and who may."""

from urllib.parse import quote

import pytest

from ..support.waiting import until

pytestmark = pytest.mark.both_databases

HELD = {"command": "true", "labels": {"never": "runs"}}
ODD = "50%_'\"\\ é"


@pytest.fixture(scope="module")
def finder(shared):
    api = shared.user("finder")
    api.first = api.submit(
        {"command": "exit $((FAIRQ_RANK % 2))", "count": 5, "name": "align", "group": "qc/chr1"},
        {"command": "true", "name": ODD, "attributes": {ODD: ODD, "k": "v"}, "group": "qc"},
        {"command": "true", "name": "50x", "attributes": {"k": "vv"}, "group": "qcx"},
        name=ODD,
        attributes={"sample": "a"},
    )
    api.second = api.submit(HELD | {"count": 3, "name": "aligned"}, name="plain")
    api.wait(api.first)
    return api


def ids(api, query):
    jobs = api.get(f"/jobs?{query}")["jobs"]
    return [(job["batch_id"] - api.first, job["job_id"]) for job in jobs]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("state=Failed&state=Ready", [(1, 1), (1, 2), (1, 3), (0, 2), (0, 4)]),
        ("unfinished=true&job=2", [(1, 2)]),
        ("name=lign&state=Success", [(0, 1), (0, 3), (0, 5)]),
        ("name=" + quote("0%_'"), [(0, 6)]),
        ("name=%25", [(0, 6)]),
        ("attribute=" + quote(f"{ODD}={ODD}"), [(0, 6)]),
        ("attribute=k%3Dv", [(0, 6)]),
        ("group=qc&state=Success", [(0, 1), (0, 3), (0, 5), (0, 6)]),
        ("limit=4&page=2", [(0, 2), (0, 3), (0, 4), (0, 5)]),
        ("limit=2&page=3&name=align", [(0, 2), (0, 3)]),
        ("pool=other", []),
        ("project=other", []),
    ],
)
def test_jobs_are_filtered(finder, query, found):
    assert ids(finder, query) == found
    if "page" not in query:
        assert finder.get(f"/jobs?{query}&totals=true")["total"] == len(found)


def test_totals_and_fields(finder):
    page = finder.get("/jobs?name=align&limit=1&totals=true&fields=job_id,state")
    assert page["jobs"] == [{"job_id": 1, "state": "Ready"}]
    assert (page["total"], page["counts"]["Failed"], page["total_unfiltered"]) == (8, 2, 10)
    assert "no field 'nope'" in finder.send("GET", "/jobs?fields=nope").json["detail"]


def test_batches_are_filtered_and_paged(finder):
    for query in ("name=%25", "attribute=sample%3Da", "state=Failed", "limit=1&page=2"):
        assert finder.get(f"/batches?{query}&fields=id")["batches"] == [{"id": finder.first}]
    page = finder.get("/batches?limit=1&totals=true&pool=default")
    assert page["counts"] == {"Running": 1, "Success": 0, "Failed": 1, "Cancelled": 0}
    assert finder.get(f"/batches?cursor={page['next_cursor']}")["batches"][0]["name"] == ODD


def test_groups_have_their_own_counts_and_cancel(shared):
    api = shared.user("grouper")
    batch = api.submit(*(HELD | {"group": group} for group in ("a", "a/b", "a/b/c", "ab")))
    api.call("POST", f"/batches/{batch}/groups/a/b/cancel")
    until(lambda: api.states(batch) == ["Ready", "Cancelled", "Cancelled", "Ready"])
    groups = api.get(f"/batches/{batch}/groups")["groups"]
    summary = [(g["group"], g["n_jobs"], g["complete"]) for g in groups]
    assert summary == [("a", 3, False), ("a/b", 2, True), ("a/b/c", 1, True), ("ab", 1, False)]
    assert api.send("POST", f"/batches/{batch}/groups/b/cancel").status == 404


def test_cancelling_by_name_pool_ids_and_all(shared):
    api, other = shared.user("canceller"), shared.user("bystander")
    shared.admin.call("PUT", "/pools/side", {})
    twins = [api.submit(HELD, name="twin") for _ in "ab"]
    lone, mixed = api.submit(HELD, name="lone"), api.submit(HELD, HELD | {"pool": "side"})
    theirs = other.submit(HELD | {"pool": "side"}, name="lone")

    def cancel(api=api, **which):
        return api.send("POST", "/cancel", which)

    assert (cancel(name="twin").status, cancel(name="twin").json["candidates"]) == (409, twins)
    assert [cancel().status, cancel(all=True, name="x").status] == [422, 422]
    assert [cancel(all_users=True).status, cancel(batches=[theirs]).status] == [403, 404]
    assert cancel(name="lone").json == {"batches": [lone]}
    assert cancel(pool="side").json == {"batches": [mixed]}
    until(lambda: api.states(mixed) == ["Ready", "Cancelled"])
    assert cancel(batches=twins[:1]).json == {"batches": twins[:1]}

    accepted = api.send("POST", "/batches", {"jobs": [HELD]}, {"Prefer": "respond-async"})
    assert accepted.json["batch_id"] in cancel(all=True).json["batches"]
    until(lambda: not api.get("/batches?unfinished=true")["batches"])
    assert other.states(theirs) == ["Ready"]


def test_members_see_a_projects_batches_and_no_one_else_does(shared):
    owner, member, stranger = (shared.user(name) for name in ("own", "mem", "str"))
    shared.admin.call("PUT", "/projects/team", {"members": ["own", "mem"]})
    batch = owner.submit({"command": "echo hi"}, project="team")
    private = owner.submit({"command": "true"})
    assert member.wait(batch)["state"] == "Success"
    assert member.log(batch) == b"hi\n"
    assert [b["id"] for b in member.get("/batches?all_users=true")["batches"]] == [batch]
    assert member.send("POST", f"/batches/{batch}/cancel").status == 403
    assert member.send("GET", f"/batches/{private}").status == 404
    assert stranger.send("GET", f"/batches/{batch}/jobs/1/log").status == 404
    assert stranger.send("GET", "/projects/team").status == 404
    page = stranger.get("/jobs?project=team&totals=true")
    assert (page["jobs"], page["total"], page["total_unfiltered"]) == ([], 0, 0)
    assert (
        stranger.get(f"/requests?batch={batch}")["requests"]
        == stranger.get("/usage")["usage"]
        == []
    )
    shared.admin.call("PUT", "/projects/team", {"members": ["own"]})
    assert member.send("GET", f"/batches/{batch}").status == 404


def test_deleting_a_batch_stops_it_and_removes_its_logs(shared):
    batch = shared.admin.submit({"command": "seq 99999; sleep 600", "always_run": True})
    logs = shared.directory / f"state/fairq/logs/{batch}"
    until(logs.exists)
    shared.admin.call("DELETE", f"/batches/{batch}")
    assert shared.admin.send("GET", f"/batches/{batch}").status == 404
    until(lambda: not logs.exists())
    assert shared.admin.instance("w")["free_cores"] == 8


def test_each_change_is_found_among_the_requests_of_its_batch(shared):
    api = shared.user("audited")
    batch = api.submit(HELD | {"count": 2})
    for path in ("hold", "jobs/1/release", "jobs/2/cancel", "cancel"):
        api.call("POST", f"/batches/{batch}/{path}")
    names = [request["name"] for request in api.get(f"/requests?batch={batch}")["requests"]]
    assert names == ["cancel_batch", "cancel_job", "release", "hold", "submit"]
