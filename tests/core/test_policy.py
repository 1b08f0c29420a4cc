"""Shares, history, reservations, preemption and explanations, as scenarios."""

from collections import Counter

import pytest

from fairq.core.jobs import cancel
from fairq.model.states import BY_REQUEST

from ..support.scenario import Scenario


@pytest.fixture
def cluster():
    return Scenario()


def holdings(cluster):
    return dict(Counter(attempt.line.batch.user.name for attempt in cluster.running()))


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


def test_a_cap_holds_jobs_back_and_reserves_nothing(cluster):
    cluster.add_worker(cores=8)
    cluster.add_user("capped", max_cores=3)
    batch = cluster.submit("capped", entries=[{"cpu": 4}, {"cpu": 2, "count": 3}, {"cpu": 1}])
    assert cluster.schedule() == {"capped": 2}
    assert not cluster.pool.reservations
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
    cluster.submit("light", jobs=6)
    assert cluster.schedule() == wave
    cluster.finish(cluster.running())
    cluster.schedule()
    assert len(cluster.running()) == 8, "history never idles a core"


def wide_job_waits(cluster, **narrow):
    """Six narrow jobs run on eight cores, and bob's job needs all eight."""
    cluster.add_worker(cores=8, name="w4")
    cluster.submit("alice", jobs=6, **narrow)
    cluster.schedule()
    return cluster.submit("bob", cpu=8)


def test_an_instance_drains_for_the_most_deserving_job(cluster):
    wide = wide_job_waits(cluster)
    stream = cluster.submit("alice", jobs=100)
    for _ in range(6):
        assert cluster.schedule() == {}
        cluster.finish(cluster.running()[:1])
        if len(cluster.running()) == 5:
            told = "needs 8 cores; the most free on any instance is 3; w4 is reserved for it"
            assert cluster.why(wide).detail == told
            assert cluster.why(stream).reason == "reserved"
    assert cluster.schedule() == {"bob": 1}


def test_a_users_own_later_jobs_cannot_starve_their_first(cluster):
    cluster.add_worker(cores=2)
    cluster.submit("alice", entries=[{"cpu": 1}, {"cpu": 2}, {"cpu": 1, "count": 9}])
    assert cluster.schedule() == {"alice": 1}


def test_only_a_job_that_ends_in_time_fills_the_gap(cluster):
    wide_job_waits(cluster, timeout="1h")
    for user, timeout in {"endless": None, "long": "61m", "short": "59m"}.items():
        cluster.submit(user, timeout=timeout)
    assert cluster.schedule() == {"short": 1}


def test_a_job_that_leaves_enough_room_may_stay(cluster):
    cluster.add_worker(cores=8)
    cluster.submit("alice", cpu=4, timeout="1h")
    cluster.schedule()
    cluster.submit("bob", cpu=6)
    cluster.submit("carol", jobs=4)
    assert cluster.schedule() == {"carol": 2}


def test_a_preemptible_job_borrows_reserved_room_and_gives_it_back(cluster):
    wide_job_waits(cluster)
    cluster.submit("carol", jobs=20, preemptible=True)
    assert cluster.schedule() == {"carol": 2}
    assert cluster.preempted() == []
    cluster.finish(cluster.running("alice"))
    cluster.schedule()
    assert cluster.preempted() == cluster.running()
    for attempt in cluster.preempted():
        assert cluster.schedule() == {}
        cluster.finish([attempt], "cancelled", None)
    assert cluster.schedule() == {"bob": 1}


def test_only_a_part_of_a_pool_is_reserved(cluster):
    for _ in range(8):
        cluster.add_worker(cores=3)
    cluster.submit("alice", jobs=8, cpu=2)
    cluster.schedule()
    for user in "bcdefg":
        cluster.submit(user, cpu=3)
    cluster.submit("late", jobs=8)
    assert cluster.schedule() == {"late": 6}


def test_a_stalled_reservation_moves_and_then_rests(cluster):
    for _ in range(2):
        cluster.add_worker(cores=3)
    cluster.submit("alice", jobs=2, cpu=2)
    cluster.schedule()
    cluster.submit("bob", cpu=3)
    cluster.submit("alice", jobs=100)
    used = []
    for patience in ("30m", "60m", "1s"):
        cluster.schedule()
        used.append([attempt.instance.name for attempt in cluster.started])
        cluster.finish(cluster.started)
        cluster.wait(patience)
    assert len(used[0]) == len(used[1]) == 1
    assert used[0] != used[1]
    assert used[2] == used[0], "the first instance has rested, and is held again"


