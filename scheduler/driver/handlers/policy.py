"""The requests that change QOS and reservations, and maintenance as one of those."""

from collections.abc import Iterable

from ...core import reserving
from ...model import Problem, invalid, not_found, requests
from ...model.errors import existing
from ...model.policy import (
    MOST_QOS,
    MOST_WINDOWS,
    QosSettings,
    ReservationSettings,
    Window,
    name_for_window,
    overlap,
    windows_of,
)
from ...model.requests import Answer
from ...model.settings import merge
from ...model.views import settings_view
from ..turn import Turn
from ..view import reservation_view
from . import common


async def put_qos(turn: Turn, user: str, change: requests.PutQos) -> Answer:
    known = turn.cluster.qos
    settings = merge(known.get(change.name) or QosSettings(), change.patch)
    common.check_grantees(turn, settings)
    if change.name not in known and len(known) >= MOST_QOS:
        raise Problem(413, "too_large", f"there may be at most {MOST_QOS:,} QOS")
    turn.cluster.put_qos(change.name, settings)
    return await common.store(turn, "qos", change.name, settings)


async def delete_qos(turn: Turn, user: str, change: requests.DeleteQos) -> Answer:
    cluster, name = turn.cluster, change.name
    existing(cluster.qos.get(name), f"QOS {name}")
    if any(line.traits.qos == name for line in cluster.lines_in_use()):
        raise Problem(409, "in_use", f"QOS {name} has unfinished jobs")
    cluster.put_qos(name, QosSettings())
    del cluster.qos[name]
    cluster.review_rights(line for line in cluster.lines.values() if line.traits.qos == name)
    turn.directory_changed = True
    await turn.ledger.write("delete_setting", kind="qos", name=name)
    return common.deleted(name)


async def put_reservation(turn: Turn, user: str, change: requests.PutReservation) -> Answer:
    cluster, name = turn.cluster, change.name
    before = cluster.reservations.get(name)
    settings = merge(before or ReservationSettings(), change.patch)
    common.check_grantees(turn, settings)
    if settings.is_whole_pool and not (before and before.is_whole_pool and settings.is_window):
        raise invalid("instances", "say what it keeps: instances, or else cores or gpus")
    reserving.check(cluster, name, settings)
    await replace_reservations(turn, [], {name: settings})
    return Answer.of(reservation_view(cluster, name))


async def delete_reservation(turn: Turn, user: str, change: requests.DeleteReservation) -> Answer:
    if change.name not in turn.cluster.reservations:
        raise not_found(f"reservation {change.name}")
    await replace_reservations(turn, [change.name], {})
    return common.deleted(change.name)


async def replace_reservations(
    turn: Turn, gone: Iterable[str], new: dict[str, ReservationSettings]
) -> None:
    """Adding a reservation also deletes those that are over."""
    cluster = turn.cluster
    over = (name for name, each in cluster.reservations.items() if each.span.stop <= cluster.now)
    for name in sorted({*gone, *(over if new else ())}):
        reserving.delete(cluster, name)
        for kind in ("reservation", "chosen"):
            await turn.ledger.write("delete_setting", kind=kind, name=name)
    for name, settings in new.items():
        reserving.put(cluster, name, settings)
        await common.store(turn, "reservation", name, settings)
    for pool in cluster.pools.values():
        reserving.review(cluster, pool)


async def set_windows(turn: Turn, pool: str, windows: Iterable[Window]) -> None:
    """Replace the pool's maintenance. A window that keeps its name stays the same reservation."""
    known = turn.cluster.reservations
    before, new = {str(w.name) for w in windows_of(pool, known)}, dict[str, ReservationSettings]()
    for window in windows:
        is_known = window.name in before and window.name not in new
        name = str(window.name) if is_known else name_for_window({*known, *new})
        new[name] = window.in_pool(pool)
    await replace_reservations(turn, before - new.keys(), new)


def pool_answer(turn: Turn, name: str) -> Answer:
    cluster = turn.cluster
    windows = {"maintenance": windows_of(name, cluster.reservations)}
    return Answer.of(settings_view(name, cluster.pools[name].settings) | windows)


async def plan_maintenance(turn: Turn, user: str, change: requests.PlanMaintenance) -> Answer:
    """A window takes the place of those that it overlaps, and that are for the same instances."""
    cluster, pool, new, windows = turn.cluster, change.name, change.window, []
    existing(cluster.pools.get(pool), f"pool {pool}")
    if new:
        reserving.check(cluster, "", asked := new.in_pool(pool))
        for window in windows_of(pool, cluster.reservations):
            span, is_alike = window.in_pool(pool).span, {*window.instances} == {*new.instances}
            if span.stop > cluster.now and not (is_alike and overlap(span, asked.span)):
                windows.append(window)
        if len(windows := [*windows, new]) > MOST_WINDOWS:
            raise invalid("from", f"a pool has at most {MOST_WINDOWS} windows ahead of it")
    await set_windows(turn, pool, windows)
    return pool_answer(turn, pool)
