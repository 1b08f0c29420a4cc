"""`fairq hold`, `release` and `update`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from ...client.connection import Json
from ...model import FairqError
from .. import completion
from ..arguments import (
    Async,
    PoolName,
    Target,
    Text,
    as_list,
    given,
    gpu_count,
    parse_time,
    with_flags,
)
from ..output import AsJson, report_change
from ..patience import connect

commands = typer.Typer()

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
    as_json: AsJson = False,
) -> None: ...


def _change(flags: Json, done: str, method: str, action: str, body: Json | None = None) -> None:
    group, no_wait = flags["group"], flags["no_wait"]
    paths = {text: Target.parse(text).path_of(group) for text in flags["targets"]}
    server = connect()
    for text, path in paths.items():
        answer = server.change(method, path + action, body, wait=not no_wait)
        message = f"{done} {f'group {group} of ' if group else ''}{text}"
        if (
            done != "released"
            and not group
            and (running := answer.get("counts", {}).get("Running"))
        ):
            message += f"; {running:,} already running, and left as they are"
        report_change(answer, no_wait, flags["as_json"], message)


@commands.command()
@with_flags(_scope)
def hold(**flags: Any) -> None:
    """Keep batches, groups or jobs from starting. What runs goes on."""
    _change(flags, "held", "POST", "/hold")


@commands.command()
@with_flags(_scope)
def release(**flags: Any) -> None:
    """Let held batches, groups or jobs start."""
    _change(flags, "released", "POST", "/release")


@commands.command()
@with_flags(_scope, resource_flags)
def update(
    priority: Annotated[int | None, Option(help="Orders your own batches, higher first.")] = None,
    begin: Annotated[Text, Option(metavar="TIME", help="Not before then: +2h, or now.")] = None,
    **flags: Any,
) -> None:
    """Change the jobs that have not started.

    For example: fairq update 12 --memory 16Gi --priority 5
    """
    of_batch = given(priority=priority, not_before=begin and parse_time("--begin", begin))
    if of_batch and (flags["group"] or any("." in text for text in flags["targets"])):
        raise FairqError("--priority and --begin are of a whole batch")
    if not (body := new_resources(flags) | of_batch):
        raise FairqError("say what to change, as in: fairq update 12 --memory 16Gi")
    _change(flags, "updated", "PATCH", "", body)
