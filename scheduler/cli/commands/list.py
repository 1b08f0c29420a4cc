"""`fairq list` and `fairq jobs`."""

import sys
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Annotated, Any

from typer import Argument, Option

from ...client.connection import Json
from ...model import FairqError
from .. import completion, descriptions
from ..arguments import Commands, InstanceName, Limit, PoolName, ProjectName, Text, Texts, UserName
from ..descriptions import id_of, name_of, note_on
from ..output import print_json, print_table, say, wants_json
from ..patience import connect

commands = Commands()


def _filters(
    name: Annotated[Text, Option(help="With this in their name.")] = None,
    state: Annotated[Texts, Option(help="In this state; may repeat.")] = None,
    attribute: Annotated[Texts, Option(metavar="NAME=VALUE", help="With it; may repeat.")] = None,
    user: UserName = None,
    project: ProjectName = None,
    pool: PoolName = None,
    instance: InstanceName = None,
    all_users: Annotated[bool, Option("--all-users", help="Everyone's that you may see.")] = False,
    unfinished: Annotated[bool, Option("--unfinished", help="Only what has not ended.")] = False,
) -> None: ...


@commands.add(_filters, name="list")
def list_batches(limit: Limit = 50, **flags: Any) -> None:
    """List your batches, newest first.

    For example: fairq list --state Failed --attribute sample=NA12878
    """
    if batches := [*_listed("batches", limit, **flags)]:
        descriptions.print_batches(batches)


@commands.add(_filters)
def jobs(
    batch: Annotated[int | None, Argument(autocompletion=completion.batches)] = None,
    group: Annotated[Text, Option(help="In this group, or beneath it.")] = None,
    exit_code: Annotated[int | None, Option(help="That ended with this code.")] = None,
    usage: Annotated[
        bool, Option("--usage", help="Time, cores and memory, beside what was asked for.")
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, with no limit by default.")] = False,
    limit: Annotated[int | None, Option(min=1, help="Show at most this many; 100.")] = None,
    **flags: Any,
) -> None:
    """List jobs: newest batch first, then by id.

    For example: fairq jobs 12 --state Failed --state Error
    """
    flags |= {"batch": batch, "group": group, "exit_code": exit_code, "usage": usage or None}
    if as_csv:
        if wants_json():
            raise FairqError("give --csv or --json, not both")
        descriptions.print_jobs_csv(connect().pages("/jobs", limit or sys.maxsize, **flags), usage)
        return
    listed = _listed("jobs", limit or 100, **flags)
    if not usage:
        about = itemgetter("user", "state", "exit_code", "instance")
        if rows := [(id_of(job), name_of(job), *about(job), note_on(job)) for job in listed]:
            print_table(("JOB", "NAME", "USER", "STATE", "EXIT", "INSTANCE", "NOTE"), rows)
    elif found := [*listed]:
        descriptions.print_job_usage(found)
        if batch and len(found) > 1:
            print()
            descriptions.print_step_usage(connect().get(f"/batches/{batch}/usage")["steps"])


def _listed(what: str, limit: int, **filters: object) -> Iterator[Json]:
    """Yields the items for a table as they arrive. With --json it prints them itself instead."""
    pages = connect().pages(f"/{what}", limit + 1, **filters)
    items = islice(pages, min(limit, sys.maxsize))
    if wants_json():
        print_json({what: [*items]})
    elif first := next(items, None):
        yield first
        yield from items
    else:
        say(f"no {what}")
    if next(pages, None):
        say(f"showing the first {limit} {what}; --limit shows more")
