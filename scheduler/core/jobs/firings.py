"""What becomes of a schedule that is due, or that is changed."""

from collections import deque
from itertools import takewhile

from msgspec.structs import replace

from ...model import DAY_MS, HOUR_MS, invalid
from ...model.schedules import Firing, Schedule, ScheduleChanges

# A firing that is dealt with later than this was missed.
GRACE_MS = 300_000


def decide(schedule: Schedule, now: int, is_running: bool) -> tuple[Firing, str | None]:
    """The firing that is due, and the reason to skip it if there is one."""
    due = schedule.due or now
    at = due if schedule.if_missed == "all" else _latest(schedule, due, now)
    firing = Firing(schedule.name, due, at, schedule.next_after(at))
    if schedule.if_missed == "skip" and now - at > GRACE_MS:
        return firing, "its time was missed"
    if is_running and schedule.if_running == "skip":
        return firing, f"batch {schedule.last_batch} was still running"
    return firing, None


def _latest(schedule: Schedule, due: int, now: int) -> int:
    """The last firing up to now. The search widens in steps, so that a long outage costs no more
    than a short one."""
    for back in (HOUR_MS, DAY_MS, 32 * DAY_MS, now - due):
        times = schedule.firings_after(max(due, now - back))
        if last := deque(takewhile(lambda at: at <= now, times), maxlen=1):
            return last[0]
    return due


def changed(old: Schedule, changes: ScheduleChanges, now: int) -> Schedule:
    """A firing that is due stays so, unless the times change."""
    names = ("cron", "zone", "if_missed", "if_running")
    new = replace(old, **{n: v for n in names if (v := getattr(changes, n)) is not None})
    # After the last one too, in case that the clock has been set back.
    if (first := new.next_after(max(now, old.last_firing or 0))) is None:
        raise invalid("cron", "there is no such day")
    is_paused = bool(old.cron and old.due is None) if changes.paused is None else changes.paused
    if is_paused:
        new.due = None
    elif old.due is None or (new.cron, new.zone) != (old.cron, old.zone):
        new.due = first
    return new
