"""What users are promised, under random events."""

from collections import Counter
from itertools import islice
from random import Random
from unittest.mock import patch

import pytest

from fairq.core.instances import lifecycle
from fairq.core.jobs import cancel, transitions
from fairq.core.scheduling.estimates import Estimates
from fairq.core.state import prefetch
from fairq.model.projects import lineage
from fairq.model.records import Freeze
from fairq.model.states import ADMINS, BY_REQUEST, EVERYONE, READY

from ..support.scenario import Scenario

EVENTS = (
    ["submit"] * 8 + ["finish"] * 10 + ["wait"] * 4 + ["cancel", "lose", "join", "settings"] * 2
)
EVENTS += ["cancel job", "freeze", "maintenance"]


def random_entries(random):
    """Those that differ only in memory or timeout share a line, where one could hide another."""
    pick, entries = random.choice, []
    for _ in range(pick([1, 3])):
        alike = {
            "cpu": pick([0.5, 1, 1, 1.1, 2, 2.2, 4, 8]),
            "gpus": pick([0, 0, 0, 0, 0, 1, 0.5, 0.3]),
            "nodes": pick([1, 1, 1, 1, 2, 3]),
            "resources": pick([None, None, None, None, {"licence": 1}]),
            "labels": pick([None, None, None, {"zone": "a"}]),
            "regions": pick([[], [], [], ["east"], ["east", "west"]]),
            "preemptible": random.random() < 0.4,
        }
        memories = pick([[None], [None], ["2Gi", "3Gi"], ["4Gi", "7Gi", "15Gi"]])
        timeouts = pick([[None], ["10m", "2h", "30h"]])
        entries += [
            alike | {"count": pick([1, 3, 12]), "memory": pick(memories), "timeout": pick(timeouts)}
            for _ in range(pick([1, 4]))
        ]
    return entries


def ready_jobs(s):
    lines = [line for line in s.cluster.lines.values() if not line.cancel_cause]
    return [(line, job) for line in lines for job in s.jobs_in(line) if job.state == READY]


def happen(s, random, event, number):
    pick, cluster = random.choice, s.cluster
    cluster.freeze = Freeze(frozen=event == "freeze")
    if event == "submit":
        project = pick(["default", "default", "lab", "team", "institute"])
        s.submit(
            pick("abcd"), entries=random_entries(random), project=project, priority=pick([0, 0, 1])
        )
    elif event in ("finish", "freeze"):
        s.finish(s.preempted()[: pick([1, 9])], "cancelled", None)
        s.finish(attempt for attempt in s.running() if random.random() < 0.3)
    elif event == "wait":
        s.wait(pick(["2s", "20m", "5h"]))
    elif event == "cancel" and cluster.batches:
        cancel.cancel_batch(cluster, pick([*cluster.batches.values()]), BY_REQUEST, False)
    elif event == "cancel job" and (jobs := ready_jobs(s)):
        transitions.cancel_job(cluster, pick(jobs)[1], BY_REQUEST)
    elif event == "lose" and cluster.instances:
        lifecycle.retire(cluster, pick([*cluster.instances.values()]), "planted")
    elif event == "join":
        s.add_worker(
            pick([2, 4, 8]),
            name=f"w{number}",
            memory=pick(["8Gi", "16Gi"]),
            gpus=pick([0, 0, 2]),
            labels=pick([{}, {"zone": "a"}, {"region": "east"}, {"region": "west"}]),
            lifetime=pick([None, None, "1h", "1d"]),
            slots=pick([3, 256, 256]),
            trust=pick([ADMINS, EVERYONE, EVERYONE, EVERYONE]),
        )
    elif event == "settings":
        s.add_user(
            pick("abcd"), weight=pick([1, 3]), max_cores=pick([None, 3]), admin=pick([True, False])
        )
        caps = pick([{}, {"max_cores": 6}, {"max_running": 4}, {"max_gpus": 1}])
        s.add_project("lab", weight=pick([1, 2]), parent=pick([None, "institute"]), **caps)
        s.add_project("team", parent=pick([None, "lab", "lab", "institute"]))
    elif event == "maintenance":
        s.plan_maintenance(pick(["1s", "1h", "6h"]), lasts=pick(["10m", "4h"]))


def has_devices(instance, gpus):
    shared, whole = Counter(), 0
    for attempt in instance.attempts.values():
        if attempt.device is None:
            whole += attempt.line.traits.gpus
        else:
            shared[attempt.device] += attempt.line.traits.gpus
    assert all(part <= 1 for part in shared.values()) and whole + len(shared) <= instance.offer.gpus
    is_empty = instance.offer.gpus - whole - len(shared) >= gpus
    return is_empty or any(part + gpus <= 1 for part in shared.values())


def has_room(instance, line, job, now):
    """Worked out afresh from the offer and the attempts, with nothing of the scheduler's own."""
    offer, asked = instance.offer, line.traits
    jobs = [(a.line.traits, a.resources["memory"]) for a in instance.attempts.values()]
    jobs.append((asked, own := job.memory or line.booked))
    return (
        sum(traits.cpu for traits, _ in jobs) <= offer.cpu
        and has_devices(instance, asked.gpus)
        and (not own or sum(memory for _, memory in jobs) <= offer.memory)
        and len(jobs) <= offer.slots
        and all(offer.labels.get(name) == value for name, value in asked.labels)
        and (not asked.regions or offer.labels.get("region") in asked.regions)
        and (offer.trust == EVERYONE or line.batch.user.settings.admin)
        and not (job.timeout and instance.ends_at and now + job.timeout > instance.ends_at)
    )


