"""The threads in which a server reads and writes its storage."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..runtime.fairness import FairSemaphore

T = TypeVar("T")


class Threads:
    """Users get them in turn, and none gets more than `each`."""

    def __init__(self, name: str, each: int, total: int) -> None:
        self._executor, self._turns = ThreadPoolExecutor(total, name), FairSemaphore(each, total)

    async def do(self, work: Callable[..., T], *arguments: object) -> T:
        async with self._turns:
            return await asyncio.get_running_loop().run_in_executor(
                self._executor, work, *arguments
            )
