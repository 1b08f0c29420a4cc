from unittest.mock import patch

import pytest

from fairq.core.instances import lifecycle
from fairq.core.jobs import cancel
from fairq.model.keys import split_key
from fairq.model.resources import Resources
from fairq.model.states import ADMINS, BY_REQUEST, UNIX_USERS

from ..support.scenario import Scenario


def order(cluster):
    return [split_key(attempt.job.key) for attempt in cluster.started]


def test_freed_cores_go_to_the_user_furthest_below_their_share(cluster):
    cluster.add_worker(cores=4)
    cluster.submit("alice", jobs=8)
    assert cluster.schedule() == {"alice": 4}
    cluster.submit("bob", jobs=8)
    cluster.finish(cluster.running()[:2])
    assert cluster.schedule() == {"bob": 2}


def test_weights_divide_the_cores(cluster):
    cluster.add_worker(cores=16)
    for user, weight in {"a": 1, "b": 2, "c": 5}.items():
        cluster.add_user(user, weight=weight)
        cluster.submit(user, jobs=100)
    assert cluster.schedule() == {"a": 2, "b": 4, "c": 10}


def test_users_take_turns_on_one_core(cluster):
    cluster.add_worker(cores=1)
    for user in "abc":
        cluster.submit(user, jobs=10)
    served = []
    for _ in range(6):
        served += cluster.schedule()
        cluster.finish(cluster.running())
    assert served == list("abcabc")


def test_a_job_goes_to_the_tightest_instance_with_room(cluster):
    for cores in (8, 2, 4):
        cluster.add_worker(cores, name=f"has{cores}")
    cluster.submit("alice", entries=[{"cpu": 3}, {"cpu": 1}, {"cpu": 2}, {"cpu": 2}])
    cluster.schedule()
    assert [a.instance.name for a in cluster.started] == ["has4", "has4", "has2", "has8"]


def test_a_users_jobs_go_by_priority_and_then_as_submitted(cluster):
    cluster.add_worker(cores=16)
    cluster.submit("alice", entries=[{"cpu": 1}, {"cpu": 2}, {"cpu": 1}])
    cluster.submit("alice", jobs=1)
    cluster.submit("alice", jobs=1, cpu=3, priority=5)
    cluster.schedule()
    assert order(cluster) == [(3, 1), (1, 1), (1, 2), (1, 3), (2, 1)]


@pytest.mark.parametrize(
    "unfit", [{"cpu": 3}, {"gpus": 1}, {"labels": {"zone": "b"}}, {"memory": "1100Mi"}]
)
def test_a_line_that_does_not_fit_hides_none_that_does(cluster, unfit):
    cluster.add_worker(cores=2, memory="1090Mi", labels={"zone": "a"})
    for _ in range(300):
        cluster.submit("alice", jobs=2, **unfit)
    cluster.submit("alice", memory="1080Mi")
    cluster.schedule()
    assert order(cluster) == [(301, 1)]


def test_only_the_heads_of_lines_are_read(cluster):
    cluster.add_worker(cores=4)
    for _ in range(500):
        cluster.submit("alice", jobs=200)
    cluster.schedule()
    assert cluster.jobs_read < 200


def test_an_instance_that_is_away_gets_nothing(cluster):
    worker = cluster.add_worker(cores=4)
    lifecycle.disconnect(cluster.cluster, worker)
    cluster.submit("alice")
    assert cluster.schedule() == {}
    lifecycle.set_connected(cluster.cluster, worker, True)
    assert cluster.schedule() == {"alice": 1}


def test_an_instance_takes_only_the_users_that_it_can_keep_apart(cluster):
    cluster.add_worker(cores=8, trust=ADMINS)
    cluster.add_user("root", admin=True)
    cluster.add_user("mapped", unix_user="nobody")
    for user in ("root", "mapped", "plain"):
        cluster.submit(user)
    assert cluster.schedule() == {"root": 1}
    cluster.add_worker(cores=8, trust=UNIX_USERS)
    assert cluster.schedule() == {"mapped": 1}
    cluster.add_user("plain", unix_user="nobody")
    assert cluster.schedule() == {"plain": 1}