def meets_maintenance(s, job):
    end = s.cluster.now + (
        job.timeout or max(86_400_000, 10 * s.cluster.lines[job.line].floor.guess)
    )
    spans = (each.span for each in s.cluster.reservations.values())
    return any(s.cluster.now < span.stop and span.start < end for span in spans)


def is_past_a_cap(s, attempt):
    """Worked out afresh, by the projects' names."""

    def owners(each):
        record, settings = each.line.batch.record, {n: p.settings for n, p in projects.items()}
        return [s.cluster.users[record.user], *map(projects.get, lineage(settings, record.project))]

    projects = s.cluster.projects
    for owner in owners(attempt):
        held, caps = [a.line.traits for a in s.running() if owner in owners(a)], owner.settings
        if (
            sum(traits.cpu for traits in held) > 1000 * (caps.max_cores or 99)
            or len(held) > (caps.max_running or 99)
            or (
                attempt.line.traits.gpus
                and sum(t.gpus for t in held) > (caps.max_gpus or 99) + 1e-9
            )
        ):
            return True
    return False


def assert_nothing_waits_beside_idle_room(s):
    if s.cluster.next_pass_due == s.cluster.now:  # The next pass follows at once.
        return
    cases = {(line, job.memory, job.timeout): job for line, job in ready_jobs(s)}
    for (line, *_), job in cases.items():
        roomy = [i for i in s.cluster.instances.values() if has_room(i, line, job, s.cluster.now)]
        is_closed = s.cluster.freeze.frozen or meets_maintenance(s, job)
        if len(roomy) < line.traits.nodes:
            continue
        if not (is_closed or line.cap_against(line.floor.total)):
            unmarked = [instance for instance in roomy if instance not in s.pool.fleet.earmarked]
            assert len(unmarked) < line.traits.nodes, job
        why = s.why(line.batch, job.key % 10**8)
        assert (
            why.reason in ("frozen", "limit", "maintenance", "reserved")
            or "licence free" in why.detail
        )
    for job in islice(cases.values(), 2):
        start, end = Estimates(s.cluster).of_job(job, s.cluster.now)
        assert start is None or s.cluster.now <= start <= (end or start)


def assert_preemption_comes_to_rest(s, random):
    """No job ends by itself any more. Those that are preempted end one at a time."""
    s.cluster.freeze, calm, stopped = Freeze(), 0, Counter()
    while calm < 12:
        s.schedule()
        calm = 0 if s.preempted() else calm + 1
        for attempt in s.preempted()[:1]:
            stopped[attempt.job.key, attempt.node] += 1
            assert stopped[attempt.job.key, attempt.node] <= 4, attempt.job
            s.finish([attempt], "cancelled", None)
        s.wait("2s" if calm < 2 else random.choice(["2s", "20m", "5h"]))


def decisions(seed):
    random, made = Random(seed), []
    s = Scenario(
        starvation_age="3h",
        max_reserved=random.choice([0, 0.25, 0.25, 0.25]),
        resources={"licence": 3},
    )
    for name, parent in (("institute", None), ("lab", "institute"), ("team", "lab")):
        s.add_project(name, parent=parent)
    # With small windows, the search of a line goes to the store, and is cut short.
    sizes = {"FIRST_READ": 2, "SMALLEST_READ": 2, "LARGEST_READ": random.choice([3, 256])}
    with patch.multiple(prefetch, **sizes), patch.object(prefetch, "READS_PER_PASS", 2):
        for number, event in enumerate(["join", "join", *random.choices(EVENTS, k=80)]):
            happen(s, random, event, number)
            s.schedule()  # This also checks that nothing is over-committed.
            assert_nothing_waits_beside_idle_room(s)
            assert not any(is_past_a_cap(s, attempt) for attempt in s.started)
            assert not any(meets_maintenance(s, attempt.job) for attempt in s.started)
            assert all(attempt.line.traits.preemptible for attempt in s.preempted())
            assert sum(bool(attempt.line.traits.named) for attempt in s.running()) <= 3
            assert len(s.pool.earmarks) <= max(1, len(s.cluster.instances) // 4)
            made.append([(a.job.key, a.instance.name) for a in s.started + s.preempted()])
        assert sum(s.fair_cores().values()) <= s.pool.fleet.total["cpu"] / 1000 + 0.01
        assert_preemption_comes_to_rest(s, random)
    return made


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in (30, 60, 90))]
)
def test_the_promises_hold(first):
    assert sum(any(decisions(seed)) for seed in range(first, first + 30)) > 25


def test_a_pass_follows_when_preemption_displaces_a_gangs_earmark():
    assert any(decisions(605))


def test_nobody_is_preempted_for_what_they_are_only_about_to_get():
    assert any(decisions(116))


def test_the_same_events_give_the_same_decisions():
    assert all(decisions(seed) == decisions(seed) for seed in range(10))
