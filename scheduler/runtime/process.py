"""Set-up that servers and workers share: their logs, their limits and how signals stop them."""

import asyncio
import gc
import json
import logging
import re
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import uvloop

from .fairness import SLICE_SECONDS
from .urls import hide_passwords

OPEN_FILES = 65_536
# The keys of a logger's `extra` that are shown.
IDS = ("request", "batch", "instance", "user")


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
    sys.setswitchinterval(SLICE_SECONDS / 3)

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


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return hide_passwords(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {name}={value}" for name in IDS if (value := vars(record).get(name)))
        line = f"{self.formatTime(record)} {record.levelname} {record.message}{ids}"
        return re.sub("[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {name: value for name in IDS if (value := vars(record).get(name))}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(
            {n: hide_passwords(v) if isinstance(v, str) else v for n, v in entry.items()}
        )


def set_up_logs(as_json: bool, debug: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("fairq").setLevel(logging.DEBUG if debug else logging.INFO)
