"""Shares, caps, history and explanations, as scenarios."""

import pytest

from ..support.scenario import Scenario


def test_a_share_is_the_dominant_resource(cluster):
    cluster.add_worker(cores=9, memory="18Gi")
    cluster.submit("memory", jobs=10, cpu=1, memory="4Gi")
    cluster.submit("cores", jobs=10, cpu=3, memory="1Gi")
    assert cluster.fair_cores() == pytest.approx({"memory": 3, "cores": 6}, abs=0.01)
    assert cluster.schedule() == {"memory": 3, "cores": 2}


def test_when_gpus_run_out_the_cores_go_to_those_who_need_none(cluster):
    cluster.add_worker(cores=16, gpus=2)
    cluster.submit("trains", jobs=50, gpus=1)
    cluster.submit("plain", jobs=50)
    cluster.submit("also trains", jobs=50, gpus=1)
    expected = {"trains": 1, "also trains": 1, "plain": 14}
    assert cluster.fair_cores() == pytest.approx(expected, abs=0.01)
    assert cluster.schedule() == expected


def test_projects_share_first_and_default_users_stand_beside_them(cluster):
    cluster.add_worker(cores=12)
    cluster.add_project("lab", weight=2)
    cluster.add_user("lead", weight=3)
    for user, project in (("lead", "lab"), ("student", "lab"), ("solo", "default")):
        cluster.submit(user, jobs=100, project=project)
    assert cluster.fair_cores() == cluster.schedule() == {"lead": 6, "student": 2, "solo": 4}


def test_more_batches_and_smaller_jobs_gain_nothing(cluster):
    cluster.add_worker(cores=8)
    for _ in range(50):
        cluster.submit("splitter", jobs=10, cpu=0.25)
    cluster.submit("plain", jobs=10)
    assert cluster.schedule() == {"splitter": 16, "plain": 4}


def test_a_cap_holds_jobs_back_and_earmarks_nothing(cluster):
    cluster.add_worker(cores=8)
    cluster.add_user("capped", max_cores=3)
    batch = cluster.submit("capped", entries=[{"cpu": 4}, {"cpu": 2, "count": 3}, {"cpu": 1}])
    assert cluster.schedule() == {"capped": 2}
    assert not cluster.pool.earmarks
    assert (
        cluster.why(batch).detail == "needs 4 cores; user capped holds 3 cores, and max_cores is 3"
    )
    cluster.finish(cluster.running()[:1])
    assert cluster.schedule() == {"capped": 1}


def test_a_projects_cap_binds_its_users_together(cluster):
    cluster.add_worker(cores=8)
    cluster.add_project("lab", max_cores=2)
    for user, project in (("a", "lab"), ("b", "lab"), ("solo", "default")):
        cluster.submit(user, jobs=10, project=project)
    assert cluster.fair_cores() == cluster.schedule() == {"a": 1, "b": 1, "solo": 6}


def test_plain_jobs_keep_off_gpu_instances_while_others_have_room(cluster):
    cluster.add_worker(cores=1, gpus=1, name="gpu")
    cluster.add_worker(cores=2, name="plain")
    cluster.submit("alice", jobs=3)
    cluster.schedule()
    assert [attempt.instance.name for attempt in cluster.started] == ["plain", "plain", "gpu"]


@pytest.mark.parametrize(
    ("half_life", "idle", "wave"),
    [
        ("1d", "1s", {"heavy": 2, "light": 6}),
        ("1d", "1d", {"heavy": 3, "light": 5}),
        (0, "1s", {"heavy": 4, "light": 4}),
    ],
)
def test_history_decides_who_goes_first_and_fades(half_life, idle, wave):
    cluster = Scenario(half_life=half_life)
    cluster.add_worker(cores=8)
    cluster.submit("heavy", jobs=8)
    cluster.schedule()
    cluster.wait("1d")
    cluster.finish(cluster.running())
    cluster.wait(idle)
    cluster.submit("heavy", jobs=100)
    cluster.submit("light", jobs=100)
    assert cluster.schedule() == wave
    cluster.finish(cluster.running())
    cluster.schedule()
    assert len(cluster.running()) == 8, "history never idles a core"


def test_a_job_says_whether_it_waits_for_room_or_for_its_turn(cluster):
    cluster.add_worker(cores=2, labels={"zone": "a"})
    hers = cluster.submit("alice", jobs=3)
    cluster.schedule()
    assert cluster.why(hers, 3).reason == "capacity"
    his, elsewhere = cluster.submit("bob"), cluster.submit("carol", labels={"zone": "b"})
    cluster.schedule()
    assert cluster.why(hers, 3).reason == "fair_share"
    assert "bob goes first, with a share of 0 against 1 for alice" in cluster.why(hers, 3).detail
    assert cluster.why(his).reason == "capacity"
    assert "label zone=b; no instance in pool default has that" in cluster.why(elsewhere).detail


def test_a_job_is_told_of_its_own_timeout_and_not_of_its_neighbours(cluster):
    cluster.add_worker(cores=1, lifetime="1h")
    batch = cluster.submit("alice", entries=[{"timeout": "1m", "count": 2}, {"timeout": "3h"}])
    cluster.schedule()
    assert [cluster.why(batch, job).reason for job in (2, 3)] == ["capacity", "no_instances"]
