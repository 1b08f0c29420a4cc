"""Which reservations may be made, and which instances supply a reservation of an amount."""

from ..model import Problem, invalid
from ..model.policy import FOR_GOOD, MOST_RESERVATIONS, ReservationSettings, overlap
from ..model.resources import CPU, GPUS, MEMORY, NOTHING, ONE_GPU, SLOTS, Resources
from .state import Cluster, Instance, Pool, Reservation
from .state.reservations import Allotment

# A reservation that lacks some of its amount looks again this soon, or when an instance comes.
LOOK_AGAIN_MS = 10_000
# GPUs are of no use without cores, so each keeps this much unless the operator names cores too.
CPU_FOR_A_GPU = 1_000
# A changed reservation keeps its instances if these settings stay the same.
_DECIDE_THE_CHOICE = ("pool", "amount", "span")


def check(cluster: Cluster, name: str, new: ReservationSettings) -> None:
    """Raises the refusal, if there is one."""
    if (pool := cluster.pools.get(new.pool)) is None:
        raise invalid("pool", f"there is no pool {new.pool}")
    if new.span.stop <= cluster.now:
        raise invalid("until", "has passed already")
    if pool.settings.private and not new.is_whole_pool:
        raise invalid("pool", f"each instance of {new.pool} is made for one job, so none is kept")
    ahead = sum(each.span.stop > cluster.now for each in cluster.reservations.values())
    if name not in cluster.reservations and ahead >= MOST_RESERVATIONS:
        raise Problem(413, "too_large", f"there may be at most {MOST_RESERVATIONS:,} reservations")
    named = frozenset(() if new.is_for_nobody else new.instances)
    known = (i.aliases for i in pool.fleet.instances.values() if named and i.is_among(named))
    for alias in sorted(named.union(*known)):
        for other in pool.calendar.named.get(alias, ()):
            is_rival = other.name != name and not other.settings.is_for_nobody
            if is_rival and overlap(other.span, new.span):
                cause = f"reservation {other.name} has {alias} for some of that time"
                raise Problem(409, "in_use", f"instances: {cause}")


def put(cluster: Cluster, name: str, settings: ReservationSettings) -> Reservation:
    """The new settings take effect at the next `review`."""
    old = _withdraw(cluster, name)
    new = Reservation(name, settings, settings.span)
    if old and all(getattr(old.settings, n) == getattr(settings, n) for n in _DECIDE_THE_CHOICE):
        new.chosen = old.chosen
    cluster.reservations[name], cluster.changes.chosen[name] = settings, new
    calendar = cluster.pools[settings.pool].calendar
    calendar.reservations[name], calendar.next_change = new, 0
    return new


def delete(cluster: Cluster, name: str) -> None:
    """The deletion takes effect at the next `review`."""
    _withdraw(cluster, name)
    cluster.changes.chosen.pop(name, None)


def _withdraw(cluster: Cluster, name: str) -> Reservation | None:
    if (settings := cluster.reservations.pop(name, None)) is None:
        return None
    calendar = cluster.pools[settings.pool].calendar
    calendar.next_change = 0
    return calendar.reservations.pop(name, None)


def review(cluster: Cluster, pool: Pool) -> None:
    """Bring the pool's reservations up to date with the time and with its instances."""
    calendar, instances = pool.calendar, pool.fleet.instances
    if cluster.now >= calendar.next_change:
        cluster.take_calendar(pool)
    is_due = cluster.now >= calendar.next_choice
    if is_due:
        calendar.next_choice = FOR_GOOD
    for reservation in calendar.of_amounts:
        if is_due or not all(_serves(instances.get(name)) for name in reservation.chosen):
            _choose(cluster, pool, reservation)
    if (due := min(calendar.next_change, calendar.next_choice)) < FOR_GOOD:
        cluster.wake_by(due)


def _serves(instance: Instance | None) -> bool:
    return instance is not None and instance.state == "Active" and not instance.set_aside


