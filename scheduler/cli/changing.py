"""The commands that cancel, retry and delete, and those about requests."""

from typing import Annotated
from urllib.parse import quote

import msgspec
import typer
from typer import Argument, Option

from ..model.errors import FairqError
from . import completion
from .arguments import Async, Batch, Limit, PoolName, Target, UserName, connect, given
from .output import AsJson, local_time, print_json, print_table, report, report_change, say

commands = typer.Typer()
requests = typer.Typer(help="Who changed what, and how it went.", no_args_is_help=True)
commands.add_typer(requests, name="request")

RequestId = Annotated[
    str, Argument(help="Any unique prefix.", autocompletion=completion.requests, show_default=False)
]
ForBatch = Annotated[
    int | None, Option(help="About this batch.", autocompletion=completion.batches)
]


@commands.command()
def cancel(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[BATCH[.JOB]]...", autocompletion=completion.batches, show_default=False),
    ] = None,
    group: Annotated[str | None, Option(help="Only this group of the batches.")] = None,
    name: Annotated[str | None, Option(help="Your one unfinished batch with this name.")] = None,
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
        path = target.path + (f"/groups/{quote(group, safe='')}" if group else "")
        answer = server.change("POST", f"{path}/cancel", wait=not no_wait, force=force)
        message = f"cancelled {f'group {group} of ' if group else ''}{text}"
        if answer.get("state") in ("Success", "Failed", "Error"):
            message = f"{text} had already ended: {answer['state']}"
        report_change(answer, no_wait, as_json, message)


@commands.command()
def retry(batch: Batch, no_wait: Async = False, as_json: AsJson = False) -> None:
    """Make a new batch of what failed and what was cancelled, and print its id."""
    answer = connect().change("POST", f"/batches/{batch}/retry", wait=not no_wait)
    if as_json:
        print_json(answer)
    else:
        print(answer["id"])


@commands.command()
def delete(batch: Batch, no_wait: Async = False, as_json: AsJson = False) -> None:
    """Cancel a batch, and remove it with its logs."""
    answer = connect().change("DELETE", f"/batches/{batch}", wait=not no_wait)
    report_change(answer, no_wait, as_json, f"deleted {batch}")


@requests.command("list")
def list_requests(
    status: Annotated[list[str] | None, Option(help="Such as Pending; may repeat.")] = None,
    name: Annotated[list[str] | None, Option(help="Such as set_freeze; may repeat.")] = None,
    exclude: Annotated[list[str] | None, Option(help="A name to leave out; may repeat.")] = None,
    user: UserName = None,
    batch: ForBatch = None,
    pool: PoolName = None,
    finished_before: Annotated[str | None, Option(help="Such as 2027-01-31T00:00:00Z.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List your requests, or for an admin everyone's, newest first."""
    filters = given(name=name, exclude=exclude, user=user, batch=batch, pool=pool)
    filters |= given(status=[s.capitalize() for s in status or ()], finished_before=finished_before)
    found = list(connect().pages("/requests", limit, **filters))
    if as_json:
        print_json({"requests": found})
        return
    rows = [
        (
            r["id"][:12],
            r["name"],
            r["user"],
            r["batch_id"],
            r["status"],
            local_time(r["created_at"]),
            r["message"],
        )
        for r in found
    ]
    print_table(("REQUEST", "NAME", "USER", "BATCH", "STATUS", "MADE", "MESSAGE"), rows)


def _path(request: str) -> str:
    return f"/requests/{quote(request, safe='')}"


@requests.command()
def show(request: RequestId, as_json: AsJson = False) -> None:
    """Show a request, with what was asked and what was answered."""
    found = connect().get(_path(request))
    if as_json:
        print_json(found)
        return
    shown = {
        k: msgspec.json.encode(v).decode() if isinstance(v, dict) else v for k, v in found.items()
    }
    print_table((), [(name, value) for name, value in shown.items() if value is not None])


@requests.command()
def wait(request: RequestId, as_json: AsJson = False) -> None:
    """Follow a request's progress until it has ended. Exits 0 only for success."""
    server = connect()
    while (found := server.get(_path(request)))["status"] in ("Pending", "Running"):
        say(found["message"])
        server.get(_path(request), wait=50)
    for line in server.download(_path(request), follow=True):
        say((found := msgspec.json.decode(line))["message"])
    if as_json:
        print_json(found)
    elif found["batch_id"]:
        print(found["batch_id"])
    raise typer.Exit(0 if found["status"] == "Success" else 1)


@requests.command("cancel")
def cancel_requests(
    request: Annotated[str | None, Argument(autocompletion=completion.requests)] = None,
    mine: Annotated[bool, Option("--all", help="All of yours.")] = False,
    user: UserName = None,
    batch: ForBatch = None,
    pool: PoolName = None,
    as_json: AsJson = False,
) -> None:
    """Cancel a request that is still Pending, or all for a user, batch or pool."""
    filters = given(user=user, batch=batch, pool=pool)
    if bool(request) == bool(mine or filters):
        raise FairqError("give a request, or else --all, --user, --batch or --pool")
    answer = connect().change(
        "POST", f"{_path(request) if request else '/requests'}/cancel", **filters
    )
    report(answer, as_json, f"cancelled {request or len(answer['requests'])}")
