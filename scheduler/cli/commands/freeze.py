"""`fairq freeze` and `fairq unfreeze`."""

from typing import Annotated

from typer import Option, Typer

from ..arguments import Async, Text
from ..output import AsJson, report_change
from ..patience import connect

commands = Typer()


@commands.command()
def freeze(
    reason: Annotated[Text, Option(help="Shown on every job that waits.")] = None,
    no_wait: Async = False,
    as_json: AsJson = False,
) -> None:
    """Start no more jobs. Running ones go on, and submissions queue."""
    answer = connect().change(
        "PUT", "/freeze", {"frozen": True, "reason": reason}, wait=not no_wait
    )
    report_change(answer, no_wait, as_json, "frozen: no job starts until `fairq unfreeze`")


@commands.command()
def unfreeze(no_wait: Async = False, as_json: AsJson = False) -> None:
    """Start jobs again."""
    answer = connect().change("PUT", "/freeze", {"frozen": False}, wait=not no_wait)
    report_change(answer, no_wait, as_json, "unfrozen")
