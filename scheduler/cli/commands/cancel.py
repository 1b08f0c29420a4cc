"""`fairq cancel` and `delete`."""

from typing import Annotated

import typer
from typer import Argument, Option

from ...model import FairqError
from .. import completion
from ..arguments import Async, Batch, PoolName, Target, Text, Texts, given
from ..output import AsJson, report_change
from ..patience import connect

commands = typer.Typer()


@commands.command()
def cancel(
    targets: Annotated[
        Texts,
        Argument(metavar="[BATCH[.JOB]]...", autocompletion=completion.batches, show_default=False),
    ] = None,
    group: Annotated[Text, Option(help="Only this group of the batches.")] = None,
    name: Annotated[Text, Option(help="Your one unfinished batch with this name.")] = None,
    pool: PoolName = None,
    mine: Annotated[bool, Option("--all", help="All of yours.")] = False,
    all_users: Annotated[bool, Option("--all-users", help="Everyone's; for admins.")] = False,
    force: Annotated[bool, Option("--force", help="Cancel always_run jobs too.")] = False,
    no_wait: Async = False,
    as_json: AsJson = False,
) -> None:
    """Cancel batches, groups or jobs.

    For example: fairq cancel 12 13.7, or fairq cancel 12 --group qc/chr1, or fairq cancel --all
    """
    choice = given(name=name, pool=pool, all=mine or None, all_users=all_users or None)
    parsed = {text: Target.parse(text) for text in targets or ()}
    if len(choice) + bool(parsed) != 1:
        raise FairqError("give batches or jobs, or one of --name, --pool, --all and --all-users")
    if group and (choice or any(target.job for target in parsed.values())):
        raise FairqError("--group goes with batches, as in: fairq cancel 12 --group qc")
    server = connect()
    if choice:
        answer = server.change("POST", "/cancel", choice, wait=not no_wait, force=force)
        ids = ", ".join(map(str, answer.get("batches", ())))
        report_change(answer, no_wait, as_json, f"cancelled {ids or 'nothing'}")
    for text, target in parsed.items():
        answer = server.change(
            "POST", f"{target.path_of(group)}/cancel", wait=not no_wait, force=force
        )
        message = f"cancelled {f'group {group} of ' if group else ''}{text}"
        if answer.get("state") in ("Success", "Failed", "Error"):
            message = f"{text} had already ended: {answer['state']}"
        report_change(answer, no_wait, as_json, message)


@commands.command()
def delete(batch: Batch, no_wait: Async = False, as_json: AsJson = False) -> None:
    """Cancel a batch, and remove it with its logs."""
    answer = connect().change("DELETE", f"/batches/{batch}", wait=not no_wait)
    report_change(answer, no_wait, as_json, f"deleted {batch}")
