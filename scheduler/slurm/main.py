"""Runs one of Slurm's commands."""

import gc
import os
import sys
from functools import partial
from importlib import import_module
from typing import NoReturn

from .talking import exit_code_of


def _run(name: str) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.disable()  # Imports make no garbage, and collecting would take 5% of the run.
    command = import_module(f".commands.{name}", __package__)
    gc.freeze()
    gc.set_threshold(2_000_000)  # A long list is many objects, and none of them is garbage.
    gc.enable()
    return int(command.main(sys.argv[1:]))


def main(name: str) -> NoReturn:
    # Python's own clean-up would take a tenth of the run.
    os._exit(exit_code_of(name, partial(_run, name)))
