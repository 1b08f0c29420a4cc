"""Recent usage outlives a restart: what is stored of it, and when."""

from collections.abc import Iterable
from typing import Any

from ...model.resources import CPU, GPUS, MEMORY, SLOTS
from ..state import Cluster

# A change that is not stored came within this time of one that is, which bounds the error.
SAVE_EVERY_MS = 1_000
# The resources that `recent_usage` has a column for.
_STORED = (CPU, MEMORY, GPUS, SLOTS)


def collect(cluster: Cluster) -> list[tuple[Any, ...]]:
    """The rows of `recent_usage` that this turn should store."""
    due = []
    for pool in cluster.pools.values():
        for a in pool.unsaved if pool.shares.half_life else ():
            if not a.held[CPU] or cluster.now - a.saved_at >= SAVE_EVERY_MS:
                a.saved_at = cluster.now
                amounts = [float(a.recent.get(name, 0)) for name in _STORED]
                due.append((pool.name, a.project.name, a.user.name, *amounts, a.decayed_at))
        pool.unsaved.clear()
    return due


def restore(cluster: Cluster, rows: Iterable[tuple[Any, ...]]) -> None:
    """Call once the running attempts are loaded."""
    for pool, project, user, *amounts, as_of in rows:
        tree = cluster.pools[pool].shares
        recent = {name: amount for name, amount in zip(_STORED, amounts, strict=True) if amount}
        tree.restore(tree.account(cluster.users[user], cluster.projects[project]), recent, as_of)
