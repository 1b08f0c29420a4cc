"""Why a job waits, where a reservation is the cause."""

from ...model import HOUR_MS, format_minute
from ...model.policy import FOR_GOOD
from ...model.views import Waiting
from ..state import Instance, Pool, Requirements, Reservation, fit

NAMES_SHOWN = 3


def why(pool: Pool, wanted: Requirements) -> Waiting | None:
    """A reservation is named as the cause if no other instance could run the job, or if one would
    have room for it now without the reservation."""
    now, within = pool.now, pool.calendar.reservations.get(wanted.constraints.within)
    if within and now < within.span.start:
        begins = f"which begins at {format_minute(within.span.start)}"
        return Waiting("reservation", f"it runs only within reservation {within.name}, {begins}")
    instances = [instance for instance in pool.fleet.instances.values() if instance.is_in_service]
    if new := pool.supply.next_instance(now):
        instances.append(new)
    lacks = [fit.why_not(wanted, instance, instance.capacity, now) for instance in instances]
    is_able = lacks.count(None) >= wanted.constraints.nodes or (new and lacks[-1] is None)
    if within:
        return _why_not_within(pool, within, wanted, bool(is_able))
    for window in pool.calendar.windows:
        if window.span.start < now + fit.time_needed(wanted):
            return _why_kept(pool, window, wanted, None)
    for instance, lack in zip(instances, lacks, strict=True):
        if is_able:
            lack = fit.why_not(wanted, instance, instance.free, now)
        running = instance.attempts.values() if is_able else None
        if lack == fit.RESERVATIONS and (found := fit.kept_out_by(wanted, instance, now, running)):
            return _why_kept(pool, found, wanted, instance)
    return None


def _why_not_within(
    pool: Pool, within: Reservation, wanted: Requirements, is_able: bool
) -> Waiting | None:
    only = f"it runs only within reservation {within.name}"
    instances = [pool.fleet.instances[name] for name in within.allotments]
    for instance in () if is_able else instances:
        if found := fit.kept_out_by(wanted, instance, pool.now, None):
            return _why_kept(pool, found, wanted, instance)
    if not is_able:
        has = "none of whose instances could run it" if instances else "which has no instance now"
        return Waiting("reservation", f"{only}, {has}")
    if not any(each.has_room(wanted.resources, each.used) for each in within.allotments.values()):
        return Waiting("capacity", f"{only}, of which too little is free")
    return None


def _why_kept(
    pool: Pool, reservation: Reservation, wanted: Requirements, instance: Instance | None
) -> Waiting:
    now, span, settings = pool.now, reservation.span, reservation.settings
    times = "" if now in span else f" from {format_minute(span.start)}"
    times += f" until {format_minute(span.stop)}" if span.stop < FOR_GOOD else ""
    times += f" ({settings.reason})" if settings.reason else ""
    if instance is None and (later := after_windows(pool, wanted, now)) > span.stop:
        times += f", and more that keeps this job out until {format_minute(later)}"
    where = instance.name if instance else f"pool {pool.name}"
    if settings.is_window:
        detail = f"{where} {'is under' if now in span else 'has'} maintenance{times}"
    else:
        part = "a part of " * bool(settings.amount)
        detail = (
            f"reservation {reservation.name} keeps {part}{where} for {_owners(reservation)}{times}"
        )
    if now not in span:
        cause = "its timeout would end too late"
        if not wanted.timeout:
            cause = (
                f"it has no timeout, and so needs {fit.time_needed(wanted) // HOUR_MS} h to spare"
            )
        remedy = f"a job whose timeout is under {(span.start - now) // 1000} s could still start"
        detail += f", and {cause}; {remedy}"
    if settings.lend:
        leaving = "its guests are being sent away"
        detail += f"; {leaving if wanted.preemptible else 'a preemptible job could borrow it'}"
    return Waiting("maintenance" if settings.is_window else "reservation", detail)


def _owners(reservation: Reservation) -> str:
    settings = reservation.settings
    names = [*(f"project {name}" for name in settings.projects), *settings.users]
    return ", ".join(names[:NAMES_SHOWN]) + " and others" * bool(names[NAMES_SHOWN:]) or "nobody"


def after_windows(pool: Pool, wanted: Requirements, start: int) -> int:
    """The first time from `start` on at which the whole pool's maintenance lets the job start."""
    for span in (window.span for window in pool.calendar.windows):
        if start < span.stop and span.start < start + fit.time_needed(wanted):
            start = span.stop
    return start
