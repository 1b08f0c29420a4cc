"""`fairq slurm`, which writes Slurm's commands, each a script that runs on this Python."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...model import FairqError
from ...runtime.shims import MARK, is_shim, real_program
from ..output import say

commands = typer.Typer()
slurm = typer.Typer(help="Slurm's commands, for scripts and tools.", no_args_is_help=True)
commands.add_typer(slurm, name="slurm")
COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct"),
    *("scancel", "sinfo", "scontrol", "sacctmgr", "sshare"),
)
# What older kernels read of a #! line.
LONGEST_LINE = 127


@slurm.command()
def install(directory: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]) -> None:
    """Write sbatch, srun, squeue and their kin into a directory.

    For example: fairq slurm install ~/fairq-slurm
    """
    write_commands(directory := Path(os.path.abspath(directory.expanduser())))
    say(f"wrote {', '.join(COMMANDS)} into {directory}")
    if shutil.which("sbatch") != str(directory / "sbatch"):
        say(f'to use them: export PATH={shlex.quote(str(directory))}:"$PATH"')
    if real := real_program("sbatch", os.environ.get("PATH", os.defpath)):
        say(f"wherever that directory comes first on the PATH, it hides Slurm's own {real}")


def _script(name: str) -> str:
    """With -E, a job's own PYTHONPATH and PYTHONHOME are passed on, and not obeyed."""
    first = f"#!{sys.executable} -EP"
    if len(first.split()) > 2 or len(os.fsencode(first)) > LONGEST_LINE:
        # Python reads the second line as a string. Dash would drop exported functions.
        first = f"#!/bin/bash\n''':'\nexec {shlex.quote(sys.executable)} -EP \"$0\" \"$@\"\n'''"
    return f"{first}\n{MARK}\nfrom fairq.slurm.main import main\n\nmain({name!r})\n"


def write_commands(directory: Path) -> None:
    """All of them, or none if any would replace another program."""
    for path in (directory / name for name in COMMANDS):
        if os.path.lexists(path) and not (path.is_file() and is_shim(str(path))):
            raise FairqError(f"{path} is not fairq's, and is left alone: choose another directory")
    directory.mkdir(parents=True, exist_ok=True)
    for name in COMMANDS:
        # Renamed into place, since jobs may be running the one before.
        (draft := directory / f".{name}.{os.getpid()}").touch(mode=0o777)
        draft.write_bytes(os.fsencode(_script(name)))
        draft.replace(directory / name)
