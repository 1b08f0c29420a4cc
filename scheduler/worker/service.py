"""A worker's life: it first delivers what dead workers beside it had finished, and then joins."""

import asyncio
import logging
import os
import time
import uuid
from dataclasses import replace

from ..model.tokens import TOKEN_PREFIX
from ..runtime.process import Stop
from .agent import Agent
from .attempts.journal import Author, Journal, read_journal
from .attempts.registry import Attempts
from .config import WorkerConfig
from .host.directories import OwnDirectory, abandoned_beside
from .host.machine import Machine, open_machine

log = logging.getLogger(__name__)

# How long a dead worker's results are kept, if no worker that starts here can deliver them.
RESULTS_KEPT_SECONDS = 7 * 86_400


async def run_worker(config: WorkerConfig, stop: Stop) -> None:
    with open_machine(config) as machine:
        sweeps = []
        for left in [left for own in machine.directories for left in abandoned_beside(own)]:
            await _deliver(left, config, machine, stop)
            sweeps.append(asyncio.create_task(asyncio.to_thread(left.close)))
        own, author = machine.directories[0], Author(config.name, uuid.uuid4().hex, config.urls)
        attempts = Attempts(machine, stop, Journal(own.path, author))
        try:
            await Agent(config, machine, attempts, author.incarnation).run(stop)
        finally:
            own.is_kept = attempts.save()
            await asyncio.gather(*sweeps)


async def _deliver(left: OwnDirectory, config: WorkerConfig, machine: Machine, stop: Stop) -> None:
    """Report a dead worker's results, by connecting under its name as a worker that is leaving.
    A worker that a provider started cannot: its token is good for its own process alone."""
    author, entries = read_journal(left.path)
    if not (author and entries):
        return
    left.is_kept = is_recent = time.time() - os.stat(left.path).st_mtime < RESULTS_KEPT_SECONDS
    is_provided = not config.token.startswith(TOKEN_PREFIX)
    if is_provided or stop.gently.is_set() or set(author.urls).isdisjoint(config.urls):
        return
    log.info("delivering the results that the worker %s left", author.name)
    done = Stop()
    attempts = Attempts(machine, done, journal=None)
    attempts.inherit(left.path, entries)
    agent = Agent(replace(config, name=author.name), machine, attempts, author.incarnation)
    stopping = asyncio.create_task(stop.gently.wait())
    stopping.add_done_callback(lambda _: done.set())
    done.gently.set()
    try:
        await agent.run(done)
    finally:
        stopping.cancel()
    left.is_kept = is_recent and bool(attempts.unacknowledged)
