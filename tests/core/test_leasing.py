"""How many jobs are sent ahead."""

import pytest

from fairq.core.instances import lifecycle
from fairq.core.state.entities import WorkerClock
from fairq.model.messages import Result, Results

from ..support.scenario import Scenario


@pytest.mark.parametrize(("ms", "leased"), [(0, [8, 6]), (5, [3, 3, 3, 3]), (60, [])])
def test_what_is_left_is_spread_over_the_rooms_unless_it_is_next_to_nothing(ms, leased):
    s, instances = Scenario(), []
    for number in range(4):
        instances.append(s.add_worker(1, name=f"w{number}"))
        instances[-1].clock = WorkerClock(0, 0)
    s.submit("ann", 20)
    s.schedule()
    s.wait(0.1)
    for instance in instances:
        ended = [Result(key, 1, "exited", 0, duration_ms=ms) for key in instance.attempts]
        lifecycle.report(s.cluster, instance, Results(ended, [], s.cluster.now))
    s.schedule()
    sizes = [len(lease.jobs) for each in instances for lease in each.leases.values()]
    assert sorted(sizes, reverse=True) == leased
