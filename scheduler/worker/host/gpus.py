"""The NVIDIA devices of this machine, and which job has which."""

import glob
import logging
import math
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from ...model import FairqError
from ...model.messages import ERROR_LENGTH

if TYPE_CHECKING:
    from .nvml import Monitor

log = logging.getLogger(__name__)

ASK_SECONDS = 60
FAULT_SECONDS = 5
COMMON_FILES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
# libcudart is left out, since an image has its own CUDA runtime.
_OF_THE_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*")
_LISTED = re.compile(r"(?m)^(?:GPU (\d+): .+|\s+MIG (\S+) .+) \(UUID: (\S+)\)")


@dataclass(eq=False)
class Device:
    """`name` is as CUDA_VISIBLE_DEVICES takes it. `earlier_holders` are the processes that had it
    before this worker started, such as a desktop's."""

    name: str
    kind: str | None = None
    uuid: str | None = None
    files: list[str] = field(default_factory=list)
    monitor: "Monitor | None" = None
    earlier_holders: set[int] = field(default_factory=set)
    fault: str | None = None

    @property
    def is_part(self) -> bool:
        return (self.uuid or self.name).startswith("MIG-")

    def look_for_fault(self) -> None:
        if self.monitor and (fault := self.monitor.fault()) != self.fault:
            log.warning("GPU %s %s", self.name, fault or "is well again")
            self.fault = fault

    def strays(self) -> set[int]:
        return self.monitor.holders() - self.earlier_holders if self.monitor else set()


class GpuAllocator:
    """`held` are the devices that no job has, but that are faulty or that some process has."""

    def __init__(self, devices: list[Device]) -> None:
        self.count, self.held = len(devices), list[Device]()
        self.kind = "+".join(sorted({device.kind for device in devices if device.kind}))[:255]
        self._all, self._free = devices, [*devices]
        # Those that jobs share, by the number that the server gave each.
        self._shared: dict[int, Device] = {}
        self._jobs = Counter[Device]()
        self.has_parts = any(device.is_part for device in devices)
        self.trouble: str | None = None
        self._looked_at = -math.inf
        self.look_for_faults()
        self.review()

    def take(self, count: int, shared_as: int | None) -> list[Device] | None:
        if shared_as in self._shared:
            devices = [self._shared[shared_as]]
        elif count > len(self._free):
            return None
        else:
            self._free.sort(key=self._all.index)
            devices, self._free = self._free[:count], self._free[count:]
            if shared_as is not None:
                self._shared[shared_as] = devices[0]
        self._jobs.update(devices)
        return devices

    def take_over(self, names: list[str], shared_as: int | None) -> list[Device]:
        """Take the devices that the last worker gave to a job which still runs."""
        devices = [device for device in self._all if device.name in names]
        self._free = [device for device in self._free if device not in devices]
        self.held = [device for device in self.held if device not in devices]
        if devices and shared_as is not None:
            self._shared[shared_as] = devices[0]
        self._jobs.update(devices)
        return devices

    def give_back(self, devices: list[Device]) -> None:
        self._jobs.subtract(devices)
        for device in devices:
            if self._jobs[device]:
                continue
            self._shared = {number: d for number, d in self._shared.items() if d is not device}
            if strays := device.strays():
                log.warning(
                    "GPU %s is kept back until process %d lets go", device.name, min(strays)
                )
            device.look_for_fault()
            (self.held if strays or device.fault else self._free).append(device)

    def look_for_faults(self) -> None:
        """It may be called in a thread."""
        if (now := time.monotonic()) > self._looked_at + FAULT_SECONDS:
            self._looked_at = now
            for device in self._all:
                device.look_for_fault()

    def review(self) -> None:
        held = [d for d in self.held if d.fault or d.strays()] + [d for d in self._free if d.fault]
        self._free = [device for device in (*self._free, *self.held) if device not in held]
        faults = (f"GPU {device.name} {device.fault}" for device in self._all if device.fault)
        self.held, self.trouble = held, "; ".join(faults)[:ERROR_LENGTH] or None


