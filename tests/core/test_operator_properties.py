"""What an operator's policy promises, under random events."""

from contextlib import suppress
from random import Random
from unittest.mock import patch

import pytest

from fairq.core import reserving
from fairq.core.jobs import cancel, timeouts
from fairq.core.scheduling.estimates import Estimates
from fairq.core.state import prefetch
from fairq.model import Problem

from ..support import policy
from ..support.scenario import Scenario
from .test_policy_properties import (
    EVENTS,
    assert_preemption_comes_to_rest,
    happen,
    has_room,
    random_entries,
    ready_jobs,
)

NAMES = ("r1", "r2", "r3")


def reserve(s, random):
    pick, names = random.choice, [*s.cluster.instances]
    fields = pick(
        [
            {"instances": random.sample(names, min(len(names), pick([1, 2]))) or ["w0"]},
            {"instances": names[:1] or ["w0"]},
            {"cores": pick([1, 3, 6])},
            {"gpus": 1, "cores": pick([None, 2])},
        ]
    )
    fields |= pick([{"users": ["a"]}, {"users": ["a", "b"]}, {"projects": ["lab"]}, {}])
    with suppress(Problem):
        times = pick([None, None, "1h", "2d"]), pick([None, "3h"])
        s.reserve(pick(NAMES), *times, lend=random.random() < 0.7, **fields)


def change_qos(s, random, name):
    pick = random.choice
    caps = pick([{}, {"max_running": 2}, {"max_cores": 4}, {"max_gpus": 1}])
    s.add_qos(name, rank=pick([-1, 0, 5, 9]), preemptible=name == "q2", **caps)


def happen_under_policy(s, random, event, number):
    pick = random.choice
    if event == "reserve":
        reserve(s, random)
    elif event == "call off":
        reserving.delete(s.cluster, pick(NAMES))
    elif event == "qos":
        change_qos(s, random, pick(["q1", "q2"]))
    elif event == "extend" and (timed := [a.whole for a in s.running() if a.job.timeout]):
        with suppress(Problem):
            attempt = pick(timed)
            timeouts.change(s.cluster, attempt, (attempt.job.timeout * 3,), by_admin=False)
            policy.check_reservations(s.cluster, attempt.parts)
    elif event == "submit":
        terms = {"qos": pick([None, None, "q1", "q2"]), "reservation": pick([None] * 9 + [*NAMES])}
        with suppress(Problem):
            project = pick(["default", "default", "lab"])
            s.submit(pick("abcd"), entries=random_entries(random), project=project, batch=terms)
    else:
        happen(s, random, event, number)


def assert_only_policy_leaves_room_idle(s):
    if s.cluster.next_pass_due == s.cluster.now or s.cluster.freeze.frozen:
        return
    for line, job in {line: (line, job) for line, job in ready_jobs(s)[::-1]}.values():
        if line.barred:
            continue
        assert s.why(line.batch, job.key % 10**8).detail
        start, end = Estimates(s.cluster).of_job(job, s.cluster.now)
        assert start is None or s.cluster.now <= start <= (end or start)
        if line.traits.nodes == 1 and not line.cap_against(line.floor.total):
            for instance in s.cluster.instances.values():
                kept = [each.reservation for each in instance.allotments]
                is_own = all(policy.owns(s.cluster, line, each.settings) for each in kept)
                is_open = is_own and not line.traits.reservation
                is_awaited = any(each.kept_for for each in instance.allotments)
                if is_open and not is_awaited and instance not in s.pool.fleet.earmarked:
                    assert not has_room(instance, line, job, s.cluster.now), job


def live(seed):
    random, s = Random(seed), Scenario(starvation_age="3h", resources={"licence": 3})
    for name, parent in (("institute", None), ("lab", "institute"), ("team", "lab")):
        s.add_project(name, parent=parent)
    for name in ("q1", "q2"):
        change_qos(s, random, name)
    events = (
        [e for e in EVENTS if e != "maintenance"] + ["reserve"] * 4 + ["call off", "qos", "extend"]
    )
    sizes = {"FIRST_READ": 2, "SMALLEST_READ": 2, "LARGEST_READ": random.choice([3, 256])}
    at_home = 0
    with patch.multiple(prefetch, **sizes):
        for number, event in enumerate(["join"] * 3 + random.choices(events, k=80)):
            happen_under_policy(s, random, event, number)
            s.schedule()
            policy.check_pass(s.cluster, s.started)
            assert_only_policy_leaves_room_idle(s)
            assert all(attempt.line.traits.preemptible for attempt in s.preempted())
            at_home += sum(bool(attempt.allotment) for attempt in s.started)
            cancel.end_forbidden(s.cluster)
        assert sum(s.fair_cores().values()) <= s.pool.fleet.total["cpu"] / 1000 + 0.01
        assert_preemption_comes_to_rest(s, random)
    return at_home


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in (20, 40, 60))]
)
def test_the_promises_hold(first):
    assert sum(bool(live(seed)) for seed in range(first, first + 20)) > 5
