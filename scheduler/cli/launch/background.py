"""Starts `fairq up` apart from its terminal, and stops it again."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ...model import FairqError
from ...runtime.tools import holder
from ...worker.runner.tree import read_proc
from ..output import say

UP_LOCK, WORKER_LOCK, LOG = "up.lock", "worker.lock", "up.log"
LOOK_SECONDS = 0.02


@contextlib.contextmanager
def shown_as_up(directory: Path, url: str) -> Iterator[None]:
    """While this lasts, `holder` finds this process and its server's URL."""
    with (directory / UP_LOCK).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(os.getpid(), url, file=file, flush=True)
        yield


def start(directory: Path, words: list[str]) -> None:
    """Start `fairq up`, wait until it is ready, and pass on what it said until then."""
    if living := holder(directory / UP_LOCK):
        say(f"fairq is already up at {living[1]}; to change its flags, run `fairq down` first")
        return
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    (log := directory / LOG).touch(mode=0o600)  # It has a link that signs in.
    with log.open("ab") as output:
        earlier, command = output.tell(), [sys.executable, "-Pm", "fairq", *words]
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    while child.poll() is None and not holder(directory / UP_LOCK):
        time.sleep(LOOK_SECONDS)
    with log.open("rb") as said:
        said.seek(earlier)
        sys.stderr.buffer.write(said.read())
    if child.returncode is not None:
        sys.exit(child.returncode or 1)
    say(f"it goes on in the background, and writes to {log}; `fairq down` stops it")


def stop(directory: Path) -> None:
    """Stop `fairq up` as Ctrl-C does. If it was killed, stop the worker that it has left."""
    has_stopped = False
    for lock in (directory / UP_LOCK, directory / WORKER_LOCK):
        if living := holder(lock):
            with contextlib.suppress(ProcessLookupError):
                _end(living[0])
            has_stopped = True
    if not has_stopped:
        raise FairqError(f"no `fairq up` runs on {directory}: if it has another --dir, give that")
    say("stopped; the next `fairq up` goes on with what is queued")


def _end(pid: int) -> None:
    """Its lock goes a moment before its port and its database do, so this waits for the process."""
    os.kill(pid, signal.SIGINT)
    while read_proc(pid, "cmdline"):  # That of a process which has ended is empty.
        time.sleep(LOOK_SECONDS)
