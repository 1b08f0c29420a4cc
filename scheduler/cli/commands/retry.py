"""`fairq retry`."""

from typing import Any

import typer

from ...client.connection import Connection
from ..arguments import Async, Batch, with_flags
from ..output import AsJson, print_result, say
from ..patience import connect
from .update import new_resources, resource_flags

commands = typer.Typer()


def say_if_retried(server: Connection, batch: int) -> None:
    if later := server.get(f"/batches/{batch}")["retried_as"]:
        say(f"batch {batch} was already retried as {later}: this may repeat that one's work")


@commands.command()
@with_flags(resource_flags)
def retry(batch: Batch, no_wait: Async = False, as_json: AsJson = False, **flags: Any) -> None:
    """Make a new batch of what failed and what was cancelled, and print its id.

    For example: fairq retry 12 --memory 16Gi
    """
    say_if_retried(server := connect(), batch)
    path = f"/batches/{batch}/retry"
    answer = server.change("POST", path, new_resources(flags) or None, wait=not no_wait)
    print_result(answer, as_json, answer["id"])
