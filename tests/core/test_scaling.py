"""The autoscaler and private pools, on the core alone."""

from collections import Counter

import msgspec
import pytest

from fairq.core.autoscaling import scaling
from fairq.core.jobs import cancel
from fairq.driver.view import ClusterView
from fairq.model.records import Freeze
from fairq.model.states import ADMINS, BY_REQUEST

from ..support.scenario import Elastic


def test_a_chain_makes_one_instance_and_a_flood_the_most():
    s = Elastic(min_instances=0, max_instances=7)
    s.submit("a", entries=[{}, *({"after": [n]} for n in range(1, 10))])
    assert (s.scale(), s.scale()) == (1, 0)
    flood = s.submit("b", 1000)
    assert (s.scale(), s.scale()) == (6, 0)
    assert s.why(flood).reason == "booting"
    s.boot()
    assert (len(s.running()), s.scale()) == (28, 0)

    s.change(min_instances=2)
    cancel.cancel_batch(s.cluster, flood, BY_REQUEST, force=False)
    s.finish(s.running("b"), "cancelled", None)
    s.wait("4m")
    assert (s.scale(), s.states) == (0, {"Active": 7})
    s.wait("1m")
    assert (s.scale(), s.states, len(s.cluster.undeleted)) == (0, {"Active": 2}, 5)
    assert len(s.running("a")) == 1


@pytest.mark.parametrize("is_private", [False, True])
def test_instances_are_made_in_the_order_of_the_tree_and_within_its_caps(is_private):
    s = Elastic(private=is_private, instance={"cpu": 1}, max_instances=12)
    s.add_project("institute", weight=2, max_running=6)
    s.add_project("lab", weight=2, parent="institute")
    for user, project in (("a", "lab"), ("b", "institute")):
        s.submit(user, 100, project=project)
    assert (s.scale(), s.scale()) == (6, 0)
    s.submit("c", 100)
    s.scale(), s.boot(), s.scale()
    assert s.holdings() == {"a": 4, "b": 2, "c": 6}


@pytest.mark.parametrize("is_private", [False, True])
def test_no_instance_is_made_for_a_job_that_waits_for_maintenance(is_private):
    s = Elastic(private=is_private)
    s.plan_maintenance("1h", lasts="1h")
    batch = s.submit("a")
    assert (s.scale(), s.why(batch).reason) == (0, "maintenance")
    s.wait("1h")
    s.change(min_instances=1)
    assert s.scale() == 0
    s.wait("1h")
    assert s.scale() == 1


def test_only_what_could_run_is_demand():
    s = Elastic(instance={"cpu": 4, "memory": "8Gi"})
    s.add_user("capped", max_cores=6)
    s.submit("capped", 100)
    odd = s.submit("odd", 100, labels={"no": "such"})
    cancel.cancel_batch(s.cluster, s.submit("sorry", 100), BY_REQUEST, force=False)
    s.cluster.freeze = Freeze(frozen=True)
    assert s.scale() == 0
    s.cluster.freeze = Freeze()
    assert (s.scale(), s.why(odd).reason) == (2, "no_instances")
    s.submit("large", 3, memory="7Gi")
    assert s.scale() == 2


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(
    ("worker", "cause"), [({"trust": ADMINS}, "--trust-users"), ({"time_left": 60_000}, "the time")]
)
def test_it_learns_that_its_instances_cannot_run_a_job(private, worker, cause):
    s = Elastic(private=private)
    batch = s.submit("a", timeout="1h")
    s.scale()
    s.boot(**worker)
    for _ in range(3):
        s.cluster.undeleted.clear()
        assert s.scale() == 0
        s.wait("5m")
    assert (s.states, cause in s.why(batch).detail) == ({}, True)
    s.wait("1h")
    assert s.scale() == 1


def test_creations_are_limited_and_failures_back_off():
    s = Elastic(creations_per_minute=5, max_instances=100)
    batch = s.submit("a", 1000)
    assert (s.scale(), s.scale()) == (5, 0)
    s.wait("1m")
    for delay in (1, 2, 4):
        for instance in s.pool.supply.booting:
            scaling.fail(s.cluster, instance, "no quota")
        s.wait(delay - 0.1)
        assert s.scale() == 0
        assert (s.why(batch).reason, "no quota" in s.why(batch).detail) == ("backoff", True)
        s.wait(0.1)
        assert (s.scale(), s.scale()) == (1, 0)
    s.boot()
    assert s.scale() == 2


def test_a_rolling_change_replaces_a_few_at_a_time():
    s = Elastic(min_instances=6, max_instances=6)
    s.submit("a", 24)
    s.scale()
    s.boot()
    s.change(instance={"cpu": 8})
    for _ in range(3):
        assert (s.scale(), s.scale(), s.states) == (0, 0, {"Active": 4, "Draining": 2})
        s.finish(a for a in s.running() if a.instance.state == "Draining")
        assert (s.scale() + s.scale() + s.scale(), s.states) == (2, {"Active": 4, "Pending": 2})
        s.boot()
    assert (s.scale(), s.pool.fleet.total["cpu"]) == (0, 48_000)


