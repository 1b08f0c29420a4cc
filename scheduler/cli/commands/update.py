"""Changing what was submitted: `fairq cancel`, `delete`, `retry`, `hold`, `release`, `update`,
`signal` and `requeue`."""

from typing import Annotated, Any

from typer import Argument, Option

from ...client.connection import Connection, Json
from ...model import FairqError
from .. import completion
from ..arguments import (
    Async,
    Batch,
    Commands,
    InstanceName,
    PoolName,
    Target,
    Text,
    Texts,
    UserName,
    as_list,
    given,
    gpu_count,
    parse_time,
)
from ..output import print_result, report_change, say
from ..patience import connect
from ..submitting import DEPENDENCY, parse_dependency

commands = Commands()

Targets = Annotated[
    list[str],
    Argument(metavar="BATCH[.JOB]...", autocompletion=completion.batches, show_default=False),
]


def resource_flags(
    cpu: Annotated[Text, Option(help="Cores for each job.")] = None,
    memory: Annotated[Text, Option(help="For each job, such as 8Gi; or a list: 8Gi,16Gi.")] = None,
    gpus: Annotated[Text, gpu_count(help="GPUs for each job.")] = None,
    timeout: Annotated[Text, Option(help="How long a job may run; or a list: 1h,4h.")] = None,
    pool: PoolName = None,
) -> None: ...


def new_resources(flags: Json) -> Json:
    amounts = {name: as_list(flags[name]) for name in ("memory", "timeout")}
    return given(**amounts, **{name: flags[name] for name in ("cpu", "gpus", "pool")})


def _scope(
    targets: Targets,
    group: Annotated[Text, Option(help="Only this group of the batches.")] = None,
    no_wait: Async = False,
) -> None: ...


def _change(flags: Json, done: str, method: str, action: str, body: Json | None = None) -> None:
    group, no_wait = flags["group"], flags["no_wait"]
    paths = {text: Target.parse(text).path_of(group) for text in flags["targets"]}
    server = connect()
    for text, path in paths.items():
        answer = server.change(method, path + action, body, wait=not no_wait)
        message = f"{done} {f'group {group} of ' if group else ''}{text}"
        spares_running = done in ("held", "updated") and not group
        running = answer.get("counts", {}).get("Running")
        is_retimed = answer.get("n_jobs") == 1 and [*(body or ())] == ["timeout"]
        if spares_running and running and not is_retimed:
            message += f"; {running:,} already running, and left as they are"
        report_change(answer, no_wait, message)


def _choice(
    targets: Annotated[
        Texts,
        Argument(metavar="[BATCH[.JOB]]...", autocompletion=completion.batches, show_default=False),
    ] = None,
    group: Annotated[Text, Option(help="Only this group of the batches.")] = None,
    name: Annotated[Text, Option(help="Your one unfinished batch with this name.")] = None,
    pool: PoolName = None,
    mine: Annotated[bool, Option("--all", help="All of yours, or of the --user.")] = False,
    all_users: Annotated[bool, Option("--all-users", help="Everyone's; for admins.")] = False,
    user: UserName = None,
    instance: InstanceName = None,
    no_wait: Async = False,
) -> None: ...


def _change_many(flags: Json, done: str, action: str, force: bool | None = None) -> bool:
    """False, with nothing done, if the flags name batches or jobs instead of choosing them."""
    choice = given(**{name: flags[name] or None for name in ("name", "pool", "all_users")})
    choice |= given(all=flags["mine"] or None)
    narrower, targets = given(user=flags["user"], instance=flags["instance"]), flags["targets"]
    if len(choice) > 1 or bool(targets) == bool(choice or narrower):
        flag_names = "--name, --pool, --all, --all-users, --user and --instance"
        raise FairqError(f"give batches or jobs, or one of {flag_names}")
    if flags["group"] and (not targets or any(Target.parse(text).job for text in targets)):
        raise FairqError(f"--group goes with batches, as in: fairq {action} 12 --group qc")
    if targets:
        return False
    no_wait = flags["no_wait"]
    answer = connect().change(
        "POST", f"/{action}", choice | narrower, wait=not no_wait, force=force
    )
    ids = ", ".join(map(str, answer.get("batches", ()))) or "nothing"
    is_partial = action == "cancel" and flags["instance"] and answer.get("batches")
    part = f"the jobs on {flags['instance']} of " if is_partial else ""
    report_change(answer, no_wait, f"{done} {part}{ids}")
    return True


@commands.add(_choice)
def hold(**flags: Any) -> None:
    """Keep batches, groups or jobs from starting. What runs goes on.

    For example: fairq hold 12, or for an admin: fairq hold --all --user ann
    """
    if not _change_many(flags, "held", "hold"):
        _change(flags, "held", "POST", "/hold")


