"""Moves a schedule past a firing."""

from ..db.records import schedule_record
from ..model.records import Notification
from ..model.schedules import Firing, batch_for
from .turn import Turn

SUBMITTED, REFUSED = "submitted", "refused"


async def conclude(
    turn: Turn,
    user: str,
    firing: Firing,
    batch_id: int | None = None,
    skipped: str | None = None,
    refusal: str | None = None,
) -> bool:
    """False if that has been done already, or the schedule has changed since."""
    outcome = (
        f"{REFUSED}: {refusal}" if refusal else f"skipped: {skipped}" if skipped else SUBMITTED
    )
    which = {"user": user, "name": firing.name}
    before = await turn.ledger.transaction.read_one("schedule", **which) if refusal else None
    times = {"due": firing.due, "at": firing.at, "next_due": firing.next_due}
    if not await turn.ledger.write(
        "conclude_firing", **which, **times, outcome=outcome[:2000], batch=batch_id
    ):
        return False
    turn.applied.append((f"schedule {firing.name}: {outcome}", {"user": user, "batch": batch_id}))
    # Only the first of a row of refusals is told.
    if before and not (before.last_outcome or "").startswith(REFUSED):
        about, now = schedule_record(before).key, turn.cluster.now
        await turn.ledger.write_notifications(
            Notification(about, number, REFUSED, user, notice.to, now)
            for number, notice in enumerate(batch_for(before.batch, firing.name, now).notify)
            if {"failure", "end"}.intersection(notice.events)
        )
    return True
