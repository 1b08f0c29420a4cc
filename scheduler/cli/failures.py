"""Why a batch's jobs failed, by cause, and the command that mends it."""

import math
import re

from ..client.connection import Connection, Json
from ..model.keys import make_key, slurm_id
from ..model.specs import ROW
from ..model.variables import expand_path
from ..text.indices import Indices
from .descriptions import id_of, jobs_text
from .output import say

CAUSES_SHOWN = 5
LAST_LINES, LONGEST_LINE = 5, 200
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_MEANINGS = {126: ", as for a file that is not executable", 127: ", as for a command not found"}


def say_failures(server: Connection, batch: Json) -> None:
    if not (total := batch["counts"]["Failed"] + batch["counts"]["Error"]):
        return
    batch_id, more, has_rows = batch["id"], dict[str, float](), False
    kinds = server.get(f"/batches/{batch_id}/failures")["failures"][:CAUSES_SHOWN]
    for kind in kinds:
        jobs = [server.get(f"/batches/{batch_id}/jobs/{job_id}") for job_id in kind["jobs"]]
        _say_kind(kind, jobs[0], _last_lines(server, jobs[0]))
        has_rows |= ROW in (jobs[0]["attributes"] or ())
        if file := _file_of_errors(batch, jobs[0]):
            say(f"  the errors of {id_of(jobs[0])} are in {file}")
        for flag, amount in (item for job in jobs for item in _more_for(job).items()):
            more[flag] = max(amount, more.get(flag, 0))
    if rest := total - sum(kind["count"] for kind in kinds):
        say(f"and {rest:,} more: fairq jobs {batch_id} --state Failed,Error")
    if batch["complete"] and not batch["retried_as"]:
        flags = f" --memory {math.ceil(more['memory'] / 2**20)}Mi" if "memory" in more else ""
        flags += f" --timeout {math.ceil(more['timeout'])}s" if "timeout" in more else ""
        when = "with more" if more else "once the cause is mended"
        say(f"to run them again {when}: fairq retry {batch_id}{flags}")
        if has_rows and not more:  # A retry has the cells and commands as they were.
            say(f"or, after editing the sheet or the steps, submit again with --resume {batch_id}")


def _say_kind(kind: Json, job: Json, lines: list[str]) -> None:
    batch_id, code = job["batch_id"], kind["exit_code"]
    cause = kind["error"] or f"exit code {code}{_MEANINGS.get(code, '')}"
    named = zip(kind["jobs"], kind["names"], strict=True)
    jobs = [f"{batch_id}.{job_id}" + (f" ({name})" if name else "") for job_id, name in named]
    jobs += ["..."] * (kind["count"] > len(jobs))
    say(f"{jobs_text(kind['count'])} failed: {cause}")
    say(f"  {', '.join(jobs)}")
    for line in lines:
        say(f"  | {line}")
    if lines:
        say(f"  the rest of that log: fairq logs {batch_id}.{job['job_id']}")


def _file_of_errors(batch: Json, job: Json) -> str | None:
    """The path of the job's standard error. A variable that only its worker knew is left as is."""
    spec, job_id = job["spec"], job["job_id"]
    if not (path := spec.get("stderr") or spec.get("stdout")):
        return None
    known = {"BATCH_ID": batch["id"], "JOB_ID": job_id, "ATTEMPT": job["n_attempts"]}
    known["RANK"] = spec["rank"]
    if spec.get("indices"):
        known["INDEX"] = Indices.parse(spec["indices"])[spec["rank"]]
    if slurm := spec.get("slurm"):
        key = make_key(batch["id"], job_id)
        known["SLURM_ID"] = slurm_id(key, slurm == "array", "INDEX" in known)
    return expand_path(path, {f"FAIRQ_{name}": str(value) for name, value in known.items()}.get)


def _last_lines(server: Connection, job: Json) -> list[str]:
    """The last lines of a job's log. For a gang they come from a node that failed. A line that was
    redrawn, such as a progress bar, is shown in its last state."""
    if not job["attempts"]:
        return []
    failed = (each["node"] for each in job["attempts"][-1]["nodes"] if _has_failed(each))
    which = {"tail": LAST_LINES, "node": next(failed, None) or None}
    end = b""
    for block in server.log(job["batch_id"], job["job_id"], **which):
        end = (end + block)[-(2**16) :]
    lines = end.decode(errors="replace").split("\n")
    shown = (_COLOURS.sub("", line.rstrip().rpartition("\r")[2]) for line in lines)
    return [line[:LONGEST_LINE] + "..." * (len(line) > LONGEST_LINE) for line in shown if line]


def _has_failed(node: Json) -> bool:
    return bool(node["reason"] != "cancelled" and node["exit_code"] != 0)


def _more_for(job: Json) -> dict[str, float]:
    """Twice the memory or the time that it ran out of."""
    last, spec = job["attempts"][-1] if job["attempts"] else {}, job["spec"]
    if last.get("out_of_memory") and (had := spec["memory"] or last["peak_memory"]):
        return {"memory": 2 * had}
    return (
        {"timeout": 2 * spec["timeout"]}
        if last.get("reason") == "timeout" and spec["timeout"]
        else {}
    )
