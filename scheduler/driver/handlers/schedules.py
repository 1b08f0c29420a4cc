"""The requests that set and delete schedules."""

from ...core.jobs import firings
from ...db.records import schedule_record
from ...model import invalid, not_found, requests
from ...model.limits import LIMITS
from ...model.requests import Answer
from ...model.schedules import Schedule
from ...model.views import ScheduleView
from ..turn import Turn


async def put_schedule(turn: Turn, user: str, change: requests.PutSchedule) -> Answer:
    reader, changes = turn.ledger.transaction, change.changes
    if change.owner not in turn.cluster.users:
        raise not_found(f"user {change.owner}")
    if row := await reader.read_one("schedule", user=change.owner, name=change.name):
        old, batch = schedule_record(row), bytes(changes.batch or b"") or row.batch
    else:
        old, batch = Schedule(change.owner, change.name), bytes(changes.batch or b"")
        if not (changes.cron or batch):
            raise not_found(f"schedule {change.name}")
        if not (changes.cron and batch):
            needed = "batch" if changes.cron else "cron"
            raise invalid(needed, f"is needed, since there is no schedule {change.name} yet")
        [(count,)] = await reader.read("count_schedules", user=change.owner)
        LIMITS.check("schedules_per_user", count + 1, "a user's schedules")
    new = firings.changed(old, changes, turn.cluster.now)
    stored = ("user", "name", "cron", "zone", "if_missed", "if_running", "due")
    await turn.ledger.write("put_schedule", **{n: getattr(new, n) for n in stored}, batch=batch)
    return Answer.of(ScheduleView.of(new))


async def delete_schedule(turn: Turn, user: str, change: requests.DeleteSchedule) -> Answer:
    if not await turn.ledger.write("delete_schedule", user=change.owner, name=change.name):
        raise not_found(f"schedule {change.name}")
    await turn.ledger.write("delete_from_outbox", about=Schedule(change.owner, change.name).key)
    return Answer.of({"name": change.name, "deleted": True})
