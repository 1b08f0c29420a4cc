"""Writes the commands, each a script that runs on this Python."""

import os
import shlex
import sys
from pathlib import Path

from ..model import FairqError
from ..runtime.shims import MARK, is_shim

COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct"),
    *("scancel", "sinfo", "scontrol", "sacctmgr", "sshare"),
)
# What older kernels read of a #! line.
LONGEST_LINE = 127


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
