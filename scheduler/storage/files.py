"""The files that the server keeps for each batch, and for each project or user."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from .store import KeptStore, join

T = TypeVar("T")

TRANSFERS_AT_ONCE = 64
UPLOADS_PER_SENDER = 8


class FileStore:
    def __init__(self, store: KeptStore, root: str) -> None:
        self.store = store
        self._root = root
        # Its own, since an upload holds a thread for as long as its sender takes.
        self._threads = ThreadPoolExecutor(TRANSFERS_AT_ONCE, "files")
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def turn_of(self, sender: str) -> asyncio.Semaphore:
        """So that one slow sender cannot hold every thread."""
        return self._turns.setdefault(sender, asyncio.Semaphore(UPLOADS_PER_SENDER))

    def of_batch(self, batch_id: int) -> str:
        return join(self._root, f"batches/{batch_id}")

    def shared(self, user: str, project: str) -> str:
        return join(self._root, f"users/{user}" if project == "default" else f"projects/{project}")

    async def remove(self, path: str) -> None:
        while await self.do(self.store.remove_some, path):
            pass

    async def do(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def inherit(self, old_batch: int, new_batch: int) -> None:
        if (await self.do(self.store.kinds, self.of_batch(old_batch))).directory:
            await self.do(self.store.clone, self.of_batch(old_batch), self.of_batch(new_batch))

    async def remove_some(self, batch_id: int) -> bool:
        """Remove a slice of a batch's files. False once none is left."""
        return await self.do(self.store.remove_some, self.of_batch(batch_id))
