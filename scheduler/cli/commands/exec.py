"""`fairq exec` and `fairq forward`."""

import os
import re
import time
from typing import Annotated

import typer
from typer import Argument, Option

from ...client.connection import ENDED_STATES, Connection
from ...model import FairqError, Problem
from ...model.sessions import SessionSpec
from ...text.commands import words_of
from ..arguments import BatchOrJob, Commands, Target, Texts
from ..output import say
from ..patience import connect
from .logs import announce_wait

commands = Commands()

POLL_SECONDS = 2
_A_SHELL = "command -v bash > /dev/null && exec bash; exec sh"

Node = Annotated[int, Option(min=0, help="Of a job that has several.")]


@commands.add(name="exec", has_json=False)
def execute(
    target: BatchOrJob,
    command: Annotated[
        Texts,
        Argument(help="One word runs in a shell; with none, you get one.", show_default=False),
    ] = None,
    pty: Annotated[
        bool | None, Option(help="On a terminal; by default, if yours is one.", show_default=False)
    ] = None,
    node: Node = 0,
) -> None:
    """Run a command inside a running job, and exit with its code.

    For example: fairq exec 12.7 -- nvidia-smi
    """
    import asyncio  # Importing these would slow every other command.

    from ...client import console
    from ...client.sessions import require_exit_code

    command = command or [_A_SHELL]
    words = words_of(command[0] if len(command) == 1 else command)
    on_terminal = os.isatty(0) and os.isatty(1) if pty is None else pty
    wanted = SessionSpec("exec", words, console.own_terminal() if on_terminal else None, node=node)
    job = one_job(connect(), target).path
    raise typer.Exit(require_exit_code(asyncio.run(console.join(connect, job, wanted))))


@commands.add(has_json=False)
def forward(
    target: BatchOrJob,
    ports: Annotated[str, Argument(metavar="[LOCAL:]PORT", help="A LOCAL of 0 is any free one.")],
    node: Node = 0,
) -> None:
    """Reach a port of a job at 127.0.0.1, until the job ends.

    For example: fairq forward 12.7 8888
    """
    from ...client import sessions

    given = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", ports, re.ASCII)
    if not given or not 0 < int(given[2]) < 2**16 or int(given[1] or 0) >= 2**16:
        raise FairqError(f"expected a port, such as 8888, or two, such as 9000:8888, not {ports!r}")
    port, local = int(given[2]), int(given[1] or given[2])
    job = one_job(server := connect(), target)
    name, wanted = f"{job.batch}.{job.job}", SessionSpec("forward", port=port, node=node)
    state = announce_wait(server, job)["state"]
    with sessions.own_loop() as run:
        try:
            run(sessions.check_access(connect, job.path, wanted))
        except Problem as refusal:
            if refusal.status != 409 or state in ENDED_STATES:
                raise
            say(f"{refusal} so far")
        try:
            listener = run(sessions.forward(connect, job.path, wanted, local, say))
        except OSError as error:
            remedy = f"choose another, as in: fairq forward {name} 0:{port}"
            cause = os.strerror(error.errno or 0)
            raise FairqError(f"cannot listen on port {local} ({cause}): {remedy}") from None
        local = listener.sockets[0].getsockname()[1]
        print(f"127.0.0.1:{local} leads to port {port} of job {name}", flush=True)
        while state not in ENDED_STATES:
            time.sleep(POLL_SECONDS)
            state = server.get(job.path)["state"]
    say(f"job {name} has ended as {state}")


def one_job(server: Connection, target: str) -> Target:
    batch_id, job_id = Target.parse(target)
    n_jobs = server.get(f"/batches/{batch_id}")["n_jobs"] if job_id is None else 1
    if n_jobs != 1:
        raise FairqError(f"batch {batch_id} has {n_jobs} jobs: name one, as in {batch_id}.1")
    return Target(batch_id, 1 if job_id is None else job_id)
