"""A runner's control groups.

Moving a process between groups can take the kernel milliseconds. So a runner lives in a group of
its own, which its jobs are born into, and only a job with a memory limit gets a new one.
"""

import errno
import os

from .protocol import Groups

PERIOD_US = 100_000
# The runner shares the quota, and must still get to answer.
LEAST_QUOTA_US = 5_000
LEAST_MEMORY = 4 * 2**20


def write(directory: str, name: str, value: object) -> None:
    descriptor = os.open(f"{directory}/{name}", os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def read(directory: str, name: str) -> str:
    with open(f"{directory}/{name}") as file:
        return file.read()


class Limits:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._v2 = groups.version == 2
        self._home = groups.cpu and f"{groups.cpu}/{os.getpid()}"
        self._cpu = 0
        # The group of the job that runs, if its memory is limited.
        self.job = ""
        if self._home:
            os.makedirs(self._home, exist_ok=True)
            self._move_to(self._home)

    def _move_to(self, group: str) -> None:
        write(group, "cgroup.procs" if self._v2 else "tasks", 0)

    def enter(self, cpu: int, memory: int) -> None:
        """What is spawned between this and `leave` is held to these."""
        if self._home and cpu != self._cpu:
            self._set_cpu(self._home, cpu)
            self._cpu = cpu
        if not (memory and self._groups.memory):
            return
        group, memory = f"{self._groups.memory}/{os.getpid()}-job", max(memory, LEAST_MEMORY)
        os.makedirs(group, exist_ok=True)
        self.job = group
        if self._v2:
            settings = {"memory.max": memory, "memory.swap.max": 0}
            if self._home:
                self._set_cpu(group, cpu)
        else:
            settings = {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory}
        for name, value in settings.items():
            if "sw" not in name or os.path.exists(f"{group}/{name}"):  # Not all kernels count swap.
                write(group, name, value)
        self._move_to(group)

    def leave(self) -> None:
        if self.job:
            self._move_to((self._v2 and self._home) or self._groups.outside[1])

    def _set_cpu(self, group: str, cpu: int) -> None:
        quota = max(LEAST_QUOTA_US, cpu * PERIOD_US // 1000)
        if self._v2:
            write(group, "cpu.max", f"{quota} {PERIOD_US}")
            return
        try:
            write(group, "cpu.cfs_quota_us", quota)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            write(group, "cpu.cfs_quota_us", -1)  # More than the worker's own, which then holds.

    def ran_out_of_memory(self) -> bool:
        events = read(self.job, "memory.events" if self._v2 else "memory.oom_control").split()
        return "oom_kill" in events and events[events.index("oom_kill") + 1] != "0"

    def release(self) -> int | None:
        """Call when no process of the job is left. Gives the most memory that its group held."""
        group, self.job = self.job, ""
        if not group:
            return None
        name = "memory.peak" if self._v2 else "memory.max_usage_in_bytes"
        peak = int(read(group, name)) if os.path.exists(f"{group}/{name}") else None
        remove_group(group)
        return peak

    def close(self) -> None:
        if self._home:
            self._move_to(self._groups.outside[0])
            remove_group(self._home)


def remove_group(group: str) -> None:
    """With those beneath it. One that still has a process stays, for the next worker to remove."""
    for directory, _, _ in os.walk(group, topdown=False):
        try:
            os.rmdir(directory)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
