"""The core treats alike what it has not been told of: another resource."""

import pytest

from fairq.model.messages import Offer
from fairq.model.records import Traits
from fairq.model.resources import Resources

from ..support.scenario import Scenario, plan_of


@pytest.fixture
def cluster(monkeypatch):
    """Every instance offers four licences, and a job takes one for each of its `retries`."""
    offered, asked = Offer.resources, Traits.resources
    monkeypatch.setattr(Offer, "resources", lambda offer: Resources(offered(offer), licences=4))
    monkeypatch.setattr(
        Traits,
        "resources",
        lambda t, memory: Resources(
            asked(t, memory), **{"licences": t.retries} if t.retries else {}
        ),
    )
    (made := Scenario()).add_worker(cores=16)
    return made


def test_a_new_resource_is_fitted_shared_and_explained(cluster):
    batch = cluster.submit("a", jobs=50, retries=1)
    cluster.submit("b", jobs=50, retries=1)
    cluster.submit("plain", jobs=11)
    assert cluster.fair_cores() == pytest.approx({"a": 2, "b": 2, "plain": 11}, abs=0.01)
    assert cluster.schedule() == {"a": 2, "b": 2, "plain": 11}
    told = "needs 1 core, 1 licences; the most free on any instance is 0 licences"
    assert cluster.why(batch, 9).detail.startswith(told)


def test_a_new_resource_is_not_refused_for_lack_of_stored_sizes(cluster):
    assert plan_of({"command": "x", "retries": 1}, sizes=[Resources.of(1000, 0, 0)]).lines


def test_a_new_resource_is_reserved(cluster):
    cluster.submit("a", jobs=100, retries=1)
    cluster.schedule()
    cluster.submit("b", retries=4)
    started = []
    for attempt in cluster.running():
        cluster.finish([attempt])
        started += cluster.schedule()
    assert started == ["b"]


def test_a_new_resource_is_taken_back_by_preemption(cluster):
    cluster.submit("a", jobs=100, retries=1, preemptible=True)
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("b", jobs=100, retries=1)
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"b": 2}
