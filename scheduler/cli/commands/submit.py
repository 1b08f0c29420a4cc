"""`fairq submit`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ...client.connection import Json
from ...model import FairqError
from ..arguments import Async, Text, Texts, given, parse_pairs, with_flags
from ..output import AsJson, print_json
from ..patience import connect
from ..submitting import COMMAND_LAST, batch_fields, job_flags, job_from, pair, send, with_command
from .wait import say_if_stuck, wait_for

commands = typer.Typer()


@commands.command(context_settings=COMMAND_LAST)
@with_flags(job_flags)
def submit(
    file: Annotated[
        Path | None, Option("--file", "-f", help="A batch in YAML or JSON; - reads stdin.")
    ] = None,
    each: Annotated[
        Path | None,
        Option(help='A job for each line of this file, which is {}, "$1" or the last argument.'),
    ] = None,
    to: Annotated[int | None, Option(help="Add the jobs to this batch.")] = None,
    after: Annotated[Texts, Option(help="With --to: a job's id or name.")] = None,
    group: Annotated[Text, Option(help="A path, such as qc/chr1.")] = None,
    attribute: Annotated[Texts, pair(help="Of the batch.")] = None,
    no_wait: Async = False,
    count: Annotated[int | None, Option(help="That many jobs, with FAIRQ_RANK from 0.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait, and exit 0 only for success.")] = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Submit a command or a batch file, and print the batch's id.

    For example: fairq submit --count 10 --cpu 2 -- './align.sh $FAIRQ_RANK'

    Or, for each line of a file: fairq submit --each samples.txt -- gzip -9 {}
    """
    if wait and no_wait:
        raise FairqError("give --wait or --async, not both")
    job = job_from(flags | {"count": count, "group": group})
    if after:
        job["after"] = [int(parent) if parent.isdecimal() else parent for parent in after]
    attributes = parse_pairs("--attribute", attribute)
    if file is None:
        batch: Json = {"jobs": [with_command(job)]}
        if each:  # Importing these only now keeps every other command quick.
            from ..each import jobs_for_each, take_attributes

            batch["jobs"] = jobs_for_each(job | given(attributes=take_attributes(attributes)), each)
        elif any(re.search(r"\{[./#]*\}", output["to"]) for output in job.get("outputs", ())):
            raise FairqError("--output: {} needs --each; with --count, write $FAIRQ_RANK")
    elif extra := sorted(job.keys() - {"name"}) + ["each"] * bool(each):
        raise FairqError(f"--file cannot go with {' or '.join(extra)}: write it in the file")
    else:
        from ..batch_file import read_batch

        batch = read_batch(file)
    batch |= batch_fields(flags) | given(attributes=attributes)
    if to and (extra := sorted(batch.keys() - {"jobs", "name"})):
        raise FairqError(f"--to adds jobs, and cannot change a batch's {' or '.join(extra)}")
    server = connect()
    submitted = send(server, batch, flags, to, wait=not no_wait)
    if not as_json:
        print(submitted["id"], flush=True)
    if wait:
        raise typer.Exit(0 if wait_for(server, submitted["id"], as_json) else 1)
    if not no_wait:
        submitted["waiting"] = say_if_stuck(server, submitted["id"])
    if as_json:
        print_json(submitted)
