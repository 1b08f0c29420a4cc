"""The points of the charts."""

from fairq.driver.chores.trends import TrendKeeper
from fairq.model.requests import CancelBatch


async def test_they_are_means_count_what_ran_and_outlast_the_driver(rig):
    rig.now -= rig.now % 288_000
    await rig.start_driver()
    keeper, worker = TrendKeeper(rig.driver), rig.worker(4)

    async def sample(times):
        await rig.settle()
        for _ in range(times):
            rig.now += 2_000
            await keeper.step()
        return keeper.trends["default"].points

    await rig.ask(CancelBatch(await rig.submit({"count": 500}, held=True), False))
    await rig.submit({"count": 4})
    await sample(1)
    worker.end_all()
    await sample(1)
    await rig.start_driver()
    keeper = TrendKeeper(rig.driver)
    points = await sample(2)
    assert [point.jobs_per_second for point in points["10m"]] == [0, 2, 0, 0]
    [day] = points["24h"]
    assert (day.running_cores, day.users["admin"].running, day.jobs_per_second) == (1, 1, 0.5)

    rig.now += 3_600_000
    assert [len(kept) for kept in (await sample(1)).values()] == [1, 2, 2]
