"""Barriers, within a batch and across batches, and the waits of whole batches."""

from unittest.mock import patch

import pytest

from fairq.core.jobs import cancel, dependencies, transitions
from fairq.driver import passes
from fairq.model import format_time
from fairq.model.states import BY_REQUEST

from ..support.scenario import Scenario

ONLY = {"name": "only", "singleton": True}


@pytest.fixture
def s():
    scenario = Scenario()
    scenario.add_worker(10_000, slots=10_000)
    return scenario


def after(*parents, **how):
    return {"depends_on": [{"batch": parent.record.id, **how} for parent in parents]}


def end(s, batch, job=None, exit_code=0):
    chosen = [a for key, a in batch.running.items() if job in (None, key - batch.key)]
    assert chosen
    s.finish(chosen, exit_code=exit_code)
    s.schedule()


def test_after_each_and_a_dependency_with_each_combine(s):
    parent = s.submit("ann", 4)
    steps = [{"name": "a", "count": 2}, {"count": 2, "after_each": ["a"]}]
    child = s.submit("ann", entries=steps, batch=after(parent, each=True))
    s.schedule()
    end(s, parent, 1)
    end(s, parent, 4)
    assert s.job_states(child) == ["Running", "Pending", "Pending", "Pending"]
    end(s, child, 1)
    assert s.job_states(child) == ["Success", "Pending", "Pending", "Pending"]
    end(s, parent, 3)
    end(s, parent, 2, exit_code=1)
    assert s.job_states(child) == ["Success", "Cancelled", "Running", "Cancelled"]


def test_a_parent_that_has_been_counted_may_expire(s):
    a, b = s.submit("ann"), s.submit("ann")
    job_by_job, whole = (s.submit("ann", batch=after(a, b, each=each)) for each in (True, False))
    s.schedule()
    end(s, a)
    s.store.expire(a)
    end(s, b)
    assert s.job_states(job_by_job) == s.job_states(whole) == ["Running"]


def test_one_failed_parent_cancels_a_follower_while_another_still_runs(s):
    a, b = s.submit("ann"), s.submit("ann")
    child = s.submit("ann", always_run=True, batch=after(a, b, each=True))
    s.schedule()
    end(s, a, exit_code=1)
    assert s.job_states(child) == ["Cancelled"]
    assert list(s.cluster.batches.values()) == [b]


def test_a_cancelled_follower_does_not_keep_its_clean_up_waiting_for_the_other_batch(s):
    parent = s.submit("ann", 2)
    steps = [{}, {"after": [1], "always_run": True}]
    child = s.submit("ann", entries=steps, batch=after(parent, each=True))
    s.schedule()
    end(s, parent, 2)
    transitions.cancel_job(s.cluster, s.store.jobs[child.key + 1], BY_REQUEST)
    s.schedule()
    assert s.job_states(child) == ["Cancelled", "Running"]


def edges_read_for(n_parents):
    s = Scenario()
    s.add_worker(10_000, slots=10_000)
    parents = [s.submit("ann", 3) for _ in range(n_parents)]
    child = s.submit("ann", 3, batch=after(*parents, each=True))
    s.schedule()
    for parent in parents:
        assert not child.running
        end(s, parent)
    assert s.job_states(child) == ["Running"] * 3
    return s.store.edges_read


def test_following_ten_times_the_batches_is_ten_times_the_work():
    assert edges_read_for(100) == 10 * edges_read_for(10)


def test_many_that_wait_for_one_job_are_released_a_slice_at_a_time(s):
    parent = s.submit("ann")
    undecided = [s.submit("ben", batch=after(parent, job=1)) for _ in range(5)]
    waiters = [s.submit("ben", batch=after(parent, job=1, on="start")) for _ in range(5)]
    with patch.object(passes, "EDGES_PER_TURN", 2):
        assert s.schedule() == {"ann": 1, "ben": 5}
    assert [bool(batch.running) for batch in undecided + waiters] == [False] * 5 + [True] * 5


@pytest.mark.parametrize(("codes", "state"), [((1, 0), "Running"), ((1, 1), "Cancelled")])
def test_needs_any_gives_up_only_when_all_have_failed(s, codes, state):
    parents = [s.submit("ann") for _ in codes]
    child = s.submit("ann", batch=after(*parents) | {"needs": "any"})
    s.schedule()
    for parent, code in zip(parents, codes, strict=True):
        assert s.why(child).reason == "dependencies"
        end(s, parent, exit_code=code)
    s.sweep()
    assert s.job_states(child) == [state]


def test_a_batch_waits_for_its_time_after_its_parent(s):
    parent = s.submit("ann")
    child = s.submit("ann", batch=after(parent) | {"not_before": format_time(60_000)})
    s.schedule()
    end(s, parent)
    assert s.why(child).reason == "not_before"
    s.wait("1m")
    assert s.schedule() == {"ann": 1}


def test_the_search_for_cycles_sees_what_a_singleton_waits_for(s):
    first, second = (s.submit("ann", batch={"name": "only"}) for _ in range(2))
    third, fourth = (s.submit("ann", batch=ONLY) for _ in range(2))
    for earlier in (first, second, third):
        assert dependencies.leads_to(s.cluster, [fourth.record.id], earlier.record.id)
    assert fourth.record.conditions.behind == (third.record.id,)


def test_a_singleton_takes_over_the_wait_of_one_that_is_cancelled(s):
    first, second, third = (s.submit("ann", batch=ONLY) for _ in range(3))
    s.schedule()
    cancel.cancel_batch(s.cluster, second, BY_REQUEST, force=False)
    s.sweep()
    assert s.schedule() == {}
    end(s, first)
    assert s.job_states(third) == ["Running"]


def test_a_singleton_does_not_wait_for_a_batch_that_has_been_renamed(s):
    first, second = (s.submit("ann", batch=ONLY) for _ in range(2))
    s.schedule()
    dependencies.rename(s.cluster, first, "another")
    s.schedule()
    assert s.job_states(second) == ["Running"]


def test_repeated_updates_do_not_pile_up_scans_of_a_batch(s):
    parent = s.submit("ann", 5)
    child = s.submit("ann", 5, batch=after(parent, each=True))
    s.schedule()
    for _ in range(10):
        dependencies.change(s.cluster, child, (), None, None)
    scans = []
    while s.cluster.edge_scans:
        scans.append(s.cluster.take_edge_scan())
    assert [len(scan.keys) for scan in scans] == [5, 1]
