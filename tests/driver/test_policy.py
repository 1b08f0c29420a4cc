"""An operator's policy in the real driver and store."""

from fairq.model import HOUR_MS
from fairq.model.records import DayUsage, Resize
from fairq.model.requests import DeleteUser, PutQos, PutReservation, PutUser, Update


async def test_a_new_timeout_is_stored_and_told_again_on_each_connection(rig):
    worker = rig.worker(cores=1)
    batch = await rig.submit({"timeout": "1h"})
    await rig.settle()
    await rig.ask(Update(Resize(timeout=(5 * HOUR_MS,)), batch_id=batch, job_id=1))
    await rig.start_driver()
    told = []
    worker.obey = lambda orders: told.extend(orders.timeouts)
    worker.links = rig.driver.links
    worker.dial()
    await rig.settle()
    assert told == [((batch * 10**8 + 1, 1), 5 * HOUR_MS)]


async def test_an_amount_stays_where_it_was_chosen_and_a_qos_counts_on_after_a_restart(rig):
    await rig.ask(PutUser("ann", {}))
    rig.worker(4, "w2")
    await rig.settle()
    await rig.ask(PutReservation("own", {"cores": 2, "users": ["ann"]}))
    await rig.ask(PutQos("few", {"max_running": 1}))
    rig.worker(4, "w1")
    batch = await rig.submit({"count": 3}, user="ann", qos="few")
    await rig.settle()
    await rig.start_driver()
    await rig.settle()
    assert rig.driver.view.reservations()["own"]["on"] == ["w2"]
    assert [share.reserved_cores for share in rig.driver.view.shares("default").users] == [1]
    assert (await rig.batch(batch)).counts["Running"] == 1
    assert await rig.driver.check() == []


async def test_whoever_takes_a_deleted_users_name_inherits_nothing(rig):
    await rig.ask(PutUser("ann", {}))
    await rig.ask(PutReservation("own", {"instances": ["w"], "users": ["ann"]}))
    await rig.ask(PutQos("own", {"users": ["ann"]}))
    await rig.ask(DeleteUser("ann"))
    await rig.start_driver()
    cluster = rig.driver.cluster
    assert (cluster.reservations["own"].users, cluster.qos["own"].users) == ([], [])


async def test_waits_are_added_up_with_the_longest(rig):
    worker = rig.worker(cores=1)
    await rig.submit({"count": 3})
    for _ in range(3):
        await rig.settle()
        rig.now += HOUR_MS
        worker.end_all()
    await rig.settle()
    [row] = [DayUsage(*row) for row in await rig.database.read("daily_usage", first=0, last=2**31)]
    assert (row.n_starts, row.wait_hours, row.longest_wait_hours) == (3, 3, 2)
