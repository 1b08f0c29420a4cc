"""Jobs that run on several instances at once, on the core alone."""

import pytest

from fairq.core.autoscaling import scaling
from fairq.core.instances import lifecycle
from fairq.core.jobs import cancel, sweeps
from fairq.model import Problem
from fairq.model.resources import CPU
from fairq.model.states import BY_REQUEST, CANCELLED, ERROR, FAILED, READY, SUCCESS

from ..support.scenario import Elastic, Scenario


def machines(count, cores=4, **pool):
    s = Scenario(**pool)
    for _ in range(count):
        s.add_worker(cores)
    return s


def told_to_stop(s):
    changes = s.cluster.begin_turn(s.cluster.now)
    sweeps.stop_cancelled(s.cluster, 100)
    return sorted(changes.kills)


def test_it_starts_whole_on_different_instances_or_not_at_all():
    s = machines(2, cores=16)
    batch = s.submit("a", nodes=3, cpu=2)
    assert s.schedule() == {}
    assert s.why(batch).detail == (
        "needs 3 nodes, each with 2 cores, and 2 are free; "
        "pool default has only 2 instances that could run it"
    )
    s.add_worker(2)
    assert s.schedule() == {"a": 1}
    assert sorted(a.instance.name for a in s.running()) == ["w1", "w2", "w3"]
    assert batch.lines[0].account.held[CPU] == 6000


def test_it_counts_in_full_towards_caps_and_shares():
    s = machines(16, cores=2, half_life=0)
    s.add_user("capped", max_cores=7)
    capped = s.submit("capped", nodes=4, cpu=2)
    s.submit("wide", 9, nodes=4, cpu=2)
    s.submit("narrow", 99, cpu=2)
    s.schedule()
    assert s.holdings() == {"wide": 8, "narrow": 8}
    assert s.why(capped).reason == "limit"


@pytest.mark.parametrize(
    ("endings", "state", "error"),
    [
        ([("exited", 0)] * 3, SUCCESS, None),
        ([("exited", 0), ("exited", 3), ("cancelled", None)], FAILED, "node 1: exit code 3"),
        ([("exited", 2), ("exited", 1), ("exited", 0)], FAILED, "node 0: exit code 2"),
        ([("exited", 1), ("exited", 1), ("timeout", None)], ERROR, None),
        # Its peers notice a lost node long before the server does.
        ([("exited", 1), ("exited", 1), ("lost", None)], READY, None),
        ([("exited", 0), ("exited", 0), ("interrupted", None)], READY, None),
    ],
)
def test_it_ends_only_with_its_last_member_and_for_the_likeliest_cause(endings, state, error):
    s = machines(3)
    s.submit("a", nodes=3)
    s.schedule()
    [gang] = s.started
    for member, ending in zip(list(gang.parts), endings, strict=True):
        assert s.cluster.changes.ended == []
        s.finish([member], *ending)
    [(_, result, _)] = s.cluster.changes.ended
    assert (gang.job.state, result.error, gang.job.retries) == (state, error, 0)


def test_the_first_failure_stops_the_rest_and_no_next_attempt_overlaps():
    s = machines(6)
    s.submit("a", nodes=3)
    s.schedule()
    first, *rest = s.running()
    lifecycle.retire(s.cluster, first.instance, "planted")
    assert told_to_stop(s) == [member.instance.name for member in rest]
    s.finish(rest[:1], "cancelled", None)
    assert s.schedule() == {}
    s.finish(rest[1:], "cancelled", None)
    assert s.schedule() == {"a": 1}
    assert s.started[0].job.losses == 1 and s.started[0].port != first.gang.port


def test_a_cancel_stops_all_and_a_peers_crash_does_not_make_it_a_failure():
    s = machines(2)
    batch = s.submit("a", nodes=2)
    s.schedule()
    cancel.cancel_batch(s.cluster, batch, BY_REQUEST, force=False)
    assert told_to_stop(s) == ["w1", "w2"]
    s.finish(s.running()[:1], "exited", 1)
    s.finish(s.running(), "cancelled", None)
    assert batch.counts[CANCELLED] == 1


def test_a_flood_does_not_starve_it():
    s = machines(4)
    s.submit("flood", 500)
    s.schedule()
    batch = s.submit("a", nodes=3, cpu=4)
    s.schedule()
    assert s.why(batch).detail.endswith(
        "and 0 are free; 3 are earmarked for it; it waits for jobs of flood"
    )
    started = []
    for attempt in s.running():
        s.wait("1s")
        s.finish([attempt])
        started += s.schedule()
    assert started.count("a") == 1 and started.count("flood") == 4


