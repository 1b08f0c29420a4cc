"""A thread for each call that may wait for hours, which would starve a pool and delay the exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(call: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:  # noqa: BLE001 (whoever waits gets it)
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


async def in_own_thread(call: Callable[[], T]) -> T:
    import asyncio  # Already loaded by whoever awaits this; the command line is spared it.

    return await asyncio.wrap_future(start_thread(call))
