"""What running attempts have cost so far."""

from unittest.mock import patch

import pytest

from fairq.core.accounting import budgets, usage
from fairq.model.resources import Resources
from fairq.model.settings import PoolSettings, Rates

from ..support.scenario import Scenario


def test_what_is_spent_agrees_with_a_sum_over_the_attempts():
    s = Scenario()
    s.add_project("lab")
    s.add_worker(cores=8, gpus=2)
    for project, job in (("lab", {"gpus": 1}), ("default", {}), ("lab", {"memory": "3Gi"})) * 2:
        s.submit("a", project=project, **job)
        s.schedule()
        s.wait("7h")
        s.cluster.put_pool("default", PoolSettings(rates=Rates(len(s.running()), 0.5, 10)))
    s.finish(s.running()[:1])
    rows = usage.of_running(s.cluster, s.cluster.now)
    for name, project in s.cluster.projects.items():
        expected = sum(row.cost for row in rows if row.project == name)
        assert budgets.spent(s.cluster, project, s.cluster.now) == pytest.approx(expected)
        assert expected > 100


def test_the_check_of_budgets_looks_at_no_attempt():
    s = Scenario(rates=Rates(core_hour=1))
    s.add_worker(cores=200)
    for number in range(10):
        s.add_project(f"p{number}", budget=15 if number == 3 else 25)
        s.submit("a", jobs=20, project=f"p{number}")
    s.schedule()
    s.wait("1h")
    with patch.object(Resources, "add", autospec=True, side_effect=Resources.add) as add:
        assert budgets.batches_to_cancel(s.cluster, s.cluster.now) == [4]
    assert add.call_count <= 10
