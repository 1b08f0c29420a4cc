import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ..support.processes import Api
from ..support.waiting import until

pytestmark = pytest.mark.both_databases


def one(**job):
    return {"jobs": [{"command": "true"}, {"command": "true", **job}]}


BAD_INPUT = [
    (b'{"jobs": [', 400, "not valid JSON"),
    (b"", 400, "not valid JSON"),
    (b'{"jobs": [{"command": "\xff"}]}', 400, "not valid JSON"),
    (b'{"jobs": [{"command": "x", "cpu": NaN}]}', 400, '"cpu": NaN'),
    (b'{"jobs": [' + b"[" * 100_000, 400, "not valid JSON"),
    ([], 422, "body: must be a mapping of fields, not a list of 0"),
    ({"job": []}, 422, "unknown field `job`"),
    ({"project": "x"}, 422, "project: there is no project x"),
    ({"name": "a\0"}, 422, "name: contains a NUL"),
    (one(cpus=1), 422, "jobs[1]: unknown field `cpus`; did you mean `cpu`?"),
    (one(name="a", after=["a"]), 422, "jobs[1].after: the dependencies form a cycle: a after a"),
    (one(after=["ghost"]), 422, "jobs[1].after: no job in this batch is named 'ghost'"),
    (one(after=[3]), 422, "jobs[1].after: this batch has no job 3"),
    (one(memory=8), 422, "jobs[1].memory: a bare number is ambiguous"),
    (one(cpu=0), 422, "jobs[1].cpu: must be more than 0"),
    (one(cpu="NaN"), 422, "jobs[1].cpu: expected cores"),
    (one(count=0), 422, "jobs[1].count: must be a whole number from 1 to 99,999,999, not 0"),
    (one(timeout="soon"), 422, "jobs[1].timeout: expected seconds"),
    (one(command=["echo", "a\0b"]), 422, "jobs[1].command: contains a NUL"),
    (one(command=[]), 422, "jobs[1].command"),
    (one(env={"A=B": "c"}), 422, "jobs[1].env: 'A=B' cannot be"),
    (one(pool="ghost"), 422, "jobs[1].pool: there is no pool ghost"),
    (one(cpu=9), 422, "jobs[1].cpu: asks for 9 cores, but the most that an instance of pool"),
    (one(memory="17Gi"), 422, "can have, is 16Gi"),
    (one(gpus=99), 422, "jobs[1].gpus: asks for 99"),
    (one(count=10_000_000), 413, "at most 10,000,000 (the limit jobs_per_batch)"),
    (one(command="x" * 2**21), 413, "jobs[1]: a job's spec may be at most 2Mi"),
]


def test_bad_input_names_its_field_and_cause_and_leaves_nothing(shared):
    before = shared.admin.submit()
    for body, status, detail in BAD_INPUT:
        reply = shared.admin.send("POST", "/batches", body)
        assert (reply.status, reply.headers["Content-Type"]) == (status, "application/problem+json")
        assert detail in reply.json["detail"]
    assert shared.admin.submit() == before + 1


def test_a_body_past_the_limit_is_refused_even_if_it_was_compressed(shared):
    bomb = gzip.compress(b" " * (65 * 2**20), 1)
    assert shared.admin.send("POST", "/batches", bomb, {"Content-Encoding": "gzip"}).status == 413
    assert shared.admin.send("POST", "/batches", b"", {"Content-Length": "99999999"}).status == 413


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/batches/x", 404),
        ("/batches/" + "9" * 30, 404),
        ("/batches/1?wait=nan", 422),
        ("/jobs?limit=1001", 422),
        ("/jobs?state=Done", 422),
        ("/jobs?cursor=x", 422),
        ("/jobs?stat=Ready", 422),
        ("/shares?pool=ghost", 404),
        ("/users/a%20b", 422),
        ("/nothing", 404),
        ("/batches/1/cancel", 405),
    ],
)
def test_bad_paths_and_queries(shared, path, status):
    reply = shared.admin.send("GET", path)
    assert reply.status == reply.json["status"] == status


def test_a_pipeline_runs_in_order(shared, tmp_path):
    batch = shared.admin.submit(
        {"name": "sum", "command": "cat part* | sort", "after": ["part"], "cwd": str(tmp_path)},
        {"name": "part", "command": f"echo $FAIRQ_RANK > {tmp_path}/part$FAIRQ_JOB_ID", "count": 3},
    )
    done = shared.admin.wait(batch)
    assert (done["state"], done["n_jobs"], done["counts"]["Success"]) == ("Success", 4, 4)
    assert shared.admin.log(batch) == b"0\n1\n2\n"
    job = shared.admin.job(batch, 4)
    assert (job["name"], job["spec"]["rank"], job["attempts"][0]["instance"]) == ("part", 2, "w")
    assert done["created_at"] <= job["attempts"][0]["finished_at"] <= done["finished_at"]


