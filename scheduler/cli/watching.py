"""The commands that show batches and jobs, wait for them, and cancel them."""

import shlex
import sys
import time
from collections.abc import Iterable
from math import inf
from typing import Annotated, BinaryIO

import typer
from typer import Argument, Option

from ..client.connection import Connection, Json
from ..model.decoding import parse_field
from ..model.errors import FairqError
from ..model.quantities import format_size, parse_duration
from ..model.states import FINISHED, STATE_NAMES
from .arguments import Target, connect
from .output import AsJson, describe_counts, local_time, plain, print_json, print_table, report, say

commands = typer.Typer()

_ENDED = [STATE_NAMES[state] for state in FINISHED]

BatchOrJob = Annotated[str, Argument(metavar="BATCH[.JOB]", show_default=False)]
User = Annotated[str | None, Option(help="Those of this user.")]
AllUsers = Annotated[bool, Option("--all-users", help="Everyone's that you may see.")]
Unfinished = Annotated[bool, Option("--unfinished", help="Only those that have not ended.")]
Limit = Annotated[int, Option(min=1, help="Show at most this many.")]


@commands.command("list")
def list_batches(
    user: User = None,
    all_users: AllUsers = False,
    unfinished: Unfinished = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List your batches, newest first."""
    filters = {"user": user, "all_users": all_users, "unfinished": unfinished}
    if batches := _listed("batches", limit, filters, as_json):
        rows = [
            (b["id"], b["name"], b["user"], b["state"], local_time(b["created_at"]), _progress(b))
            for b in batches
        ]
        print_table(("BATCH", "NAME", "USER", "STATE", "SUBMITTED", "JOBS"), rows)


@commands.command()
def jobs(
    batch: Annotated[int | None, Argument(help="Only this batch's.", show_default=False)] = None,
    state: Annotated[list[str] | None, Option(help="Only in this state; may repeat.")] = None,
    user: User = None,
    all_users: AllUsers = False,
    unfinished: Unfinished = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List jobs: newest batch first, then by id."""
    filters = {"user": user, "all_users": all_users, "unfinished": unfinished}
    if found := _listed("jobs", limit, filters | {"batch": batch, "state": state}, as_json):
        rows = [
            (_job_id(j), j["name"], j["user"], j["state"], j["exit_code"], _note(j)) for j in found
        ]
        print_table(("JOB", "NAME", "USER", "STATE", "EXIT", "NOTE"), rows)


def _listed(what: str, limit: int, filters: Json, as_json: bool) -> list[Json]:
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
    found = connect().call("GET", parsed.path)
    if as_json:
        print_json(found)
        return
    fields = _batch_fields(found) if parsed.job is None else _job_fields(found)
    print_table((), [(name, value) for name, value in fields.items() if value is not None])
    if found.get("attempts"):
        print()
        rows = [
            (
                *(a["attempt"], a["instance"]),
                *(local_time(a["started_at"]), local_time(a["finished_at"])),
                *(a["reason"], a["exit_code"], a["error"]),
            )
            for a in found["attempts"]
        ]
        print_table(("ATTEMPT", "INSTANCE", "STARTED", "ENDED", "REASON", "EXIT", "ERROR"), rows)


def _batch_fields(batch: Json) -> Json:
    return {
        "batch": batch["id"],
        **{name: batch[name] for name in ("name", "user", "project", "state")},
        "jobs": _progress(batch),
        "submitted": local_time(batch["created_at"]),
        "finished": local_time(batch["finished_at"]),
        **{f"attribute {name}": value for name, value in batch["attributes"].items()},
    }


def _job_fields(job: Json) -> Json:
    spec = job["spec"]
    command = spec["command"]
    return {
        "job": _job_id(job),
        **{name: job[name] for name in ("name", "user", "pool", "state")},
        "exit code": job["exit_code"],
        "waiting" if job["waiting"] else "error": _note(job),
        "command": command if isinstance(command, str) else shlex.join(command),
        "directory": spec["cwd"],
        "cores": spec["cpu"],
        "memory": spec["memory"] and format_size(spec["memory"]),
        "gpus": spec["gpus"] or None,
        "timeout": spec["timeout"] and f"{spec['timeout']:g} s",
        "after": ", ".join(map(str, spec["after"])) or None,
    }


@commands.command()
def why(target: BatchOrJob, as_json: AsJson = False) -> None:
    """Say why a job waits, or the first waiting job of a batch."""
    server, parsed = connect(), Target.parse(target)
    if parsed.job is not None:
        job = server.call("GET", parsed.path)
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
        if (n_jobs := server.call("GET", f"/batches/{batch_id}")["n_jobs"]) != 1:
            raise FairqError(f"batch {batch_id} has {n_jobs} jobs: name one, as in {batch_id}.1")
        job_id = 1
    blocks = server.log(batch_id, job_id, follow=follow, tail=tail, attempt=attempt)
    if as_json:
        text = b"".join(blocks).decode(errors="replace")
        print_json({"batch_id": batch_id, "job_id": job_id, "log": text})
    elif follow and not attempt:
        follow_job(server, batch_id, job_id, sys.stdout.buffer, tail, from_first=False)
    else:
        _copy(blocks, sys.stdout.buffer)


def _copy(blocks: Iterable[bytes], out: BinaryIO) -> None:
    for block in blocks:
        out.write(block)
        out.flush()


def follow_job(
    server: Connection,
    batch_id: int,
    job_id: int,
    out: BinaryIO,
    tail: int | None = None,
    from_first: bool = True,
) -> Json:
    """Copy the log of one attempt after another, and give the job once it has ended."""
    path = Target(batch_id, job_id).path
    job = server.call("GET", path)
    if job["waiting"]:
        say(f"job {batch_id}.{job_id} waits: {job['waiting']['detail']}")
    attempt = 1 if from_first else max(1, job["n_attempts"])
    while True:
        _copy(server.log(batch_id, job_id, follow=True, tail=tail, attempt=attempt), out)
        job = server.call("GET", path)
        if job["state"] in _ENDED and job["n_attempts"] <= attempt:
            return job
        attempt, tail = attempt + 1, None
        say(f"job {batch_id}.{job_id} goes on with attempt {attempt}")


@commands.command()
def wait(
    batches: Annotated[list[int], Argument(metavar="BATCH...", show_default=False)],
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
    batch = server.wait(batch_id, seconds)
    report(batch, as_json, f"batch {batch_id}: {batch['state']} ({_progress(batch)})")
    return bool(batch["state"] == "Success")


@commands.command()
def cancel(
    targets: Annotated[list[str], Argument(metavar="BATCH[.JOB]...", show_default=False)],
    force: Annotated[bool, Option("--force", help="Cancel always_run jobs too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cancel batches or jobs."""
    server = connect()
    for text, target in [(text, Target.parse(text)) for text in targets]:
        answer = server.call("POST", f"{target.path}/cancel", force=force)
        too_late = answer["state"] in _ENDED and answer["state"] != "Cancelled"
        message = (
            f"{text} had already ended: {answer['state']}" if too_late else f"cancelled {text}"
        )
        report(answer, as_json, message)
