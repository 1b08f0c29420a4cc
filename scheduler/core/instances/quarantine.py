"""Keeps an instance on which every job errors from eating the queue.

Errors may as well be a user's mistake. So an instance is suspended only if the same jobs fare
better elsewhere, and at first only briefly; after several suspensions in a row it is drained.
"""

from ...model import Backoff
from ...model.states import FAILED, SUCCESS, count_in
from ..state import Cluster, Instance, Line
from ..state.fleet import Fleet

ERRORS_IN_A_ROW = 10
SUSPENSION_MS = Backoff(2_000)
SUSPENSIONS = 5


def note_error(cluster: Cluster, instance: Instance, line: Line) -> None:
    instance.errors += 1
    fleet = cluster.pools[instance.pool].fleet
    if instance.errors % ERRORS_IN_A_ROW or not (instance.healthy and _fares_better(fleet, line)):
        return
    instance.reason = f"out of service: its last {instance.errors} jobs ended in errors"
    if instance.suspensions == SUSPENSIONS:
        instance.state = "Draining"
        cluster.changes.instances[instance.name] = instance
    else:
        cluster.suspended[instance] = cluster.now + int(SUSPENSION_MS.delay(instance.suspensions))
        instance.is_suspended = True
        instance.suspensions += 1
    fleet.changed(instance)


def _fares_better(fleet: Fleet, line: Line) -> bool:
    if any(a.line is line and not a.instance.errors for a in line.batch.running.values()):
        return True
    has_exits = count_in((SUCCESS, FAILED), line.counts) > 0
    return has_exits and any(i.healthy and not i.errors for i in fleet.instances.values())


def resume(cluster: Cluster) -> None:
    """Give those whose time is up another try."""
    for instance, until in list(cluster.suspended.items()):
        if instance.is_suspended and until > cluster.now:
            cluster.wake_by(until)
            continue
        del cluster.suspended[instance]
        instance.is_suspended = False
        if instance.state == "Active":
            instance.reason = None
            cluster.pools[instance.pool].fleet.changed(instance)
