"""`fairq wait`."""

import sys
import time
from math import inf
from typing import Annotated

import typer
from typer import Argument, Option

from ...client.connection import ENDED_STATES, Connection, Json
from ...model import FairqError
from ...model.decoding import parse_field
from ...model.quantities import parse_duration
from ...text.places import BATCH, CREATED
from .. import completion
from ..arguments import Commands, Text
from ..descriptions import JOBS_SUMMED, progress_of, say_advice
from ..failures import say_failures
from ..output import report, say, wants_json
from ..patience import connect
from ..progress import Progress

commands = Commands()

REDRAW_SECONDS = 1
POLL_SECONDS = 5
NOTES_READ = 1_000
# A new batch waits for one of these for a moment, even on an idle cluster.
_TRANSIENT_REASONS = ("capacity", "fair_share", "reserved", "booting", "dependencies")


@commands.add()
def wait(
    batches: Annotated[
        list[int],
        Argument(metavar="BATCH...", autocompletion=completion.batches, show_default=False),
    ],
    timeout: Annotated[Text, Option(help="Give up after this long.")] = None,
) -> None:
    """Wait for batches to end. Exits 0 only if all of them succeeded.

    For example: fairq wait 12 13 --timeout 2h
    """
    server, deadline = connect(), inf
    if timeout is not None:
        deadline = time.monotonic() + parse_field("--timeout", parse_duration, timeout) / 1000
    succeeded = [wait_for(server, batch, deadline - time.monotonic()) for batch in batches]
    raise typer.Exit(0 if all(succeeded) else 1)


def say_if_stuck(server: Connection, batch_id: int) -> Json | None:
    """Say why a new batch waits, unless that will pass by itself. The batch has been accepted, so
    a failure to ask is only reported."""
    try:
        waiting: Json | None = server.once(f"/batches/{batch_id}")["waiting"]
    except FairqError as error:
        say(f"batch {batch_id} is accepted, but: {error}")
        return None
    if waiting and waiting["reason"] not in _TRANSIENT_REASONS:
        _say_why(batch_id, waiting)
    return waiting


def _say_why(batch_id: int, waiting: Json) -> None:
    say(f"batch {batch_id} waits ({waiting['reason']}): {waiting['detail']}")


def _say_notes(server: Connection, batch_id: int) -> None:
    """A job that succeeded has an error only if something of it was killed or lost."""
    jobs = server.pages("/jobs", NOTES_READ, batch=batch_id, state="Success", fields="job_id,error")
    if noted := [job for job in jobs if job["error"]]:
        more = f" (and at least {len(noted) - 1} more)" if len(noted) > 1 else ""
        say("job {}.{job_id} succeeded{}, but: {error}".format(batch_id, more, **noted[0]))


def say_where_created(server: Connection, batch_id: int) -> None:
    """What jobs have made in their `workdir` is kept with the batch."""
    try:
        has_any = server.once(f"/batches/{batch_id}/files/{CREATED}", stat=True)["directory"]
    except FairqError as error:  # The batch's outcome matters more than this hint.
        say(f"cannot tell whether batch {batch_id} has kept files: {error}")
        return
    if has_any:
        fetch = f"fairq cp --batch {batch_id} {BATCH}{CREATED} ."
        say(f"what was written in the workdir is kept in {BATCH}{CREATED}: {fetch}")


def wait_for(server: Connection, batch_id: int, seconds: float = inf) -> bool:
    began, step = time.monotonic(), REDRAW_SECONDS if sys.stderr.isatty() else POLL_SECONDS
    deadline, said = began + seconds, set[str]()
    batch = server.wait(batch_id, 0)
    with Progress(f"batch {batch_id}") as progress:
        while True:
            now, waiting = time.monotonic(), batch["waiting"]
            over = batch["complete"] or now >= deadline
            skipped = said if over or now - began >= POLL_SECONDS else {*said, *_TRANSIENT_REASONS}
            if waiting and waiting["reason"] not in skipped:
                said.add(waiting["reason"])
                progress.wipe()
                _say_why(batch_id, waiting)
            if over:
                break
            progress.set(sum(batch["counts"][state] for state in ENDED_STATES), batch["n_jobs"])
            batch = server.wait(batch_id, min(step, deadline - time.monotonic()))
    if batch["complete"] and batch["counts"]["Success"]:
        _say_notes(server, batch_id)
    if batch["complete"]:
        say_where_created(server, batch_id)
    waited = now - began
    # The usage is read job by job, which must add little to the time that was waited.
    if batch["state"] == "Success" and batch["n_jobs"] <= min(JOBS_SUMMED, 100 * (1 + waited)):
        say_advice(server.get(f"/batches/{batch_id}/usage")["steps"])
    if batch["complete"] and not wants_json():
        say_failures(server, batch)
    report(batch, f"batch {batch_id}: {batch['state']} ({progress_of(batch)})")
    return bool(batch["state"] == "Success")
