"""What `fairq submit` and `fairq run` share: a job's flags, and sending it."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from ..client.connection import Connection, Json
from ..client.surroundings import Surroundings
from ..client.upload import delete_if_empty, send_jobs
from ..model import FairqError
from ..model.places import BATCH
from .arguments import PoolName, ProjectName, Text, Texts, given, parse_pairs
from .copying import copy_files, describe_errors
from .output import say, show_progress

# Options end at the command, so that `fairq run ls -l` needs no `--`.
COMMAND_LAST = {"allow_interspersed_args": False}

_AS_TYPED = "name cpu memory gpus pool timeout retries cwd count group image shell umask disk"
pair = partial(Option, metavar="NAME=VALUE")
_place = partial(Option, metavar="NAME=PLACE")


def job_flags(
    command: Annotated[
        Texts,
        Argument(help="One word runs in a shell; several run as they are.", show_default=False),
    ] = None,
    name: Annotated[Text, Option(help="A label for the batch and its jobs.")] = None,
    cpu: Annotated[Text, Option(help="Cores for each job: 2, 0.25 or 250m; 1 by default.")] = None,
    memory: Annotated[Text, Option(help="Memory for each job, such as 512M or 4Gi.")] = None,
    disk: Annotated[Text, Option(help="The most that it may keep in $FAIRQ_IO.")] = None,
    gpus: Annotated[int | None, Option(help="GPUs for each job.")] = None,
    pool: PoolName = None,
    timeout: Annotated[Text, Option(help="How long a job may run, such as 90s or 1h30m.")] = None,
    retries: Annotated[int | None, Option(help="Extra tries after a non-zero exit.")] = None,
    cwd: Annotated[Text, Option(help="The directory to run in.")] = None,
    env: Annotated[Texts, pair(help="A variable; may repeat.")] = None,
    export: Annotated[
        Texts, Option(metavar="ALL|NAME", help="Pass on your variables; may repeat.")
    ] = None,
    shell: Annotated[Text, Option(help="For a command of one word, such as bash.")] = None,
    umask: Annotated[Text, Option(help="Such as 027; yours on a shared file system.")] = None,
    label: Annotated[Texts, pair(help="A label that the instance must have.")] = None,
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


def batch_fields(options: dict[str, Any]) -> Json:
    return given(**{name: options[name] for name in ("name", "priority", "project")})


def job_from(options: dict[str, Any]) -> Json:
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
    return [parse_pairs(f"--{flag}", [text]).popitem() for text in options[flag] or ()]


def with_command(job: Json) -> Json:
    if "command" not in job:
        raise FairqError("give a command to run, as in: fairq submit -- echo hello")
    for name, value in job.get("env", {}).items():
        if re.search(r"\$\{?HOME\b", value) and name != "HOME":
            say(f"--env {name}: $HOME stays as it is; ~/ is expanded")
    return job


def send(
    server: Connection,
    batch: Json,
    flags: Json,
    to: int | None = None,
    wait: bool = True,
    while_sending: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Json:
    """With `to`, its jobs go into that batch."""
    jobs = Surroundings(server, flags["export"]).add_to(batch.pop("jobs"))
    target: Any = to or batch
    if (uploads := flags["upload"]) and not to:
        target = server.change("POST", "/batches", batch)["id"]
    try:
        reports = copy_files(uploads, BATCH, "directory", target) if uploads else []
        if failures := describe_errors(reports):
            raise FairqError(f"--upload: {'; '.join(failures)}")
        with while_sending():
            return send_jobs(server, jobs, target, _show_upload, wait=wait)
    except (FairqError, KeyboardInterrupt):
        if uploads and not to:
            delete_if_empty(server, target)
        raise


def _show_upload(sent: int, total: int) -> None:
    show_progress("uploading", sent, total, last=sent == total)
