"""The whole policy under random events."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from fairq.core.instances import lifecycle
from fairq.core.jobs import cancel
from fairq.core.state.fit import why_not
from fairq.model.states import BY_REQUEST, READY

from .support.scenario import Scenario

EVENTS = ["submit"] * 4 + ["finish"] * 5 + ["wait", "wait", "cancel", "lose", "join", "settings"]


def happen(cluster, random, event, number):
    pick = random.choice
    if event == "submit":
        kinds = [
            {
                "count": pick([1, 3, 40]),
                "cpu": pick([0.5, 1, 1, 2, 4, 8]),
                "memory": pick([None, None, "2Gi", "3Gi", "5Gi", "7Gi"]),
                "gpus": pick([0, 0, 0, 1]),
                "labels": pick([None, None, None, {"zone": "a"}]),
                "timeout": pick([None, "10m", "2h"]),
                "preemptible": random.random() < 0.3,
            }
            for _ in range(pick([1, 3]))
        ]
        project = pick(["default", "default", "lab"])
        cluster.submit(pick("abcd"), entries=kinds, project=project, priority=pick([0, 0, 1]))
    elif event == "finish":
        cluster.finish(cluster.preempted()[: pick([1, 9])], "cancelled", None)
        cluster.finish(attempt for attempt in cluster.running() if random.random() < 0.3)
    elif event == "wait":
        cluster.wait(pick(["2s", "20m", "5h"]))
    elif event == "cancel" and cluster.cluster.batches:
        cancel.cancel_batch(
            cluster.cluster, pick([*cluster.cluster.batches.values()]), BY_REQUEST, False
        )
    elif event == "lose" and cluster.cluster.instances:
        lifecycle.retire(cluster.cluster, pick([*cluster.cluster.instances.values()]), "planted")
    elif event == "join":
        more = {
            "memory": pick(["8Gi", "16Gi"]),
            "gpus": pick([0, 0, 2]),
            "labels": pick([{}, {"zone": "a"}]),
        }
        cluster.add_worker(pick([2, 4, 8]), name=f"w{number}", **more)
    elif event == "settings":
        cluster.add_user(pick("abcd"), weight=pick([1, 3]), max_cores=pick([None, 3]))
        cluster.add_project("lab", weight=pick([1, 2]), max_cores=pick([None, 6]))


def assert_no_head_waits_while_it_fits(cluster):
    unreserved = [
        i for i in cluster.cluster.instances.values() if i not in cluster.pool.fleet.reserved
    ]
    for line in cluster.cluster.lines.values():
        if line in cluster.pool.ready.queue_of and not line.account.cap_against(line.traits.cpu):
            head = next(job for job in cluster.jobs[line.key] if job.state == READY)
            wanted = line.requirements(head.memory, head.timeout)
            for instance in unreserved:
                fits = not why_not(wanted, instance, instance.free, cluster.pool.now)
                assert not fits, (head, instance.name)
            assert cluster.why(line.batch, head.key % 10**8)


def decisions(seed):
    random, cluster, made = Random(seed), Scenario(starvation_age="3h"), []
    cluster.add_project("lab")
    for number, event in enumerate(["join", "join", *random.choices(EVENTS, k=80)]):
        happen(cluster, random, event, number)
        cluster.schedule()  # This also checks that nothing is over-committed.
        assert_no_head_waits_while_it_fits(cluster)
        for attempt in cluster.started:
            assert not attempt.line.account.cap_against(0)
        assert all(attempt.line.traits.preemptible for attempt in cluster.preempted())
        assert len(cluster.pool.reservations) <= max(1, len(cluster.cluster.instances) // 4)
        made.append([(a.job.key, a.instance.name) for a in cluster.started + cluster.preempted()])
    assert sum(cluster.fair_cores().values()) <= cluster.pool.fleet.total["cpu"] / 1000 + 0.01
    return made


@settings(max_examples=120)
@given(st.integers(0, 2**32))
def test_invariants_hold_and_the_same_events_give_the_same_decisions(seed):
    assert decisions(seed) == decisions(seed)
