"""Set-up that the long-running processes share."""

import asyncio
import gc
import resource
import signal
import sys
from collections.abc import Awaitable, Callable

import uvloop

OPEN_FILES = 65_536


class Stop(asyncio.Event):
    """Set by SIGINT, or by a second SIGTERM. The first SIGTERM sets only `gently`, which asks for a
    drain. Setting this sets that too."""

    def __init__(self) -> None:
        super().__init__()
        self.gently = asyncio.Event()

    def set(self) -> None:
        self.gently.set()
        super().set()


def run_service(main: Callable[[Stop], Awaitable[None]]) -> None:
    """Run `main` to its end, which signals ask for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # A turn makes thousands of short-lived objects and few cycles; collect less often.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    # A thread may demand the GIL only after this long without a release. A busy loop lets go and
    # takes it back more often than the usual 5 ms, and would starve the database's threads.
    sys.setswitchinterval(0.0002)

    async def until_signalled() -> None:
        stop, loop, terminated = Stop(), asyncio.get_running_loop(), False

        def terminate() -> None:
            nonlocal terminated
            (stop if terminated else stop.gently).set()
            terminated = True

        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGTERM, terminate)
        await main(stop)

    uvloop.run(until_signalled())