def test_an_idempotency_key_makes_a_change_safe_to_repeat(shared):
    def post(api, body):
        return api.send("POST", "/batches", body, {"Idempotency-Key": "once"})

    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(post, [shared.admin] * 20, [one()] * 20))
    assert len({(r.status, r.body, r.headers["Fairq-Request-Id"]) for r in replies}) == 1
    assert replies[0].status == 201
    assert post(shared.admin, one(cpu=2)).json["code"] == "idempotency_key_reused"
    assert post(shared.user("dave"), one()).json["id"] == replies[0].json["id"] + 1


def test_a_user_is_deleted_only_once_their_work_has_ended(shared):
    owner = shared.user("owner")
    batch = owner.submit({"command": "true", "labels": {"never": "runs"}})
    assert shared.admin.send("DELETE", "/users/owner").status == 409
    owner.call("POST", f"/batches/{batch}/jobs/1/cancel")
    assert shared.admin.wait(batch)["state"] == "Cancelled"
    shared.admin.call("DELETE", "/users/owner")
    assert owner.send("GET", "/batches").status == 401


def test_a_put_merges_and_null_clears(shared):
    put = shared.admin.call
    put("PUT", "/users/erin", {"weight": 2, "unix_user": "nobody"})
    erin = put("PUT", "/users/erin", {"unix_user": None})
    assert (erin["weight"], erin["unix_user"]) == (2, None)
    for bad in ({"weight": 0}, {"wieght": None}):
        assert shared.admin.send("PUT", "/users/erin", bad).status == 422
    assert shared.admin.send("PUT", "/pools/p", {"memory_per_core": 4}).status == 422


def test_a_revoked_token_stops_working_at_once(shared):
    frank = shared.user("frank")
    frank.get("/me")
    [token] = shared.admin.get("/users/frank/tokens")["tokens"]
    shared.admin.call("DELETE", f"/users/frank/tokens/{token['id']}")
    assert frank.send("GET", "/me").status == 401


def test_a_new_pool_holds_any_job_until_its_own_worker_joins(shared):
    shared.admin.call("PUT", "/pools/big", {"memory_per_core": "1Mi"})
    batch = shared.admin.submit({"command": "true", "pool": "big", "cpu": 20})
    job = shared.admin.job(batch)
    assert (job["waiting"]["reason"], job["spec"]["memory"]) == ("no_instances", 20 * 2**20)
    worker = shared.start_worker(cores=20, pool="big")
    assert shared.admin.wait(batch)["state"] == "Success"
    assert [i["name"] for i in shared.admin.get("/instances?pool=big")["instances"]] == [
        worker.name
    ]

    [token] = shared.admin.get("/pools/big/tokens")["tokens"]
    shared.admin.call("DELETE", f"/pools/big/tokens/{token['id']}")
    assert worker.wait(60) == 1
    assert "was revoked" in worker.output.read_text()


def test_jobs_are_paged_newest_batch_first(shared):
    grace = shared.user("grace")
    batches = [grace.submit({"command": "exit $((FAIRQ_RANK % 2))", "count": 5}) for _ in "ab"]
    for batch in batches:
        grace.wait(batch)
    found, query = [], "/jobs?state=Success&limit=2"
    page = grace.get(query)
    while True:
        found += [(job["batch_id"], job["job_id"]) for job in page["jobs"]]
        if not page["next_cursor"]:
            break
        page = grace.get(f"{query}&cursor={page['next_cursor']}")
    assert found == [(batch, job) for batch in reversed(batches) for job in (1, 3, 5)]


def test_health_and_metrics_need_no_token(shared):
    anyone = Api(shared.port, None)
    assert anyone.get("//healthz") == anyone.get("//readyz") == {"ok": True}

    def scrape():
        families = text_string_to_metric_families(anyone.send("GET", "//metrics").body.decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    batch = shared.user("heidi").submit({"command": "sleep 600", "count": 10})
    until(lambda: shared.admin.counts(batch).get("Running") == 8)
    during = scrape()
    assert [during["fairq_user_cores", k, "default", "heidi"] for k in ("ready", "fair")] == [2, 8]
    assert during["fairq_jobs", "default", "Running"] == 8
    assert during["fairq_free_cores", "default"] == during["fairq_frozen",] == 0
    assert during["fairq_loop_pass_seconds_count", "schedule"] > 0
    assert during["fairq_queue_wait_seconds_count", "default"] >= 8
    shared.admin.call("POST", f"/batches/{batch}/cancel")
    shared.admin.wait(batch)
    cancelled = ("fairq_jobs_finished_total", "default", "Cancelled")
    assert scrape()[cancelled] == during[cancelled] + 10
