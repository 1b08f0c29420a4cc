"""A request that makes a turn fail is the only one to suffer for it."""

import contextlib

import msgspec
import pytest

from fairq.db.database import StoreError
from fairq.db.ledger import Ledger
from fairq.driver import passes
from fairq.driver.handlers import batches, dispatch
from fairq.model.requests import PutSchedule, PutUser
from fairq.model.schedules import ScheduleChanges

from ..support.scenario import plan_of
from ..support.turns import fail_next_commit

JOB = {"command": "x"}


class PlantedError(Exception):
    pass


def fail_in_handler(monkeypatch, error=PlantedError):
    """The handler of a batch named `bad` fails after it has changed memory. Gives its calls."""
    accepted, calls = batches._accepted, []

    def failing(turn, batch, attributes):
        if batch.record.name == "bad":
            calls.append(batch.record.id)
            raise error("planted")
        return accepted(turn, batch, attributes)

    monkeypatch.setattr(batches, "_accepted", failing)
    return calls


def fail_in_writing(monkeypatch):
    """The database itself refuses a statement of each turn that takes in a batch named `bad`."""
    write_changes = Ledger.write_changes

    async def failing(ledger, now):
        await write_changes(ledger, now)
        if any(batch.record.name == "bad" for batch in ledger._changes.batches.values()):
            await ledger.write_rows("add_backoffs", [(1, 5), (1, 5)])

    monkeypatch.setattr(Ledger, "write_changes", failing)


async def run_until_quiet(rig):
    """As the loop does, it goes on after a pass that raises. Gives how many did."""
    for failures in range(10):
        with contextlib.suppress(PlantedError, StoreError):
            await rig.settle()
            return failures
    pytest.fail("the driver does not recover")


async def run_sql(rig, sql):
    async with rig.database.transaction() as transaction:
        return [tuple(row) for row in await transaction.run_ddl(sql)]


async def outcome(rig, request):
    [found] = await run_sql(rig, f"SELECT status, answer_status FROM requests WHERE id='{request}'")
    return found


@pytest.mark.parametrize("where", ["handler", "writing", "body"])
async def test_the_others_go_through_and_running_jobs_are_unharmed(rig, monkeypatch, caplog, where):
    running, worker = await rig.submit({}), rig.worker(3)
    await rig.ask(PutUser("ann", {}))
    await rig.settle()
    before = await rig.record(plan_of(JOB), "ann")
    bad = await rig.record(plan_of(JOB, name="bad"))
    after = await rig.record(plan_of(JOB), "ann")
    if where == "body":
        await run_sql(rig, f"UPDATE requests SET body = 'nonsense' WHERE id = '{bad}'")
    else:
        (fail_in_handler if where == "handler" else fail_in_writing)(monkeypatch)

    await run_until_quiet(rig)
    assert [await outcome(rig, request) for request in (before, bad, after)] == [
        *(("Success", 201), ("Failed", 500), ("Success", 201))
    ]
    assert [each.request for each in caplog.records if each.exc_info] == [bad]
    worker.dial()
    await rig.settle()
    assert (len(worker.running), len(worker.starts), worker.killed) == (3, 3, set())
    worker.end_all()
    await rig.settle()
    await rig.tidy()
    assert await rig.states(running) == ["Success"]
    assert await run_sql(rig, "SELECT id FROM batches ORDER BY id") == [(1,), (2,), (4,)]


@pytest.mark.parametrize(("error", "alone"), [(PlantedError, 1), (StoreError, 3)])
async def test_only_a_failure_of_the_store_is_tried_again(rig, monkeypatch, error, alone):
    calls = fail_in_handler(monkeypatch, error)
    request = await rig.record(plan_of(JOB, name="bad"))
    await run_until_quiet(rig)
    assert (len(calls), await outcome(rig, request)) == (1 + alone, ("Failed", 500))


@pytest.mark.parametrize("takes_effect", [False, True])
async def test_an_outage_is_not_held_against_a_request(rig, takes_effect):
    request = await rig.record(plan_of(JOB))
    # The first commit to fail is the turn's. The others are those of loading again.
    for is_first in (True, *[False] * 2 * dispatch.STORE_TRIES):
        fail_next_commit(rig.database, takes_effect and is_first)
        with pytest.raises(StoreError):
            await rig.driver.schedule()
    await rig.driver.schedule()
    assert (await outcome(rig, request), await rig.states(1)) == (("Success", 201), ["Ready"])


async def test_a_failure_in_another_pass_is_not_held_against_a_request(rig, monkeypatch):
    requests, placed = [await rig.record(plan_of(JOB)) for _ in range(3)], []

    async def failing(turn, most_starts):
        placed.append(turn)
        raise PlantedError

    monkeypatch.setattr(passes, "place", failing)
    for calls in (1, 2):
        with pytest.raises(PlantedError):
            await rig.driver.schedule()
        assert len(placed) == calls
    assert {await outcome(rig, request) for request in requests} == {("Success", 201)}


async def fire_a_bad_batch(rig):
    batch = {"name": "bad", "jobs": [JOB], "notify": [{"to": "a", "on": ["failure"]}]}
    changes = ScheduleChanges(cron="* * * * *", batch=msgspec.Raw(msgspec.json.encode(batch)))
    await rig.ask(PutSchedule("admin", "nightly", changes))
    rig.now += 60_000
    [(request, _)] = await rig.fire_schedules()
    return request


async def test_a_firing_whose_batch_fails_is_concluded_as_refused(rig, monkeypatch):
    request = await fire_a_bad_batch(rig)
    fail_in_handler(monkeypatch)
    await run_until_quiet(rig)
    schedule = await rig.database.read_one("schedule", user="admin", name="nightly")
    assert await outcome(rig, request) == ("Failed", 500)
    assert schedule.last_outcome.startswith("refused: the server failed")
    assert schedule.due > rig.now
    assert await run_sql(rig, "SELECT about, event FROM outbox") == [("admin/nightly", "refused")]


async def test_a_request_is_answered_even_if_refusing_it_fails(rig, monkeypatch):
    async def failing(*_, **__):
        raise PlantedError

    request = await fire_a_bad_batch(rig)
    for module in (batches, dispatch):
        monkeypatch.setattr(module, "conclude", failing)
    await run_until_quiet(rig)
    await rig.tidy()
    assert await outcome(rig, request) == ("Failed", 500)
    assert await run_sql(rig, "SELECT id FROM batches") == []
