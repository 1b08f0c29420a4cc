"""Waiting without polling: the one repeating loop, wake-ups by key, and work that is shared."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ..model import Backoff

log = logging.getLogger(__name__)

RETRY_SECONDS = Backoff(0.05, 5)

Observer = Callable[[str, float, bool], None]
"""Told of each pass: the loop's name, the seconds it took, and whether it raised."""
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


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


@contextmanager
def alongside(*work: Awaitable[Any]) -> Iterator[list[asyncio.Future[Any]]]:
    """Run these while the block does, and cancel whatever is left of them at its end."""
    tasks: list[asyncio.Future[Any]] = list(map(asyncio.ensure_future, work))
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()


async def first_of(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Wait until one of them has ended, and raise what it raised."""
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Watch(Generic[V]):
    def __init__(self) -> None:
        self.value: V | None = None
        self.event = asyncio.Event()

    async def wait(self, seconds: float | None) -> bool:
        """Whether a signal came, in time or since the last wait."""
        signalled = await wait_for_event(self.event, seconds)
        self.event.clear()
        return signalled


class Signals(Generic[K, V]):
    """Start to watch, then look, then wait: a change between the look and the wait is kept."""

    def __init__(self) -> None:
        self._watches: dict[K, set[Watch[V]]] = {}

    @contextmanager
    def watch(self, key: K) -> Iterator[Watch[V]]:
        watch: Watch[V] = Watch()
        watches = self._watches.setdefault(key, set())
        watches.add(watch)
        try:
            yield watch
        finally:
            watches.remove(watch)
            if not watches:
                del self._watches[key]

    def is_watched(self, key: K) -> bool:
        return key in self._watches

    def send(self, key: K, value: V | None = None) -> None:
        for watch in self._watches.get(key, ()):
            watch.value = value
            watch.event.set()

    def send_each(self, keys: Collection[K]) -> None:
        if self._watches:
            for key in self._watches.keys() & keys:
                self.send(key)

    def send_all(self) -> None:
        self.send_each(self._watches.keys())


class SingleFlight(Generic[K, V]):
    def __init__(self) -> None:
        self._running: dict[K, asyncio.Task[V]] = {}

    async def run(self, key: K, work: Callable[[], Coroutine[Any, Any, V]]) -> V:
        """Callers with one key share one run, which goes on if any of them is cancelled."""
        if key not in self._running:
            self._running[key] = asyncio.create_task(work())
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])
