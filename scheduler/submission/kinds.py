"""Tells which jobs are alike, so that the memory and time of one say something of the next."""

import re

from ..model.specs import JobSpec

LOOKED_AT, MOST_WORDS, LONGEST_KIND = 200, 4, 80

_WORD = re.compile(r"""[^\s;|&()'"]+""")
_TELLING = re.compile(r"[A-Za-z][A-Za-z_-]*|python3[.\d]*|[^=]*\.(py|[Rr]|sh|jl|js|pl|rb|jar|m)")
_PYTHON = re.compile(r"python[\d.]*")


def kind_of(job: JobSpec) -> str:
    """The program, scripts and plain words, such as subcommands, of the job's command. Options,
    numbers and the names of data files are left out, since they differ between like jobs."""
    if job.call is not None:
        return (job.name or "call")[:LONGEST_KIND]
    command = job.command if isinstance(job.command, str) else " ".join(job.command[:LOOKED_AT])
    first, *rest = _WORD.findall(command[:LOOKED_AT]) or [""]
    words = [first.partition("=")[0], *filter(_TELLING.fullmatch, rest)][:MOST_WORDS]
    names = (word.rpartition("/")[2] for word in words)
    return " ".join("python" if _PYTHON.fullmatch(n) else n for n in names)[:LONGEST_KIND] or "job"
