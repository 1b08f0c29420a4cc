"""The Standard Workload Format: a header of `;` lines, and then 18 numbers for each job."""

import gzip
import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from ..model import FairqError
from ..text.reading import decode

FIELDS = 18
_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?([eE][-+]?\d{1,2})?", re.ASCII)
_FIELD_NAMES = {1: "submit time", 3: "run time", 4: "processors", 7: "processors asked", 8: "limit"}


class TraceJob(NamedTuple):
    """Times are in milliseconds. It runs for `run_time`, which is at most `limit`."""

    submitted: int
    run_time: int
    limit: int
    width: int
    user: str


class Trace(NamedTuple):
    cores: int
    jobs: list[TraceJob]
    skipped: int


def read_lines(path: Path) -> list[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            return re.split(r"\r\n?|\n", decode(file.read(), path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FairqError(f"{path}: {error}") from None


def read_trace(path: Path, cores: int | None = None, lines: list[str] | None = None) -> Trace:
    """`lines` are the file's, if it has been read."""
    jobs, rows = [], 0
    for number, line in enumerate(lines or read_lines(path), start=1):
        row, _, comment = line.partition(";")
        if row.strip():
            rows += 1
            jobs += _parse_row(row, f"{path}, line {number}")
        elif size := re.match(r"\s*MaxProcs\s*:\s*(\d+)", comment, re.IGNORECASE):
            cores = cores or int(size[1])
    if not cores:
        raise FairqError(f"{path} has no `; MaxProcs:` line: give the machine's size with --cores")
    return fitting(jobs, rows, cores, path)


def fitting(jobs: list[TraceJob], n_rows: int, cores: int, path: Path) -> Trace:
    """The jobs that a machine of this size can run, in the order of their submission."""
    jobs = sorted((job for job in jobs if job.width <= cores), key=lambda job: job.submitted)
    if not jobs:
        raise FairqError(f"{path} has no job with a run time and a width of 1 to {cores}")
    return Trace(cores, jobs, n_rows - len(jobs))


def _parse_row(row: str, where: str) -> list[TraceJob]:
    """Nothing for a job without a submit time, a run time or a width."""
    fields = row.split()
    if len(fields) != FIELDS:
        raise FairqError(
            f"{where}: expected {FIELDS} numbers with spaces between, not {len(fields)}"
        )
    submitted, run_time, given, asked, limit = (_number(fields, at, where) for at in _FIELD_NAMES)
    width = asked if asked > 0 else given
    if submitted < 0 or run_time < 0 or width <= 0:
        return []
    limit = limit if limit > 0 else run_time
    submitted, run_time, limit = (math.ceil(s * 1000) for s in (submitted, run_time, limit))
    return [TraceJob(submitted, min(run_time, limit), limit, math.ceil(width), fields[11])]


def _number(fields: list[str], at: int, where: str) -> float:
    if not _NUMBER.fullmatch(fields[at]):
        field = f"field {at + 1} ({_FIELD_NAMES[at]})"
        raise FairqError(f"{where}: {field} is {fields[at][:20]!r}, which is not a number")
    return float(fields[at])
