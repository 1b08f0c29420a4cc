"""`fairq request`."""

from operator import itemgetter
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from ...client.connection import Json
from ...model import FairqError
from .. import completion
from ..arguments import Commands, Limit, PoolName, Text, Texts, UserName, given
from ..output import local_time, print_json, print_rows, report, say, wants_json
from ..patience import connect
from ..settings import path_of

commands = Commands("request", "Who changed what, and how it went.")

RequestId = Annotated[
    str, Argument(help="Any unique prefix.", autocompletion=completion.requests, show_default=False)
]
ForBatch = Annotated[
    int | None, Option(help="About this batch.", autocompletion=completion.batches)
]


@commands.add(name="list")
def list_requests(
    status: Annotated[Texts, Option(help="Such as Pending; may repeat.")] = None,
    name: Annotated[Texts, Option(help="Such as set_freeze; may repeat.")] = None,
    exclude: Annotated[Texts, Option(help="A name to leave out; may repeat.")] = None,
    user: UserName = None,
    batch: ForBatch = None,
    pool: PoolName = None,
    finished_before: Annotated[Text, Option(help="Such as 2027-01-31T00:00:00Z.")] = None,
    limit: Limit = 50,
) -> None:
    """List your requests, or for an admin everyone's, newest first.

    For example: fairq request list --batch 12
    """
    filters = given(name=name, exclude=exclude, user=user, batch=batch, pool=pool)
    filters |= given(status=[s.capitalize() for s in status or ()], finished_before=finished_before)
    found = list(connect().pages("/requests", limit, **filters))
    about = itemgetter("name", "user", "batch_id", "status")
    rows = [(r["id"][:12], *about(r), local_time(r["created_at"]), _message(r)) for r in found]
    print_rows({"requests": found}, "REQUEST NAME USER BATCH STATUS MADE MESSAGE", rows)


def _message(request: Json) -> str:
    summary = request["summary"]
    return f"{request['message']} ({summary})" if summary else str(request["message"])


@commands.add()
def show(request: RequestId) -> None:
    """Show a request, with what was asked and what was answered.

    For example: fairq request show $(fairq cancel 12 --async)
    """
    found = connect().get(path_of("request", request))
    shown = {
        k: msgspec.json.encode(v).decode() if isinstance(v, dict) else v for k, v in found.items()
    }
    print_rows(found, "", [(k, v) for k, v in shown.items() if v is not None])


@commands.add()
def wait(request: RequestId) -> None:
    """Follow a request's progress until it has ended. Exits 0 only for success.

    For example: fairq request wait $(fairq cancel 12 --async)
    """
    server = connect()
    while (found := server.get(path_of("request", request)))["status"] in ("Pending", "Running"):
        say(found["message"])
        server.get(path_of("request", request), wait=50)
    for line in server.download(path_of("request", request), follow=True):
        say((found := msgspec.json.decode(line))["message"])
    if wants_json():
        print_json(found)
    elif found["batch_id"]:
        print(found["batch_id"])
    raise typer.Exit(0 if found["status"] == "Success" else 1)


@commands.add(name="cancel")
def cancel_requests(
    request: Annotated[Text, Argument(autocompletion=completion.requests)] = None,
    mine: Annotated[bool, Option("--all", help="All of yours.")] = False,
    user: UserName = None,
    batch: ForBatch = None,
    pool: PoolName = None,
) -> None:
    """Cancel a request that is still Pending, or all for a user, batch or pool.

    For example: fairq request cancel --all --user ann
    """
    filters = given(user=user, batch=batch, pool=pool)
    if bool(request) == bool(mine or filters):
        raise FairqError("give a request, or else --all, --user, --batch or --pool")
    path = path_of("request", request, "cancel") if request else "/requests/cancel"
    answer = connect().change("POST", path, **filters)
    report(answer, f"cancelled {request or len(answer['requests'])}")
