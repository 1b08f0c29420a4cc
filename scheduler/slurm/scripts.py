"""Reads a batch script and its `#SBATCH` lines, and makes a batch of them."""

import os
import re
from collections.abc import Iterator

from ..client.transport import Transport
from ..model import variables
from ..text.indices import Indices, format_runs, joined, parse_runs
from ..text.reading import decode
from . import patterns
from .allocation import INVALID_ARRAY, Allocation
from .job_options import SBATCH
from .jobs import own_login
from .options import Options, unsupported
from .talking import Refusal, Rejection, fatal, say

_PIECE = re.compile(r"""(\s+)|(#.*)|\\(.)|"([^"]*)"|'([^']*)'|([^\s"'\\#]+)|(.)""")
# Slurm takes these for comments, and the job would run without what its author asked for.
_MISTYPED = re.compile(r"(?:\s+#SBATCH|#sbatch)\s+-")

# Ranges that overlap are merged index by index, so their size is limited.
MOST_SORTED = 1_000_000


def decode_script(content: bytes, name: str) -> str:
    """Unlike Slurm, this takes a script that was saved on Windows, since its meaning is clear."""
    return decode(content, name).replace("\r\n", "\n")


def _words(text: str, where: str) -> Iterator[str]:
    word, start = None, 0
    for match in _PIECE.finditer(text):
        if match[7] in ('"', "'"):
            raise fatal(f"{where}: Unmatched `{match[7]}` in [{text[start:]}]")
        if match[1] or match[2]:
            yield from () if word is None else [word]
            word, start = None, match.start()
        else:
            word = (word or "") + match[match.lastindex or 0]
    yield from () if word is None else [word]


def options_in(script: str, name: str, ignores_pbs: bool) -> Options:
    """Read the directives, which end at the first line that is neither blank nor a comment."""
    if "\r#SBATCH" in script:
        raise Refusal(f"the lines of {name} end in \\r alone: convert it with mac2unix")
    words, is_over, unread, foreign = list[str](), False, list[int](), False
    for number, line in enumerate(script.split("\n"), start=1):
        is_ours = line.startswith(("#SBATCH", "#SLURM "))
        if is_ours and not is_over:
            words += _words(line[7:], f"{name}: line {number}")
        elif not is_over and _MISTYPED.match(line):
            unread.append(number)
        foreign |= not is_over and line.startswith(("#PBS ", "#BSUB "))
        is_over |= bool(line.strip()) and not line.lstrip().startswith("#")
    options, others = SBATCH.read(words)
    if others and others[0].lower() in ("hetjob", "packjob"):
        raise unsupported("heterogeneous jobs")
    if others:
        raise Refusal(f"Invalid directive found in batch script: {others[0]}", code=255)
    if foreign and not (ignores_pbs or "ignore-pbs" in options):
        if not options:
            raise Refusal("fairq does not read #PBS and #BSUB lines: write them as #SBATCH")
        say("warning: fairq ignores the script's #PBS and #BSUB lines")
    if unread:
        say(f"warning: line {unread[0]} is only a comment: a directive begins with #SBATCH")
    return options


def _array_of(text: str) -> tuple[Indices, int]:
    """The indices of --array, and how many tasks may run at once, or 0 for no limit."""
    ranges, has_most, most = text.partition("%")
    try:
        runs = sorted(
            parse_runs(re.sub(r"[\[\]]", "", ranges).strip(",")), key=lambda run: run.start
        )
        if has_most and not (most.isascii() and most.isdigit()):
            raise ValueError(text)
    except ValueError:
        raise Rejection(INVALID_ARRAY) from None
    try:
        return Indices(joined(runs)), int(most or 0)
    except ValueError:
        if sum(map(len, runs)) > MOST_SORTED:
            raise Rejection(INVALID_ARRAY, "its ranges overlap") from None
    numbers = sorted({number for run in runs for number in run})
    return Indices(joined(range(number, number + 1) for number in numbers)), int(most or 0)


def _array_variables(indices: Indices) -> dict[str, str]:
    step = next((run.step for run in indices.runs if run.step > 1), 1)
    values = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices.runs[-1][-1], "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}


def _file(pattern: str, allocation: Allocation, is_array: bool) -> str:
    """Fill in the pattern of a file's name. What only the worker knows is left as variables."""
    known = {
        "u": own_login(),
        "x": allocation.name,
        "s": "batch",
        "n": 0,
        "t": 0,
        "a": patterns.NO_TASK,
    }

    def value_of(letter: str, width: int) -> str:
        if is_array and letter in "jJ":
            return f"${{FAIRQ_SLURM_ID:0{width}}}"
        if letter in "AjJ" or (letter == "a" and is_array):
            return f"${{FAIRQ_{'INDEX' if letter == 'a' else 'BATCH_ID'}:0{width}}}"
        if letter == "N":
            return "${FAIRQ_SLURM_NODE}"
        return variables.as_data(patterns.padded(letter, width, known))

    if pattern.lower() == "none":
        return os.devnull
    filled = patterns.fill(pattern, value_of, variables.as_data)
    return variables.escaped(os.path.join(variables.as_data(allocation.directory), filled))


def allocation_for(
    script: str,
    path: str | None,
    arguments: list[str],
    options: Options,
    server: Transport,
    has_log: bool = False,
) -> Allocation:
    """`path` is the script's file, if any. With `has_log`, output that has no --output goes to the
    job's log, and not to slurm-%j.out."""
    indices, most = _array_of(options["array"]) if options.get("array") else (None, 0)
    name = "wrap" if "wrap" in options else os.path.basename(path or "sbatch")
    allocation = Allocation(options, server, name, indices)
    job, usual_output = allocation.job, "slurm-%A_%a.out" if indices else "slurm-%j.out"
    job |= {"command": script, "arguments": arguments, "max_running": most or None}
    job["open_mode"] = "append" if options.get("open-mode", "").lower()[:1] == "a" else "truncate"
    job["exported"] |= {f"SLURM_{name}": "0" for name in ("PROCID", "LOCALID", "NODEID", "GTIDS")}
    job["exported"]["ENVIRONMENT"] = "BATCH"
    if "no-requeue" in options:
        job["max_attempts"] = 1
    if indices:
        job |= {"indices": format_runs(indices.runs), "slurm": "array"}
        job["exported"] |= _array_variables(indices)
        allocation.note(array=job["indices"], throttle=str(most or ""))
    files = {
        "stdin_file": options.get("input"),
        "stdout": options.get("output") or (None if has_log else usual_output),
        "stderr": options.get("error"),
    }
    for field, pattern in files.items():
        if pattern:
            job[field] = _file(pattern, allocation, indices is not None)
            allocation.note(**{field: pattern})
    command = " ".join([os.path.abspath(path), *arguments]) if path else ""
    allocation.note(kind="batch", command=command[:4096], once="1" * ("no-requeue" in options))
    return allocation
