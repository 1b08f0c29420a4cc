"""Both query languages, and pages."""

import pytest
from calls import client_of, refused, run, shell


@pytest.fixture(scope="module")
def searched(client):
    batch = client.create_batch(attributes={"suite": "queries", "name": "mixed"})
    shell(batch, "true", attributes={"name": "alpha", "tag": "50%_'x\""})
    bad = shell(batch, "sleep 0.5; exit 2", attributes={"name": "beta", "next": "alp"})
    shell(batch, "true", parents=[bad])
    shell(batch, "true", resources={"memory": "highmem"}, attributes={"tag": ""})
    run(batch)
    return batch


@pytest.mark.parametrize(
    ("version", "query", "expected"),
    [
        (1, "", [1, 2, 3, 4]),
        (1, "done !bad  !cancelled", [1, 4]),
        (1, "live", []),
        (1, "name=alpha", [1]),
        (1, "!name=alpha", [2, 3, 4]),
        (1, "has:tag", [1, 4]),
        (1, "job_id=3", [3]),
        (2, "state != success\n\nstate==done", [2, 3]),
        (2, "exit_code = 2", [2]),
        (2, "exit_code != 0", [2, 3]),
        (2, "exit_code = null", [3]),
        (2, "job_id>=2\njob_id != 3", [2, 4]),
        (2, "name != alpha", [2]),
        (2, "name =~ alp", [1]),
        (2, "name !~ alp", [2]),
        (2, "tag =~ %_'", [1]),
        (2, "name =~ %", []),
        (2, "alp", [1, 2]),
        (2, '"alp"', [2]),
        (2, '"tag"', [1, 4]),
        (2, '"far"', [4]),
        (2, "instance =~ ea", [1, 2]),
        (2, "instance_collection !~ stand", [4]),
        (2, "duration >= 0.5\nname = beta", [2]),
        (2, "duration > 1000", []),
        (2, "cost > $0", [1, 2]),
        (2, "start_time > 2001-01-01T00:00:00Z", [1, 2, 4]),
        (2, "end_time < 2001-01-01T00:00:00+02:00", []),
    ],
)
def test_jobs(searched, version, query, expected):
    assert [job["job_id"] for job in searched.jobs(query, version=version)] == expected


@pytest.mark.parametrize(
    ("version", "query", "fragment"),
    [
        (1, "nonsense", "could not parse term"),
        (2, "a b", "could not parse term"),
        (2, "a = b = c", "could not parse term"),
        (2, '"open', "could not parse term"),
        (2, "state >= done", "unexpected operator"),
        (2, "exit_code < null", "unexpected operator"),
        (2, "state = odd", "unknown state"),
        (2, "job_id = x", "expected int, but found"),
        (2, f"job_id = {10**400}", "expected int, but found"),
        (2, "cost > nan", "expected float, but found"),
        (2, "start_time > 2001-01-01", "expected date, but found"),
    ],
)
def test_malformed_queries(searched, version, query, fragment):
    with refused(400, fragment):
        list(searched.jobs(query, version=version))


def test_batches(client, searched):
    with client_of("bob") as bob:
        theirs = [bob.create_batch(attributes={"suite": "queries"}) for _ in range(51)]
        for batch in theirs:
            batch.submit()
        theirs[0].cancel()
    bobs = [batch.id for batch in reversed(theirs)]

    def found(query, version):
        scoped = f"suite=queries\n{query}"
        return [batch.id for batch in client.list_batches(scoped, version=version)]

    assert found("closed complete", 1) == [*bobs, searched.id]
    assert found("user:bob billing_project:lab success", 1) == bobs
    assert found("failure", 1) == found("has:name", 1) == found("user != bob", 2) == [searched.id]
    assert found("cancelled", 1) == found(f"batch_id = {bobs[-1]}", 2) == bobs[-1:]
    assert found("open", 1) == found("state = running", 2) == found("cost > 1000", 2) == []
    assert found("duration >= 0.5\ncost > 0\nend_time > 2001-01-01T00:00Z\nmix", 2) == [searched.id]
    assert bobs[0] in [batch.id for batch in client.list_batches("")]
    assert bobs[0] not in [batch.id for batch in client.list_batches()]
