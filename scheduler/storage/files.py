"""The files that the server keeps for each batch, and for each project or user."""

from collections.abc import Iterator
from itertools import islice

from ..runtime.fairness import Threads
from .local import FILES_PER_SLICE, LocalStore, remove_partial_files
from .store import Content, KeptStore, join


class FileStore:
    def __init__(self, store: KeptStore, root: str) -> None:
        self.store, self.root = store, root
        self.batches = store, join(root, "batches")
        self.removals = 0
        self.do = Threads("files", each=4, total=32).do
        # Uploads have their own threads, since each holds one for as long as its sender takes.
        self._uploads = Threads("uploads", each=8, total=128)

    def of_batch(self, batch_id: int) -> str:
        return join(self.root, f"batches/{batch_id}")

    def shared(self, user: str, project: str) -> str:
        return join(self.root, f"users/{user}" if project == "default" else f"projects/{project}")

    async def write(self, path: str, content: Content) -> int:
        """Its directories are made too."""

        def in_thread() -> int:
            self.store.check_room(self.root)
            self.store.make_directory(path.rpartition("/")[0])
            return self.store.write(path, content)

        return await self._uploads.do(in_thread)

    async def remove(self, path: str) -> None:
        while await self.remove_some(path):
            pass

    async def inherit(self, old_batch: int, new_batch: int) -> None:
        if (await self.do(self.store.kinds, self.of_batch(old_batch))).directory:
            await self.do(self.store.clone, self.of_batch(old_batch), self.of_batch(new_batch))

    async def remove_some(self, path: str) -> bool:
        """Remove a slice of a file or a tree. False once nothing is left."""
        more = await self.do(self.store.remove_some, path)
        self.removals += 1
        return more

    def sweep(self) -> Iterator[bool]:
        """Remove what uploads left when a server was killed. Each step blocks, and gives True."""
        if not isinstance(self.store, LocalStore):
            return
        files = remove_partial_files(self.root)
        while list(islice(files, FILES_PER_SLICE)):
            yield True
