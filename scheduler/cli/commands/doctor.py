"""`fairq doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from ...runtime.directories import state_directory
from ...text.terminal import visible
from ..output import AsJson, print_json
from .up import need_linux

commands = typer.Typer()


@commands.command()
def doctor(
    dir: Annotated[Path | None, typer.Option(help="A server's --dir, to check its disk.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a worker could enforce and run here, as you, and how to close each gap."""
    need_linux()
    from ...worker.host.findings import examine  # Importing it would slow every other command.

    findings = list(examine((dir or state_directory()).absolute()))
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings]})
        return
    width = max(len(finding.check) for finding in findings)
    for check, ok, detail, remedy in findings:
        print(f"{'yes' if ok else 'NO':3}  {check:{width}}  {visible(detail)}")
        if remedy:
            print(f"{'':{width + 5}}  fix: {remedy}")
