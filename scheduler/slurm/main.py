"""Runs one of Slurm's commands, and prints its errors as Slurm would."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from ..model import FairqError, describe_error
from ..text.terminal import visible
from .talking import Refusal, Rejection, say

# Each command that submits a job has its own words before the reason for a rejection.
_REJECTED = {
    "sbatch": "Batch job submission failed: ",
    "srun": "Unable to allocate resources: ",
    "salloc": "Job submit/allocate failed: ",
}


def main(name: str) -> NoReturn:
    try:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        gc.disable()  # Imports make no garbage, and collecting would take 5% of the run.
        command = import_module(f".commands.{name}", __package__)
        gc.freeze()
        gc.set_threshold(2_000_000)  # A long list is many objects, and none of them is garbage.
        gc.enable()
        code = command.main(sys.argv[1:])
        sys.stdout.flush()
        os._exit(code)  # Python's own clean-up would take a tenth of the run.
    except Refusal as refusal:
        *details, reason = refusal.lines
        heading = _REJECTED.get(name, "") if isinstance(refusal, Rejection) else ""
        for line in (*details, heading + reason):
            print(visible(line), file=sys.stderr) if refusal.is_bare else say(f"error: {line}")
        code = refusal.code
    except BrokenPipeError:  # The reader has gone, as `head` does.
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except UnicodeEncodeError as error:
        say(f"error: {error.object[max(0, error.start - 30) : error.end + 30]!r} is not UTF-8")
        code = 1
    except (FairqError, OSError) as error:
        say(f"error: {describe_error(error)}")
        code = 1
    sys.exit(code)
