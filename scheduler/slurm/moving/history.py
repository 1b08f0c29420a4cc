"""Reads what `sacct --parsable2` has printed, as a log for `fairq simulate`."""

from datetime import datetime
from itertools import accumulate
from pathlib import Path

from ...model import FairqError
from ...simulation.swf import Trace, TraceJob, fitting
from .. import units

COMMAND = "sacct -aXP -S now-365days -o JobID,User,Submit,Start,End,Timelimit,AllocCPUS"
# The file needs one column of each group. A group's first name is the one that is used here.
_NEEDED = (("submit",), ("start",), ("end",), ("alloccpus", "ncpus", "reqcpus"), ("user", "uid"))
_NO_MOMENT = ("", "None", "Unknown")


def is_from_sacct(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip()), "")
    return first.lstrip()[:1].isalpha() or "|" in first.partition(";")[0]


def _ms(text: str) -> int:
    """With SLURM_TIME_FORMAT=%s, a moment is a number of seconds."""
    return 1000 * int(text if text.isdigit() else datetime.fromisoformat(text).timestamp())


def _limit_ms(row: dict[str, str]) -> int:
    text = row.get("timelimit") or row.get("timelimitraw", "")
    return 1000 * (units.parse_limit(text) or 0) if text[:1].isdigit() else 0


def trace_of(lines: list[str], path: Path, cores: int | None) -> Trace:
    """Without `cores`, the machine is as large as the most that the jobs ever held at once."""
    numbered = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    headings = numbered[0][1].lower().split("|")
    for names in _NEEDED:
        if not (found := next((name for name in names if name in headings), None)):
            raise FairqError(
                f"{path} has no column {names[0]} between `|`: write it with `{COMMAND}`"
            )
        headings[headings.index(found)] = names[0]
    jobs, held, n_rows = list[TraceJob](), list[tuple[int, int]](), 0
    for number, line in numbered[1:]:
        try:
            if len(cells := line.split("|")) != len(headings):
                raise ValueError(f"it has {len(cells)} cells, and the heading {len(headings)}")
            row = dict(zip(headings, cells, strict=True))
            if not row["user"] or line == numbered[0][1]:  # A step, or a heading of joined files.
                continue
            n_rows += 1
            if row["start"] in _NO_MOMENT or row["end"] in _NO_MOMENT:
                continue
            start, end, width = _ms(row["start"]), _ms(row["end"]), int(row["alloccpus"])
            submitted, limit = _ms(row["submit"]), _limit_ms(row) or end - start
        except ValueError as error:
            raise FairqError(f"{path}, line {number}: {error}") from None
        if width > 0 and end >= start:
            jobs.append(TraceJob(submitted, min(end - start, limit), limit, width, row["user"]))
            held += [(start, width), (end, -width)]  # Sorted, an end comes before a start.
    at_once = accumulate(change for _, change in sorted(held))
    cores = cores or max([1, *at_once, *(job.width for job in jobs)])
    first = min((job.submitted for job in jobs), default=0)
    return fitting(
        [job._replace(submitted=job.submitted - first) for job in jobs], n_rows, cores, path
    )
