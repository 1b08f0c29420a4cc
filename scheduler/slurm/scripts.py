"""From a batch script and its options to a batch."""

import os
import re

from ..client.transport import Transport
from ..model import variables
from ..text.indices import Indices, format_runs, joined, parse_runs
from . import patterns
from .allocation import Allocation
from .finding import own_login
from .nodes import Rejection
from .options import Options

_INVALID_ARRAY = "Invalid job array specification"
# Of ranges that overlap, which have to be gone through.
MOST_SORTED = 1_000_000


def _array_of(text: str) -> tuple[Indices, int]:
    """With how many of it may run at once."""
    ranges, has_most, most = text.partition("%")
    try:
        runs = sorted(
            parse_runs(re.sub(r"[\[\]]", "", ranges).strip(",")), key=lambda run: run.start
        )
        if has_most and not (most.isascii() and most.isdigit()):
            raise ValueError(text)
    except ValueError:
        raise Rejection(_INVALID_ARRAY) from None
    try:
        return Indices(joined(runs)), int(most or 0)
    except ValueError:
        if sum(map(len, runs)) > MOST_SORTED:
            raise Rejection(_INVALID_ARRAY, "its ranges overlap") from None
    numbers = sorted({number for run in runs for number in run})
    return Indices(joined(range(number, number + 1) for number in numbers)), int(most or 0)


def _array_variables(indices: Indices) -> dict[str, str]:
    step = next((run.step for run in indices.runs if run.step > 1), 1)
    facts = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices.runs[-1][-1], "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}


def _file(pattern: str, allocation: Allocation, is_array: bool) -> str:
    """What only a worker knows is left to it, as variables."""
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
            return "${FAIRQ_BATCH_ID}${FAIRQ_JOB_ID:08}"
        if letter in "AjJ" or (letter == "a" and is_array):
            return f"${{FAIRQ_{'INDEX' if letter == 'a' else 'BATCH_ID'}:0{width}}}"
        return (
            "${FAIRQ_NODE}"
            if letter == "N"
            else variables.as_data(patterns.padded(letter, width, known))
        )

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
    """`path` is where the script was read, if from a file. If it `has_log`, it needs no file."""
    indices, most = _array_of(options["array"]) if options.get("array") else (None, 0)
    name = "wrap" if "wrap" in options else os.path.basename(path or "sbatch")
    allocation = Allocation(options, server, name, indices)
    job, output = allocation.job, "slurm-%A_%a.out" if indices else "slurm-%j.out"
    job |= {"command": script, "arguments": arguments, "max_running": most or None}
    job["open_mode"] = "append" if options.get("open-mode", "").lower()[:1] == "a" else "truncate"
    job["exported"] |= {f"SLURM_{name}": "0" for name in ("PROCID", "LOCALID", "NODEID", "GTIDS")}
    job["exported"]["ENVIRONMENT"] = "BATCH"
    if "no-requeue" in options:
        job["max_attempts"] = 1
    if indices:
        job["indices"] = format_runs(indices.runs)
        job["exported"] |= _array_variables(indices)
        allocation.note(array=job["indices"], throttle=str(most or ""))
    files = {
        "stdin_file": options.get("input"),
        "stdout": options.get("output") or output * (not has_log),
    }
    for field, pattern in (files | {"stderr": options.get("error")}).items():
        if pattern:
            job[field] = _file(pattern, allocation, indices is not None)
            allocation.note(**{field: pattern})
    command = " ".join([os.path.abspath(path), *arguments]) if path else ""
    allocation.note(kind="batch", command=command[:4096], once="1" * ("no-requeue" in options))
    return allocation
