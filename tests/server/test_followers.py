"""A server that does not lead answers reads itself."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.processes import Api, Deployment
from ..support.waiting import until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, mariadb_server):
    with Deployment(tmp_path_factory.mktemp("follower"), mariadb_server.new_database()) as made:
        made.env["FAIRQ_STORAGE"] = str(made.directory / "storage")
        made.leader = made.start_server().admin
        made.start_worker("--kill-grace", "10m", cores=2)
        made.port = 0
        made.follower = made.start_server().admin
        yield made


def served_by(api):
    metrics = api.send("GET", "//metrics").body.decode()
    counts = re.findall(r'fairq_http_request_seconds_count{route="(.*)"} (.*)', metrics)
    return {route: float(count) for route, count in counts}


def asked_of_the_leader(cluster, work):
    before = served_by(cluster.leader)
    result = work()
    after = served_by(cluster.leader)
    return result, {r: n - before.get(r, 0) for r, n in after.items() if n != before.get(r)}


def test_ended_work_is_read_without_the_leader(cluster):
    leader, follower = cluster.leader, cluster.follower
    batch = leader.submit({"command": "echo small", "group": "g"}, {"command": "seq 99999"})
    leader.wait(batch)
    b = f"/batches/{batch}"
    paths = [b, f"{b}?wait=9", f"{b}/groups", f"{b}/usage", f"/jobs?batch={batch}&usage=true"]
    paths += [f"{b}/jobs/1", f"{b}/jobs/1/log", f"{b}/jobs/2/log", f"{b}/jobs/2/log?tail=2"]
    paths += [f"{b}/jobs/2/log/search?text=777", "/batches?state=Success"]

    def read(api):
        return [(reply.status, reply.body) for reply in (api.send("GET", path) for path in paths)]

    answers, asked = asked_of_the_leader(cluster, lambda: read(follower))
    assert (answers, asked) == (read(leader), {})
    assert {status for status, _ in answers} == {200}


def test_what_only_the_leader_knows_is_in_a_followers_answers(cluster):
    leader, follower = cluster.leader, cluster.follower
    stubborn = {"command": "trap '' TERM; echo; until [ -e $END ]; do sleep 0.1; done"}
    stubborn |= {"cpu": 2, "timeout": "1h", "env": {"END": str(end := cluster.directory / "end")}}
    running = leader.submit(stubborn)
    until(lambda: follower.log(running))
    waiting = leader.submit({"command": "true", "timeout": "1m"})

    def read():
        queue = follower.get(f"/queue?batch={waiting}")
        lists = follower.get(f"/jobs?batch={waiting}"), follower.get("/batches?unfinished=true")
        return follower.job(waiting), follower.get(f"/batches/{waiting}"), *lists, queue

    (job, batch, jobs, batches, queue), asked = asked_of_the_leader(cluster, read)
    assert asked.keys() == {"POST /api/v1/server/inquiries"}
    reasons = [each["waiting"] for each in (job, batch, jobs["jobs"][0], batches["batches"][0])]
    assert {reason["reason"] for reason in reasons} == {leader.job(waiting)["waiting"]["reason"]}
    assert f"'reason': '{reasons[0]['reason']}'" in str(queue)
    assert job["estimated_start"] < batch["estimated_finish"]
    assert follower.job(running)["usage"]["seconds"] > 0
    assert not follower.job(running)["stopping"]
    follower.call("POST", f"/batches/{running}/cancel")
    assert follower.job(running)["stopping"]
    end.touch()
    assert follower.wait(waiting)["state"] == "Success"


def test_many_readers_share_their_inquiries(cluster):
    batch = cluster.leader.submit({"command": "true", "labels": {"no": "where"}, "count": 20})

    def read():
        with ThreadPoolExecutor(10) as readers:
            return [*readers.map(lambda n: cluster.follower.job(batch, n % 20 + 1), range(400))]

    jobs, asked = asked_of_the_leader(cluster, read)
    assert {job["waiting"]["reason"] for job in jobs} == {"no_instances"}
    assert asked["POST /api/v1/server/inquiries"] < 400


def test_a_change_is_seen_at_once_whichever_server_took_it(cluster):
    leader, bob = cluster.leader, cluster.user("bob")
    leader.call("PUT", "/projects/lab", {})
    batch = leader.submit({"command": "true"}, project="lab", held=True)
    assert bob.send("GET", f"/batches/{batch}").status == 404
    leader.call("PUT", "/projects/lab", {"members": ["bob"]})
    assert bob.job(batch)["waiting"]["reason"] in ("held", "frozen")
    leader.call("PATCH", f"/batches/{batch}", {"name": "renamed"})
    assert bob.get(f"/batches/{batch}")["name"] == "renamed"
    [token] = leader.get("/users/bob/tokens")["tokens"]
    leader.call("DELETE", f"/users/bob/tokens/{token['id']}")
    assert bob.send("GET", f"/batches/{batch}").status == 401


def test_one_with_another_key_passes_everything_on(cluster):
    batch = cluster.leader.submit({"command": "true"}, held=True)
    cluster.port = 0
    other = cluster.start_server("--secret-key-file", cluster.directory / "other-key").admin
    job, asked = asked_of_the_leader(cluster, lambda: other.job(batch))
    assert (bool(job["waiting"]), [*asked]) == (True, ["GET /api/v1/batches/{batch}/jobs/{job}"])
    cluster.server.kill()
    cluster.port, cluster.admin = cluster.follower.port, cluster.follower


def test_one_with_another_storage_does_not_take_a_part_of_a_log_for_the_whole(cluster):
    cluster.leader.wait(batch := cluster.leader.submit({"command": "seq 99999"}))
    storage = cluster.directory / "other-storage"
    (part := storage / f"logs/{batch}/0/1.1.log").parent.mkdir(parents=True)
    part.write_text("1\n")
    cluster.port = 0
    log = cluster.start_server("--storage", storage).admin.log(batch)
    cluster.server.kill()
    cluster.port, cluster.admin = cluster.follower.port, cluster.follower
    assert log.endswith(b"\n99999\n")


def test_a_silent_jobs_log_and_a_strangers_inquiry(cluster):
    cluster.leader.wait(batch := cluster.leader.submit({"command": "true"}))
    assert cluster.follower.log(batch) == b""
    for port in (cluster.leader.port, cluster.follower.port):
        assert Api(port, "follower.00").send("POST", "/server/inquiries", {}).status == 401
