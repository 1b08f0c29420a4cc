"""What the policy has learned outlives a restart: recent usage, run times and allowances."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ...model import STRIDE
from ...model.records import AllowanceRecord
from ...model.resources import CPU, GPUS, MEMORY, ONE_GPU, SLOTS
from ..state import Cluster
from ..state.pool import Allowance

# A change that is not stored came within this time of one that is, which bounds the error.
SAVE_EVERY_MS = 1_000
# The resources that `recent_usage` has a column for, each with the column's unit.
_STORED = {CPU: 1, MEMORY: 1, GPUS: ONE_GPU, SLOTS: 1}


def collect(cluster: Cluster) -> list[tuple[Any, ...]]:
    """The rows of `recent_usage` that this turn should store."""
    due = []
    for pool in cluster.pools.values():
        if not pool.shares.half_life:  # It keeps no history.
            pool.unsaved.clear()
        for a in pool.unsaved:
            if not a.held[CPU] or cluster.now - a.saved_at >= SAVE_EVERY_MS:
                a.saved_at = cluster.now
                amounts = [a.recent.get(name, 0) / unit for name, unit in _STORED.items()]
                due.append((pool.name, a.project.name, a.user.name, *amounts, a.decayed_at))
        pool.unsaved.clear()
    return due


def restore(cluster: Cluster, rows: Iterable[tuple[Any, ...]]) -> None:
    """Call once the running attempts are loaded."""
    for pool, project, user, *amounts, as_of in rows:
        tree = cluster.pools[pool].shares
        recent = {name: n * _STORED[name] for name, n in zip(_STORED, amounts, strict=True) if n}
        tree.restore(tree.account(cluster.users[user], cluster.projects[project]), recent, as_of)


def collect_settings(cluster: Cluster) -> list[tuple[str, str, bytes]]:
    """The rows of `settings` that this turn should store."""
    learners = (user for name, user in cluster.changes.run_times.items() if name in cluster.users)
    due = [("run_times", user.name, msgspec.json.encode(user.run_times)) for user in learners]
    for name in sorted(cluster.changes.peaks.intersection(cluster.users)):
        due.append(("peaks", name, msgspec.json.encode(cluster.appetites.stored(name))))
    for name, reservation in cluster.changes.chosen.items():
        due.append(("chosen", name, msgspec.json.encode(reservation.chosen)))
    for pool in cluster.pools.values():
        if not pool.allowance.is_saved:
            pool.allowance.is_saved = True
            due.append(("allowance", pool.name, msgspec.json.encode(pool.allowance.record())))
    return due


def restore_allowances(cluster: Cluster, stored: Mapping[str, AllowanceRecord]) -> None:
    """Call once the running attempts are loaded."""
    for name, record in stored.items():
        batches = ((key, cluster.batches.get(key // STRIDE)) for key in record.jobs)
        attempts = {key: b.running[key] for key, b in batches if b and key in b.running}
        cluster.pools[name].allowance = Allowance(record.debt, record.rate, record.as_of, attempts)
