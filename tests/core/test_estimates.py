"""When jobs are said to start and end, and maintenance, as scenarios."""

import pytest

from fairq.core.scheduling.estimates import Estimates
from fairq.model.records import Freeze


def hourly(s, user, **job):
    """A batch of a user whose last job took an hour."""
    s.submit(user)
    s.schedule()
    s.wait("1h")
    s.finish(s.running(user))
    s.schedule()
    return lambda: s.submit(user, **job)


def test_an_array_goes_in_waves(cluster):
    cluster.add_worker(cores=4)
    batch = hourly(cluster, "a", jobs=10)()
    cluster.schedule()
    cluster.wait("10m")
    told = [cluster.estimate(batch, job) for job in (1, 5, 8, 9)]
    assert told == [[None, 50], [50, 110], [50, 110], [110, 170]]
    finish = Estimates(cluster.cluster).finish_of(batch, cluster.cluster.now) - cluster.cluster.now
    assert finish == pytest.approx(170 * 60_000, rel=0.01)


def test_others_count_only_as_far_as_their_share(cluster):
    cluster.add_worker(cores=4)
    submits = [hourly(cluster, "flood", jobs=10_000), hourly(cluster, "a", jobs=40)]
    _, batch = [submit() for submit in submits]
    cluster.schedule()
    assert cluster.estimate(batch, 40)[0] == pytest.approx(19 * 60, rel=0.1)


def test_a_cap_slows_the_waves(cluster):
    cluster.add_worker(cores=64)
    submit = hourly(cluster, "a", jobs=10)
    cluster.add_user("a", max_running=2)
    batch = submit()
    cluster.schedule()
    assert cluster.estimate(batch, 10) == [240, 300]


def test_a_projects_cap_is_shared_with_its_other_members(cluster):
    cluster.add_worker(cores=64)
    cluster.add_project("lab", max_running=2)
    batches = [cluster.submit(user, jobs=10, project="lab", timeout="1h") for user in "abcde"]
    cluster.schedule()
    assert all(22 * 60 <= cluster.estimate(batch, 10)[0] <= 25 * 60 for batch in batches)


def test_room_that_is_earmarked_comes_only_after_its_job(cluster):
    cluster.add_worker(cores=8)
    cluster.submit("a", cpu=4, timeout="10h")
    cluster.schedule()
    wide, long = cluster.submit("b", cpu=8, timeout="1h"), cluster.submit("c", timeout="20h")
    cluster.schedule()
    assert cluster.why(long).reason == "reserved"
    starts = [cluster.estimate(batch)[0] for batch in (wide, long)]
    assert starts == pytest.approx([600, 660], abs=2)


def test_a_job_is_told_of_the_last_window_that_keeps_it_out(cluster):
    cluster.add_worker(cores=1)
    cluster.reserve("first", "8h", lasts="1h")
    cluster.reserve("second", "4d8h", lasts="1h")
    batch = cluster.submit("a", entries=[{"timeout": "4d"}, {"timeout": "1d"}])
    assert ["1970-01-05 09:00" in cluster.why(batch, job).detail for job in (1, 2)] == [True, False]


def test_only_the_instances_that_could_run_it_count(cluster):
    cluster.add_worker(cores=64)
    cluster.add_worker(cores=4, gpus=1)
    batch = hourly(cluster, "a", jobs=3, gpus=1)()
    cluster.schedule()
    assert cluster.estimate(batch, 3) == [120, 180]


def test_what_is_learned_goes_before_a_timeout_and_like_goes_before_any(cluster):
    cluster.add_worker(cores=8)
    unknown, timed = cluster.submit("a"), cluster.submit("a", cpu=2, timeout="5h")
    cluster.schedule()
    assert [cluster.estimate(batch)[1] for batch in (unknown, timed)] == [None, 300]
    for attempt in cluster.running():
        cluster.wait("20m")
        cluster.finish([attempt])
    like = [cluster.submit("a"), cluster.submit("a", cpu=2, timeout="5h")]
    others = [cluster.submit("a", cpu=3), cluster.submit("a", timeout="10m")]
    cluster.schedule()
    assert [cluster.estimate(batch)[1] for batch in like + others] == [20, 40, 30, 10]


def test_no_time_is_given_where_none_can_be_known(cluster):
    cluster.add_worker(cores=1)
    batch = cluster.submit("a", jobs=2)
    cluster.schedule()
    assert cluster.estimate(batch, 2) == [None, None]
    nowhere, timed = cluster.submit("a", gpus=1, timeout="1h"), cluster.submit("a", timeout="1h")
    assert cluster.estimate(nowhere) == [None, None] != cluster.estimate(timed)
    cluster.cluster.freeze = Freeze(True)
    assert cluster.estimate(timed) == [None, None]


def test_only_jobs_that_end_before_maintenance_start_and_the_rest_follow_it(cluster):
    cluster.add_worker(cores=2)
    cluster.plan_maintenance("2h", lasts="3h")
    cluster.add_worker(cores=2)
    batch = cluster.submit("a", entries=[{}, {"timeout": "121m"}, {"timeout": "2h"}])
    cluster.schedule()
    assert [attempt.job.timeout for attempt in cluster.started] == [7_200_000]
    assert not cluster.pool.earmarks
    assert "until 1970-01-01 05:00 UTC, and it has no timeout" in cluster.why(batch).detail
    assert cluster.why(batch, 2).reason == "maintenance"
    assert cluster.estimate(batch, 2) == [300, 421]
    cluster.wait("2h")
    cluster.submit("b", timeout="1s")
    assert cluster.schedule() == {}
    assert cluster.cluster.next_pass_due == 5 * 3_600_000
    cluster.wait("3h")
    assert cluster.schedule() == {"a": 2, "b": 1}
