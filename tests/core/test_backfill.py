"""Earmarks and backfill, as scenarios."""

from collections import Counter
from math import inf

import pytest

from fairq.core.jobs import cancel
from fairq.model.states import BY_REQUEST

from ..support.scenario import Scenario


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
            told = "needs 8 cores; the most free on any instance is 3; w4 is earmarked for it"
            told += "; it waits for jobs of alice"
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


def test_a_preemptible_job_borrows_earmarked_room_and_gives_it_back(cluster):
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


def test_only_a_part_of_a_pool_is_earmarked(cluster):
    for _ in range(8):
        cluster.add_worker(cores=3)
    cluster.submit("alice", jobs=8, cpu=2)
    cluster.schedule()
    for user in "bcdefg":
        cluster.submit(user, cpu=3)
    cluster.submit("late", jobs=8)
    assert cluster.schedule() == {"late": 6}


def stream(s, minutes, until, lasts=lambda attempt: 1):
    """Minute by minute, each attempt ends once it has run for as many as it `lasts`. Gives how many
    jobs each user starts, up to the first one of `until`."""
    started = Counter()
    for _ in range(minutes):
        started.update(s.schedule())
        if until in started:
            break
        s.wait("1m")
        s.finish([a for a in s.running() if s.cluster.now - a.started_at >= 60_000 * lasts(a)])
    return started


def lasting(**minutes):
    return lambda attempt: minutes[attempt.line.batch.user.name]


def gap_after(cluster, *past):
    """Each of `past` is a user and how long their job ran. Then two cores idle for two hours."""
    cluster.add_worker(cores=8)
    for user, length in past:
        cluster.submit(user)
        cluster.schedule()
        cluster.wait(length)
        cluster.finish(cluster.running())
    cluster.submit("alice", jobs=6, timeout="2h")
    cluster.schedule()
    cluster.submit("bob", cpu=8)
    cluster.schedule()


def test_a_job_without_a_timeout_fills_the_gap_if_its_like_jobs_were_short(cluster):
    gap_after(cluster, ("short", "5m"), ("long", "5h"))
    cluster.submit("long", jobs=9)
    assert cluster.schedule() == {}
    cluster.submit("short", jobs=9)
    assert cluster.schedule() == {"short": 2}


def test_one_long_job_among_the_last_counts_for_all(cluster):
    gap_after(cluster, ("mixed", "5h"), *[("mixed", "1m")] * 10)
    cluster.submit("mixed")
    assert cluster.schedule() == {}


def test_an_earmark_leaves_an_instance_whose_job_never_ends():
    s = Scenario(starvation_age="10m")
    s.add_worker(cores=4, name="served")
    s.submit("service")
    s.schedule()
    s.add_worker(cores=4, name="other")
    s.submit("flood", jobs=5_000)
    s.schedule()
    s.submit("bob", cpu=4)
    assert "bob" in stream(s, 300, "bob", lasting(service=inf, flood=7))
    assert [attempt.instance.name for attempt in s.running("bob")] == ["other"]


def test_a_job_that_never_ends_keeps_no_cores_idle_for_one_that_cannot_start():
    s = Scenario(starvation_age="10m")
    s.add_worker(cores=4)
    s.submit("service")
    s.schedule()
    s.wait("1s")
    s.submit("bob", cpu=4)
    s.schedule()
    s.submit("flood", jobs=5_000)
    minutes = lasting(service=inf, flood=1)
    stream(s, 620, "bob", minutes)
    assert stream(s, 300, "bob", minutes) == {"flood": 900}


def test_jobs_that_keep_outliving_their_guesses_starve_nobody():
    """Each of the others has shown only short jobs, and then runs a long one."""
    s = Scenario(starvation_age="10m")
    s.add_worker(cores=4)
    for number in range(60):
        s.submit(f"u{number}")
        stream(s, 1, None)
    s.submit("first", timeout="10m")
    s.schedule()
    s.submit("bob", cpu=4)
    for number in range(60):
        s.submit(f"u{number}")
        if "bob" in stream(s, 5, "bob", lambda attempt: 12):
            break
    assert 3 < number < 12
    assert not s.preempted()


def test_maintenance_that_is_far_off_stops_no_job_without_a_timeout(cluster):
    cluster.add_worker(cores=8)
    cluster.plan_maintenance("30d", "1h")
    cluster.submit("a")
    assert cluster.schedule() == {"a": 1}
    cluster.wait("2d")
    cluster.finish(cluster.running())
    cluster.wait("10d")
    long, _ = cluster.submit("a"), cluster.submit("b")
    assert cluster.schedule() == {"b": 1}
    assert "it has no timeout, and so needs 480 h to spare" in cluster.why(long).detail


def test_a_cancelled_job_gives_up_its_earmark(cluster):
    wide = wide_job_waits(cluster)
    cluster.submit("alice", jobs=100)
    cluster.schedule()
    cancel.cancel_batch(cluster.cluster, wide, BY_REQUEST, force=False)
    assert cluster.schedule() == {"alice": 2}


def test_a_job_that_can_run_nowhere_does_not_cost_the_next_its_earmark(cluster):
    cluster.add_worker(cores=8, memory="8Gi")
    cluster.submit("alice", jobs=6)
    cluster.schedule()
    cluster.submit("bob", entries=[{"cpu": 8, "memory": "15Gi"}, {"cpu": 8, "memory": "4Gi"}])
    cluster.submit("alice", jobs=100)
    assert cluster.schedule() == {}
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"bob": 1}


@pytest.mark.parametrize("ahead", [32, 200])
def test_a_wide_job_is_earmarked_for_behind_many_that_can_run_nowhere(cluster, ahead):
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


def test_an_earmark_prefers_an_instance_that_will_still_have_the_time(cluster):
    for name, lifetime, timeout in (("short", "3h", "2h"), ("long", None, "5h")):
        cluster.add_worker(cores=4, name=name, lifetime=lifetime)
        cluster.submit("bob", cpu=3, timeout=timeout)
        cluster.schedule()
    batch = cluster.submit("alice", cpu=4, timeout="2h")
    cluster.schedule()
    assert "long is earmarked for it" in cluster.why(batch).detail
