"""Broken machines are found from their jobs' results, in the simulation."""

from random import Random

import pytest

from fairq.model.requests import ChangeInstance

from ..simulation.machines import FAULTS, Machines

pytestmark = pytest.mark.sqlite_only

LARGE = 2_000


@pytest.fixture
def machines(rig):
    return Machines(rig, Random(1))


def broken(kind, *names):
    return lambda name, *_: kind if name in (names or ("m3",)) else None


async def failures(rig, *batches):
    counts = [(await rig.batch(batch)).counts for batch in batches]
    return sum(each["Failed"] + each["Error"] for each in counts)


def note(rig, name="m3"):
    return next(i.reason for i in rig.driver.view.instances(None) if i.name == name) or ""


@pytest.mark.parametrize("kind", FAULTS)
async def test_one_bad_machine_of_ten_fails_few_jobs(rig, machines, kind):
    machines.fault = broken(kind)
    batch = await rig.submit({"count": LARGE})
    await machines.run()
    assert await failures(rig, batch) <= (0 if kind == "cannot start" else 0.02 * LARGE)
    assert (max(machines.runs.values()), machines.ever_set_aside) == (1, set())
    assert note(rig).startswith(f"batch {batch} avoided it: ")
    await rig.assert_consistent()


async def test_so_it_does_among_jobs_of_an_hour(rig):
    machines = Machines(rig, Random(1), length_ms=3_600_000)
    machines.fault, batch = broken("fast"), await rig.submit({"count": 1_000})
    await machines.run()
    assert await failures(rig, batch) <= 20


async def test_batches_of_one_job_are_judged_together(rig, machines):
    machines.fault, batches = broken("fast"), [await rig.submit({}) for _ in range(300)]
    await machines.run()
    assert await failures(rig, *batches) <= 12


async def test_a_machine_that_fails_one_user_goes_on_serving_another(rig, machines):
    ann, ben = [await rig.submit({"count": LARGE}, user=user) for user in ("ann", "ben")]
    machines.fault = lambda name, batch, _: "fast" if (name, batch) == ("m3", ann) else None
    await machines.run()
    assert (await failures(rig, ann) <= 0.02 * LARGE, await failures(rig, ben)) == (True, 0)
    assert (machines.successes["m3"] > LARGE / 10, machines.ever_set_aside) == (True, set())


async def test_users_who_agree_set_it_aside_and_it_comes_back_by_itself(rig, machines):
    machines.fault = broken("fast")
    batches = [await rig.submit({"count": LARGE}, user=user) for user in ("ann", "ben")]
    await machines.run(until=lambda: machines.ever_set_aside)
    assert (machines.ever_set_aside, note(rig).startswith("set aside")) == ({"m3"}, True)
    assert "ann" not in note(rig)
    later = await rig.submit({"count": 200}, user="cy")
    await machines.run(until=lambda: later not in rig.driver.cluster.batches)
    assert await failures(rig, later) <= 2
    machines.fault = broken(None)
    await machines.run()
    assert (machines.successes["m3"] > LARGE / 20, note(rig)) == (True, "")
    assert await failures(rig, *batches) <= 0.02 * 2 * LARGE


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("first_bad", [1, 301])
async def test_batches_that_fail_everywhere_set_none_aside(rig, machines, kind, first_bad):
    machines.fault = lambda name, batch, job: kind if job >= first_bad else None
    batches = [await rig.submit({"count": 600}, user=user) for user in ("ann", "ben")]
    await machines.run()
    assert (await failures(rig, *batches), machines.ever_set_aside) == (
        2 * (601 - first_bad),
        set(),
    )
    assert max(machines.runs.values()) <= 1


@pytest.mark.parametrize("rate", [0.02, 0.3])
async def test_failures_at_random_cost_little_time(rig, machines, rate):
    random, began = Random(2), rig.now
    machines.fault = lambda *_: "slow" if random.random() < rate else None
    for user in ("ann", "ben"):
        await rig.submit({"count": LARGE // 2}, user=user)
    await machines.run()
    assert (rig.now - began < 1.15 * LARGE * 2_000 / 40, machines.ever_set_aside) == (True, set())


async def test_a_retry_prefers_another_instance(rig):
    machines = Machines(rig, Random(1), count=2)
    machines.fault, batch = broken("fast", "m0"), await rig.submit({"retries": 1})
    await machines.run()
    assert (await rig.states(batch), sum(machines.runs.values())) == (["Success"], 2)


async def test_the_last_retry_waits_for_another_instance(rig):
    machines = Machines(rig, Random(1), count=2, cores=1, length_ms=10**6)
    await rig.submit({"instances": ["m1"]})
    machines.fault, batch = broken("fast", "m0"), await rig.submit({"retries": 3})
    await machines.run()
    assert await rig.states(batch) == ["Success"]


async def test_a_job_that_could_not_start_waits_for_another_instance_while_there_is_one(rig):
    machines = Machines(rig, Random(1), count=2, cores=1, length_ms=10**8)
    await rig.submit({"instances": ["m1"]})
    machines.fault = broken("cannot start", "m0")
    batch, began = await rig.submit({"max_attempts": 1}), rig.now
    await machines.run(until=lambda: rig.now > began)
    await rig.start_driver()
    for worker in machines.workers:
        worker.links = rig.driver.links
        worker.dial()
    await rig.settle()
    assert "it has failed on m0" in rig.driver.view.why_nothing_runs([batch])[batch].detail
    await rig.ask(ChangeInstance("m1", "drain"))
    rig.now += 1_000
    await machines.run(until=lambda: batch not in rig.driver.cluster.batches)
    assert await rig.states(batch) == ["Error"]


async def test_the_only_instance_that_can_run_a_batch_is_never_avoided(rig, machines):
    machines.fault, began = broken("fast"), rig.now
    batch = await rig.submit({"count": 200, "instances": ["m3"]})
    await machines.run()
    assert (await failures(rig, batch), rig.now - began < 1_000) == (200, True)