@commands.add(_choice)
def release(**flags: Any) -> None:
    """Let held batches, groups or jobs start.

    For example: fairq release 12
    """
    if not _change_many(flags, "released", "release"):
        _change(flags, "released", "POST", "/release")


@commands.add(_scope, resource_flags)
def update(
    priority: Annotated[int | None, Option(help="Orders your own batches, higher first.")] = None,
    begin: Annotated[Text, Option(metavar="TIME", help="Not before then: +2h, or now.")] = None,
    name: Annotated[Text, Option(help="Of the batch.")] = None,
    max_running: Annotated[int | None, Option(help="Of all the batch's jobs.")] = None,
    after_batch: Annotated[
        Texts, Option(metavar=DEPENDENCY, help="In place of what it waits for; or none.")
    ] = None,
    **flags: Any,
) -> None:
    """Change the jobs that have not started, or the timeout of one that runs.

    For example: fairq update 12 --memory 16Gi --priority 5, or fairq update 12.7 --timeout 8h
    """
    of_batch = given(priority=priority, not_before=begin and parse_time("--begin", begin))
    of_batch |= given(name=name, max_running=max_running)
    if after_batch:
        of_batch["depends_on"] = [parse_dependency(text) for text in after_batch if text != "none"]
    if of_batch and (flags["group"] or any("." in text for text in flags["targets"])):
        named = "--priority, --begin, --name, --max-running and --after-batch"
        raise FairqError(f"{named} are of a whole batch")
    if not (body := new_resources(flags) | of_batch):
        raise FairqError("say what to change, as in: fairq update 12 --memory 16Gi")
    _change(flags, "updated", "PATCH", "", body)


@commands.add(_scope)
def signal(
    name: Annotated[str, Argument(metavar="SIGNAL", show_default=False)],
    to: Annotated[str, Option(help="Its processes: handlers, command or all.")] = "handlers",
    **flags: Any,
) -> None:
    """Send a signal to jobs that run.

    For example: fairq signal USR1 12.7
    """
    _change(flags, "signalled", "POST", "/signal", {"name": name.upper(), "to": to})


@commands.add()
def requeue(
    targets: Annotated[list[str], Argument(metavar="BATCH.JOB...", show_default=False)],
    hold: Annotated[bool, Option("--hold", help="And keep it from starting.")] = False,
    no_wait: Async = False,
) -> None:
    """Queue jobs again, under the same ids. Those that run are stopped first.

    For example: fairq requeue 12.7
    """
    if any(Target.parse(text).job is None for text in targets):
        raise FairqError("give jobs, such as 12.1; for a batch's failures, there is `fairq retry`")
    flags = {"targets": targets, "group": None, "no_wait": no_wait}
    _change(flags, "requeued", "POST", "/requeue", {"hold": hold})


def say_if_retried(server: Connection, batch: int) -> None:
    if later := server.get(f"/batches/{batch}")["retried_as"]:
        say(f"batch {batch} was already retried as {later}: this may repeat that one's work")


@commands.add(resource_flags)
def retry(batch: Batch, no_wait: Async = False, **flags: Any) -> None:
    """Make a new batch of what failed and what was cancelled, and print its id.

    For example: fairq retry 12 --memory 16Gi
    """
    say_if_retried(server := connect(), batch)
    path = f"/batches/{batch}/retry"
    answer = server.change("POST", path, new_resources(flags) or None, wait=not no_wait)
    print_result(answer, answer["id"])


@commands.add(_choice)
def cancel(
    force: Annotated[bool, Option("--force", help="Cancel always_run jobs too.")] = False,
    **flags: Any,
) -> None:
    """Cancel batches, groups or jobs.

    For example: fairq cancel 12 13.7, or fairq cancel 12 --group qc/chr1, or fairq cancel --all

    An admin can cancel by user or by instance: fairq cancel --all --user ann
    """
    if _change_many(flags, "cancelled", "cancel", force=force):
        return
    parsed = {text: Target.parse(text) for text in flags["targets"]}
    server, group, no_wait = connect(), flags["group"], flags["no_wait"]
    for text, target in parsed.items():
        answer = server.change(
            "POST", f"{target.path_of(group)}/cancel", wait=not no_wait, force=force
        )
        message = f"cancelled {f'group {group} of ' if group else ''}{text}"
        if answer.get("state") in ("Success", "Failed", "Error"):
            message = f"{text} had already ended: {answer['state']}"
        report_change(answer, no_wait, message)


@commands.add()
def delete(batch: Batch, no_wait: Async = False) -> None:
    """Cancel a batch, and remove it with its logs.

    For example: fairq delete 12
    """
    answer = connect().change("DELETE", f"/batches/{batch}", wait=not no_wait)
    report_change(answer, no_wait, f"deleted {batch}")
