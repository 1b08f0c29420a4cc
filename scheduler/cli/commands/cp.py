"""`fairq cp` and `fairq files`."""

from typing import Annotated

import typer
from typer import Argument, Option

from ...client.files import batch_store
from ...model import FairqError
from ...model.quantities import format_size
from ...storage.local import leave_nothing_when_signalled
from ...text.places import BATCH
from ..arguments import Batch, Commands, Text
from ..copying import copy_files, describe_errors
from ..output import print_rows, say
from ..patience import connect

commands = Commands()


@commands.add()
def cp(
    places: Annotated[list[str], Argument(metavar="SOURCE... DESTINATION", show_default=False)],
    batch: Annotated[int | None, Option(help="The batch that batch:PATH belongs to.")] = None,
    project: Annotated[Text, Option(help="Whose shared:PATH; your default project's.")] = None,
    exact: Annotated[bool, Option("--exact", "-T", help="The destination is the target.")] = False,
    into: Annotated[bool, Option("--into", help="It is a directory to copy into.")] = False,
) -> None:
    """Copy files and directories between local paths, batch:PATH, shared:PATH and URLs such as s3://.

    For example: fairq cp --batch 12 batch:results .
    """
    if len(places) < 2 or "" in places or (exact and into):
        raise FairqError("give sources and a destination, and at most one of --exact and --into")
    leave_nothing_when_signalled()
    to_is = "target" if exact else "directory" if into else "infer"
    reports = copy_files(places[:-1], places[-1], to_is, batch, project)
    for line in describe_errors(reports):
        say(f"fairq: {line}")
    rows = [(r.source, r.files, format_size(r.bytes), r.n_errors) for r in reports]
    print_rows({"sources": reports}, "SOURCE FILES SIZE ERRORS", rows)
    raise typer.Exit(1 if any(report.n_errors for report in reports) else 0)


@commands.add()
def files(
    batch: Batch,
    path: Annotated[str, Argument(help="A directory in its storage.", show_default=False)] = "",
) -> None:
    """List the files that the server keeps for a batch.

    For example: fairq files 12 results
    """
    entries = list(batch_store(connect, batch).entries(path.removeprefix(BATCH)))
    found = [{"name": e.name, "directory": e.is_directory, "size": e.size} for e in entries]
    rows = [
        (f"{e.name}/" if e.is_directory else e.name, e.size and format_size(e.size))
        for e in entries
    ]
    print_rows({"files": found}, "NAME SIZE", rows)
