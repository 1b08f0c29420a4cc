"""The NVIDIA devices of this machine, and which job has which."""

import glob
import logging
import os
import re
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

from ...model import FairqError

log = logging.getLogger(__name__)

ASK_SECONDS = 60


class Devices(NamedTuple):
    """`names` are as CUDA_VISIBLE_DEVICES takes them."""

    names: list[str]
    kind: str | None


def detect(count: int | None) -> Devices:
    """Those that this process was itself given, as by Slurm, or else all. `count` overrides."""
    kinds = _ask_driver()
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is None:
        names = list(kinds) if count is None else [str(number) for number in range(count)]
    else:
        names = re.findall(r"(?:^|,)\s*(\d+|(?:GPU|MIG)-[^,\s]+)", given)[:count]
        if len(names) < (count or 0):
            raise FairqError(f"--gpus is {count}, but CUDA_VISIBLE_DEVICES names {len(names)}")
    found = {kinds[name] for name in names if name in kinds} or {*kinds.values()}
    return Devices(names, "+".join(sorted(found)) if names and found else None)


def _ask_driver() -> dict[str, str]:
    """Each device's kind, by its number."""
    if not shutil.which("nvidia-smi"):
        return {}
    command = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
    try:
        listed = subprocess.check_output(command, text=True, timeout=ASK_SECONDS)
    except subprocess.SubprocessError as error:
        log.warning("no GPU is detected: %s", error)
        return {}
    rows = re.findall(r"(?m)^(\d+), *(?:NVIDIA )?(.+)$", listed)
    return {number: kind.strip().replace(" ", "-") for number, kind in rows}


def device_files() -> list[str]:
    return glob.glob("/dev/nvidia*")


@cache
def driver_libraries() -> list[str]:
    """They must match the host's driver, so an image cannot bring its own."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin")
    listed = subprocess.check_output([ldconfig, "-p"], text=True) if ldconfig else ""
    return re.findall(r"(?m)64.*=> (\S*/lib(?:cuda|nvidia-|nvcuvid)\S*)$", listed)
