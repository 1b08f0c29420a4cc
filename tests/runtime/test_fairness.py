import asyncio

import pytest

from fairq.runtime import fairness
from fairq.runtime.fairness import FairSemaphore, on_behalf_of


async def test_users_enter_in_turn_and_none_holds_more_than_its_part():
    semaphore, order, inside = FairSemaphore(each=2, total=3), [], []

    async def work(user):
        with on_behalf_of(user):
            async with semaphore:
                order.append(user)
                inside.append(user)
                assert len(inside) <= 3
                assert inside.count(user) <= 2
                await asyncio.sleep(0)
                inside.remove(user)

    await asyncio.gather(*map(work, "a" * 100 + "b" * 100 + "c"))
    assert order.index("c") < 6


async def test_one_who_gives_up_leaves_its_place_to_the_next():
    semaphore = FairSemaphore(each=1, total=1)
    await semaphore.acquire()
    with pytest.raises(TimeoutError):
        await semaphore.acquire(patience=0)
    cancelled, patient = (asyncio.create_task(semaphore.acquire()) for _ in range(2))
    await asyncio.sleep(0)
    semaphore.release()
    cancelled.cancel()
    await asyncio.wait_for(patient, 60)


@pytest.mark.parametrize("steps_per_slice", [2, 500])
async def test_a_slice_is_as_long_however_cheap_its_steps(monkeypatch, steps_per_slice):
    """With shorter ones, the database's threads would never get the GIL."""
    now, slices = 0, []
    monkeypatch.setattr(fairness, "perf_counter", lambda: now)
    monkeypatch.setattr(fairness, "SLICE_SECONDS", steps_per_slice - 0.5)
    monkeypatch.setattr(fairness, "_slice_began", 0)

    def steps():
        nonlocal now
        for _ in range(3 * steps_per_slice):
            now += 1
            yield

    async def by_items():
        async for _ in fairness.paced(steps()):
            pass

    for work in (fairness.stepwise(steps()), by_items()):
        task = asyncio.create_task(work)
        while not task.done():
            before = now
            await asyncio.sleep(0)
            slices += [now - before] * (now > before)
    assert slices == [steps_per_slice] * 6
