"""The requests that set and delete schedules, and moving a schedule past a firing."""

from ...core.jobs import firings
from ...core.jobs.notices import REFUSED, owed_for_refusal
from ...db.records import schedule_record
from ...model import invalid, not_found, requests
from ...model.limits import LIMITS
from ...model.requests import Answer
from ...model.schedules import Firing, Schedule, batch_for
from ...model.views import ScheduleView
from ..turn import Turn
from . import common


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
    return common.deleted(change.name)


async def conclude(
    turn: Turn,
    user: str,
    firing: Firing,
    batch_id: int | None = None,
    skipped: str | None = None,
    refusal: str | None = None,
) -> bool:
    """Gives False if the firing was concluded already, or the schedule has changed since."""
    outcome = (
        f"{REFUSED}: {refusal}" if refusal else f"skipped: {skipped}" if skipped else "submitted"
    )
    which = {"user": user, "name": firing.name}
    before = await turn.ledger.transaction.read_one("schedule", **which) if refusal else None
    times = {"due": firing.due, "at": firing.at, "next_due": firing.next_due}
    if not await turn.ledger.write(
        "conclude_firing", **which, **times, outcome=outcome[:2000], batch=batch_id
    ):
        return False
    turn.applied.append((f"schedule {firing.name}: {outcome}", {"user": user, "batch": batch_id}))
    # When several firings in a row are refused, the owner is told only of the first.
    if before and not (before.last_outcome or "").startswith(REFUSED):
        key, now = schedule_record(before).key, turn.cluster.now
        notify = batch_for(before.batch, firing.name, now).notify
        await turn.ledger.write_outbox(owed_for_refusal(key, user, notify, now))
    return True
