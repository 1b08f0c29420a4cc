"""The errors and warnings that every command prints."""

import os
import signal
import sys
from collections.abc import Callable

from ..model import FairqError, describe_error
from ..runtime.directories import state_directory
from ..text.terminal import visible

CLUSTER = "fairq"
# The version of Slurm that these commands were compared with. Tools choose their flags by it.
VERSION = "22.05.8"
# Each command that submits a job has its own words before the reason for a rejection.
_REJECTED = {
    "sbatch": "Batch job submission failed: ",
    "srun": "Unable to allocate resources: ",
    "salloc": "Job submit/allocate failed: ",
}


class Refusal(FairqError):
    """Each line is printed after the command's name and `error:`, unless it `is_bare`."""

    def __init__(self, *lines: str, code: int = 1, is_bare: bool = False) -> None:
        super().__init__(": ".join(lines))
        self.lines, self.code, self.is_bare = lines, code, is_bare


class Rejection(Refusal):
    """A job is refused. `reason` is in Slurm's words, and `details` are printed before it."""

    def __init__(self, reason: str, *details: str) -> None:
        super().__init__(*details, reason)


def command_name() -> str:
    return os.path.basename(sys.argv[0])


def fatal(cause: str) -> Refusal:
    return Refusal(f"{command_name()}: fatal: {cause}", is_bare=True)


def say(message: str) -> None:
    print(f"{command_name()}: {visible(message)}", file=sys.stderr, flush=True)


def exit_code_of(name: str, command: Callable[[], int]) -> int:
    """Run a command, and print its errors as Slurm would."""
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()
    except SystemExit as ending:
        return int(ending.code or 0)
    except Refusal as refusal:
        *details, reason = refusal.lines
        heading = _REJECTED.get(name, "") if isinstance(refusal, Rejection) else ""
        for line in (*details, heading + reason):
            print(visible(line), file=sys.stderr) if refusal.is_bare else say(f"error: {line}")
        return refusal.code
    except BrokenPipeError:  # The reader has gone, as `head` does.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except UnicodeEncodeError as error:
        say(f"error: {error.object[max(0, error.start - 30) : error.end + 30]!r} is not UTF-8")
    except (FairqError, OSError) as error:
        say(f"error: {describe_error(error)}")
    return 1


def warn_ignored(names: list[str]) -> None:
    if names := list(dict.fromkeys(names)):
        say(f"warning: fairq ignores {', '.join(names)}")


def not_yet_told(names: list[str]) -> list[str]:
    """Return the flags that this user has not been warned of before, and remember them."""
    fresh, directory = [], state_directory() / "slurm-warnings"
    for name in names:
        try:
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            (directory / name).touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError:  # With nowhere to remember it, the warning comes each time.
            pass
        fresh.append(name)
    return fresh


def check_clusters(names: str | None) -> None:
    if names and not {CLUSTER, "all"}.intersection(names.split(",")):
        raise Refusal(f"No cluster '{names}' known by database.", f"This one is '{CLUSTER}'.")


def outlast_own_job() -> None:
    """Ignore SIGTERM inside a job, since one that requeues or cancels itself is stopped at once."""
    if "FAIRQ_IO" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
