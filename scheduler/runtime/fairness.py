"""Shares the server's connections, threads and event loop among users, who take turns."""

import asyncio
import gc
import math
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import TypeVar, cast

T = TypeVar("T")

SERVER = ""
# How long a task runs before it gives way. This must exceed the interpreter's switch interval: a
# loop that lets go of the GIL more often, only to take it straight back, starves every thread.
SLICE_SECONDS = 0.0006
_user = ContextVar("user", default=SERVER)


@contextmanager
def on_behalf_of(user: str) -> Iterator[None]:
    """Within this block, whatever the task waits for counts against this user's share."""
    token = _user.set(user)
    try:
        yield
    finally:
        _user.reset(token)


class FairSemaphore:
    """No user holds more than `each` of its `total` places, and those who wait take turns. The
    server's own work waits its turn too, but may hold any number."""

    def __init__(self, each: int, total: float = math.inf) -> None:
        self._each, self._free = each, total
        self._held: dict[str, int] = {}
        self._waiting: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    async def acquire(self, patience: float | None = None) -> None:
        """Raises TimeoutError if no place comes free within `patience` seconds."""
        if self._may_enter(user := _user.get()):
            self._count(user, 1)
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(user, deque()).append(granted)
        try:
            async with asyncio.timeout(patience):
                await granted
        except BaseException:
            if not (granted.cancel() or granted.cancelled()):  # A place had just been granted.
                self.release()
            raise

    __aenter__ = acquire

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def _may_enter(self, user: str) -> bool:
        return self._free > 0 and (user == SERVER or self._held.get(user, 0) < self._each)

    def _count(self, user: str, change: int) -> None:
        self._free -= change
        if held := self._held.pop(user, 0) + change:
            self._held[user] = held

    def release(self) -> None:
        self._count(user := _user.get(), -1)
        if user in self._waiting:
            self._waiting.move_to_end(user)
        while (name := next(filter(self._may_enter, self._waiting), None)) is not None:
            granted = (queue := self._waiting.pop(name)).popleft()
            if queue:
                self._waiting[name] = queue
            if not granted.done():
                self._count(name, 1)
                granted.set_result(None)


class Threads:
    """A pool of threads that users get in turn. No user holds more than `each` of them."""

    def __init__(self, name: str, each: int, total: int) -> None:
        self._executor, self._turns = ThreadPoolExecutor(total, name), FairSemaphore(each, total)

    async def do(self, work: Callable[..., T], *arguments: object) -> T:
        async with self._turns:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._executor, work, *arguments)


_large_works, _thresholds = 0, gc.get_threshold()


@contextmanager
def holding_many_objects() -> Iterator[None]:
    """Put off full garbage collections during this block. Each would be a long pause, and would
    find nothing."""
    global _large_works, _thresholds
    if not _large_works:
        _thresholds = gc.get_threshold()
        gc.set_threshold(_thresholds[0], 1, 2**30)
    _large_works += 1
    try:
        yield
    finally:
        _large_works -= 1
        if not _large_works:
            gc.set_threshold(*_thresholds)


_stepping, _slice_began = FairSemaphore(each=1), 0.0


async def give_way() -> None:
    """Yield to the event loop, if this task has had its slice. Only one of a user's tasks resumes
    in each of the loop's iterations."""
    global _slice_began
    if perf_counter() - _slice_began > SLICE_SECONDS:
        async with _stepping:
            await asyncio.sleep(0)
        _slice_began = perf_counter()


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, giving way between them."""
    for item in items:
        yield item
        if perf_counter() - _slice_began > SLICE_SECONDS:  # This spares most items a coroutine.
            await give_way()


async def stepwise(steps: Generator[object, None, T]) -> T:
    """Run a generator to its result, giving way between its steps. Code that does no I/O yields
    between short steps, and is run by this."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)
        if perf_counter() - _slice_began > SLICE_SECONDS:
            await give_way()
