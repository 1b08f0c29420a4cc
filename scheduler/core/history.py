"""Recent usage outlives a restart: what is stored of it, and when."""

from collections.abc import Iterable
from typing import NamedTuple

from .cluster import Cluster

# A change that is not stored came within this time of one that is, which bounds the error.
SAVE_EVERY_MS = 1_000


class Usage(NamedTuple):
    """A row of `recent_usage`."""

    pool: str
    project: str
    user: str
    cpu: float
    memory: float
    gpus: float
    as_of: int


def collect(cluster: Cluster) -> list[Usage]:
    """What this turn should store."""
    due = []
    for pool in cluster.pools.values():
        for a in pool.unsaved if pool.half_life else ():
            if not a.cpu or cluster.now - a.saved_at >= SAVE_EVERY_MS:
                a.saved_at = cluster.now
                amounts = (float(a.recent_cpu), float(a.recent_memory), float(a.recent_gpus))
                due.append(Usage(pool.name, a.project.name, a.owner.name, *amounts, a.settled_at))
        pool.unsaved.clear()
    return due


def restore(cluster: Cluster, stored: Iterable[Usage]) -> None:
    """Call once the running attempts are loaded: they count from each row's time until now."""
    for usage in stored:
        pool = cluster.pools[usage.pool]
        account = pool.account_of(cluster.users[usage.user], cluster.projects[usage.project])
        account.recent_cpu, account.recent_memory = usage.cpu, usage.memory
        account.recent_gpus, account.settled_at = usage.gpus, usage.as_of
        account.settle(cluster.now)
        if team := account.team:
            team.settle(cluster.now)
            team.recent_cpu += account.recent_cpu
            team.recent_memory += account.recent_memory
            team.recent_gpus += account.recent_gpus