def test_on_a_lone_instance_a_stalled_reservation_is_suspended(cluster):
    wide_job_waits(cluster)
    cluster.submit("alice", jobs=100)
    assert cluster.schedule() == {}
    assert cluster.cluster.next_pass_due == 30 * 60_000
    cluster.wait("30m")
    assert cluster.schedule() == {"alice": 2}


def test_a_cancelled_job_gives_up_its_reservation(cluster):
    wide = wide_job_waits(cluster)
    cluster.submit("alice", jobs=100)
    cluster.schedule()
    cancel.cancel_batch(cluster.cluster, wide, BY_REQUEST, force=False)
    assert cluster.schedule() == {"alice": 2}


def test_a_job_that_has_been_first_for_too_long_goes_first_but_its_flood_does_not():
    cluster = Scenario(half_life="100d")
    cluster.add_worker(cores=2)
    cluster.add_user("heavy", weight=0.001)
    cluster.submit("heavy", jobs=100, cpu=2, timeout="1d")
    cluster.schedule()
    cluster.wait("10h")
    cluster.submit("light", jobs=1000, timeout="1h")
    hours_served = []
    for hour in range(10, 40):
        cluster.finish(cluster.running())
        if "heavy" in cluster.schedule():
            hours_served.append(hour)
        cluster.wait("1h")
    assert hours_served == [12, 24, 36]


def test_preemption_takes_the_least_work_and_stops_after_one_rebalance(cluster):
    cluster.add_worker(cores=8)
    for _ in range(8):
        cluster.submit("alice", preemptible=True)
        cluster.schedule()
        cluster.wait("1h")
    cluster.submit("bob", jobs=100, preemptible=True)
    cluster.schedule()
    assert cluster.preempted() == cluster.running()[4:]
    cluster.wait("5s")
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"bob": 4}
    for _ in range(50):
        cluster.wait("3h")
        assert (cluster.schedule(), cluster.preempted()) == ({}, [])
    assert holdings(cluster) == {"alice": 4, "bob": 4}


def test_the_cores_freed_for_a_wide_job_go_to_no_one_else(cluster):
    for _ in range(4):
        cluster.add_worker(cores=4)
    cluster.submit("alice", jobs=100, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("bob", cpu=4)
    cluster.schedule()
    victims = cluster.preempted()
    assert (len(victims), len({attempt.instance for attempt in victims})) == (4, 1)
    started = []
    for attempt in victims:
        cluster.wait("2s")
        cluster.finish([attempt], "cancelled", None)
        started += cluster.schedule()
    assert (started, cluster.preempted()) == (["bob"], [])


def test_a_hogs_own_reservation_does_not_shield_it_from_preemption(cluster):
    cluster.add_worker(cores=9)
    cluster.submit("alice", entries=[{"count": 20, "cpu": 2, "preemptible": True}, {"cpu": 1}])
    cluster.schedule()
    assert cluster.pool.reservations
    cluster.wait("1m")
    cluster.submit("bob", jobs=2, cpu=2)
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"bob": 2}


@pytest.mark.parametrize("hog", [{}, {"preemptible": True, "max_attempts": 1}])
def test_only_preemptible_jobs_are_preempted(cluster, hog):
    cluster.add_worker(cores=4)
    cluster.submit("alice", jobs=8, **hog)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("bob")
    assert (cluster.schedule(), cluster.preempted()) == ({}, [])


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


