"""Set-up that the long-running processes share."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Awaitable, Callable

import uvloop

OPEN_FILES = 65_536


def run_service(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` to its end. SIGINT and SIGTERM set the event that it is given."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # A turn makes thousands of short-lived objects and few cycles; collect less often.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await main(stop)

    uvloop.run(until_signalled())
