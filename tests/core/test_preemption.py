"""What is stopped for whom, as scenarios."""

import pytest

from ..support.scenario import Scenario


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
    assert cluster.holdings() == {"alice": 4, "bob": 4}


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


def test_a_hogs_own_earmark_does_not_shield_it_from_preemption(cluster):
    cluster.add_worker(cores=9)
    cluster.submit("alice", entries=[{"count": 20, "cpu": 2, "preemptible": True}, {"cpu": 1}])
    cluster.schedule()
    assert cluster.pool.earmarks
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


def test_the_cores_freed_for_a_job_are_held_even_where_nothing_may_be_earmarked():
    cluster = Scenario(max_reserved=0)
    cluster.add_worker(cores=8)
    cluster.submit("alice", jobs=100, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    wide = cluster.submit("bob", jobs=2, cpu=2)
    cluster.schedule()
    assert "w1 is earmarked for it" in cluster.why(wide).detail
    started = []
    for attempt in cluster.preempted():
        cluster.finish([attempt], "cancelled", None)
        started += cluster.schedule()
    assert (started, cluster.preempted(), cluster.pool.fleet.earmarked) == (["bob", "bob"], [], {})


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


def test_a_job_too_wide_to_preempt_for_and_with_no_earmark_hides_no_smaller_one():
    fill_with_preemptible(cluster := Scenario(max_reserved=0), 8)
    cluster.submit("alice", cpu=8)
    cluster.submit("alice", jobs=2)
    cluster.schedule()
    assert len(cluster.preempted()) == 2
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"alice": 2}


def test_a_job_too_wide_to_preempt_for_keeps_its_earmark_and_goes_first(cluster):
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
