"""Time limits, and more time for a job that runs, as scenarios."""

import pytest

from fairq.core.jobs import timeouts
from fairq.model import HOUR_MS, Problem

from ..support.scenario import Scenario


def hours_of(s, **job):
    batch = s.submit("ann", **job)
    return s.store.jobs[batch.key + 1].timeout / HOUR_MS


def give(s, attempt, hours, by_admin=False):
    timeouts.change(s.cluster, attempt, (hours * HOUR_MS,), by_admin)


def test_a_job_without_a_timeout_gets_the_default_or_else_the_greatest():
    assert hours_of(Scenario(default_timeout="1h", max_timeout="2d")) == 1
    assert hours_of(Scenario(max_timeout="2d")) == 48
    assert hours_of(Scenario(default_timeout="1h"), timeout="30d") == 720


@pytest.mark.parametrize("timeout", ["49h", ["1h", "3d"]])
def test_a_job_that_asks_for_more_is_refused(timeout):
    with pytest.raises(Problem, match="too long: the max_timeout of pool default is 2d") as raised:
        Scenario(max_timeout="2d").submit("ann", timeout=timeout)
    assert raised.value.status == 422


def test_the_limits_of_a_qos_replace_the_pools():
    s = Scenario(default_timeout="1h", max_timeout="2d")
    s.add_qos("long", max_timeout="14d")
    s.add_qos("debug", max_timeout="30m")
    assert hours_of(s, batch={"qos": "long"}, timeout="10d") == 240
    assert [hours_of(s, batch={"qos": name}) for name in ("long", "debug")] == [1, 0.5]
    with pytest.raises(Problem, match="of QOS debug is 30m"):
        s.submit("ann", batch={"qos": "debug"}, timeout="1h")


def test_a_job_with_the_default_still_backfills_by_what_like_jobs_took():
    s = Scenario(max_timeout="2d")
    s.add_worker(cores=4)
    s.submit("cy")
    s.schedule()
    s.wait("1m")
    s.finish(s.running())
    s.submit("ann", cpu=2, timeout="2h")
    s.schedule()
    s.submit("ben", cpu=4, timeout="1h")
    s.submit("cy")
    assert s.schedule() == {"cy": 1}


@pytest.mark.parametrize("asked", [{}, {"timeout": "1h"}, {"timeout": "1h", "nodes": 2}])
def test_a_running_job_gets_another_timeout_and_its_neighbours_keep_theirs(cluster, asked):
    cluster.add_worker(cores=1)
    cluster.add_worker(cores=1)
    batch = cluster.submit("ann", 3, **asked)
    cluster.schedule()
    give(cluster, attempt := batch.running[batch.key + 1], 8)
    assert cluster.cluster.changes.retimed == [*attempt.parts]
    first, *others = (cluster.store.jobs[batch.key + n].timeout for n in (1, 2, 3))
    assert (first, others) == (8 * HOUR_MS, [HOUR_MS if asked else None] * 2)
    cluster.finish([attempt])
    assert cluster.schedule() == {"ann": 1}


def test_more_time_is_refused_past_the_end_of_the_instance_or_into_a_reservation(cluster):
    cluster.add_worker(cores=1, lifetime="10h")
    cluster.submit("ann", timeout="1h")
    cluster.schedule()
    [attempt] = cluster.running()
    with pytest.raises(Problem, match=r"w1 ends at 1970-01-01 10:00 UTC, so .* at most 10h"):
        give(cluster, attempt, 11, by_admin=True)
    cluster.reserve("friday", "5h", "1h", instances=["w1"], users=["ben"])
    with pytest.raises(Problem, match=r"reservation friday has w1 from .* at most 5h"):
        give(cluster, attempt, 6, by_admin=True)
    give(cluster, attempt, 5)
    cluster.wait("2h")
    with pytest.raises(Problem, match="it has run for 2h"):
        give(cluster, attempt, 1)


def test_a_short_timeout_is_no_way_to_get_ahead(cluster):
    cluster.add_worker(cores=4)
    cluster.submit("ann", cpu=2, timeout="3h")
    cluster.schedule()
    cluster.submit("ben", cpu=4)
    cluster.submit("cy", timeout="1h")
    cluster.schedule()
    [early], [late] = cluster.running("ann"), cluster.running("cy")
    give(cluster, late, 2)
    with pytest.raises(Problem, match="went ahead of a job of ben"):
        give(cluster, late, 4)
    give(cluster, late, 4, by_admin=True)
    give(cluster, early, 9)


def test_a_running_job_is_held_to_the_limit_of_the_pool_that_it_runs_in():
    s = Scenario(max_timeout="2h")
    s.add_worker(cores=1)
    s.submit("ann")
    s.schedule()
    with pytest.raises(Problem, match="3h is too long"):
        give(s, *s.running(), 3)
