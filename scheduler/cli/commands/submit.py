"""`fairq submit` and `fairq run`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ...client.connection import Connection, Json
from ...client.upload import delete_if_empty, send_jobs
from ...model import FairqError
from ...model.places import BATCH, is_relative
from .. import arguments
from ..arguments import Async, PoolName, ProjectName, Text, Texts, connect, given, parse_pairs
from ..each import jobs_for_each
from ..output import AsJson, print_json, say, show_progress
from .cp import copy_files, describe_errors
from .logs import announce_wait, copy
from .wait import wait_for

commands = typer.Typer()

# Options end at the command, so that `fairq run ls -l` needs no `--`.
_COMMAND_LAST = {"allow_interspersed_args": False}

_AS_TYPED = "name cpu memory gpus pool timeout retries cwd count group image"
_pair = partial(Option, metavar="NAME=VALUE")
_place = partial(Option, metavar="NAME=PLACE")


def _job_flags(
    command: Annotated[
        Texts,
        Argument(help="One word runs in /bin/sh -c; several run as they are.", show_default=False),
    ] = None,
    name: Annotated[Text, Option(help="A label for the batch and its jobs.")] = None,
    cpu: Annotated[Text, Option(help="Cores for each job: 2, 0.25 or 250m; 1 by default.")] = None,
    memory: Annotated[Text, Option(help="Memory for each job, such as 512M or 4Gi.")] = None,
    gpus: Annotated[int | None, Option(help="GPUs for each job.")] = None,
    pool: PoolName = None,
    timeout: Annotated[Text, Option(help="How long a job may run, such as 90s or 2h.")] = None,
    retries: Annotated[int | None, Option(help="Extra tries after a non-zero exit.")] = None,
    cwd: Annotated[Text, Option(help="The directory to run in.")] = None,
    env: Annotated[Texts, _pair(help="A variable; may repeat.")] = None,
    label: Annotated[Texts, _pair(help="A label that the instance must have.")] = None,
    priority: Annotated[int | None, Option(help="Orders your own batches, higher first.")] = None,
    project: ProjectName = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="It may be stopped and queued again.")
    ] = False,
    image: Annotated[Text, Option(help="An OCI image to run in.")] = None,
    volume: Annotated[Texts, Option(help="A volume to mount; may repeat.")] = None,
    secret: Annotated[Texts, Option(help="A secret to set as a variable; may repeat.")] = None,
    input: Annotated[Texts, _place(help="Copy PLACE to $FAIRQ_IO/NAME first.")] = None,
    output: Annotated[Texts, _place(help="Copy $FAIRQ_IO/NAME to PLACE after.")] = None,
    upload: Annotated[Texts, Option(help="A file or directory for the batch's storage.")] = None,
) -> None: ...


@commands.command(context_settings=_COMMAND_LAST)
@arguments.with_flags(_job_flags)
def submit(
    file: Annotated[
        Path | None, Option("--file", "-f", help="A batch in YAML or JSON; - reads stdin.")
    ] = None,
    each: Annotated[
        Path | None,
        Option(help='A job for each line of this file, which is {}, "$1" or the last argument.'),
    ] = None,
    to: Annotated[int | None, Option(help="Add the jobs to this batch.")] = None,
    after: Annotated[Texts, Option(help="With --to: a job's id or name.")] = None,
    group: Annotated[Text, Option(help="A path, such as qc/chr1.")] = None,
    attribute: Annotated[Texts, _pair(help="Of the batch.")] = None,
    no_wait: Async = False,
    count: Annotated[int | None, Option(help="That many jobs, with FAIRQ_RANK from 0.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait, and exit 0 only for success.")] = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Submit a command or a batch file, and print the batch's id.

    For example: fairq submit --count 10 --cpu 2 -- './align.sh $FAIRQ_RANK'

    Or, for each line of a file: fairq submit --each samples.txt -- gzip -9 {}
    """
    if wait and no_wait:
        raise FairqError("give --wait or --async, not both")
    job = _job_from(flags | {"count": count, "group": group})
    if after:
        job["after"] = [int(parent) if parent.isdecimal() else parent for parent in after]
    if file is None:
        job = _with_command(job)
        batch: Json = {"jobs": jobs_for_each(job, each) if each else [job]}
    elif extra := sorted(job.keys() - {"name"}) + ["each"] * bool(each):
        raise FairqError(f"--file cannot go with {' or '.join(extra)}: write it in the file")
    else:
        from ..batch_file import read_batch  # Importing YAML would slow every other command.

        batch = read_batch(file)
    batch |= _batch_fields(flags) | given(attributes=parse_pairs("--attribute", attribute))
    if to and (extra := sorted(batch.keys() - {"jobs", "name"})):
        raise FairqError(f"--to adds jobs, and cannot change a batch's {' or '.join(extra)}")
    server = connect()
    submitted = _submit(server, batch, flags["upload"], to, wait=not no_wait)
    if not as_json:
        print(submitted["id"], flush=True)
    if wait:
        raise typer.Exit(0 if wait_for(server, submitted["id"], as_json) else 1)
    if as_json:
        print_json(submitted)


