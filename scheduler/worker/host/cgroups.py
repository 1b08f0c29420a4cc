"""Finds out which control groups a worker may use, and how much of its machine they leave it. It
makes its own groups, always beneath its place."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...model import describe_error
from ...model.provisioning import WORKER_MEMORY
from ..runner.limits import read, remove_group, write
from ..runner.protocol import ControlGroups

log = logging.getLogger(__name__)

# Under version 2 a group that has limited groups beneath it may hold no process itself.
OWN_LEAF = "fairq-self"
CONTROLLERS = {"cpu", "memory", "pids"}


@contextlib.contextmanager
def control_groups(wanted: bool, parent: int | None = None) -> Iterator[ControlGroups]:
    """`parent` is the server that started this worker, and shares its group."""
    groups, obstacle = ControlGroups(), "--no-cgroups was given"
    if wanted:
        places = own_places()
        try:
            groups = _version_1(places) if "memory" in places else _version_2(places[""], parent)
            obstacle = "this worker may not use that controller"
        except (OSError, KeyError) as error:
            obstacle = f"this worker may not use control groups ({describe_error(error)})"
        obstacle += "; see `fairq doctor`"
    by_groups = f"by control groups (v{groups.version})"
    log.info(
        "memory is enforced %s; cpu is %s%s",
        by_groups if groups.memory else "by watching processes",
        f"enforced {by_groups}" if groups.cpu else "booked but not enforced",
        "" if groups.memory and groups.cpu else f": {obstacle}",
    )
    try:
        yield groups
    finally:
        for group in {groups.cpu, groups.memory, groups.pids} - {""}:
            remove_group(group)


def usable_controllers() -> set[str]:
    """The controllers that a worker could use in place of this process. It changes nothing."""
    places = own_places()
    if "memory" in places:
        return {n for n in CONTROLLERS if os.access(f"{places.get(n, '/none')}/tasks", os.W_OK)}
    place = places.get("", "/none").removesuffix(f"/{OWN_LEAF}")
    if not os.access(f"{place}/cgroup.subtree_control", os.W_OK) or _is_shared(place, None):
        return set()
    return CONTROLLERS.intersection(read(place, "cgroup.controllers").split())


def _processes_in(place: str) -> set[int]:
    return set(map(int, read(place, "cgroup.procs").split()))


def _is_shared(place: str, parent: int | None) -> bool:
    is_root = not os.path.exists(f"{place}/cgroup.type")
    return not is_root and bool(_processes_in(place) - {os.getpid(), parent})


def own_places() -> dict[str, str]:
    """This process's group, as a directory, by controller. That of version 2 is under ""."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    places = {}
    for line in map(os.fsdecode, Path("/proc/self/mountinfo").read_bytes().splitlines()):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
            if name in paths and Path(paths[name]).is_relative_to(root):
                places[name] = str(Path(mount, Path(paths[name]).relative_to(root)))
    return places


def _make_beneath(place: str) -> str:
    for name in os.listdir(place):  # Remove the groups that killed workers have left.
        match = re.fullmatch(r"fairq-(\d+)", name)
        if match and not os.path.exists(f"/proc/{match[1]}"):
            remove_group(f"{place}/{name}")
    group = f"{place}/fairq-{os.getpid()}"
    os.makedirs(group, exist_ok=True)
    return group


def _version_1(places: dict[str, str]) -> ControlGroups:
    cpu, memory, pids = (
        _make_beneath(place) if os.access(f"{place}/tasks", os.W_OK) else ""
        for place in (places.get("cpu", "/none"), places["memory"], places.get("pids", "/none"))
    )
    return ControlGroups(1, cpu, memory, places["memory"], pids)


def _version_2(place: str, parent: int | None) -> ControlGroups:
    place = place.removesuffix(f"/{OWN_LEAF}")
    usable = CONTROLLERS.intersection(read(place, "cgroup.controllers").split())
    if not usable:
        return ControlGroups()
    if _is_shared(place, parent):
        raise OSError(f"other processes share {place}; start it with Delegate=yes")
    leaf = f"{place}/{OWN_LEAF}"
    os.makedirs(leaf, exist_ok=True)
    for pid in _processes_in(place) & {os.getpid(), parent}:
        write(leaf, "cgroup.procs", pid)
    group = _make_beneath(place)
    for directory in (place, group):
        write(directory, "cgroup.subtree_control", " ".join(f"+{name}" for name in usable))
    cpu, memory, pids = (group if name in usable else "" for name in ("cpu", "memory", "pids"))
    return ControlGroups(2, cpu, memory, leaf, pids)


def usable_cores() -> int:
    """The cores that affinity and quotas leave this process, in thousandths."""
    quotas = [1000 * len(os.sched_getaffinity(0))]
    version_2 = (text.split() for text in _limits("", "cpu.max"))
    version_1 = zip(
        _limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=True
    )
    for quota, period in (*version_2, *version_1):
        if quota.isdigit():  # No limit is "max" or -1.
            quotas.append(1000 * int(quota) // int(period))
    return max(1, min(quotas))


def usable_memory() -> int:
    """The machine's memory, or else a container's or allocation's limit less the worker's own."""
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
    """The text of this file in this process's control group, and in each group above it."""
    if place := own_places().get(controller):
        for group in (Path(place), *Path(place).parents):
            with suppress(FileNotFoundError, PermissionError):
                yield (group / name).read_text().strip()
