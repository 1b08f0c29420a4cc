"""Wake-ups by key, so that those who wait for something need not poll for it."""

import asyncio
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from .loops import wait_for_event

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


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