def test_a_cancelled_batch_leaves_the_demand_at_once(cluster):
    cluster.add_worker(cores=4)
    batch = cluster.submit("alice", entries=[{"count": 5000}, {"always_run": True}])
    cancel.cancel_batch(cluster.cluster, batch, BY_REQUEST, force=False)
    cluster.schedule()
    assert order(cluster) == [(1, 5001)]


def test_tiny_jobs_pay_for_the_slots_that_they_hold():
    s = Scenario()
    worker = s.add_worker(16, slots=256)
    s.submit("tiny", 5000, cpu="1m")
    s.schedule()
    s.submit("usual", 5000)
    for _ in range(40):
        s.finish(s.running()[:10])
        s.schedule()
    assert sum(a.line.batch.user.name == "usual" for a in worker.attempts.values()) >= 8


@pytest.mark.parametrize("hiding", [1, 300, 10_000])
@pytest.mark.parametrize(
    ("large", "small", "started"),
    [({"timeout": "3h"}, {"timeout": "1m"}, 16), ({"memory": "15Gi"}, {"memory": "4Gi"}, 2)],
)
def test_jobs_that_do_not_fit_hide_none_behind_them_in_their_line(
    cluster, hiding, large, small, started
):
    cluster.add_worker(cores=16, memory="8Gi", lifetime="1h")
    batch = cluster.submit("alice", entries=[large | {"count": hiding}, small | {"count": 20}])
    assert len(batch.lines) == 1
    cluster.schedule()
    assert order(cluster) == [(1, hiding + n + 1) for n in range(started)]
    while cluster.running():
        cluster.finish(cluster.running())
        cluster.schedule()
    assert batch.unfinished == hiding
    assert cluster.jobs_read < 1.5 * hiding + 500, (
        "the large ones are read once, and not in every pass"
    )


def test_a_job_that_comes_back_is_found_behind_those_that_do_not_fit(cluster):
    cluster.add_worker(cores=1, memory="8Gi")
    cluster.submit("alice", entries=[{"memory": "15Gi", "count": 999}, {"memory": "4Gi"}])
    cluster.schedule()
    cluster.add_worker(cores=1, memory="8Gi")
    assert cluster.schedule() == {}
    cluster.finish(cluster.running(), "lost", None)
    assert cluster.schedule() == {"alice": 1}


def test_a_job_behind_one_that_does_not_fit_keeps_its_place_in_its_owners_order(cluster):
    cluster.add_worker(cores=2, memory="8Gi")
    cluster.submit("alice", entries=[{"memory": "15Gi"}, {"cpu": 2}], priority=1)
    cluster.submit("alice", memory="4Gi")
    cluster.schedule()
    assert order(cluster) == [(1, 2)]


def test_an_instance_runs_no_more_jobs_than_it_has_slots(cluster):
    cluster.add_worker(cores=8, slots=3)
    batch = cluster.submit("alice", jobs=10, cpu="1m")
    assert cluster.schedule() == {"alice": 3}
    assert cluster.why(batch, 4).detail.endswith("is 0 slots; it waits for jobs of alice")
    cluster.finish(cluster.running()[:1])
    assert cluster.schedule() == {"alice": 1}


def comparisons(cluster, passes):
    """How many there are while one of alice's jobs ends in each pass."""
    with patch.object(Resources, "lacks", autospec=True, side_effect=Resources.lacks) as lacks:
        for _ in range(passes):
            cluster.finish(cluster.running("alice")[:1])
            cluster.schedule()
    return lacks.call_count


@pytest.mark.parametrize(
    "need", [lambda n: {"cpu": f"{4001 + n}m"}, lambda n: {"labels": {"host": str(n)}}]
)
def test_a_pass_costs_no_more_for_ten_times_as_many_different_needs(need):
    costs = []
    for count in (200, 2000):
        cluster = Scenario(max_reserved=0)
        cluster.add_worker(cores=8)
        cluster.submit("hog", cpu=7)
        cluster.schedule()
        cluster.submit("varied", entries=[need(n) for n in range(count)])
        cluster.submit("alice", jobs=30)
        cluster.schedule()
        costs.append(comparisons(cluster, 20))
    assert 0 < costs[1] <= 1.5 * costs[0]
