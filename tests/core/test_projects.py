"""Projects within projects: their shares, caps and budgets, as scenarios."""

import pytest

from fairq.core.accounting import allocation, budgets
from fairq.model.projects import DEEPEST
from fairq.model.settings import Rates

from ..support.scenario import Scenario

EVERYONE = {"a": "lab", "b": "lab", "c": "institute", "d": "default"}


def institute(s, lab=None, **settings):
    s.add_project("institute", **{"weight": 3} | settings)
    s.add_project("lab", **{"weight": 2, "parent": "institute"} | (lab or {}))
    return s


def flood(s, **job):
    return {u: s.submit(u, jobs=100, project=project, **job) for u, project in EVERYONE.items()}


def test_the_pool_divides_at_every_level(cluster):
    cluster.add_worker(cores=40)
    flood(institute(cluster))
    assert cluster.fair_cores() == cluster.schedule() == dict.fromkeys("abcd", 10)
    users = allocation.shares(cluster.pool, 0)
    totals = allocation.of_projects(users, cluster.cluster.projects)
    assert [(p.project, p.running_cores) for p in totals] == [("institute", 30), ("lab", 20)]


def test_depth_gains_and_loses_nothing(cluster):
    cluster.add_worker(cores=8)
    for depth in range(DEEPEST):
        cluster.add_project(f"p{depth}", parent=f"p{depth - 1}" if depth else None)
    cluster.submit("deep", jobs=9, project=f"p{DEEPEST - 1}")
    cluster.submit("flat", jobs=9)
    assert cluster.fair_cores() == cluster.schedule() == {"deep": 4, "flat": 4}


def test_preemption_follows_the_tree(cluster):
    cluster.add_worker(cores=40)
    institute(cluster).submit("a", jobs=100, project="lab", preemptible=True)
    cluster.schedule()
    cluster.wait("1s")
    flood(cluster, preemptible=True)
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    cluster.schedule()
    assert cluster.holdings() == dict.fromkeys("abcd", 10)


def test_a_project_that_moves_takes_its_usage_along(cluster):
    cluster.add_worker(cores=12)
    institute(cluster, lab={"parent": None}, max_cores=6).submit("a", jobs=6, project="lab")
    cluster.schedule()
    cluster.submit("c", jobs=9, project="institute")
    cluster.add_project("lab", parent="institute")
    assert cluster.schedule() == {}
    cluster.add_project("lab")
    assert cluster.schedule() == {"c": 6}


@pytest.mark.parametrize(
    ("cap", "told"),
    [
        ({"max_cores": 6}, "holds 6 cores, and max_cores is 6"),
        ({"max_gpus": 3}, "holds 3 GPUs, and max_gpus is 3"),
        ({"max_running": 3}, "runs 3 jobs, and max_running is 3"),
    ],
)
def test_a_cap_binds_all_that_is_beneath_it(cluster, cap, told):
    cluster.add_worker(cores=16, gpus=8)
    batches = flood(institute(cluster, **cap), cpu=2, gpus=1)
    assert cluster.fair_cores() == pytest.approx({"a": 2, "b": 2, "c": 2, "d": 10}, abs=0.01)
    assert cluster.schedule() == {"a": 1, "b": 1, "c": 1, "d": 5}
    assert cluster.why(batches["a"], 9).detail.endswith(f"project institute {told}")
    cluster.finish(cluster.running("c"))
    assert cluster.schedule() == {"c": 1}


def test_a_cap_on_gpus_holds_back_no_other_job(cluster):
    cluster.add_worker(cores=4, gpus=2)
    cluster.add_user("a", max_gpus=0)
    cluster.submit("a", entries=[{"gpus": 1}, {"count": 9}])
    assert cluster.schedule() == {"a": 4}
    assert not any(attempt.line.traits.gpus for attempt in cluster.running())


def spending(**settings):
    """Four jobs of the lab cost 1 an hour each. The month has 31 days."""
    s = institute(Scenario(rates=Rates(core_hour=1)), budget=10, **settings)
    s.add_worker(cores=4)
    batch = s.submit("a", jobs=100, project="lab")
    s.schedule()
    return s, batch


def enforce(s, finishing=()):
    s.finish(finishing)
    budgets.charge_ended(s.cluster)
    budgets.enforce(s.cluster)
    return s.schedule()


def test_a_parents_budget_cancels_its_childrens_work():
    s, batch = spending()
    s.wait("2h")
    assert enforce(s, s.running()[:1]) == {"a": 1}
    s.wait("31m")
    enforce(s)
    assert batch.record.cancel_cause
    assert "institute has spent 10.06" in budgets.refusal(
        s.cluster, s.cluster.projects["lab"], s.cluster.now
    )


def test_a_budget_may_hold_jobs_until_its_month_is_over():
    s, batch = spending(budget_period="month", on_budget="hold")
    parent = s.cluster.projects["institute"]
    s.wait("3h")
    assert enforce(s, s.running()[:3]) == {}
    assert (len(s.running()), budgets.refusal(s.cluster, parent, s.cluster.now)) == (1, None)
    assert (s.why(batch, 9).reason, s.estimate(batch, 9)) == ("budget", [None, None])
    assert "until it is renewed at 1970-02-01 00:00 UTC" in s.why(batch, 9).detail
    s.wait("30d23h")
    assert budgets.need_enforcing(s.cluster, s.cluster.now)
    assert enforce(s) == {"a": 3}
    s.wait("1h")
    for finishing in ((), s.running()):  # The job from last month counts only from the first.
        enforce(s, finishing)
        assert budgets.spent(s.cluster, parent, s.cluster.now) == pytest.approx(6)
