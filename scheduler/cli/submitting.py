"""What `fairq submit` and `fairq run` share: a job's flags, and sending it."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from ..client.connection import Connection, Json
from ..client.resuming import look_where_no_worker_can, name_in_storage
from ..client.surroundings import Surroundings
from ..client.upload import delete_if_empty, send_jobs
from ..model import FairqError
from ..text.places import BATCH
from . import completion
from .arguments import (
    PoolName,
    ProjectName,
    Text,
    Texts,
    as_list,
    given,
    gpu_count,
    number,
    parse_counts,
    parse_pairs,
    parse_time,
)
from .copying import copy_files, describe_errors
from .output import say
from .progress import of_bytes

# Options end at the command, so that `fairq run ls -l` needs no `--`.
COMMAND_LAST = {"allow_interspersed_args": False}

_AS_TYPED = """name cpu gpus nodes pool retries cwd count group image shell umask disk workdir
    max_running indices stdin_file stdout stderr open_mode run_on network"""
DEPENDENCY = "BATCH[.JOB][:failure|:any|:start|:each]"
pair = partial(Option, metavar="NAME=VALUE")
_place = partial(Option, metavar="NAME=PLACE")


def job_flags(
    command: Annotated[
        Texts,
        Argument(help="One word runs in a shell; several run as they are.", show_default=False),
    ] = None,
    name: Annotated[Text, Option(help="A label for the batch and its jobs.")] = None,
    cpu: Annotated[Text, Option(help="Cores for each job: 2, 0.25 or 250m; 1 by default.")] = None,
    memory: Annotated[
        Text, Option(help="For each job, such as 4Gi; 4Gi,8Gi tries each in turn.")
    ] = None,
    disk: Annotated[Text, Option(help="The most that it may keep in $FAIRQ_IO.")] = None,
    network: Annotated[Text, Option(help="In a sandbox: host, private or none.")] = None,
    gpus: Annotated[Text, gpu_count(help="GPUs for each job, or a part of one: 0.25.")] = None,
    nodes: Annotated[Text, number(help="Run it on this many instances at once.")] = None,
    run_on: Annotated[Text, Option(help="With first, the other nodes are only held.")] = None,
    instance: Annotated[Texts, Option(help="Run only there; may repeat.")] = None,
    avoid_instance: Annotated[Texts, Option(help="Never run there; may repeat.")] = None,
    resource: Annotated[
        Texts, Option(metavar="NAME=COUNT", help="Such as a licence; may repeat.")
    ] = None,
    pool: PoolName = None,
    timeout: Annotated[
        Text, Option(help="How long a job may run, such as 1h30m; or a list.")
    ] = None,
    signal: Annotated[
        Text, Option(metavar="NAME@TIME", help="Warn it before its end, as in USR1@2m.")
    ] = None,
    retries: Annotated[Text, number(help="Extra tries after a non-zero exit.")] = None,
    cwd: Annotated[Text, Option(help="The directory to run in.")] = None,
    stdin_file: Annotated[Text, Option(help="A file for it to read.")] = None,
    stdout: Annotated[Text, Option(help="A file to write to, in place of the log.")] = None,
    stderr: Annotated[Text, Option(help="Another for its errors.")] = None,
    open_mode: Annotated[Text, Option(help="For those two: truncate, or append.")] = None,
    workdir: Annotated[Text, Option(help="A folder of yours to send, and to run in.")] = None,
    requirements: Annotated[
        Texts, Option(help="A Python package to have, or a .txt file of them; may repeat.")
    ] = None,
    env: Annotated[Texts, pair(help="A variable; may repeat.")] = None,
    export: Annotated[
        Texts, Option(metavar="ALL|NAME", help="Pass on your variables; may repeat.")
    ] = None,
    shell: Annotated[Text, Option(help="For a command of one word, such as bash.")] = None,
    umask: Annotated[Text, Option(help="Such as 027; yours on a shared file system.")] = None,
    label: Annotated[Texts, pair(help="A label that the instance must have.")] = None,
    priority: Annotated[int | None, Option(help="Orders your own batches, higher first.")] = None,
    project: ProjectName = None,
    qos: Annotated[
        Text, Option(help="Its limits and rank, such as debug.", autocompletion=completion.qos)
    ] = None,
    reservation: Annotated[
        Text, Option(help="Run only within it.", autocompletion=completion.reservations)
    ] = None,
    hold: Annotated[bool, Option("--hold", help="Start nothing until `fairq release`.")] = False,
    begin: Annotated[Text, Option(metavar="TIME", help="Not before then, such as +2h.")] = None,
    after_batch: Annotated[
        Texts, Option(metavar=DEPENDENCY, help="Once that has succeeded; may repeat.")
    ] = None,
    singleton: Annotated[
        bool, Option("--singleton", help="After your earlier batches of this name.")
    ] = False,
    notify: Annotated[
        Texts, Option(metavar="ADDRESS|URL", help="Tell them how it went; may repeat.")
    ] = None,
    notify_on: Annotated[
        Text, Option(help="Of start, failure, success and end; failure,end by default.")
    ] = None,
    api_access: Annotated[
        bool, Option("--api-access", help="Let it submit and steer jobs, as you.")
    ] = False,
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
    return given(
        **{name: options[name] for name in ("name", "priority", "project", "qos", "reservation")},
        held=options["hold"] or None,
        not_before=options["begin"] and parse_time("--begin", options["begin"]),
        depends_on=[parse_dependency(text) for text in options["after_batch"] or ()] or None,
        singleton=options["singleton"] or None,
        notify=_notices(options["notify"] or [], options["notify_on"]) or None,
    )


def _notices(addresses: list[str], on: str | None) -> list[Json]:
    if on and not addresses:
        raise FairqError("--notify-on needs --notify")
    return [given(to=to, on=on and on.lower().replace(",", " ").split()) for to in addresses]


def parse_dependency(text: str) -> Json:
    form = r"([0-9]{1,18})(?:\.([0-9]{1,18}))?(?::(success|failure|any|start))?(:each)?"
    if not (match := re.fullmatch(form, text.strip())):
        forms = "7, 7.3, 7:failure, 7:any, 7:start or 7:each"
        raise FairqError(f"--after-batch takes {forms}, not {text[:40]!r}")
    rare = given(job=match[2] and int(match[2]), each=match[4] and True)
    return {"batch": int(match[1]), "on": match[3] or "success"} | rare


def job_from(options: dict[str, Any]) -> Json:
    command = options["command"] or None
    return given(
        **{name: options.get(name) for name in _AS_TYPED.split()},
        **{name: as_list(options[name]) for name in ("memory", "timeout")},
        requirements=options["requirements"] or None,
        command=command[0] if command and len(command) == 1 else command,
        preemptible=options["preemptible"] or None,
        api_access=options["api_access"] or None,
        instances=options["instance"] or None,
        avoid_instances=options["avoid_instance"] or None,
        env=parse_pairs("--env", options["env"]),
        labels=parse_pairs("--label", options["label"]),
        resources=parse_counts("--resource", options["resource"]),
        signal=options["signal"] and _signal(options["signal"]),
        volumes=options["volume"] or None,
        secrets=options["secret"] or None,
        inputs=[{"from": place, "to": name} for name, place in _pairs("input", options)] or None,
        outputs=[{"from": name, "to": place} for name, place in _pairs("output", options)] or None,
    )


def _signal(text: str) -> Json:
    name, _, before = text.partition("@")
    return given(name=name.strip().upper(), before=before or None)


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
    own_files: Iterable[Path] = (),
    while_sending: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Json:
    """With `to`, its jobs go into that batch. `own_files` are those that it was made from."""
    surroundings = Surroundings(server, flags["export"], own_files)
    jobs: Iterable[Any] = surroundings.add_to(batch.pop("jobs"))
    if batch.get("resume"):
        look_where_no_worker_can(server, batch, jobs := list(jobs))
    target: Any = to or batch
    uploads = flags["upload"]
    if uploads and not to:
        target = server.change("POST", "/batches", batch)["id"]
    try:
        if uploads and batch.get("resume"):  # The earlier copy may have files that are now gone.
            for name in filter(None, map(name_in_storage, uploads)):
                server.change("DELETE", f"/batches/{target}/files/{quote(name)}")
        reports = copy_files(uploads, BATCH, "directory", target) if uploads else []
        if failures := describe_errors(reports):
            raise FairqError(f"--upload: {'; '.join(failures)}")
        with while_sending(), of_bytes("uploading") as progress:
            return send_jobs(
                server, jobs, target, progress.set, wait=wait, files=surroundings.files
            )
    except (FairqError, KeyboardInterrupt):
        if uploads and not to:
            delete_if_empty(server, target)
        raise
