"""The one test of whether a job fits on an instance."""

from collections.abc import Iterable
from typing import Final

from ...model import DAY_MS
from ...model.policy import FOR_GOOD
from ...model.resources import CPU, GPUS, NOTHING, ONE_GPU, Resources
from .entities import Attempt, Instance
from .requirements import Constraints, Requirements
from .reservations import Allotment, Reservation

GUESSES_TO_SPARE = 10

# What an instance can lack, besides a resource.
TRUST: Final = "its trust"
RUNTIME: Final = "its runtime"
LABELS: Final = "its labels"
NAME: Final = "its name"
FAILURES: Final = "its failures"
FEATURES: Final = "its features"
WHOLE_GPUS: Final = "its GPUs, which are parts"
TIME: Final = "its time"
RESERVATIONS: Final = "its reservations"


def why_not(wanted: Requirements, instance: Instance, room: Resources, now: int) -> str | None:
    """The first thing that is lacking, or None if the job fits in `room`. Give what is free to ask
    whether it fits now, and the instance's capacity to ask whether it ever could."""
    offer, constraints = instance.offer, wanted.constraints
    if offer.trust < constraints.trust:
        return TRUST
    if offer.runs < constraints.runs:
        return RUNTIME
    if constraints.labels and not offer.labels.items() >= set(constraints.labels):
        return LABELS
    if constraints.regions and offer.labels.get("region", "") not in constraints.regions:
        return LABELS
    if constraints.instances and not instance.is_among(constraints.instances):
        return NAME
    if constraints.avoided and instance.is_among(constraints.avoided):
        return NAME
    if instance.name in constraints.suspected:
        return FAILURES
    if constraints.features and not set(constraints.features).issubset(offer.features):
        return FEATURES
    if offer.has_gpu_parts and wanted.resources[GPUS] > ONE_GPU:
        return WHOLE_GPUS
    if lacking := room.lacks(wanted.resources):
        return lacking
    if wanted.timeout and instance.ends_at and now + wanted.timeout > instance.ends_at:
        return TIME
    if instance.allotments or constraints.within:
        running = None if room is instance.capacity else instance.attempts.values()
        if not reservations_allow(wanted, instance, now, running):
            return RESERVATIONS
    return None


def could_run(wanted: Requirements, instance: Instance, now: int) -> bool:
    """Whether the job would fit if the instance were empty."""
    return not why_not(wanted, instance, instance.capacity, now)


def time_needed(wanted: Requirements) -> int:
    """How long before others' reservation a job must start. No job is stopped for a reservation, so
    a guessed run time needs a margin."""
    return wanted.timeout or max(DAY_MS, GUESSES_TO_SPARE * wanted.guess)


def own_allotment(
    constraints: Constraints, size: Resources, instance: Instance, now: int, if_empty: bool = False
) -> Allotment | None:
    """The allotment within which the job would run there."""
    for each in instance.allotments:
        reservation = each.reservation
        if reservation.name in constraints.owned and now in reservation.span:
            is_wanted = constraints.within in ("", reservation.name)
            is_open = if_empty or not (each.kept_for and each.is_closed_to(size))
            if is_wanted and is_open and each.has_room(size, NOTHING if if_empty else each.used):
                return each
    return None


def in_the_way(
    wanted: Requirements, instance: Instance, now: int, if_empty: bool = False
) -> list[Allotment]:
    """The allotments of others that the job could run into."""
    found, end = [], now + time_needed(wanted)
    for each in instance.allotments:
        reservation = each.reservation
        if reservation.span.start >= end:
            break
        if reservation.name in wanted.constraints.owned:
            if each.kept_for and not if_empty and each.is_closed_to(wanted.resources):
                found.append(each)
        elif reservation.span.stop > now:
            is_lent = reservation.settings.lend and (if_empty or not reservation.is_clearing)
            if not (wanted.preemptible and is_lent):
                found.append(each)
    return found


def beside(
    one: Allotment, among: list[Allotment], instance: Instance, now: int, running: Iterable[Attempt]
) -> tuple[Resources, list[Attempt]]:
    """What the allotments `among` leave free once `one` has begun, and the attempts that will hold
    the rest. A guest counts as within a lent allotment, from which it can be sent away."""
    at = max(now, one.reservation.span.start)
    left, kept = Resources(instance.capacity), [a for a in among if at in a.reservation.span]
    for each in kept:
        left.add(amount := each.amount or instance.capacity, -1)
        left.add(each.used.left_after(amount), -1)  # Its owners may hold more than was named.
    are_lent, others = all(each.reservation.settings.lend for each in kept), []
    for attempt in running:
        timeout, is_guest = attempt.job.timeout, are_lent and attempt.line.traits.preemptible
        has_gone = attempt.preempted or (timeout and now < attempt.started_at + timeout <= at)
        if not (has_gone or is_guest or attempt.allotment in kept):
            left.add(attempt.footprint, -1)
            others.append(attempt)
    return left, others


def unreserved_cpu(instance: Instance, now: int) -> int:
    """The most CPU that a job which is neither an owner nor a guest could have there now."""
    begun = [each for each in instance.allotments if now in each.reservation.span]
    if not begun:
        return instance.free[CPU]
    if any(each.amount is None for each in begun):
        return 0
    return beside(begun[0], begun, instance, now, instance.attempts.values())[0][CPU]


def kept_out_by(
    wanted: Requirements, instance: Instance, now: int, running: Iterable[Attempt] | None
) -> Reservation | None:
    """The first reservation that the job would break beside the `running` attempts. With None for
    those, the instance is taken to be empty."""
    allotments = in_the_way(wanted, instance, now, if_empty=running is None)
    for each in allotments:
        if each.amount is None or (wanted.preemptible and each.reservation.is_clearing):
            return each.reservation
        left, _ = beside(each, allotments, instance, now, running or ())
        # A device that is shared already may itself be one of those that are kept.
        if left.lacks(wanted.resources) or 0 < wanted.resources[GPUS] > left[GPUS]:
            return each.reservation
    return None


def reservations_allow(
    wanted: Requirements, instance: Instance, now: int, running: Iterable[Attempt] | None
) -> bool:
    """Whether the job may run beside the `running` attempts, or with None on an empty instance."""
    must = wanted.constraints
    if must.within and not own_allotment(must, wanted.resources, instance, now, running is None):
        return False
    return not kept_out_by(wanted, instance, now, running)


def opens_at(wanted: Requirements, instance: Instance, now: int) -> int | None:
    """When reservations first let the job run on the empty instance, if ever."""
    spans = [each.reservation.span for each in instance.allotments]
    times = {now, *(time for span in spans for time in (span.start, span.stop) if time > now)}
    return next((at for at in sorted(times - {FOR_GOOD}) if could_run(wanted, instance, at)), None)
