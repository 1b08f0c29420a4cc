"""A worker's life: it takes over from the last one, runs, and stops or makes way for the next."""

import asyncio
import contextlib
import errno
import hashlib
import itertools
import logging
import os
import signal
import socket
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any

from ..runtime.process import Stop
from ..runtime.tools import ToolError, run_tool
from .agent import Agent
from .attempts import adoption, takeover
from .attempts.journal import Author, Journal
from .attempts.registry import Attempts
from .config import WorkerConfig
from .host.machine import open_machine
from .host.network import host_name
from .runner.scratch import discard

log = logging.getLogger(__name__)

TRIAL_SECONDS = 120
# It carries a default name through a SIGHUP.
_LAST_NAME = "FAIRQ_LAST_NAME"


@contextlib.contextmanager
def default_name(urls: list[str]) -> Iterator[str]:
    """A worker is named after its host, and further ones of the same server add a number. The lock
    is an abstract socket, since every account sees that, and it goes with its process."""
    host, server = host_name(), hashlib.sha256(min(urls).encode()).hexdigest()[:16]
    first = os.environ.get(_LAST_NAME, host)
    for name in itertools.chain(
        [first, host], (f"{host}-{number}" for number in itertools.count(2))
    ):
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0fairq-{server}-{name}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                os.environ[_LAST_NAME] = name
                yield name
                return


async def run_worker(config: WorkerConfig, stop: Stop) -> None:
    restarts = set[asyncio.Task[None]]()

    async def restart() -> None:
        if not stop.gently.is_set():
            await _start_again()

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, lambda: restarts.add(asyncio.create_task(restart())))
    loop.add_signal_handler(signal.SIGQUIT, _leave_jobs_running)
    last, inherited = takeover.find_predecessor(config)
    author = Author(config.name, last.incarnation if last else uuid.uuid4().hex, config.urls)
    author.boot, author.pid, author.began = takeover.boot_id(), os.getpid(), time.monotonic()
    if last and config.lifetime and (last.boot, last.pid) == (author.boot, author.pid):
        config.lifetime = max(1, config.lifetime - int(1000 * (author.began - last.began)))
        author.began = last.began
    sockets = takeover.sockets_in(inherited[0].path) if last else []  # Ours will be there too.
    with open_machine(config, inherited) as machine:
        own = machine.directories[0]
        author.directories = [each.path for each in machine.directories]
        recovered = takeover.gather(own.path, last, sockets) if last else takeover.Recovered()
        attempts = Attempts(config, machine, Journal(own.path, author))
        sweeps: list[asyncio.Future[Any]] = []
        try:
            if running := sum(bool(begun.runner) for begun in recovered.begun.values()):
                log.info("taking over %d running jobs from the last worker", running)
            leftovers = list(takeover.leftovers(inherited, recovered))
            adoption.take_over(attempts, machine, recovered)
            for path in (path for path in leftovers if not path.is_dir()):
                discard(str(path))  # The same attempt may soon be sent again, and make these anew.
            folders = [str(path) for path in leftovers if path.is_dir()]
            sweeps = [
                loop.run_in_executor(None, deque, map(discard, folders), 0),
                loop.run_in_executor(None, takeover.remove_the_rest, config),
            ]
            await Agent(config, machine, attempts, author.incarnation, restart).run(stop)
        finally:
            for directory in inherited:
                directory.is_kept = False
            own.is_kept = attempts.save()
            await asyncio.gather(*sweeps)


async def _start_again() -> None:
    """It tidies nothing up, so that the next worker finds all as after a crash."""
    try:
        await run_tool([sys.executable, "-Pc", f"import {__name__}"], TRIAL_SECONDS)
        log.info("starting again; the jobs go on")
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until the new code has its own handler.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    except (ToolError, OSError) as error:
        log.error("not starting again, since the installed fairq does not load: %s", error)


def _leave_jobs_running() -> None:
    log.info("exiting; the jobs go on for a while, for the next worker to take over")
    os._exit(0)