def test_a_blue_green_change_waits_for_all_the_new_ones():
    s = Elastic(max_instances=3, rollout="blue-green")
    s.submit("a", 12)
    s.scale()
    s.boot()
    s.change(instance={"cpu": 8})
    s.wait("10m")
    assert (s.scale(), s.scale(), s.states) == (3, 0, {"Active": 3, "Pending": 3})
    s.boot()
    assert (s.scale(), s.states) == (0, {"Active": 3, "Draining": 3})
    s.finish(s.running())
    assert (s.scale(), s.states, s.pool.fleet.total["cpu"]) == (0, {"Active": 3}, 24_000)


@pytest.mark.parametrize("rollout", ["rolling", "blue-green"])
def test_a_change_that_cannot_boot_does_not_empty_the_pool(rollout):
    s = Elastic(min_instances=6, max_instances=6, rollout=rollout)
    s.scale()
    s.boot()
    s.change(instance={"cpu": 8})
    for _ in range(20):
        s.wait("30m")
        s.scale()
    assert s.states["Active"] >= 4


def test_private_instances_go_round_by_job_count_and_never_two_to_a_job():
    s = Elastic(private=True, instance=None, max_instances=6)
    wide = s.submit("wide", 50, cpu=16)
    s.submit("narrow", 50, cpu=0.5)
    s.add_user("capped", max_cores=1)
    s.submit("capped", 50)
    assert s.scale() == 6
    owners = Counter(i.booking.line.batch.user.name for i in s.cluster.instances.values())
    assert owners == {"wide": 3, "narrow": 2, "capped": 1}

    first = s.pool.supply.booting[0]
    scaling.fail(s.cluster, first, "no room")
    s.wait("1m")
    s.boot()
    s.scale()
    assert min(wide.creating | wide.running) > first.origin.job  # Its old one is not deleted yet.
    started = [attempt.instance.name for attempt in s.cluster.changes.started]
    assert (len(started), started) == (5, sorted(started))
    s.cluster.undeleted.clear()
    s.finish(s.running("wide"))
    s.boot()
    s.scale()
    assert first.origin.job in wide.creating


def test_reconciling_retires_what_vanished_and_names_what_is_unknown():
    s = Elastic(min_instances=3)
    s.scale()
    late, gone, ended = s.cluster.instances
    scope = msgspec.convert({"kind": "local"}, type(s.pool.settings.provider))

    def reconcile(listed):
        s.wait("1s")
        return scaling.reconcile(s.cluster, scope, listed, s.cluster.now)

    assert reconcile({gone: None, ended: "it failed", "stray": None}) == [ended, "stray"]
    assert (reconcile({}), list(s.cluster.instances)) == ([], [late])
    s.wait("30s")
    assert (reconcile({}), list(s.cluster.instances)) == ([], [])


@pytest.mark.parametrize("private", [False, True])
def test_a_job_too_long_for_the_instances_does_not_keep_them_from_those_behind_it(private):
    s = Elastic(private=private, instance={"cpu": 1}, max_instances=1)
    batch = s.submit("a", entries=[{"timeout": "3h"}, {"timeout": "1m", "count": 3}])
    s.scale()
    s.boot(time_left=3_600_000)
    s.change(max_instances=9)
    s.scale()
    s.boot(time_left=3_600_000)
    s.scale()
    assert sorted(key % 10**8 for key in batch.running) == [2, 3, 4]
    assert s.states == {"Active": 3}


def test_private_instances_go_by_projects_and_their_weights():
    s = Elastic(private=True, instance=None, max_instances=8)
    s.add_project("lab", weight=3)
    for user, project in (("a", "lab"), ("b", "lab"), ("solo", "default")):
        s.submit(user, 50, project=project)
    s.scale()
    owners = Counter(i.booking.line.batch.user.name for i in s.cluster.instances.values())
    assert owners == {"a": 3, "b": 3, "solo": 2}


def test_each_creating_job_names_its_own_instance():
    s = Elastic(private=True)
    batch = s.submit("a", 3)
    s.scale()
    reasons = ClusterView(s.cluster, s.cluster.now, None, None).why_waiting(
        s.jobs[batch.lines[0].key]
    )
    assert [reason.detail.split(", ")[1] for reason in reasons] == list(s.cluster.instances)


def test_running_attempts_count_against_a_budget_at_their_part_of_the_price():
    types = [{"name": "a", "cpu": 4, "memory": "16Gi", "price": 8}]
    s = Elastic(provider={"kind": "ec2", "instance_types": types}, max_instances=1)
    s.submit("a", 3)
    s.scale(), s.boot(), s.wait("30m")
    project = s.cluster.projects["default"]
    assert s.pool.meters.cost(project, s.cluster.now) == pytest.approx(3 / 4 * 8 / 2)
    s.finish(s.running())
    assert s.pool.meters.cost(project, s.cluster.now) == 0


def test_a_pool_plans_on_the_types_that_it_would_rent():
    types = [{"name": "a", "cpu": 8, "memory": "16Gi", "price": 1}]
    s = Elastic(provider={"kind": "ec2", "instance_types": types}, instance={"cpu": 2})
    s.submit("a", 16)
    assert s.scale() == 2
