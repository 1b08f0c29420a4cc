"""Running another program: for its output, as with skopeo or sbatch, or as a child that outlives
its parent and is found again by a lock that it holds while it lives."""

import asyncio
import fcntl
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from subprocess import PIPE
from typing import Any

# How often to look, a millisecond apart, for the id of a child that has just started.
MOST_POLLS = 2_000


class ToolError(Exception):
    """Its message is the end of what the program said."""


async def run_tool(
    command: Sequence[str],
    seconds: float,
    *,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
) -> bytes:
    """Run a program and return its output. With a `log`, the output goes there instead, and the
    program may leave a process running."""
    try:
        # A file, since writing to a pipe would race with a program that ends at once.
        with tempfile.TemporaryFile() as given, log.open("ab") if log else nullcontext(PIPE) as to:
            os.pwrite(given.fileno(), stdin, 0)
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=given,
                stdout=to,
                stderr=to,
                cwd=cwd,
                env=env,
                start_new_session=bool(log),
            )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        output, said = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise ToolError(f"{command[0]} took more than {seconds:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        message = (log.read_bytes() if log else said).decode(errors="replace").strip()[-600:]
        raise ToolError(message or f"{command[0]} exited with {process.returncode}")
    return output or b""


def start_holding(
    lock: Path, command: list[str], note: str = "", **options: Any
) -> subprocess.Popen[bytes]:
    """`options` are those of Popen."""
    # The child writes its own id down, since its parent may be killed before it could.
    noting = ["/bin/sh", "-c", 'echo "$$ $1" > "$0" && shift && exec "$@"', str(lock), note]
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return subprocess.Popen(
            noting + command, stdin=subprocess.DEVNULL, pass_fds=[file.fileno()], **options
        )


def holder(lock: Path) -> tuple[int, str] | None:
    """The process id and the note of the living child."""
    try:
        with lock.open() as file:
            for _poll in range(MOST_POLLS):
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return None
                except BlockingIOError:
                    if (noted := lock.read_text()).endswith("\n"):
                        pid, _, note = noted.partition(" ")
                        return int(pid), note.strip()
                time.sleep(0.001)
    except FileNotFoundError:
        return None
    raise TimeoutError(f"the holder of {lock} has not said who it is")
