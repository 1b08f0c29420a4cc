"""Waits for other batches' jobs, and jobs that are queued again, a pass at a time."""

import pytest

from fairq.model.records import Resize
from fairq.model.requests import CancelBatch, DeleteBatch, Release, Requeue, Update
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
