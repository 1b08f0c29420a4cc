"""`GET /queue`."""

import pytest

from ..support.waiting import until

pytestmark = pytest.mark.every_database

NOWHERE = {"command": "true", "labels": {"no": "fit"}}


def stretches(api, batch, query=""):
    parts = api.get(f"/queue?batch={batch}&{query}")["parts"]
    return sorted((s["first"], s["last"], s["state"]) for part in parts for s in part["jobs"])


def test_jobs_that_wait_alike_stand_as_one(shared):
    admin, since = shared.admin, "ended_since=2020-01-01T00:00:00Z"
    batch = admin.submit({"command": "exit 3"}, NOWHERE | {"count": 5_000})
    until(lambda: admin.job(batch)["state"] == "Failed")
    assert stretches(admin, batch) == [(2, 5_001, "Ready")]
    admin.call("POST", f"/batches/{batch}/jobs/7/cancel")
    found = stretches(admin, batch, since)
    assert found[:3] == [(1, 1, "Failed"), (2, 6, "Ready"), (7, 7, "Cancelled")]
    assert sum(last - first + 1 for first, last, _ in found) == 5_001
    assert stretches(shared.user("stranger"), batch) == []
    admin.call("POST", f"/batches/{batch}/cancel")
    admin.wait(batch)
    assert (
        stretches(admin, batch) == stretches(admin, batch, "ended_since=2999-01-01T00:00:00Z") == []
    )
    assert [part["batch_id"] for part in admin.get(f"/queue?{since}")["parts"]][:1] == [batch]
