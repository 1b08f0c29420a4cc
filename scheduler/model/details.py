"""What only some attempts have to tell: their files and copies, and their use over time."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .files import FileRecord

# The outcomes of calls are a file of their batch if they are longer.
ANSWER_BYTES = 8 * 2**10
MOST_SRUN_STEPS = 500

CopyErrorCode = Literal[
    "not_found",
    "denied",
    "file_and_directory",
    "directory_onto_file",
    "file_onto_directory",
    "several_onto_one",
    "into_itself",
    "another_jobs",
    "failed",
]


class CopyError(Struct):
    code: CopyErrorCode
    path: str
    detail: str

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}"


class SourceReport(Struct):
    """`errors` has the first few of `n_errors`."""

    source: str
    files: int = 0
    bytes: int = 0
    n_errors: int = 0
    errors: list[CopyError] = []


class Step(Struct):
    """Times count from the attempt's start. `sources` may be cut short, those with errors first."""

    name: Literal["input", "main", "output"]
    began_s: float
    ended_s: float
    exit_code: int | None = None
    sources: list[SourceReport] = []


_Short = Annotated[str, Meta(max_length=128)]
_Count = Annotated[int, Meta(ge=0, lt=2**62)]
_Seconds = Annotated[float, Meta(ge=0, lt=2**37)]


class SrunStep(Struct):
    """What one `srun` ran inside the job, as the job itself tells it. `began` and `ended` are
    seconds since 1970, and `peak_memory` is that of its largest task."""

    number: _Count
    name: _Short
    hosts: _Short
    nodes: _Count
    tasks: _Count
    cpus: _Count
    began: _Seconds
    cpu_seconds: _Seconds
    peak_memory: _Count
    ended: _Seconds | None = None
    exit_code: _Count = 0
    signal: _Count = 0

    @classmethod
    def all_in(cls, log: bytes, most: int = MOST_SRUN_STEPS) -> list["SrunStep"]:
        """The latest steps, with those that still run before any other."""
        found = {}
        for line in log.splitlines():
            with suppress(ValueError):  # It was cut, or srun did not write it.
                step = msgspec.json.decode(line, type=cls)
                found[step.number] = step
        kept = sorted(found.values(), key=lambda step: (step.ended is not None, -step.number))
        return sorted(kept[:most], key=lambda step: step.number)


class Sample(Struct):
    """`cores` is the mean since the sample before."""

    at_s: float
    cores: float
    memory: int


class GpuUse(Struct):
    """The most bytes that were held on one device, and the mean percentage of the time in which
    its devices were busy. Either is None where the driver does not tell."""

    peak_memory: int | None = None
    utilization: float | None = None

    @classmethod
    def of_all(cls, some: Iterable["GpuUse | None"]) -> "GpuUse | None":
        known = list(filter(None, some))
        peaks = [use.peak_memory for use in known if use.peak_memory is not None]
        busy = [use.utilization for use in known if use.utilization is not None]
        mean = round(sum(busy) / len(busy), 1) if busy else None
        return cls(max(peaks, default=None), mean) if known else None


class Expected(Struct, frozen=True, omit_defaults=True):
    """How long a job is expected to run, and the bytes that are booked for it if it states none.
    `seconds_from` and `memory_from` say in words what each goes by."""

    seconds: float | None = None
    seconds_from: str | None = None
    memory: int | None = None
    memory_from: str | None = None

    def added_to(self, details: bytes) -> bytes:
        """Encoded details can be large, so they are not decoded for this."""
        if not details.startswith(b'{"'):
            return details
        return b'{"expected":%b,%b' % (msgspec.json.encode(self), details[1:])


class Details(Struct, omit_defaults=True):
    out_of_memory: bool = False
    samples: list[Sample] = []
    steps: list[Step] = []
    gpu: GpuUse | None = None
    files: FileRecord | None = None
    answer: bytes | None = None
    expected: Expected | None = None
    srun_steps: list[SrunStep] = []

    @classmethod
    def decode(cls, stored: bytes | None) -> "Details":
        return msgspec.json.decode(stored, type=cls) if stored else cls()
