"""Why a line or a pool cannot start, and `max_running` as a cap."""

import pytest

from fairq.core.jobs import moves
from fairq.model.records import Freeze
from fairq.model.settings import PoolSettings, merge

from ..support.scenario import Elastic, Scenario


def rows(*fields, **alike):
    place = {"array_size": len(fields), **alike}
    return [{"first_rank": rank, **place, **own} for rank, own in enumerate(fields)]


@pytest.mark.parametrize("first", [{"pool": "other"}, {"cpu": 64}, {"labels": {"a": "b"}}])
def test_a_row_that_cannot_run_does_not_use_up_its_arrays_max_running(first):
    s = Scenario()
    s.cluster.put_pool("other", PoolSettings())
    s.add_worker(8)
    batch = s.submit("ann", entries=rows(first, {}, {}, max_running=1))
    s.schedule()
    assert s.job_states(batch) == ["Ready", "Running", "Ready"]
    assert s.why(batch, 3).detail == "its array runs 1 job, and max_running is 1"


def test_parts_of_an_array_share_its_max_running_wherever_they_stand():
    s = Scenario()
    s.add_worker(8)
    a, b = (rows({}, {}, {}, name=name, max_running=1) for name in "ab")
    s.submit("ann", entries=[part for pair in zip(a, b, strict=True) for part in pair])
    assert s.schedule() == {"ann": 2}


def test_a_batchs_max_running_leaves_its_arrays_their_own():
    s = Scenario()
    s.add_worker(100)
    batch = s.submit("ann", entries=[{"count": 9, "max_running": 1}, {"count": 99}])
    moves.set_max_running(s.cluster, batch, 50)
    assert s.schedule() == {"ann": 50}
    assert s.job_states(batch)[:9].count("Running") == 1
    assert s.why(batch, 108).detail == "its batch runs 50 jobs, and max_running is 50"


def test_max_running_counts_a_gang_as_one_job():
    s = Scenario()
    for _ in range(3):
        s.add_worker(8)
    s.submit("ann", 5, nodes=3, max_running=2)
    assert s.schedule() == {"ann": 2}


def test_a_pool_grows_only_for_what_max_running_lets_run():
    s = Elastic()
    s.submit("ann", entries=rows(*({"group": f"g{n}"} for n in range(9)), cpu=4, max_running=2))
    assert s.scale() == 2


def test_time_at_max_running_makes_no_job_overdue():
    s = Scenario(starvation_age="1h")
    s.add_worker(4)
    s.submit("ann", 3, cpu=4, max_running=1)
    s.schedule()
    s.wait("5h")
    s.submit("ben", cpu=4)
    s.finish(s.running())
    assert s.schedule() == {"ben": 1}


def close(s, how, is_closed=True):
    s.cluster.is_short_of_space = is_closed and how == "disk"
    s.cluster.freeze = Freeze(is_closed and how == "freeze")


@pytest.mark.parametrize("how", ["disk", "freeze"])
@pytest.mark.parametrize("private", [True, False])
def test_a_closed_pool_makes_no_instance_and_starts_no_job(how, private):
    s = Elastic(private=private)
    batch = s.submit("ann")
    close(s, how)
    assert (s.scale(), s.why(batch).reason, s.estimate(batch)) == (0, "frozen", [None, None])
    close(s, how, is_closed=False)
    assert s.scale() == 1
    close(s, how)
    s.boot()
    s.scale()
    assert not s.running()
    close(s, how, is_closed=False)
    s.scale()
    s.schedule()
    assert len(s.running()) == 1


def test_a_private_pool_backs_off_from_a_job_that_its_instances_cannot_run():
    s = Elastic(private=True)
    batch, made = s.submit("ann", avoid_instances=["bad"]), 0
    for _ in range(600):
        s.cluster.undeleted.clear()
        made += s.scale()
        s.boot(address="bad")
        s.scale()
        s.wait("1s")
    assert made == 6
    assert "could not run it, and the next comes in" in s.why(batch).detail
    s.submit("ben")
    assert s.scale() == 1


@pytest.mark.parametrize("right", ["pool", "project"])
def test_jobs_wait_while_their_owner_lacks_a_right(right):
    s = Scenario()
    s.add_project("lab")
    s.add_worker(1)
    batch = s.submit("ann", 2, project="lab")
    s.schedule()

    def allow(*users):
        if right == "pool":
            s.cluster.put_pool("default", merge(s.pool.settings, {"users": users}))
        else:
            s.add_project("lab", members=list(users))

    allow()
    s.finish(s.running())
    assert s.schedule() == {}
    said = "pool default is not open to ann" if right == "pool" else "ann is not a member of lab"
    assert (s.why(batch, 2).reason, s.why(batch, 2).detail[: len(said)]) == ("forbidden", said)
    allow("ann")
    assert s.schedule() == {"ann": 1}
