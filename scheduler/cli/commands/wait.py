"""`fairq wait`."""

import sys
import time
from math import inf
from typing import Annotated

import typer
from typer import Argument, Option, Typer

from ...client.connection import Connection
from ...model import parse_field
from ...model.quantities import parse_duration
from ...model.states import FINISHED, STATE_NAMES
from .. import completion
from ..arguments import Text, connect
from ..output import AsJson, progress_of, report, show_progress

commands = Typer()

REDRAW_SECONDS = 1


@commands.command()
def wait(
    batches: Annotated[
        list[int],
        Argument(metavar="BATCH...", autocompletion=completion.batches, show_default=False),
    ],
    timeout: Annotated[Text, Option(help="Give up after this long.")] = None,
    as_json: AsJson = False,
) -> None:
    """Wait for batches to end. Exits 0 only if all of them succeeded."""
    server, deadline = connect(), inf
    if timeout is not None:
        deadline = time.monotonic() + parse_field("--timeout", parse_duration, timeout) / 1000
    succeeded = [wait_for(server, batch, as_json, deadline - time.monotonic()) for batch in batches]
    raise typer.Exit(0 if all(succeeded) else 1)


def wait_for(server: Connection, batch_id: int, as_json: bool, seconds: float = inf) -> bool:
    deadline, step = time.monotonic() + seconds, REDRAW_SECONDS if sys.stderr.isatty() else inf
    over = False
    while not over:
        batch = server.wait(batch_id, min(step, deadline - time.monotonic()))
        over = batch["complete"] or time.monotonic() >= deadline
        ended = sum(batch["counts"][STATE_NAMES[state]] for state in FINISHED)
        show_progress(f"batch {batch_id}", ended, batch["n_jobs"], last=over)
    report(batch, as_json, f"batch {batch_id}: {batch['state']} ({progress_of(batch)})")
    return bool(batch["state"] == "Success")
