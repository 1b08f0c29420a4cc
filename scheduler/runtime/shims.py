"""Tells the Slurm commands that `fairq slurm install` wrote from Slurm's own."""

import os

MARK = "# Written by `fairq slurm install`."


def is_shim(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return MARK.encode() in file.read(2**13)
    except PermissionError:  # A script must be readable to run.
        return False


def real_program(name: str, search_path: str) -> str | None:
    paths = (os.path.join(directory, name) for directory in search_path.split(os.pathsep))
    found = (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))
    return next((path for path in found if not is_shim(path)), None)
