"""Waits for other batches' jobs, and jobs that are queued again, a pass at a time."""

import pytest

from fairq.driver import passes
from fairq.model.records import Resize
from fairq.model.requests import (
    CancelBatch,
    DeleteBatch,
    DeletePool,
    PutPool,
    Release,
    Requeue,
    Update,
)
from fairq.model.specs import Dependency

from .test_amending import reason, restart

STRIDE = 10**8


async def end(rig, worker, batch, job, *how):
    [attempt] = [attempt for attempt in worker.running if attempt[0] == batch * STRIDE + job]
    worker.end(attempt, *how)
    await rig.settle()


async def refusal(rig, change):
    with rig.driver.answers.watch(await rig.record(change)) as watch:
        await rig.driver.schedule()
    assert watch.value.status >= 400
    return watch.value.body.decode()


@pytest.mark.parametrize(("if_unmet", "left"), [("cancel", "Cancelled"), ("wait", "Pending")])
async def test_each_job_follows_its_own_in_another_batch(rig, if_unmet, left):
    worker, parent = rig.worker(cores=8), await rig.submit({"count": 4})
    await end(rig, worker, parent, 2)
    follows = [{"batch": parent, "each": True, "offset": 1}]
    child = await rig.submit({"count": 3}, depends_on=follows, if_unmet=if_unmet)
    await restart(rig, worker)
    assert await rig.states(child) == ["Running", "Pending", "Pending"]
    await end(rig, worker, parent, 3, "exited", 1)
    await end(rig, worker, parent, 4)
    assert await rig.states(child) == ["Running", left, "Running"]


async def test_no_finish_is_estimated_while_a_follower_waits_in_vain(rig):
    worker, parent = rig.worker(cores=8), await rig.submit({"count": 2})
    follows = [{"batch": parent, "each": True}]
    child = await rig.submit({"count": 2}, depends_on=follows, if_unmet="wait")
    await end(rig, worker, parent, 1)
    await end(rig, worker, child, 1)
    assert rig.driver.view.estimated_finish(child) is not None
    await end(rig, worker, parent, 2, "exited", 1)
    assert rig.driver.view.estimated_finish(child) is None


async def test_followers_of_a_deleted_batch_do_not_run(rig):
    worker, parent = rig.worker(cores=1), await rig.submit({"count": 2})
    child = await rig.submit({"count": 2}, depends_on=[{"batch": parent, "each": True}])
    await rig.ask(DeleteBatch(parent))
    await rig.settle()
    worker.end_all()
    await rig.settle()
    assert await rig.states(child) == ["Cancelled"] * 2


async def test_a_batch_that_waits_in_vain_says_so_until_it_is_given_others(rig):
    worker, parent = rig.worker(cores=8), await rig.submit({"count": 2})
    child = await rig.submit({}, depends_on=[{"batch": parent, "job": 1}], if_unmet="wait")
    await end(rig, worker, parent, 1, "exited", 1)
    await restart(rig, worker)
    assert reason(rig, child) == "unmet"
    circle = Update(Resize(), depends_on=(Dependency(child),), batch_id=parent)
    assert "wait for itself" in await refusal(rig, circle)
    await rig.ask(Update(Resize(), depends_on=(Dependency(parent, "start"),), batch_id=child))
    assert await rig.states(child) == ["Running"]


async def test_a_singleton_waits_for_all_before_it_though_one_is_cancelled(rig):
    worker = rig.worker(cores=8)
    first, second, third = [await rig.submit({}, name="n", singleton=True) for _ in range(3)]
    others = await rig.submit({}, name="n", singleton=True, user="ben")
    await rig.ask(CancelBatch(second, force=False))
    await rig.settle()
    assert [await rig.states(batch) for batch in (third, others)] == [["Ready"], ["Running"]]
    assert f"batch {first}" in rig.driver.view.why_nothing_runs([third])[third].detail
    await end(rig, worker, first, 1)
    assert await rig.states(third) == ["Running"]


async def test_a_job_that_is_requeued_is_no_success_though_it_exits_well(rig):
    worker, batch = rig.worker(cores=8), await rig.submit({"name": "a"}, {"after": ["a"]})
    await rig.ask(Requeue(batch, 1, hold=True))
    await restart(rig, worker)
    await end(rig, worker, batch, 1, "exited", 0)
    assert (await rig.states(batch), reason(rig, batch)) == (["Ready", "Pending"], "held")
    await rig.ask(Release(batch_id=batch))
    await end(rig, worker, batch, 1)
    assert "other jobs have gone by" in await refusal(rig, Requeue(batch, 1, hold=False))


