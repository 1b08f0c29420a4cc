"""Limits and ranks of a QOS, as scenarios."""

import pytest

from fairq.core.jobs import cancel, moves
from fairq.model import Problem
from fairq.model.records import Resize

from ..support.scenario import Elastic

DEBUG, SCAVENGE = {"qos": "debug"}, {"qos": "scavenge"}


def by_qos(s):
    return sorted(attempt.line.traits.qos for attempt in s.started)


@pytest.mark.parametrize("project", ["default", "lab"])
def test_a_higher_rank_goes_first_only_within_its_limits(cluster, project):
    cluster.add_project("lab")
    cluster.add_qos("debug", rank=10, max_running=2)
    cluster.add_worker(cores=16)
    cluster.submit("ann", 99, project=project)
    cluster.schedule()
    cluster.submit("ben", 99)
    batch = cluster.submit("ann", 9, project=project, batch=DEBUG)
    cluster.finish(cluster.running()[:4])
    assert cluster.schedule() == {"ann": 2, "ben": 2}
    assert by_qos(cluster) == ["", "", "debug", "debug"]
    told = "its owner runs 2 jobs under QOS debug, whose max_running is 2"
    assert cluster.why(batch, 3).detail == told


def test_what_starts_by_rank_counts_towards_the_share(cluster):
    cluster.add_qos("debug", rank=10, max_cores=3)
    cluster.add_worker(cores=8)
    cluster.submit("ann", 99, batch=DEBUG)
    cluster.submit("ann", 99)
    cluster.submit("ben", 99)
    assert cluster.schedule() == {"ann": 4, "ben": 4}


def test_a_rank_without_limits_cannot_take_the_pool(cluster):
    cluster.add_qos("debug", rank=10)
    cluster.add_worker(cores=12)
    for user in ("ben", "cy"):
        cluster.submit(user, 99)
    cluster.submit("ann", 99, batch=DEBUG)
    assert cluster.schedule() == {"ann": 6, "ben": 3, "cy": 3}
    cluster.finish(cluster.running("ann")[:2])
    assert cluster.schedule() == {"ann": 2}


def test_a_wide_job_with_a_rank_is_not_overtaken(cluster):
    cluster.add_qos("debug", rank=10)
    cluster.add_worker(cores=3)
    cluster.submit("ann", 3, timeout="1h")
    cluster.schedule()
    behind = cluster.submit("ben", 99, timeout="2h")
    cluster.submit("ann", cpu=3, batch=DEBUG)
    assert "ann goes first, with the higher rank of QOS debug" in cluster.why(behind).detail
    for expected in ({}, {}, {"ann": 1}):
        cluster.finish(cluster.running()[:1])
        assert cluster.schedule() == expected


def test_a_cap_on_gpus_holds_back_only_the_jobs_that_need_them(cluster):
    cluster.add_qos("debug", max_gpus=1)
    cluster.add_worker(cores=8, gpus=4)
    cluster.submit("ann", 3, gpus=1, batch=DEBUG)
    cluster.submit("ann", 2, batch=DEBUG)
    assert cluster.schedule() == {"ann": 3}
    cluster.add_qos("debug", max_gpus=3)
    assert cluster.schedule() == {"ann": 2}
    with pytest.raises(Problem, match="QOS debug allows each user 3 GPUs"):
        cluster.submit("ann", gpus=4, batch=DEBUG)


def test_scavengers_take_what_is_idle_and_give_way_to_anyone(cluster):
    cluster.add_qos("scavenge", rank=-1, preemptible=True)
    cluster.add_worker(cores=4)
    cluster.submit("ann", 2)
    cluster.submit("ben", 99, batch=SCAVENGE)
    assert cluster.schedule() == {"ann": 2, "ben": 2}
    cluster.wait("3d")
    cluster.submit("ann", 1)
    cluster.submit("ben", 1)
    cluster.schedule()
    assert [attempt.line.traits.qos for attempt in cluster.preempted()] == ["scavenge"] * 2
    cluster.finish(cluster.preempted(), "cancelled", None)
    cluster.schedule()
    assert by_qos(cluster) == ["", ""]


def test_a_scavenger_preempts_nobody_of_a_higher_rank(cluster):
    cluster.add_qos("scavenge", rank=-1, preemptible=True)
    cluster.add_worker(cores=4)
    cluster.submit("ann", 4, preemptible=True)
    cluster.schedule()
    cluster.submit("ben", 4, batch=SCAVENGE)
    assert (cluster.schedule(), cluster.preempted()) == ({}, [])


def test_a_private_pool_goes_by_rank_too():
    s = Elastic(private=True, max_instances=3)
    s.add_qos("debug", rank=10, max_running=2)
    s.submit("ben", 9)
    s.submit("ann", 9)
    batch = s.submit("ann", 9, batch=DEBUG)
    assert (s.scale(), len(batch.creating)) == (3, 2)


def test_what_is_queued_ends_with_the_right_to_its_qos(cluster):
    cluster.add_qos("debug")
    batch = cluster.submit("ann", batch=DEBUG)
    cluster.add_qos("debug", users=["ben"])
    assert cluster.why(batch).detail.startswith("QOS debug is not open to ann")
    cancel.end_forbidden(cluster.cluster)
    cluster.sweep()
    assert cluster.job_states(batch) == ["Cancelled"]


def test_wide_jobs_cannot_take_the_pool_by_rank_either(cluster):
    cluster.add_qos("debug", rank=10)
    cluster.add_worker(cores=8)
    cluster.submit("ben", 99, cpu=8)
    cluster.submit("ann", 99, cpu=8, batch=DEBUG)
    starts = []
    for _ in range(20):
        starts += cluster.schedule()
        cluster.wait("30m")
        cluster.finish(cluster.running())
    assert (starts[0], starts.count("ann")) == ("ann", 10)


def test_a_job_that_comes_back_with_another_size_leaves_the_count_right(cluster):
    cluster.add_qos("debug", max_cores=4)
    cluster.add_worker(cores=16)
    batch = cluster.submit("ann", 4, batch=DEBUG)
    cluster.schedule()
    [line] = batch.lines
    moves.move_line(cluster.cluster, line, moves.resized(cluster.cluster, line.terms, Resize(4000)))
    cluster.finish(cluster.running(), "lost", None)
    assert cluster.schedule() == {"ann": 1}
