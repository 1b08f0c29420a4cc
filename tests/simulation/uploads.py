"""Batches and additions that take many commits, of which any may fail, and that are sent again."""

import contextlib
import uuid

from fairq.api.http import Services
from fairq.api.intake.batches import clear_staged_updates
from fairq.db.database import StoreError
from fairq.db.staging import NewRequest

from ..support.turns import fail_next_commit

_WITH_KEY = "SELECT id FROM requests WHERE idempotency_key = '{}'"
_LEFT_OVER = """SELECT COUNT(*) FROM jobs j LEFT JOIN job_lines l ON l.id = j.line
    LEFT JOIN batches b ON b.id = l.batch_id
    WHERE l.id IS NULL OR l.live = 0 OR b.id IS NULL OR b.stage NOT IN (1, 2)"""


async def with_faults(world, attempt):
    """Its result, once it has one. Between tries the world goes on, or the server crashes."""
    database, random = world.rig.database, world.random
    while random.random() < 0.3:
        fail_next_commit(database, takes_effect=random.random() < 0.5, after=random.randrange(6))
        try:
            with contextlib.suppress(StoreError):
                return await attempt()
        finally:
            vars(database).pop("transaction", None)
        for event in random.sample([world.crash, world.tidy, world.go_on], random.randint(0, 3)):
            await event(None)
    return await attempt()


async def submit(world, make_plan, jobs, user):
    """A try that failed may have been recorded all the same."""
    key, tries = uuid.uuid4().hex, set()

    async def attempt():
        tries.add((request := NewRequest(uuid.uuid4().hex, user, key, key)).id)
        world.expect(request.id, plan := make_plan(), jobs)
        return await world.rig.driver.recorder.record(request, plan)

    recorded = await with_faults(world, attempt)
    async with world.rig.database.transaction() as store:
        assert [*map(tuple, await store.run_ddl(_WITH_KEY.format(key)))] == [(recorded,)]
    for request in tries - {recorded}:
        assert world.seen.asked.pop(request), "a batch was submitted twice"


async def check_nothing_is_left(rig):
    await rig.tidy()
    await clear_staged_updates(Services(rig.database, *[None] * 7))
    async with rig.database.transaction() as store:
        assert (await store.run_ddl(_LEFT_OVER))[0][0] == 0, "staged jobs were left behind"
