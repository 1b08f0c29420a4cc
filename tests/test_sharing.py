"""Fair share and the freeze, with real workers."""

from .support.waiting import until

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
