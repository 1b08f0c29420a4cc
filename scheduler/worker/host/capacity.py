"""How much of its machine a worker may use, if it is not told."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...model.provisioning import WORKER_MEMORY
from .cgroups import own_places


def cores() -> int:
    """In thousandths."""
    quotas = [1000 * len(os.sched_getaffinity(0))]
    version_2 = (text.split() for text in _limits("", "cpu.max"))
    version_1 = zip(
        _limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=True
    )
    for quota, period in (*version_2, *version_1):
        if quota.isdigit():  # No limit is "max" or -1.
            quotas.append(1000 * int(quota) // int(period))
    return max(1, min(quotas))


def memory() -> int:
    """All of the machine's; or of a container's or an allocation's, less the worker's own."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    texts = (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))
    limit = min(*(int(text) for text in texts if text != "max"), _allocated() or whole, whole)
    return whole if limit == whole else max(limit - WORKER_MEMORY, limit // 2)


def _allocated() -> int:
    """The bytes that Slurm allocated, or 0. It need not have set a control group's limit."""
    node, per_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (node or per_cpu * cpus) << 20


def _limits(controller: str, name: str) -> Iterator[str]:
    """Of this process's control group, and of those above it."""
    if place := own_places().get(controller):
        for group in (Path(place), *Path(place).parents):
            with suppress(FileNotFoundError, PermissionError):
                yield (group / name).read_text().strip()
