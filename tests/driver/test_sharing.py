"""Fair share and the freeze, with real workers."""

from datetime import datetime

import pytest

from ..support.waiting import until

LONG = {"command": "sleep 600"}


def test_on_unfreeze_the_first_wave_is_even_and_one_user_alone_gets_everything(deployment):
    admin = deployment.start_server().admin
    deployment.start_worker(cores=8)
    admin.freeze(reason="disk swap")
    alice, bob = deployment.user("alice"), deployment.user("bob")
    hers, his = alice.submit(LONG | {"count": 100}), bob.submit(*[LONG] * 100)

    deployment.server.kill()
    deployment.server.wait()
    deployment.start_server()
    until(lambda: admin.get("/instances")["instances"][0]["connected"])
    waiting = [job["waiting"] for job in admin.get("/jobs?all_users=true&limit=200")["jobs"]]
    assert waiting == [{"reason": "frozen", "detail": "admin froze the scheduler: disk swap"}] * 200

    admin.freeze(False)
    assert admin.counts(hers) == admin.counts(his) == {"Running": 4, "Ready": 96}
    shares = [(u["user"], u["running_cores"], u["fair_cores"]) for u in bob.get("/shares")["users"]]
    assert shares == [("alice", 4, 4), ("bob", 4, 4)]
    bob.call("POST", f"/batches/{his}/cancel")
    bob.wait(his)
    assert admin.counts(hers) == {"Running": 8, "Ready": 92}
    deployment.assert_consistent()


def test_a_newcomer_behind_100_batches_gets_the_next_free_core(deployment):
    deployment.start_server().start_worker(cores=2)
    alice, bob = deployment.user("alice"), deployment.user("bob")
    first, *_ = [alice.submit(LONG) for _ in range(100)]
    his = bob.submit(LONG)
    alice.call("POST", f"/batches/{first}/cancel")
    alice.wait(first)
    assert bob.counts(his) == {"Running": 1}


def test_three_users_whose_jobs_each_fill_the_worker_all_finish(shared):
    shared.admin.freeze()
    batches = [shared.user(name).submit({"command": "true", "cpu": 8}) for name in "abc"]
    shared.admin.freeze(False)
    assert [shared.admin.wait(batch)["state"] for batch in batches] == ["Success"] * 3


def test_no_job_of_100000_starts_after_their_cancel(shared):
    alice, bob = shared.user("alice"), shared.user("bob")
    flood = alice.submit(LONG | {"count": 100_000})
    assert alice.call("POST", f"/batches/{flood}/cancel")["counts"]["Ready"] == 99_992
    assert bob.run(command="true")["state"] == "Success"
    assert alice.wait(flood)["counts"]["Cancelled"] == 100_000
    attempts = [job["n_attempts"] for job in alice.get("/jobs?limit=1000")["jobs"]]
    assert attempts == [1] * 8 + [0] * 992


def core_seconds(admin, batch, until_time):
    spans = [
        (job["started_at"], min(job["finished_at"] or until_time, until_time))
        for job in admin.get(f"/jobs?batch={batch}&limit=1000")["jobs"]
        if job["started_at"] and job["started_at"] < until_time
    ]
    moment = datetime.fromisoformat
    return sum((moment(end) - moment(start)).total_seconds() for start, end in spans)


@pytest.mark.services
def test_weights_divide_the_core_seconds(deployment):
    admin = deployment.start_server().admin
    deployment.start_worker(cores=16)
    admin.freeze()
    job = {"command": "sleep 0.$((FAIRQ_RANK % 3 + 3))", "count": 1000}
    batches = {w: deployment.user(f"weight{w}", weight=w).submit(job) for w in (1, 2, 5)}
    admin.freeze(False)
    until(lambda: admin.counts(batches[5]).get("Success", 0) >= 100)
    admin.freeze()
    used = {w: core_seconds(admin, b, admin.get("/freeze")["set_at"]) for w, b in batches.items()}
    parts = {weight: seconds / sum(used.values()) for weight, seconds in used.items()}
    assert parts == pytest.approx({1: 1 / 8, 2: 2 / 8, 5: 5 / 8}, abs=0.03)


def test_a_wide_job_starts_among_staggered_narrow_ones(shared):
    narrow, wide = shared.user("narrow"), shared.user("wide")
    stream = narrow.submit({"command": "sleep 0.$((FAIRQ_RANK % 7 + 2))", "count": 5000})
    until(lambda: narrow.counts(stream).get("Success"))
    assert wide.run(command="true", cpu=8)["state"] == "Success"
    assert narrow.counts(stream)["Ready"] > 4900
    narrow.call("POST", f"/batches/{stream}/cancel")
    narrow.wait(stream)


def test_10000_jobs_that_wait_for_a_gpu_do_not_delay_a_plain_one(deployment):
    admin = deployment.start_server().admin
    deployment.start_worker("--gpus", 1, cores=2)
    flood = admin.submit(LONG | {"gpus": 1, "count": 10_000})
    assert admin.run(command="true")["state"] == "Success"
    assert "the most free on any instance is 0 GPUs" in admin.job(flood, 2)["waiting"]["detail"]


def test_preemption_sends_sigterm_and_hands_the_cores_over(shared):
    owner, starved = shared.user("owner"), shared.user("starved")
    command = "trap 'echo saved; exit' TERM; sleep 600 & echo up; wait"
    hog = owner.submit({"command": command, "count": 8, "preemptible": True})
    until(lambda: all(owner.log(hog, job) for job in range(1, 9)))
    rival = starved.submit(LONG | {"count": 8})
    until(lambda: starved.counts(rival) == owner.counts(hog) == {"Running": 4, "Ready": 4})
    assert owner.job(hog, 8)["attempts"][0]["reason"] == "preempted"
    for api, batch in ((owner, hog), (starved, rival)):
        api.call("POST", f"/batches/{batch}/cancel")
        api.wait(batch)


def test_only_members_submit_to_a_project(shared):
    member, stranger = shared.user("member"), shared.user("stranger")
    shared.cli("project", "set", "lab", "--member", "member", "--max-cores", 0, check=True)
    batch = {"jobs": [{"command": "true"}], "project": "lab"}
    assert stranger.send("POST", "/batches", batch).status == 403
    held = member.call("POST", "/batches", batch)["id"]
    assert member.job(held)["waiting"]["reason"] == "limit"
    assert shared.admin.send("DELETE", "/projects/lab").status == 409
    shared.cli("project", "set", "lab", "--clear", "max-cores", check=True)
    assert member.wait(held)["state"] == "Success"
    shared.admin.call("DELETE", "/users/member")
    assert shared.admin.get("/projects/lab")["members"] == []
    shared.admin.call("DELETE", "/projects/lab")
