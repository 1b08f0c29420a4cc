"""`fairq list` and `fairq jobs`."""

from typing import Annotated

import typer
from typer import Argument, Option, Typer

from ...client.connection import Json
from .. import completion
from ..arguments import Limit, PoolName, ProjectName, UserName, connect
from ..output import (
    AsJson,
    describe_job_id,
    describe_trouble,
    print_batches,
    print_json,
    print_table,
    say,
)

commands = Typer()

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
            (
                describe_job_id(j),
                j["name"],
                j["user"],
                j["state"],
                j["exit_code"],
                describe_trouble(j),
            )
            for j in found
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