def test_jobs_that_end_in_time_run_on_its_earmarked_instances():
    s = machines(3)
    s.submit("old", cpu=4, timeout="1h")
    s.schedule()
    s.submit("a", nodes=3, cpu=4)
    s.schedule()
    long = s.submit("long", 4, timeout="2h")
    s.submit("short", 4, timeout="50m")
    assert s.schedule() == {"short": 4}
    assert s.why(long).reason == "reserved"
    s.finish(s.running())
    assert s.schedule() == {"a": 1}


def test_it_leaves_idle_instances_to_others_if_enough_will_come_free_together():
    s = machines(5)
    s.submit("old", nodes=4, cpu=4, timeout="1h")
    s.schedule()
    s.submit("a", nodes=3, cpu=4)
    s.submit("long", cpu=4, timeout="9h")
    assert s.schedule() == {"long": 1}


@pytest.mark.parametrize("max_reserved", [0.25, 1])
def test_gangs_that_want_the_same_instances_take_turns(max_reserved):
    s = machines(4, max_reserved=max_reserved)
    s.submit("flood", 500)
    s.schedule()
    for user, nodes in (("a", 3), ("b", 3), ("c", 4)):
        s.submit(user, nodes=nodes, cpu=4)
    s.submit("wide", 99, cpu=2)
    started = set()
    for _ in range(80):
        s.wait("1m")
        s.finish([min(s.running(), key=lambda attempt: attempt.started_at).whole])
        started |= s.schedule().keys()
    assert started >= {"a", "b", "c"}


def test_it_is_preempted_whole():
    s = machines(4, half_life=0)
    s.submit("a", 2, nodes=2, cpu=4, preemptible=True)
    s.schedule()
    s.submit("b", cpu=1)
    s.schedule()
    first, second = s.preempted()
    assert first.gang is second.gang
    s.finish([first], "exited", 1)
    s.finish([second], "cancelled", None)
    assert (s.schedule(), first.job.state, first.job.losses) == ({"b": 1}, READY, 0)


@pytest.mark.parametrize(("nodes", "stopped"), [(2, 8), (3, 0)])
def test_it_preempts_only_if_that_makes_room_for_all_and_is_fair(nodes, stopped):
    s = machines(4, half_life=0)
    s.submit("flood", 99, preemptible=True)
    s.schedule()
    s.wait("1m")
    s.submit("a", nodes=nodes, cpu=4)
    s.schedule()
    assert len(s.preempted()) == stopped
    started = []
    for attempt in s.preempted():
        s.finish([attempt], "cancelled", None)
        started += s.schedule()
    assert started == ["a"] * bool(stopped)


def test_a_job_that_reads_its_input_cannot_be_one():
    with pytest.raises(Problem, match="nodes: a job that reads your input runs once"):
        machines(2).submit("a", nodes=2, stdin="terminal")


@pytest.mark.parametrize("is_private", [False, True])
def test_a_pool_creates_whole_gangs_and_no_part_of_one(is_private):
    s = Elastic(private=is_private, max_instances=6)
    s.submit("too wide", nodes=7)
    s.submit("a", 2, nodes=4, cpu=4)
    assert (s.scale(), s.scale()) == (4, 0)
    s.boot(only=3)
    assert (s.scale(), s.running()) == (0, [])
    s.boot()
    assert (s.scale(), len(s.running()), s.scale()) == (0, 4, 0)


def test_a_pool_gives_up_a_gang_whose_last_instance_never_comes():
    s = Elastic(boot_timeout="10m", idle_timeout="1m")
    batch = s.submit("a", nodes=3, cpu=4)
    s.scale()
    s.boot(only=2)
    active = []
    for _ in range(16):
        s.wait("1m")
        s.scale()
        active.append(s.states["Active"])
    assert active[:10] == [2] * 10 and active[-1] == 0
    assert "could not get all of a gang's instances" in s.why(batch).detail
    s.wait("20m")
    for instance in s.pool.supply.booting:
        scaling.fail(s.cluster, instance, "planted")
    for _ in range(3):
        s.wait("5m")
        s.scale()
        s.boot()
    assert len(s.running()) == 3


def test_a_private_pool_gives_up_all_of_a_gangs_instances_with_one():
    s = Elastic(private=True, boot_timeout="10m")
    batch = s.submit("a", nodes=3)
    s.scale()
    s.boot(only=2)
    assert s.why(batch).detail == "2 of its 3 instances have connected"
    s.wait("11m")
    assert (s.scale(), s.states, len(s.cluster.undeleted)) == (0, {}, 3)
    s.cluster.undeleted.clear()
    s.wait("5m")
    assert s.scale() == 0
    s.wait("7m")
    assert s.scale() == 3
