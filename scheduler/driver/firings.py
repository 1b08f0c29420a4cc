"""Moves a schedule past a firing."""

from ..core.jobs.notices import REFUSED, owed_for_refusal
from ..db.records import schedule_record
from ..model.schedules import Firing, batch_for
from .turn import Turn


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