async def test_a_requeue_opens_a_batch_that_has_ended(rig):
    worker, batch = rig.worker(cores=8), await rig.submit({}, {"max_attempts": 1})
    worker.end_all("exited", 1)
    await rig.settle()
    assert "max_attempts is 1" in await refusal(rig, Requeue(batch, 2, hold=False))
    await rig.ask(Requeue(batch, 1, hold=False))
    assert (await rig.batch(batch)).state == "Running"
    await end(rig, worker, batch, 1)
    assert await rig.states(batch) == ["Success", "Failed"]


async def test_an_update_changes_how_many_run(rig):
    worker, batch = rig.worker(cores=8), await rig.submit({"count": 6, "max_running": 1})
    await rig.ask(Update(Resize(), max_running=3, batch_id=batch))
    assert worker.jobs == [1, 2, 3]
    await rig.ask(Update(Resize(), max_running=2, batch_id=batch))
    await restart(rig, worker)
    await end(rig, worker, batch, 1)
    assert worker.jobs == [2, 3]


async def test_a_batch_cannot_be_made_to_wait_for_the_singleton_behind_it(rig):
    first, second = [await rig.submit({}, name="n", singleton=True) for _ in range(2)]
    circle = Update(Resize(), depends_on=(Dependency(second),), batch_id=first)
    assert "wait for itself" in await refusal(rig, circle)


async def test_a_job_that_has_let_an_added_child_go_cannot_be_requeued(rig):
    worker, batch = rig.worker(cores=8), await rig.submit({})
    await end(rig, worker, batch, 1)
    await rig.ask(await rig.stage(batch, {"after": [1]}))
    await restart(rig, worker)
    assert await rig.states(batch) == ["Success", "Running"]
    assert "other jobs have gone by" in await refusal(rig, Requeue(batch, 1, hold=False))


async def test_a_follower_outlasts_the_expiry_of_a_parent_that_succeeded(rig):
    worker, (a, b) = rig.worker(cores=8), [await rig.submit({}) for _ in range(2)]
    child = await rig.submit({}, depends_on=[{"batch": each, "each": True} for each in (a, b)])
    await end(rig, worker, a, 1)
    rig.now += 2
    await rig.tidy(batches=1)
    assert await rig.states(a) == []
    await restart(rig, worker)
    await end(rig, worker, b, 1)
    assert await rig.states(child) == ["Running"]


async def test_the_sweep_of_an_update_rests_while_the_disk_is_full(rig):
    size = 3 * passes.MOVES_PER_TURN
    batch = await rig.submit({"count": size})
    await rig.ask(Update(Resize(cpu=500), batch_id=batch))
    rig.driver.cluster.is_short_of_space = True
    await rig.settle()
    old, _ = rig.driver.cluster.batches[batch].lines
    assert sum(old.counts) == size - passes.MOVES_PER_TURN
    rig.driver.cluster.is_short_of_space = False
    await rig.settle()
    assert sum(old.counts) == 0


async def test_a_job_that_ended_in_a_deleted_pool_is_requeued_only_once_that_is_back(rig):
    await rig.ask(PutPool("other", {}))
    worker = rig.worker(cores=8)
    worker.link.pool = "other"
    batch = await rig.submit({"pool": "other"}, {})
    await end(rig, worker, batch, 1)
    await rig.ask(DeletePool("other"))
    await rig.start_driver()
    assert "there is no pool other" in await refusal(rig, Requeue(batch, 1, hold=False))
    await rig.ask(PutPool("other", {}))
    await rig.ask(Requeue(batch, 1, hold=False))
    assert await rig.states(batch) == ["Ready", "Ready"]


async def test_a_parent_that_is_deleted_as_it_ends_is_still_counted(rig):
    worker, parent = rig.worker(cores=1), await rig.submit({})
    child = await rig.submit({}, depends_on=[{"batch": parent}])
    worker.end_all()
    await rig.driver.schedule()
    rig.now += 2
    await rig.tidy(batches=1)
    await rig.settle()
    assert await rig.states(child) == ["Running"]
