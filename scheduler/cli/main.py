"""The fairq command."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from ..client.own_process import current_directory
from ..client.transport import PATIENCE_VARIABLE
from ..model import VERSION, FairqError, Problem, describe_error
from .output import print_json, say

# Those of `commands`, in the order of --help.
_MODULES = """up submit run list show logs exec wait cancel retry update schedule request cp shares
    login token freeze user project pool instance volume secret admin doctor hail_env slurm
    simulate"""

app = typer.Typer(
    name="fairq",
    help="A fair-share batch job scheduler. Start with `fairq up`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairq {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    patience: Annotated[
        str | None,
        typer.Option(
            envvar=PATIENCE_VARIABLE, help="How long to wait for a server that is away; 60s."
        ),
    ] = None,
) -> None:
    if patience:
        os.environ[PATIENCE_VARIABLE] = patience


for _name in _MODULES.split():
    app.add_typer(import_module(f".commands.{_name}", __package__).commands)


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        app(prog_name="fairq")
    except (FairqError, OSError, UnicodeEncodeError) as error:
        detail = _describe(error)
        say(f"fairq: {detail}")
        if "--json" in sys.argv:
            print_json(
                {"code": error.code if isinstance(error, Problem) else "error", "detail": detail}
            )
        sys.exit(getattr(error, "exit_code", 1))


def _describe(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return (
            f"{error.object[:60]!r} is not valid {error.encoding.upper()}: rename it, or retype it"
        )
    if isinstance(error, FileNotFoundError) and not str(error.filename).startswith("/"):
        try:
            current_directory()
        except FairqError as deleted:
            return str(deleted)
    return describe_error(error)
