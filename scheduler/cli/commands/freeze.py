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
    """Start no more jobs. Running ones go on, and submissions queue.

    For example: fairq freeze --reason 'the file server is down'
    """
    answer = connect().change(
        "PUT", "/freeze", {"frozen": True, "reason": reason}, wait=not no_wait
    )
    report_change(answer, no_wait, "frozen: no job starts until `fairq unfreeze`")


@commands.add()
def unfreeze(no_wait: Async = False) -> None:
    """Start jobs again.

    For example: fairq unfreeze --async
    """
    answer = connect().change("PUT", "/freeze", {"frozen": False}, wait=not no_wait)
    report_change(answer, no_wait, "unfrozen")
