"""`fairq freeze` and `fairq unfreeze`."""

from typing import Annotated

from typer import Option

from ..arguments import Async, Commands, Text
from ..output import report_change
from ..patience import connect

commands = Commands()


@commands.add()
def freeze(
    reason: Annotated[Text, Option(help="Shown on every job that waits.")] = None,
    no_wait: Async = False,
) -> None:
    """Start no more jobs. Running ones go on, and submissions queue."""
    answer = connect().change(
        "PUT", "/freeze", {"frozen": True, "reason": reason}, wait=not no_wait
    )
    report_change(answer, no_wait, "frozen: no job starts until `fairq unfreeze`")


@commands.add()
def unfreeze(no_wait: Async = False) -> None:
    """Start jobs again."""
    answer = connect().change("PUT", "/freeze", {"frozen": False}, wait=not no_wait)
    report_change(answer, no_wait, "unfrozen")
