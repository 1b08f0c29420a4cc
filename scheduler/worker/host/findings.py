"""What a worker that was started here could enforce and run, for `fairq doctor`."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...model.quantities import format_cores, format_size
from ...runtime.files import shared_file_system
from . import cgroups, gpus
from .cgroups import own_places, usable_controllers
from .remedies import Gap
from .sandbox import Sandbox

_WITHOUT_GROUPS = {
    "memory": ("memory limits", "only by watching, so a job can pass its limit for a moment"),
    "cpu": ("core limits", "cores are booked, but not enforced"),
    "pids": ("process limits", "only by watching"),
}


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str
    remedy: str | None = None


def _of(check: str, gap: Gap | None, how: str) -> Finding:
    return Finding(check, False, *gap) if gap else Finding(check, True, how)


def examine(server_directory: Path) -> Iterator[Finding]:
    size = f"{format_cores(cgroups.usable_cores())} and {format_size(cgroups.usable_memory())}"
    yield Finding("jobs", True, size)
    usable = usable_controllers()
    for name, (check, lack) in _WITHOUT_GROUPS.items():
        yield _of(check, None if name in usable else Gap(lack, _for_groups()), "by control groups")
    with tempfile.TemporaryDirectory() as directory:
        sandbox = Sandbox((), directory)
    yield _of(
        "sandboxes", sandbox.gap, f"by {'Apptainer' if sandbox.bubblewrap_gap else 'bubblewrap'}"
    )
    yield _of(
        "images", sandbox.image_gap, f"by {'Apptainer' if sandbox.tree_gap else 'bubblewrap'}"
    )
    yield _of(".sif files", sandbox.apptainer_gap, "by Apptainer")
    yield _of("private networks", sandbox.private_network_gap, "by slirp4netns")
    yield _of("loopback closed", sandbox.loopback_gap, "to sandboxes, by seccomp and Landlock")
    yield _gpus()
    yield _database(server_directory)


def _for_groups() -> str:
    if "memory" in own_places():
        return "run the worker as root, or boot with systemd.unified_cgroup_hierarchy=1"
    if not os.path.isdir("/run/systemd/system"):
        return "give the worker a control group of its own that it may write to"
    user = "" if os.geteuid() == 0 else " --user"
    return f"use deploy/systemd, or systemd-run{user} --scope -p Delegate=yes fairq worker ..."


def _gpus() -> Finding:
    found = gpus.detect(None)
    if found.count:
        return Finding("GPUs", True, f"{found.count} of {found.kind or 'an unknown kind'}")
    if any(map(_is_nvidia_gpu, Path("/sys/bus/pci/devices").glob("*"))):
        remedy = "install NVIDIA's driver, until nvidia-smi lists it; or unset CUDA_VISIBLE_DEVICES"
        return Finding("GPUs", False, "there is an NVIDIA card, but no GPU is offered", remedy)
    return Finding("GPUs", True, "there are none")


def _is_nvidia_gpu(card: Path) -> bool:
    """By its PCI vendor, and the class of display and 3D controllers."""
    vendor, kind = (card / "vendor").read_text(), (card / "class").read_text()
    return vendor.startswith("0x10de") and kind.startswith("0x03")


def _database(directory: Path) -> Finding:
    if kind := shared_file_system(directory.resolve()):
        detail = f"{directory} is on {kind}, where a server refuses to keep SQLite"
        return Finding("a server's database", False, detail, "give --dir a folder on a local disk")
    return Finding("a server's database", True, f"{directory} is on a local disk")
