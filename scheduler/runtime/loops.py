"""The one repeating loop. Each concern supplies only its bounded pass."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ..model import Backoff

log = logging.getLogger(__name__)

RETRY_SECONDS = Backoff(0.05, 5)

Observer = Callable[[str, float, bool], None]
"""Told of each pass: the loop's name, the seconds it took, and whether it raised."""


@dataclass(eq=False)
class Loop:
    """Runs `step` again while it returns True, and otherwise when woken or after `period`."""

    name: str
    step: Callable[[], Awaitable[bool]]
    period: float | None = None
    observe: Observer | None = None
    _woken: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        failures = 0
        while True:
            self._woken.clear()  # Before the pass, so that a wake-up during it is kept.
            began = time.perf_counter()
            try:
                more_to_do = await self.step()
            except Exception:
                retry_after, failures = RETRY_SECONDS.delay(failures), failures + 1
                log.exception("the %s loop failed; it restarts in %.2f s", self.name, retry_after)
                self._report(began, failed=True)
                await asyncio.sleep(retry_after)
                continue
            self._report(began, failed=False)
            failures = 0
            if more_to_do or self._woken.is_set():
                await asyncio.sleep(0)
            else:
                await wait_for_event(self._woken, self.period)

    def _report(self, began: float, failed: bool) -> None:
        if self.observe:
            self.observe(self.name, time.perf_counter() - began, failed)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
