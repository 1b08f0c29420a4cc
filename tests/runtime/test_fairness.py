import asyncio

import pytest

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
