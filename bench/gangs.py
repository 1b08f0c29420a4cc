"""Placing a gang, on the core alone."""

import time

from fairq.core.scheduling import cycle
from tests.support.scenario import Scenario

NODES, INSTANCES, ROUNDS = 64, 2_000, 50


def placement(harness):
    """Among instances that are partly in use, most of them too full for the job."""
    scenario = Scenario()
    for number in range(INSTANCES):
        scenario.add_worker(16, memory="64Gi", labels={"rack": str(number % 20)})
    for rack in range(18):
        scenario.submit(
            "earlier", INSTANCES // 20, cpu=1 + rack % 12, memory="60Gi", labels={"rack": str(rack)}
        )
    scenario.schedule()
    values = {"gang": 0, "singles": 0}
    for _ in range(ROUNDS):
        for name, job in (("gang", {"nodes": NODES}), ("singles", {"jobs": NODES})):
            scenario.submit("ann", cpu=4, memory="8Gi", **job)
            changes = scenario.cluster.begin_turn(scenario.cluster.now)
            began = time.perf_counter()
            scenario.read_for(cycle.schedule(scenario.cluster))
            values[name] += (time.perf_counter() - began) * 1000 / ROUNDS
            assert sum(len(attempt.parts) for attempt in changes.started) == NODES
            scenario.finish(changes.started)
    return values
