"""The fairq command."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..client.own_process import current_directory
from ..client.transport import PATIENCE_VARIABLE
from ..model import VERSION, FairqError, Problem, describe_error
from ..runtime.urls import hide_passwords
from .output import print_json, say, wants_json

# The modules of `commands`, each with the commands that it has besides the one of its own name.
MODULES = {
    "up": "down server worker doctor",
    "submit": "",
    "run": "",
    "list": "jobs",
    "show": "why",
    "logs": "",
    "exec": "forward",
    "wait": "",
    "update": "hold release signal requeue retry cancel delete",
    "schedule": "",
    "request": "",
    "cp": "files",
    "shares": "top usage who",
    "report": "",
    "login": "certificate",
    "token": "",
    "freeze": "unfreeze",
    "user": "",
    "project": "",
    "pool": "",
    "instance": "",
    "qos": "",
    "reservation": "",
    "volume": "",
    "secret": "",
    "admin": "",
    "slurm": "hail-env",
    "simulate": "",
}
# The parts of --help.
HEADINGS = {
    "Getting started": "up down login run submit",
    "Following your jobs": "list jobs show why logs wait files cp exec forward",
    "Changing them": "cancel retry update hold release requeue signal delete",
    "Your schedules, secrets and tokens": "schedule secret token request certificate",
    "Who uses the cluster": "who shares top usage report",
    "Coming from Slurm or Hail": "slurm hail-env simulate",
    "For admins: machines": "server worker doctor pool instance volume freeze unfreeze admin",
    "For admins: people and policy": "user project qos reservation",
}
_HEADING_OF = {name: heading for heading, names in HEADINGS.items() for name in names.split()}
# A shell reports this code for a program that SIGPIPE has ended.
CLOSED_PIPE_CODE = 141


class _RootGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """End as other tools do when the reader has gone, as `head` does. Typer would exit with 1,
        which scripts take for a failure of the command."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes again as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(CLOSED_PIPE_CODE) from None

    def list_commands(self, ctx: Any) -> list[str]:
        """Put the commands under their headings, for --help."""
        for name, command in self.commands.items():
            vars(command)["rich_help_panel"] = _HEADING_OF[name]
        return sorted(self.commands, key=[*_HEADING_OF].index)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairq {VERSION}")
        raise typer.Exit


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


def build_app(command: str | None = None) -> typer.Typer:
    """If `command` is known, only its module is loaded, which takes a third of the time."""
    app = typer.Typer(
        name="fairq",
        help="A fair-share batch job scheduler. Start with `fairq up`.",
        cls=_RootGroup,
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    needed = [name for name, others in MODULES.items() if command in (name, *others.split())]
    for name in needed or MODULES:
        app.add_typer(import_module(f".commands.{name}", __package__).commands)
    return app


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # Imports make no garbage, yet searching for it would take a sixth of a command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        build_app(*sys.argv[1:2])(prog_name="fairq")
    except (FairqError, OSError, UnicodeEncodeError) as error:
        detail = hide_passwords(_describe(error))
        say(f"fairq: {detail}")
        if wants_json():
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