def test_nothing_is_preempted_for_a_job_that_would_outlast_the_instance(cluster):
    cluster.add_worker(cores=2, lifetime="1h")
    cluster.submit("alice", jobs=2, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("bob", entries=[{"timeout": "2h"}])
    assert (cluster.schedule(), cluster.preempted()) == ({}, [])
    cluster.wait("1m")
    cluster.submit("bob", timeout="10m")
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert (cluster.schedule(), cluster.started[0].job.timeout) == ({"bob": 1}, 600_000)


def test_the_cores_freed_for_a_job_are_held_even_where_nothing_may_be_reserved():
    cluster = Scenario(max_reserved=0)
    cluster.add_worker(cores=8)
    cluster.submit("alice", jobs=100, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    wide = cluster.submit("bob", jobs=2, cpu=2)
    cluster.schedule()
    assert "w1 is reserved for it" in cluster.why(wide).detail
    started = []
    for attempt in cluster.preempted():
        cluster.finish([attempt], "cancelled", None)
        started += cluster.schedule()
    assert (started, cluster.preempted(), cluster.pool.fleet.reserved) == (["bob", "bob"], [], {})


@pytest.mark.parametrize(("ran_before", "lost"), [("alice", 2), ("bob", 0)])
def test_preemption_goes_no_further_than_level_with_history_or_without(ran_before, lost):
    """A long past neither costs alice more than half, nor wins bob cores that he would not get."""
    cluster = Scenario(half_life="1d")
    cluster.add_worker(cores=4)
    cluster.submit(ran_before, jobs=4)
    cluster.schedule()
    cluster.wait("30d")
    cluster.finish(cluster.running())
    cluster.submit("alice", jobs=4, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("bob", jobs=4)
    cluster.schedule()
    assert len(cluster.preempted()) == lost


@pytest.mark.parametrize("change", [{}, {"weight": 0.002}, {"admin": True}])
def test_a_change_of_settings_leaves_a_user_as_old_as_they_were(change):
    cluster = Scenario()
    cluster.add_worker(cores=1)
    cluster.add_project("lab", weight=0.001)
    cluster.submit("heavy", jobs=2, project="lab")
    cluster.schedule()
    cluster.wait("11h")
    cluster.submit("light", jobs=9)
    cluster.add_user("heavy", **change)
    cluster.add_project("lab", weight=0.001)
    cluster.wait("1h")
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"heavy": 1}


def test_a_job_that_can_run_nowhere_does_not_cost_the_next_its_reservation(cluster):
    cluster.add_worker(cores=8, memory="8Gi")
    cluster.submit("alice", jobs=6)
    cluster.schedule()
    cluster.submit("bob", entries=[{"cpu": 8, "memory": "15Gi"}, {"cpu": 8, "memory": "4Gi"}])
    cluster.submit("alice", jobs=100)
    assert cluster.schedule() == {}
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"bob": 1}


def test_a_job_is_told_of_its_own_timeout_and_not_of_its_neighbours(cluster):
    cluster.add_worker(cores=1, lifetime="1h")
    batch = cluster.submit("alice", entries=[{"timeout": "1m", "count": 2}, {"timeout": "3h"}])
    cluster.schedule()
    assert [cluster.why(batch, job).reason for job in (2, 3)] == ["capacity", "no_instances"]


@pytest.mark.parametrize("ahead", [32, 200])
def test_a_wide_job_is_reserved_for_behind_many_that_can_run_nowhere(cluster, ahead):
    cluster.add_worker(cores=4, lifetime="10h")
    cluster.submit("bob", jobs=100)
    cluster.schedule()
    hopeless = {"count": ahead, "cpu": 4, "timeout": "20h"}
    batch = cluster.submit("alice", entries=[hopeless, {"cpu": 4, "timeout": "1m"}])
    started = []
    for attempt in cluster.running():
        cluster.finish([attempt])
        started += cluster.schedule()
    assert started == ["alice"]
    assert "before its timeout" in cluster.why(batch).detail


def test_a_reservation_prefers_an_instance_that_will_still_have_the_time(cluster):
    for name, lifetime, timeout in (("short", "3h", "2h"), ("long", None, "5h")):
        cluster.add_worker(cores=4, name=name, lifetime=lifetime)
        cluster.submit("bob", cpu=3, timeout=timeout)
        cluster.schedule()
    batch = cluster.submit("alice", cpu=4, timeout="2h")
    cluster.schedule()
    assert "long is reserved for it" in cluster.why(batch).detail


def fill_with_preemptible(cluster, cores, **more):
    cluster.add_worker(cores=cores, **more)
    cluster.submit("rich", jobs=100, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")


@pytest.mark.parametrize("project", ["lab", "default"])
def test_preemption_takes_no_more_than_a_projects_cap_lets_start(cluster, project):
    cluster.add_project("other")
    cluster.add_worker(cores=16)
    cluster.submit("rich", jobs=100, preemptible=True, project="other")
    cluster.schedule()
    cluster.wait("1m")
    cluster.add_project(project, max_cores=2)
    for user in "abcd":
        cluster.submit(user, jobs=10, project=project)
    cluster.schedule()
    assert len(cluster.preempted()) == 2


def test_a_job_too_wide_to_preempt_for_and_with_no_reservation_hides_no_smaller_one():
    fill_with_preemptible(cluster := Scenario(max_reserved=0), 8)
    cluster.submit("alice", cpu=8)
    cluster.submit("alice", jobs=2)
    cluster.schedule()
    assert len(cluster.preempted()) == 2
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"alice": 2}


def test_a_job_too_wide_to_preempt_for_keeps_its_reservation_and_goes_first(cluster):
    fill_with_preemptible(cluster, 8)
    cluster.submit("alice", cpu=8)
    cluster.submit("alice", jobs=2)
    cluster.schedule()
    assert cluster.preempted() == []
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"alice": 1}


def test_nothing_is_preempted_for_a_job_whose_time_would_be_gone_once_it_had_stopped(cluster):
    fill_with_preemptible(cluster, 4, lifetime="1h")
    cluster.submit("alice", timeout="3535s")
    cluster.schedule()
    assert cluster.preempted() == []