@commands.command(context_settings=_COMMAND_LAST)
@arguments.with_flags(_job_flags)
def run(
    as_json: Annotated[
        bool, Option("--json", help="Print the job; the log goes to stderr.")
    ] = False,
    **flags: Any,
) -> None:
    """Run one command, show its log, and exit with its code. Ctrl-C cancels it.

    For example: fairq run --memory 4Gi -- python3 train.py
    """
    server = connect()
    batch = {"jobs": [_with_command(_job_from(flags))]} | _batch_fields(flags)
    batch_id = _submit(server, batch, flags["upload"])["id"]
    try:
        announce_wait(server, batch_id, 1)
        copy(server.follow(batch_id, 1), sys.stderr.buffer if as_json else sys.stdout.buffer)
    except (KeyboardInterrupt, BrokenPipeError):
        connect().change("POST", f"/batches/{batch_id}/cancel")
        say(f"cancelled batch {batch_id}")
        raise
    job = server.get(f"/batches/{batch_id}/jobs/1")
    if as_json:
        print_json(job)
    if job["error"]:
        say(f"job {batch_id}.1 ended as {job['state']}: {job['error']}")
    raise typer.Exit(1 if job["exit_code"] is None else job["exit_code"])


def _batch_fields(options: dict[str, Any]) -> Json:
    return given(**{name: options[name] for name in ("name", "priority", "project")})


def _job_from(options: dict[str, Any]) -> Json:
    command = options["command"] or None
    return given(
        **{name: options.get(name) for name in _AS_TYPED.split()},
        command=command[0] if command and len(command) == 1 else command,
        preemptible=options["preemptible"] or None,
        env=parse_pairs("--env", options["env"]),
        labels=parse_pairs("--label", options["label"]),
        volumes=options["volume"] or None,
        secrets=options["secret"] or None,
        inputs=[{"from": place, "to": name} for name, place in _pairs("input", options)] or None,
        outputs=[{"from": name, "to": place} for name, place in _pairs("output", options)] or None,
    )


def _pairs(flag: str, options: dict[str, Any]) -> list[tuple[str, str]]:
    """A name may come twice, as when one file goes to two places."""
    return [parse_pairs(f"--{flag}", [pair]).popitem() for pair in options[flag] or ()]


def _with_command(job: Json) -> Json:
    if "command" not in job:
        raise FairqError("give a command to run, as in: fairq submit -- echo hello")
    return job


def _submit(
    server: Connection, batch: Json, uploads: Texts, to: int | None = None, wait: bool = True
) -> Json:
    shared = [p["name"] for p in server.get("/pools")["pools"] if p["shared_filesystem"]]
    jobs = batch.pop("jobs")
    for job in jobs:
        if isinstance(job, dict) and job.get("pool", "default") in shared:
            _start_from_here(job)
    if not uploads:
        return send_jobs(server, jobs, to or batch, _show_upload, wait=wait)
    batch_id = to or server.change("POST", "/batches", batch)["id"]
    try:
        if failures := describe_errors(copy_files(uploads, BATCH, "directory", batch_id)):
            raise FairqError(f"--upload: {'; '.join(failures)}")
        return send_jobs(server, jobs, batch_id, _show_upload, wait=wait)
    except (FairqError, KeyboardInterrupt):
        if not to:
            delete_if_empty(server, batch_id)
        raise


def _start_from_here(job: Json) -> None:
    """For a pool that shares our file system. A field of the wrong type is left for the server
    to name, and a job that runs in a sandbox would not see our directory."""
    if job.get("image") or job.get("volumes"):
        return
    here = os.getcwd()
    if isinstance(cwd := job.get("cwd") or "", str):
        job["cwd"] = os.path.join(here, cwd) if cwd else here
    if isinstance(env := job.get("env") or {}, dict):
        job["env"] = {"PATH": os.environ.get("PATH", os.defpath)} | env

    def absolute(place: object) -> object:
        if isinstance(place, list):
            return list(map(absolute, place))
        return os.path.join(here, place) if isinstance(place, str) and is_relative(place) else place

    for field, end in (("inputs", "from"), ("outputs", "to")):
        for transfer in job[field] if isinstance(job.get(field), list) else ():
            if isinstance(transfer, dict) and end in transfer:
                transfer[end] = absolute(transfer[end])


def _show_upload(sent: int, total: int) -> None:
    show_progress("uploading", sent, total, last=sent == total)
