"""`fairq logs`."""

import sys
from collections.abc import Iterable
from typing import Annotated, BinaryIO

from typer import Option, Typer

from ...client.connection import Connection, Json
from ...model import FairqError
from ..arguments import BatchOrJob, Target
from ..output import AsJson, print_json, say
from ..patience import connect

commands = Typer()


@commands.command()
def logs(
    target: BatchOrJob,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, Option(min=0, help="Only the last lines.")] = None,
    attempt: Annotated[int | None, Option(min=1, help="An earlier attempt's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print what a job wrote. A batch of one job needs no job id."""
    server, (batch_id, job_id) = connect(), Target.parse(target)
    if job_id is None:
        if (n_jobs := server.get(f"/batches/{batch_id}")["n_jobs"]) != 1:
            raise FairqError(f"batch {batch_id} has {n_jobs} jobs: name one, as in {batch_id}.1")
        job_id = 1
    blocks = server.log(batch_id, job_id, follow=follow, tail=tail, attempt=attempt)
    if as_json:
        text = b"".join(blocks).decode(errors="replace")
        print_json({"batch_id": batch_id, "job_id": job_id, "log": text})
        return
    if follow and not attempt:
        current = max(1, announce_wait(server, batch_id, job_id)["n_attempts"])
        blocks = server.follow(batch_id, job_id, current, tail)
    copy(blocks, sys.stdout.buffer)


def copy(blocks: Iterable[bytes], out: BinaryIO) -> None:
    for block in blocks:
        out.write(block)
        out.flush()


def announce_wait(server: Connection, batch_id: int, job_id: int) -> Json:
    job = server.get(Target(batch_id, job_id).path)
    if job["waiting"]:
        say(f"job {batch_id}.{job_id} waits: {job['waiting']['detail']}")
    return job
