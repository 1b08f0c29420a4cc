"""The commands that show batches and jobs, and wait for them."""

import shlex
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from math import inf
from typing import Annotated, BinaryIO

import typer
from typer import Argument, Option

from ..client.connection import Connection, Json
from ..model.decoding import parse_field
from ..model.errors import FairqError
from ..model.quantities import format_size, parse_duration
from ..model.states import FINISHED, STATE_NAMES
from . import completion
from .arguments import Limit, PoolName, ProjectName, Target, UserName, connect
from .output import (
    AsJson,
    describe_counts,
    local_time,
    plain,
    print_json,
    print_table,
    report,
    say,
    show_progress,
)

commands = typer.Typer()

REDRAW_SECONDS = 1

BatchOrJob = Annotated[
    str, Argument(metavar="BATCH[.JOB]", autocompletion=completion.batches, show_default=False)
]
NamePart = Annotated[str | None, Option(help="With this in their name.")]
State = Annotated[list[str] | None, Option(help="In this state; may repeat.")]
Attribute = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="With it; may repeat.")]
AllUsers = Annotated[bool, Option("--all-users", help="Everyone's that you may see.")]
Unfinished = Annotated[bool, Option("--unfinished", help="Only those that have not ended.")]


@commands.command("list")
def list_batches(
    context: typer.Context,
    name: NamePart = None,
    state: State = None,
    attribute: Attribute = None,
    user: UserName = None,
    project: ProjectName = None,
    pool: PoolName = None,
    all_users: AllUsers = False,
    unfinished: Unfinished = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List your batches, newest first.

    For example: fairq list --state Failed --attribute sample=NA12878
    """
    if batches := _listed("batches", **context.params):
        print_batches(batches)


def print_batches(batches: list[Json]) -> None:
    rows = [
        (b["id"], b["name"], b["user"], b["state"], local_time(b["created_at"]), _progress(b))
        for b in batches
    ]
    print_table(("BATCH", "NAME", "USER", "STATE", "SUBMITTED", "JOBS"), rows)


@commands.command()
def jobs(
    context: typer.Context,
    batch: Annotated[int | None, Argument(autocompletion=completion.batches)] = None,
    name: NamePart = None,
    state: State = None,
    attribute: Attribute = None,
    group: Annotated[str | None, Option(help="In this group, or beneath it.")] = None,
    user: UserName = None,
    project: ProjectName = None,
    pool: PoolName = None,
    all_users: AllUsers = False,
    unfinished: Unfinished = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List jobs: newest batch first, then by id.

    For example: fairq jobs 12 --state Failed --state Error
    """
    if found := _listed("jobs", **context.params):
        rows = [
            (_job_id(j), j["name"], j["user"], j["state"], j["exit_code"], _note(j)) for j in found
        ]
        print_table(("JOB", "NAME", "USER", "STATE", "EXIT", "NOTE"), rows)


def _listed(what: str, limit: int, as_json: bool, **filters: object) -> list[Json]:
    """The items that are still to be printed as a table."""
    items = list(connect().pages(f"/{what}", limit + 1, **filters))
    if len(items) > limit:
        say(f"showing the first {limit} {what}; --limit shows more")
    if as_json:
        print_json({what: items[:limit]})
        return []
    if not items:
        say(f"no {what}")
    return items[:limit]


def _job_id(job: Json) -> str:
    return f"{job['batch_id']}.{job['job_id']}"


def _progress(batch: Json) -> str:
    cancelling = " (cancelling)" if batch["cancelled"] and not batch["complete"] else ""
    return describe_counts(batch["counts"]) + cancelling


def _note(job: Json) -> str | None:
    return "{reason}: {detail}".format(**job["waiting"]) if job["waiting"] else job["error"]


@commands.command()
def show(target: BatchOrJob, as_json: AsJson = False) -> None:
    """Show a batch, or a job with its attempts."""
    parsed = Target.parse(target)
    found = connect().get(parsed.path)
    if as_json:
        print_json(found)
        return
    fields = _batch_fields(found) if parsed.job is None else _job_fields(found)
    print_table((), [(name, value) for name, value in fields.items() if value is not None])
    if parsed.job is None and (groups := connect().get(f"{parsed.path}/groups")["groups"]):
        print()
        print_table(("GROUP", "JOBS"), [(g["group"], describe_counts(g["counts"])) for g in groups])
    if found.get("attempts"):
        _print_attempts(found["attempts"])


def _print_attempts(attempts: list[Json]) -> None:
    print()
    rows = [
        (
            *(a["attempt"], a["instance"]),
            *(local_time(a["started_at"]), local_time(a["finished_at"])),
            *(a["reason"], a["exit_code"], a["error"]),
        )
        for a in attempts
    ]
    print_table(("ATTEMPT", "INSTANCE", "STARTED", "ENDED", "REASON", "EXIT", "ERROR"), rows)
    if copies := [
        (step["name"], s["source"], s["files"], format_size(s["bytes"]), s["n_errors"])
        for step in attempts[-1]["steps"]
        for s in step["sources"]
    ]:
        print()
        print_table(("STEP", "SOURCE", "FILES", "SIZE", "ERRORS"), copies)


def _asked_and_used(spec: Json, attempts: list[Json]) -> Json:
    cores, memory = (
        f"{spec['cpu']} asked",
        spec["memory"] and f"{format_size(spec['memory'])} asked",
    )
    if attempts and (last := attempts[-1])["cpu_seconds"] is not None:
        began, ended = (datetime.fromisoformat(last[f"{at}_at"]) for at in ("started", "finished"))
        spans = [s["ended_s"] - s["began_s"] for s in last["steps"] if s["name"] == "main"]
        seconds = max(0.001, sum(spans) or (ended - began).total_seconds())
        cores += f", {last['cpu_seconds'] / seconds:.2f} used ({last['cpu_seconds']:g} s of CPU)"
        memory = f"{memory or 'none asked'}, {format_size(last['peak_memory'] or 0)} at the peak"
    return {"cores": cores, "memory": memory}


def _batch_fields(batch: Json) -> Json:
    return {
        "batch": batch["id"],
        **{name: batch[name] for name in ("name", "user", "project", "state")},
        "jobs": _progress(batch),
        "cancelled": batch["cancel_reason"],
        "retry of": batch["retry_of"],
        "submitted": local_time(batch["created_at"]),
        "finished": local_time(batch["finished_at"]),
        **{f"attribute {name}": value for name, value in batch["attributes"].items()},
    }


def _job_fields(job: Json) -> Json:
    spec = job["spec"]
    command = spec["command"]
    return {
        "job": _job_id(job),
        **{name: job[name] for name in ("name", "group", "user", "pool", "state")},
        "exit code": job["exit_code"],
        "waiting" if job["waiting"] else "error": _note(job),
        "command": command if isinstance(command, str) else shlex.join(command),
        "directory": spec["cwd"],
        "image": spec["image"],
        **{name: spec[name] or None for name in ("volumes", "secrets")},
        **_asked_and_used(spec, job["attempts"]),
        "gpus": spec["gpus"] or None,
        "timeout": spec["timeout"] and f"{spec['timeout']:g} s",
        "after": ", ".join(map(str, spec["after"])) or None,
    }


@commands.command()
def why(target: BatchOrJob, as_json: AsJson = False) -> None:
    """Say why a job waits, or the first waiting job of a batch."""
    server, parsed = connect(), Target.parse(target)
    if parsed.job is not None:
        job = server.get(parsed.path)
    else:
        pages = (
            server.pages("/jobs", 1, batch=parsed.batch, state=s) for s in ("Ready", "Pending")
        )
        job = next((job for page in pages for job in page), {})
    if as_json:
        print_json({name: job.get(name) for name in ("batch_id", "job_id", "state", "waiting")})
    elif not job:
        print(f"no job of batch {parsed.batch} waits")
    elif job["waiting"]:
        print(plain("job {} waits ({reason}): {detail}".format(_job_id(job), **job["waiting"])))
    else:
        print(f"job {_job_id(job)} does not wait: it is {job['state']}")


@commands.command()
def logs(
    target: BatchOrJob,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, Option(min=0, help="Only the last lines.")] = None,
    attempt: Annotated[int | None, Option(min=1, help="An earlier attempt's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print what a job wrote. A batch of one job needs no job id."""
    server, (batch_id, job_id) = connect(), Target.parse(target)
    if job_id is None:
        if (n_jobs := server.get(f"/batches/{batch_id}")["n_jobs"]) != 1:
            raise FairqError(f"batch {batch_id} has {n_jobs} jobs: name one, as in {batch_id}.1")
        job_id = 1
    blocks = server.log(batch_id, job_id, follow=follow, tail=tail, attempt=attempt)
    if as_json:
        text = b"".join(blocks).decode(errors="replace")
        print_json({"batch_id": batch_id, "job_id": job_id, "log": text})
        return
    if follow and not attempt:
        current = max(1, announce_wait(server, batch_id, job_id)["n_attempts"])
        blocks = server.follow(batch_id, job_id, current, tail)
    copy(blocks, sys.stdout.buffer)


def copy(blocks: Iterable[bytes], out: BinaryIO) -> None:
    for block in blocks:
        out.write(block)
        out.flush()


def announce_wait(server: Connection, batch_id: int, job_id: int) -> Json:
    job = server.get(Target(batch_id, job_id).path)
    if job["waiting"]:
        say(f"job {batch_id}.{job_id} waits: {job['waiting']['detail']}")
    return job


@commands.command()
def wait(
    batches: Annotated[
        list[int],
        Argument(metavar="BATCH...", autocompletion=completion.batches, show_default=False),
    ],
    timeout: Annotated[str | None, Option(help="Give up after this long.")] = None,
    as_json: AsJson = False,
) -> None:
    """Wait for batches to end. Exits 0 only if all of them succeeded."""
    server, deadline = connect(), inf
    if timeout is not None:
        deadline = time.monotonic() + parse_field("--timeout", parse_duration, timeout) / 1000
    succeeded = [wait_for(server, batch, as_json, deadline - time.monotonic()) for batch in batches]
    raise typer.Exit(0 if all(succeeded) else 1)


def wait_for(server: Connection, batch_id: int, as_json: bool, seconds: float = inf) -> bool:
    deadline, step = time.monotonic() + seconds, REDRAW_SECONDS if sys.stderr.isatty() else inf
    over = False
    while not over:
        batch = server.wait(batch_id, min(step, deadline - time.monotonic()))
        over = batch["complete"] or time.monotonic() >= deadline
        ended = sum(batch["counts"][STATE_NAMES[state]] for state in FINISHED)
        show_progress(f"batch {batch_id}", ended, batch["n_jobs"], last=over)
    report(batch, as_json, f"batch {batch_id}: {batch['state']} ({_progress(batch)})")
    return bool(batch["state"] == "Success")
