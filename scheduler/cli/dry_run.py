"""`fairq submit --dry-run`."""

import re
import shlex
from bisect import bisect_right
from collections.abc import Iterator

from ..client.connection import Connection, Json, encode
from ..client.resuming import contents_of, look_where_no_worker_can
from ..model.decoding import parse_field
from ..model.limits import LIMITS
from ..model.specs import REASON, SET_ASIDE
from ..text.indices import Indices
from .descriptions import jobs_text, name_of, say_left_out, say_reasons
from .output import print_json, print_table, say, wants_json


def show_dry_run(server: Connection, batch: Json, to: int | None, uploads: list[str]) -> None:
    checked: Json = {}
    if to or len(encode(batch)) > LIMITS.body_bytes:
        say("the server has not checked these: it checks only a new batch that fits one request")
    else:
        asked = dict(batch)
        if batch.get("resume"):
            asked["seen"] = {"uploads": contents_of(uploads)}
            look_where_no_worker_can(server, asked, batch["jobs"])
        checked = server.change("POST", "/batches/check", asked)
    entries = list(_entries(batch["jobs"], checked.get("to_run"), checked.get("reasons") or []))
    if wants_json():
        print_json(batch | {"jobs": [job for _, job in entries]})
    elif entries:
        headings = ("JOBS", "NAME", "CPU", "MEMORY", "TIMEOUT", "AFTER", "COMMAND")
        print_table(headings, (_row(job, count) for count, job in entries))
    total = sum(count for count, _ in entries)
    if batch.get("resume") and checked:
        jobs = [job for _, job in entries]
        if checked["n_jobs"] > total:
            jobs.append({"name": SET_ASIDE, "attributes": {REASON: checked["reasons"][-1]}})
        say_reasons(jobs, len(jobs), "--json lists them all")
        say_left_out(checked, checked["resumes"])
    say(f"{jobs_text(checked.get('n_jobs', total))} would be submitted; nothing was")


def _entries(
    jobs: list[Json], to_run: list[list[int]] | None, reasons: list[str]
) -> Iterator[tuple[int, Json]]:
    """The entries that would run, each with how many of its jobs would. In a resume, `to_run` has
    the ranges of job ids that are left, and none spans two entries."""
    first, starts = 1, [start for start, _ in to_run or ()]
    for job in (job for job in jobs if isinstance(job, dict)):
        count = size = job["count"] if isinstance(job.get("count"), int) else 1
        if "count" not in job and isinstance(job.get("indices"), str):
            count = size = len(parse_field("indices", Indices.parse, job["indices"]))
        if to_run is not None:
            ours = slice(bisect_right(starts, first - 1), bisect_right(starts, first + size - 1))
            count = sum(last - start + 1 for start, last in to_run[ours])
            why = "; ".join(list(dict.fromkeys(reasons[ours]))[:3])
            job = job | {"attributes": (job.get("attributes") or {}) | {REASON: why}}
        if count:
            yield count, job
        first += size


def _row(job: Json, count: int) -> tuple[object, ...]:
    after = [*job.get("after", ()), *(f"each {name}" for name in job.get("after_each", ()))]
    amounts = (job.get(name) for name in ("memory", "timeout"))
    shown = ([*map(str, amount)] if isinstance(amount, list) else amount for amount in amounts)
    return count, name_of(job), job.get("cpu", 1), *shown, [*map(str, after)], _command_text(job)


def _command_text(job: Json) -> str:
    """The command, with the values from its line or row in place of their variables."""
    command, known = job.get("command") or "", job.get("exported") or {}

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in known:
            return match[0]
        return shlex.quote(known[name]) if match[1] else known[name]

    reference = r"\$\{(FAIRQ_(?:ROW|LINE)\w*)\??\}"
    quoted_or_bare = re.compile(f'"{reference}"|{reference}')
    if isinstance(command, str):
        return quoted_or_bare.sub(value, command.strip())
    return shlex.join(quoted_or_bare.sub(value, str(word)) for word in command)
