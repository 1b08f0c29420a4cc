"""The core treats alike what it has not been told of: a worker's named resource."""

import pytest

from fairq.model.resources import Resources

from ..support.scenario import Scenario, plan_of


@pytest.fixture
def cluster():
    (made := Scenario()).add_worker(cores=16, named={"licences": 4})
    return made


def test_a_new_resource_is_fitted_shared_and_explained(cluster):
    batch = cluster.submit("a", jobs=50, resources={"licences": 1})
    cluster.submit("b", jobs=50, resources={"licences": 1})
    cluster.submit("plain", jobs=11)
    assert cluster.fair_cores() == pytest.approx({"a": 2, "b": 2, "plain": 11}, abs=0.01)
    assert cluster.schedule() == {"a": 2, "b": 2, "plain": 11}
    told = "needs 1 core, 1 licences; the most free on any instance is 0 licences"
    assert cluster.why(batch, 9).detail.startswith(told)


def test_a_new_resource_is_not_refused_for_lack_of_stored_sizes(cluster):
    assert plan_of(
        {"command": "x", "resources": {"licences": 1}}, sizes=[Resources.of(1000, 0, 0)]
    ).lines


def test_a_new_resource_is_earmarked(cluster):
    cluster.submit("a", jobs=100, resources={"licences": 1})
    cluster.schedule()
    cluster.submit("b", resources={"licences": 4})
    started = []
    for attempt in cluster.running():
        cluster.finish([attempt])
        started += cluster.schedule()
    assert started == ["b"]


def test_a_new_resource_is_taken_back_by_preemption(cluster):
    cluster.submit("a", jobs=100, resources={"licences": 1}, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("b", jobs=100, resources={"licences": 1})
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"b": 2}
