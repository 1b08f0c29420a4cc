import asyncio
from functools import partial

import pytest

from fairq.runtime.loops import Loop
from fairq.runtime.pool import BoundedPool


@pytest.fixture
async def background():
    tasks = []
    yield lambda part: tasks.append(asyncio.create_task(part.run()))
    for task in tasks:
        task.cancel()


async def test_a_loop_that_raises_is_logged_counted_and_restarted(background, caplog):
    failures, recovered = [], asyncio.Event()

    async def step():
        if len(failures) < 2:
            raise RuntimeError("planted")
        recovered.set()
        return False

    background(Loop("chore", step, observe=lambda name, _, failed: failures.append(failed)))
    await recovered.wait()
    assert failures == [True, True, False]
    assert caplog.text.count("RuntimeError: planted") == 2


async def test_wake_ups_during_a_pass_merge_into_one_more(background):
    passes = asyncio.Queue()

    async def step():
        if passes.empty():
            loop.wake()
            loop.wake()
        passes.put_nowait(None)
        return False

    background(loop := Loop("chore", step))
    for _ in range(50):
        await asyncio.sleep(0)
    assert passes.qsize() == 2


async def test_a_view_waits_for_its_own_calls_alone_and_loses_no_exception(background):
    background(pool := BoundedPool(tasks=2, queue_size=4))
    await pool.view().call(asyncio.Event().wait)

    async def fail(number):
        raise ValueError(number)

    with pytest.raises(ExceptionGroup) as raised:
        async with pool.view() as view:
            for number in range(10):
                await view.call(partial(fail, number))
    assert [error.args[0] for error in raised.value.exceptions] == list(range(10))


async def test_a_full_pool_makes_its_callers_wait(background):
    background(pool := BoundedPool(tasks=2, queue_size=3))
    go, begun = asyncio.Event(), []

    async def call():
        begun.append(None)
        await go.wait()

    async def caller():
        async with pool.view() as view:
            for _ in range(20):
                await view.call(call)

    task = asyncio.create_task(caller())
    for _ in range(50):
        await asyncio.sleep(0)
    assert (len(begun), pool.depth) == (2, 3)
    go.set()
    await task
    assert len(begun) == 20
