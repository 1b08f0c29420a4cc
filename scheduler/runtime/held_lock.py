"""A child that outlives its parent, and is found again by a lock that it holds while it lives."""

import fcntl
import subprocess
import time
from pathlib import Path
from typing import Any

# A millisecond apart, while a child that has just started has not written its id yet.
MOST_POLLS = 2_000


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
