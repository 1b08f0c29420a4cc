"""Reservations and backfill, as scenarios."""

import pytest

from fairq.core.jobs import cancel
from fairq.model.states import BY_REQUEST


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


def test_a_job_that_can_run_nowhere_does_not_cost_the_next_its_reservation(cluster):
    cluster.add_worker(cores=8, memory="8Gi")
    cluster.submit("alice", jobs=6)
    cluster.schedule()
    cluster.submit("bob", entries=[{"cpu": 8, "memory": "15Gi"}, {"cpu": 8, "memory": "4Gi"}])
    cluster.submit("alice", jobs=100)
    assert cluster.schedule() == {}
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"bob": 1}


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