def _choose(cluster: Cluster, pool: Pool, reservation: Reservation) -> None:
    """What has been chosen stays where it can, since the pool has been draining towards it."""
    instances, before = pool.fleet.instances, reservation.chosen
    chosen, lacking = dict[str, Resources](), reservation.settings.amount
    for name, amount in sorted(before.items(), key=lambda item: -item[1][GPUS]):
        instance = instances.get(name)
        # Cores go with GPUs, so those that lie apart wait until all GPUs have their place.
        if instance and _serves(instance) and (amount[GPUS] or not lacking[GPUS]):
            has_room = not _left_for(reservation, instance, pool.now).lacks(amount)
            if has_room and not _is_disturbed(reservation, instance):
                chosen[name], lacking = amount, lacking.left_after(amount)
    if any(lacking.values()):
        others = [i for i in instances.values() if i.name not in chosen and _serves(i)]
        others.sort(key=lambda i: _sort_key(reservation, lacking, i, pool.now))
        for instance in others:
            if part := _part_of(reservation, lacking, instance, pool.now):
                chosen[instance.name], lacking = part, lacking.left_after(part)
    reservation.chosen = chosen
    reservation.lacking = Resources({name: amount for name, amount in lacking.items() if amount})
    if reservation.lacking:
        pool.calendar.next_choice = min(pool.calendar.next_choice, pool.now + LOOK_AGAIN_MS)
    if chosen != before:
        cluster.changes.chosen[reservation.name], pool.fleet.reshaped = reservation, True
        for instance in filter(None, map(instances.get, before | chosen)):
            pool.allot(instance)


def _rivals(reservation: Reservation, instance: Instance) -> list[Allotment]:
    """Other reservations' allotments on the instance at the same time, except whole-pool ones."""
    others = (each for each in instance.allotments if each.reservation is not reservation)
    others = (each for each in others if not each.reservation.settings.is_whole_pool)
    return [each for each in others if overlap(each.reservation.span, reservation.span)]


def _left_for(reservation: Reservation, instance: Instance, now: int) -> Resources:
    left, span = Resources(instance.capacity), reservation.span
    for each in _rivals(reservation, instance):
        theirs = each.reservation.span
        if each.amount:
            left.add(each.amount, -1)
        elif theirs.stop >= span.stop and theirs.start <= max(span.start, now):
            return NOTHING
    return left


def _is_disturbed(reservation: Reservation, instance: Instance) -> bool:
    """Whether another reservation has all of the instance for a while. One without an end cannot
    keep clear of all maintenance, and does not try."""
    whole = (each.reservation for each in _rivals(reservation, instance) if not each.amount)
    return any(reservation.span.stop < FOR_GOOD or not other.settings.is_window for other in whole)


def _sort_key(
    reservation: Reservation, lacking: Resources, instance: Instance, now: int
) -> tuple[int | str, ...]:
    """Instances that will have most of the amount free by its start come first, so that
    it lies on few. A reservation of cores alone keeps off instances that have GPUs."""
    main, left = GPUS if lacking[GPUS] else CPU, _left_for(reservation, instance, now)
    start, free = max(now, reservation.span.start), left[main]
    for attempt in instance.attempts.values():
        timeout, line = attempt.job.timeout, attempt.line
        stays = not (line.traits.preemptible or (timeout and attempt.started_at + timeout <= start))
        if stays and reservation.name not in line.floor.constraints.owned:
            free -= attempt.resources[main]
    is_scarce, most = main == CPU and GPUS in instance.capacity, lacking[main]
    drawbacks = left[main] <= 0, _is_disturbed(reservation, instance), is_scarce
    is_new = instance.name not in reservation.chosen
    return *drawbacks, is_new, -min(free, most), -min(left[main], most), instance.name


def _part_of(
    reservation: Reservation, lacking: Resources, instance: Instance, now: int
) -> Resources | None:
    """Cores go with the GPUs, and memory and slots with the cores."""
    left, whole = _left_for(reservation, instance, now), instance.capacity
    gpus, cpu = max(0, min(lacking[GPUS], left[GPUS])), lacking[CPU]
    if gpus:
        cpu = cpu * gpus // lacking[GPUS] or CPU_FOR_A_GPU * gpus // ONE_GPU
    if (cpu := min(cpu, left[CPU])) <= 0:
        return None
    rest = {name: whole[name] * cpu // whole[CPU] for name in (MEMORY, SLOTS)}
    return Resources({CPU: cpu} | rest | ({GPUS: gpus} if gpus else {}))
