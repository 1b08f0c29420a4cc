"""A runner's control groups.

Groups slow the starting of processes by a tenth. So a job is born into one only if its memory is
limited, and its cores are limited once it has run for a moment. The group that counts
its processes is the runner's own, and so costs a job nothing.
"""

import contextlib
import errno
import os

from .protocol import ControlGroups
from .tree import descendants, processes

PERIOD_US = 100_000
LEAST_QUOTA_US = 1_000
# Processes that fork while they are being moved leave some behind for another round.
GATHERING_ROUNDS = 10
LEAST_MEMORY = 4 * 2**20
OOM_SCORE = 500


def write(directory: str, name: str, value: object) -> None:
    descriptor = os.open(f"{directory}/{name}", os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def read(directory: str, name: str) -> str:
    with open(f"{directory}/{name}") as file:
        return file.read()


def _refused_forks(group: str) -> int:
    return int(read(group, "pids.events").split()[1])


class JobLimits:
    def __init__(self, groups: ControlGroups, max_processes: int) -> None:
        self._groups = groups
        self._v2 = groups.version == 2
        self._cpu_group = ""
        # The group of the job that runs, if its memory is limited.
        self.memory_group = ""
        self._max_processes, self._refusals = max_processes, 0
        self._own_group = groups.pids and f"{groups.pids}/runner-{os.getpid()}"
        if self._own_group:
            os.makedirs(self._own_group, exist_ok=True)
            write(self._own_group, "pids.max", max_processes + 1)
            self._move_self(self._own_group)

    def close(self) -> None:
        if self._own_group:
            self._move_self(self._groups.outside if self._v2 else self._groups.pids)
            remove_group(self._own_group)

    def _make(self, parent: str) -> str:
        """Under version 2 a process is in one group only, so each counts processes itself."""
        group = f"{parent}/{os.getpid()}"
        os.makedirs(group, exist_ok=True)
        if self._v2 and self._own_group:
            write(group, "pids.max", self._max_processes + 1)
        return group

    def ran_out_of_processes(self) -> bool:
        """Whether a fork was refused since this was last asked."""
        if not self._own_group:
            return False
        in_job = (self.memory_group or self._cpu_group) if self._v2 else ""
        before, self._refusals = self._refusals, _refused_forks(self._own_group)
        return self._refusals > before or bool(in_job and _refused_forks(in_job))

    def _move_self(self, group: str) -> None:
        write(group, "cgroup.procs" if self._v2 else "tasks", 0)

    def enter(self, memory: int) -> None:
        """What is spawned between this and `leave` is held to that much."""
        if not (memory and self._groups.memory):
            return
        group = self._make(self._groups.memory)
        self.memory_group, memory = group, max(memory, LEAST_MEMORY)
        if self._v2:
            limit, swap, most_swap = "memory.max", "memory.swap.max", 0
        else:
            limit, swap, most_swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory
        write(group, limit, memory)
        if os.path.exists(f"{group}/{swap}"):  # Not every kernel counts it.
            write(group, swap, most_swap)
        self._move_self(group)

    def join(self) -> None:
        """Move this process into the groups of the job that runs."""
        for group in filter(None, (self.memory_group, self._cpu_group)):
            self._move_self(group)

    def leave(self) -> None:
        if self.memory_group:
            self._move_self((self._v2 and self._own_group) or self._groups.outside)

    def limit_cpu(self, cpu: int) -> None:
        """Limit the cores of the job that runs, unless that is done already."""
        if self._cpu_group or not self._groups.cpu:
            return
        group = self._make(self._groups.cpu)
        self._cpu_group, quota = group, max(LEAST_QUOTA_US, cpu * PERIOD_US // 1000)
        if self._v2:
            write(group, "cpu.max", f"{quota} {PERIOD_US}")
        else:  # The kernel refuses a quota above the worker's own, which then holds instead.
            _write_unless(errno.EINVAL, group, "cpu.cfs_quota_us", quota)
        for _ in range(GATHERING_ROUNDS):
            tree = {process.pid for process in descendants(processes(), os.getpid())}
            outside = tree.difference(map(int, read(group, "cgroup.procs").split()))
            if not outside:
                return
            for pid in outside:
                _write_unless(errno.ESRCH, group, "cgroup.procs", pid)

    def ran_out_of_memory(self) -> bool:
        if not self.memory_group:
            return False
        name = "memory.events" if self._v2 else "memory.oom_control"
        events = read(self.memory_group, name).split()
        return "oom_kill" in events and events[events.index("oom_kill") + 1] != "0"

    def release(self) -> int | None:
        """Call when no process of the job is left. Gives the most memory that its group held."""
        peak, name = None, "memory.peak" if self._v2 else "memory.max_usage_in_bytes"
        if self.memory_group and os.path.exists(f"{self.memory_group}/{name}"):
            peak = int(read(self.memory_group, name))
        for group in filter(None, (self.memory_group, self._cpu_group)):
            remove_group(group)
        self.memory_group = self._cpu_group = ""
        return peak


def volunteer_for_oom_killer() -> None:
    """Jobs inherit this, so that on a machine out of memory they go before their worker."""
    with contextlib.suppress(PermissionError):  # It is higher already, or a container forbids it.
        if int(read("/proc/self", "oom_score_adj")) < OOM_SCORE:
            write("/proc/self", "oom_score_adj", OOM_SCORE)


def _write_unless(expected: int, directory: str, name: str, value: object) -> None:
    try:
        write(directory, name, value)
    except OSError as error:
        if error.errno != expected:
            raise


def remove_group(group: str) -> None:
    """Remove a group and those beneath it. A group that still has a process stays, for the next
    worker to remove, and so does one whose runner lives."""
    for directory, _, _ in os.walk(group, topdown=False):
        owner = os.path.basename(directory).rpartition("-")[2]
        if directory != group and owner.isdigit() and os.path.exists(f"/proc/{owner}/fd/0"):
            continue
        try:
            os.rmdir(directory)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