def detect(count: int | None) -> GpuAllocator:
    """Find the GPUs that this process was given, as by Slurm, or else all. `count` overrides."""
    known, given = _ask_driver(), os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = _of_one_sort(known) if given is None else known
    if given is not None:
        names = re.findall(r"(?:^|,)\s*(\d+|(?:GPU|MIG)-[^,\s]+)", given)[:count]
        if len(names) < (count or 0):
            raise FairqError(f"--gpus is {count}, but CUDA_VISIBLE_DEVICES names {len(names)}")
        devices = _of_one_sort([_named(name, known) for name in names])
    elif count is not None:
        more = (Device(str(n), files=[f"/dev/nvidia{n}"]) for n in range(len(devices), count))
        devices = [*devices[:count], *more]
    for device in devices:
        if device.uuid:
            from .nvml import Monitor  # Workers without a GPU are spared the import.

            if monitor := Monitor.open(device.uuid):
                device.monitor, device.earlier_holders = monitor, monitor.holders()
                device.files = monitor.files() or device.files
    return GpuAllocator(devices)


def _of_one_sort(devices: list[Device]) -> list[Device]:
    """The server counts a worker's devices as alike, but a part is no stand-in for a whole GPU."""
    whole = [device for device in devices if not device.is_part]
    if whole and (parts := ",".join(device.name for device in devices if device.is_part)):
        remedy = "start a second one, with its part of the --cores and --memory, and"
        log.warning("this worker offers no MIG parts: %s CUDA_VISIBLE_DEVICES=%s", remedy, parts)
    return whole or devices


def _named(name: str, known: list[Device]) -> Device:
    """The start of a UUID is enough."""
    for device in known:
        if name == device.name or (device.uuid or "").startswith(name):
            return Device(name, device.kind, device.uuid, device.files)
    return Device(name, known[0].kind if known else None, files=[f"/dev/nvidia{name}"])


def _ask_driver() -> list[Device]:
    """A GPU that is divided by MIG stands as its parts."""
    if not shutil.which("nvidia-smi"):
        return []
    try:
        table, listed = (
            # It fails if one GPU is lost, and may still list the others.
            subprocess.run(
                ["nvidia-smi", *flags],
                stdout=subprocess.PIPE,
                text=True,
                timeout=ASK_SECONDS,
                check=False,
            ).stdout
            for flags in (["--query-gpu=index,name", "--format=csv,noheader"], ["-L"])
        )
    except subprocess.SubprocessError as error:
        log.warning("no GPU is detected: %s", error)
        return []
    if not re.search(r"(?m)^\d+,", table):
        log.warning("no GPU is detected: %s", " ".join(table.split())[:300])
        return []
    whole = {
        index: Device(index, kind.strip().replace(" ", "-"), files=[f"/dev/nvidia{index}"])
        for index, kind in re.findall(r"(?m)^(\d+), *(?:NVIDIA )?(.+)$", table)
    }
    parts: dict[Device, list[Device]] = {device: [] for device in whole.values()}
    for index, profile, uuid in _LISTED.findall(listed):
        if index:
            parent = whole.get(index) or Device(index)
            parent.uuid = uuid
        elif parent in parts:
            parts[parent].append(Device(uuid, f"{parent.kind}-MIG-{profile}", uuid, parent.files))
    return [device for gpu, divided in parts.items() for device in divided or [gpu]]


@cache
def driver_libraries() -> dict[str, str]:
    """The libraries' paths by name. They must match the driver, so no image can bring its own."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin")
    listed = subprocess.check_output([ldconfig, "-p"], text=True) if ldconfig else ""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/lib*.so*")]
    paths += re.findall(r"(?m)\(.*64.*\) => (\S+)$", listed)
    found = {os.path.basename(path): path for path in reversed(paths) if os.path.exists(path)}
    return {name: path for name, path in found.items() if _OF_THE_DRIVER.fullmatch(name)}
