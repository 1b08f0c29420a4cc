"""Hail's rules for cores and memory, and its names for pools."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from ..model.quantities import MAX_CPU, MAX_SIZE

_NUMBER = r"[+]?((?:[0-9]*[.])?[0-9]+)"
CPU_PATTERN = _NUMBER + "([m])?"
SIZE_PATTERN = _NUMBER + "([KMGTP][i]?)?B?"
LONGEST_TEXT = 40
MOST_STORAGE = 64 * 2**40
# Each kind of memory's pool, and its bytes for one core.
KINDS = {
    "lowmem": ("highcpu", 924 * 2**20),
    "standard": ("standard", 3840 * 2**20),
    "highmem": ("highmem", 6656 * 2**20),
}


class Asked(NamedTuple):
    cpu: int
    memory: int
    storage: int
    pool: str


class BadResource(ValueError):
    """Its message has a place, `{job}`, for the job."""


@lru_cache(maxsize=256)
def resolve(cpu: str | None, memory: str | None, storage: str, machine_type: str | None) -> Asked:
    if machine_type is not None:
        if cpu is not None or memory is not None:
            raise BadResource("job {job}: cannot specify cpu and memory with machine_type")
        shape = re.fullmatch(
            r"\w+-(standard|highmem|highcpu)-([1-9]\d{0,3})", machine_type, re.ASCII
        )
        if not shape:
            raise BadResource("job {job}: unknown machine type; use one such as n1-standard-4")
        millicores, memory = int(shape[2]) * 1000, shape[1].replace("highcpu", "lowmem")
    else:
        millicores = _millicores("1" if cpu is None else cpu)
    if (kind := KINDS.get("standard" if memory is None else memory)) is not None:
        pool, size = kind[0], kind[1] * millicores // 1000
    else:
        choices = f" or job {{job}}.resources.memory must be one of: {', '.join(KINDS)}"
        size = max(1, _bytes("memory", memory or "", choices))
        roomy = (name for name, per_core in KINDS.values() if size <= per_core * millicores // 1000)
        pool = next(roomy, "highmem")
    disk = _bytes("storage", storage)
    if millicores > MAX_CPU or size > MAX_SIZE or disk > MOST_STORAGE:
        raise BadResource("resource requests for job {job} are unsatisfiable")
    return Asked(millicores, size, disk, "job-private" if machine_type else pool)


def _millicores(text: str) -> int:
    if not (match := len(text) <= LONGEST_TEXT and re.fullmatch(CPU_PATTERN, text)):
        raise BadResource(f"job {{job}}.resources.cpu must match regex: {CPU_PATTERN}")
    quarters = Decimal(match[1]) * (1 if match[2] else 1000) / 250
    if quarters != int(quarters) or int(quarters).bit_count() != 1:
        cause = f"cpu must be a power of two with a min of 0.25; found {text}"
        raise BadResource(f"bad resource request for job {{job}}: {cause}")
    return int(quarters) * 250


def _bytes(field: str, text: str, or_else: str = "") -> int:
    if not (match := len(text) <= LONGEST_TEXT and re.fullmatch(SIZE_PATTERN, text)):
        raise BadResource(
            f"job {{job}}.resources.{field} must match regex: {SIZE_PATTERN}{or_else}"
        )
    unit = match[2] or " "
    scale: int = (1024 if "i" in unit else 1000) ** " KMGTP".index(unit[0])
    return math.ceil(Decimal(match[1]) * scale)
