"""`fairq slurm`."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from ...runtime.shims import real_program
from ...slurm.install import COMMANDS, write_commands
from ..output import say

commands = typer.Typer()
slurm = typer.Typer(help="Slurm's commands, for scripts and tools.", no_args_is_help=True)
commands.add_typer(slurm, name="slurm")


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
