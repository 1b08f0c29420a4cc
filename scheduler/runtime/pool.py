"""A fixed set of tasks that make calls from a bounded queue."""

import asyncio
from collections.abc import Awaitable, Callable

Call = Callable[[], Awaitable[object]]


class BoundedPool:
    """Its calls are made while `run` runs. A call must never wait on its own pool."""

    def __init__(self, tasks: int, queue_size: int) -> None:
        self._tasks = tasks
        self._queue: asyncio.Queue[tuple[Call, PoolView]] = asyncio.Queue(queue_size)

    @property
    def depth(self) -> int:
        return self._queue.qsize()

    def view(self) -> "PoolView":
        return PoolView(self._queue)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._tasks):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            call, view = await self._queue.get()
            try:
                await call()
            except Exception as error:  # noqa: BLE001 (the view raises it)
                view.call_ended(error)
            else:
                view.call_ended(None)


class PoolView:
    """One caller's calls. Leaving the `async with` waits for them, and raises all their errors."""

    def __init__(self, queue: "asyncio.Queue[tuple[Call, PoolView]]") -> None:
        self._queue = queue
        self._outstanding = 0
        self._idle = asyncio.Event()
        self._errors: list[Exception] = []

    async def call(self, call: Call) -> None:
        """Queue a call, waiting while the queue is full."""
        await self._queue.put((call, self))
        self._outstanding += 1
        self._idle.clear()

    def call_ended(self, error: Exception | None) -> None:
        if error:
            self._errors.append(error)
        self._outstanding -= 1
        if not self._outstanding:
            self._idle.set()

    async def wait(self) -> None:
        """Wait for the calls that have been queued so far."""
        if self._outstanding:
            await self._idle.wait()

    async def __aenter__(self) -> "PoolView":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, asyncio.CancelledError):
            return
        await self.wait()
        if self._errors:
            raise ExceptionGroup("pooled calls failed", self._errors)
