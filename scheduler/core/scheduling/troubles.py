"""What is wrong with a pool as a whole, and what its users should know is coming."""

from collections.abc import Iterator

from ...model import DAY_MS, format_minute
from ...model.states import READY
from ..state import Cluster, Pool
from .explain import any_job, cannot_create, counted, delay_of, why_waiting

NAMES_SHOWN = 3
NOTICE_MS = 14 * DAY_MS


def trouble_of(cluster: Cluster, pool: Pool, now: int) -> str | None:
    """What keeps the whole pool from starting jobs, or from growing."""
    if pool.settings.drained:
        return f"pool {pool.name} is drained, and starts no jobs"
    if under_way := [window.span for window in pool.calendar.windows if now in window.span]:
        return f"pool {pool.name} is under maintenance until {format_minute(under_way[0].stop)}"
    if pool.supply.failures:
        return cannot_create(pool, now)
    if pool.supply.listing_error:
        return f"pool {pool.name} cannot list its instances: {pool.supply.listing_error}"
    if delay := delay_of(pool.supply.booting):
        return f"pool {pool.name} waits for an instance{delay}"
    if pool.fleet.instances or pool.supply.booting or not pool.supply.expected:
        return None
    if not pool.settings.max_instances:
        return f"pool {pool.name} has a max_instances of 0, and creates none"
    line = next(iter(pool.ready.queue_of), None)
    waiting = line and why_waiting(cluster, any_job(line, READY))
    return f"a job {waiting.detail}" if waiting and waiting.reason == "no_instances" else None


def notices_of(pool: Pool, now: int) -> Iterator[str]:
    """What takes a part of the pool out of use, now or soon."""
    for window in (w for w in pool.calendar.windows if now < w.span.start < now + NOTICE_MS):
        times = f"from {format_minute(window.span.start)} until {format_minute(window.span.stop)}"
        yield f"maintenance is planned {times}"
    out = [i.name for i in pool.fleet.instances.values() if i.is_out_of_use]
    if out and not pool.settings.drained:
        names = ", ".join(sorted(out)[:NAMES_SHOWN]) + ", ..." * (len(out) > NAMES_SHOWN)
        yield f"{counted(len(out), 'instance')} out of use: {names}"
