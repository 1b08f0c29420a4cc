"""What a seed stands for."""

import contextlib
from concurrent.futures import Executor, Future
from random import Random
from unittest.mock import patch

from fairq.core.jobs import dependencies
from fairq.core.scheduling import cycle, leasing
from fairq.core.state import prefetch
from fairq.db import sqlite, staging
from fairq.driver import passes
from fairq.driver.metrics import Metrics
from fairq.submission import graph

from ..support.turns import open_rig
from .cloud import CloudWorld
from .leasing import LeasingWorld
from .policy import PolicyWorld
from .world import World

CHUNK_ROWS = 12
WORLDS = (World, LeasingWorld, CloudWorld, PolicyWorld)


class AtOnce(Executor):
    """In place of SQLite's threads, to save the time of handing over to them."""

    def __init__(self, *_):
        pass

    def submit(self, call):
        (future := Future()).set_result(call())
        return future


async def live(seed, url):
    """Gives how each job ended. Tiny bounds make small batches take the paths that huge ones do."""
    with (
        patch.multiple(graph, JOBS_PER_BARRIER=3, FEEDS_PER_BARRIER=2, FEEDS_PER_JOB=1),
        patch.multiple(prefetch, FIRST_READ=2, LARGEST_READ=3, SMALLEST_READ=2),
        patch.multiple(passes, RELEASES_PER_TURN=3, CANCELS_PER_TURN=2, BACKOFFS_PER_TURN=1),
        patch.multiple(passes, MOVES_PER_TURN=2, EDGES_PER_TURN=3, LEAST_EDGES_PER_READ=1),
        patch.multiple(dependencies, KEYS_PER_READ=2, MOST_AHEAD=2),
        patch.multiple(cycle, SHORT_TURN=2, LONG_TURN=8),
        patch.multiple(leasing, AHEAD_MS=10**6, MOST_FOR_A_ROOM=3, _part_of_a_room=lambda *_: 3),
        patch.object(sqlite, "ThreadPoolExecutor", AtOnce),
        patch.object(sqlite, "MOST_RESERVE_BYTES", 4096),
        patch.object(Metrics, "observe_query", lambda *_: None),
        patch.multiple(staging, WHOLE_ROWS=CHUNK_ROWS, CHUNK_ROWS=CHUNK_ROWS),
        contextlib.ExitStack() as stack,
    ):
        async with open_rig(url) as rig:
            world = WORLDS[seed % len(WORLDS)](rig, Random(seed), stack)
            await world.storm()
            await world.calm()
            return world.seen.jobs
