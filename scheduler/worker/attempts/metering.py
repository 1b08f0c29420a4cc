"""Measures what a job's processes and GPUs use, and keeps a series of that."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...model.details import GpuUse, Sample
from ...model.messages import SMALL_PEAK
from ..host.gpus import Device
from ..runner.tree import TICKS_A_SECOND, ProcessStat, descendants, init_beneath, processes

MOST_SAMPLES = 200
GROWTH = 1.05
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Usage(NamedTuple):
    """`resident` counts shared pages many times. So does `memory`, unless it `is_confirmed`."""

    cpu_seconds: float
    memory: int
    processes: int
    resident: int = 0
    is_confirmed: bool = False


def read_trees(jobs: Mapping[int, tuple[int, tuple[str, ...]]]) -> dict[int, Usage]:
    """What the job beneath each runner uses. `jobs` has, by the runner's pid, the memory above
    which to confirm it, or 0; and those directories of its sandbox that are in memory."""
    children, usages = processes(), {}
    for runner, (limit, directories) in jobs.items():
        tree = descendants(children, runner)
        files = 0
        # Until init has a child, the sandbox is still being set up, and shows the host's files.
        init = init_beneath(children, runner) if directories else None
        if init in children:
            files = sum(_used_at(f"/proc/{init}/root{directory}") for directory in directories)
        memory = sum(process.pages for process in tree) * PAGE_BYTES + files
        resident = memory
        if is_confirmed := 0 < limit < memory:
            sizes = [_proportional_sizes(process) for process in tree]
            memory = sum(private for private, _ in sizes)
            memory += max(files, sum(shared for _, shared in sizes))
        cpu_seconds = sum(process.ticks for process in tree) / TICKS_A_SECOND
        usages[runner] = Usage(cpu_seconds, memory, len(tree), resident, is_confirmed)
    return usages


def _used_at(directory: str) -> int:
    try:
        usage = os.statvfs(directory)
    except OSError:  # It has just ended.
        return 0
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def read_gpus(jobs: Mapping[int, tuple[list[Device], bool]]) -> dict[int, GpuUse | None]:
    """`jobs` has, by the runner's pid, the job's devices and whether it shares them."""
    children, usages = processes(), {}
    for runner, (devices, is_shared) in jobs.items():
        pids = {process.pid for process in descendants(children, runner)}
        monitors = (device.monitor for device in devices if device.monitor)
        usages[runner] = GpuUse.of_all(m.use_by(pids) if is_shared else m.use() for m in monitors)
    return usages


def _proportional_sizes(process: ProcessStat) -> tuple[int, int]:
    """Its PSS of anonymous memory, and of shared memory."""
    try:
        summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except PermissionError:
        return process.pages * PAGE_BYTES, 0
    except OSError:  # It has just ended.
        return 0, 0
    sizes = dict(re.findall(r"(?m)^Pss_(\w+): *(\d+)", summary))
    return 1024 * int(sizes.get("Anon", 0)), 1024 * int(sizes.get("Shmem", 0))


@dataclass(slots=True)
class Meter:
    """One attempt's series. When it is full it merges neighbours, and samples half as often."""

    peak: int = 0
    cpu_seconds: float = 0
    samples: list[Sample] = field(default_factory=list)
    # The seconds between samples; the time and CPU time of the last; the most memory since then.
    _every: float = 1.0
    _at: float = 0
    _cpu_seconds: float = 0
    _most: int = 0
    gpu: GpuUse | None = None
    _gpu_readings: int = 0
    # In seconds since the attempt began: its first and its last sample, and when its peak last
    # grew by much, to `_grown`.
    first_at: float = 0
    last_at: float = 0
    grew_at: float = 0
    _grown: int = 0
    # The age from which the server should hear of it again.
    _news_at: float = 0
    # Its resident memory when that was last confirmed, and by how much it was too high.
    _confirmed: int = 0
    _excess: int = 0

    def confirms_above(self, at: float) -> int:
        """Confirming is slow, so it is done as the job grows and ever less often as it ages."""
        is_due = at - self.first_at >= self._news_at
        return SMALL_PEAK if is_due else max(SMALL_PEAK, int(GROWTH * self._confirmed))

    def corrected(self, usage: Usage) -> Usage:
        if usage.is_confirmed:
            self._confirmed, self._excess = usage.resident, usage.resident - usage.memory
            return usage
        if GROWTH * usage.resident < self._confirmed:
            self._confirmed = 0
        return usage._replace(memory=max(0, usage.resident - self._excess))

    def has_aged(self) -> bool:
        """True once each time that its age has grown by half."""
        if is_due := (age := self.last_at - self.first_at) >= self._news_at:
            self._news_at = 1.5 * age
        return is_due

    def has_grown(self) -> bool:
        """True once each time that its peak has grown by much."""
        if has := self.peak > max(SMALL_PEAK, GROWTH * self._grown):
            self._grown, self.grew_at = self.peak, self.last_at
        return has

    def ms_until(self, at: float) -> int:
        return max(0, round(1000 * (at - self.first_at)))

    def note_gpu(self, now: GpuUse) -> None:
        so_far = self.gpu = self.gpu or GpuUse()
        if now.peak_memory is not None:
            so_far.peak_memory = max(now.peak_memory, so_far.peak_memory or 0)
        if now.utilization is not None:
            self._gpu_readings += 1
            mean = so_far.utilization or 0
            so_far.utilization = mean + (now.utilization - mean) / self._gpu_readings

    def note(self, at: float, usage: Usage) -> None:
        self.peak, self.last_at = max(self.peak, usage.memory), at
        self.cpu_seconds = max(self.cpu_seconds, usage.cpu_seconds)
        self._most = max(self._most, usage.memory)
        if at - self._at < self._every:
            return
        cores = max(0, usage.cpu_seconds - self._cpu_seconds) / (at - self._at)
        self.samples.append(Sample(round(at, 1), round(cores, 2), self._most))
        self._at, self._cpu_seconds, self._most = at, usage.cpu_seconds, 0
        if len(self.samples) == MOST_SAMPLES:
            self._every *= 2
            self.samples = [
                Sample(b.at_s, round((a.cores + b.cores) / 2, 2), max(a.memory, b.memory))
                for a, b in zip(self.samples[::2], self.samples[1::2], strict=True)
            ]
