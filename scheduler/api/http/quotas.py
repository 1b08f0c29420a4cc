"""How much each user and project keeps in the storage. It is measured only for those who have a
quota, when they first write, and again before anything is refused."""

import time
from dataclasses import dataclass

from ...db.database import Database
from ...model import Problem
from ...model.quantities import format_size
from ...runtime.loops import SingleFlight
from ...storage.files import FileStore
from ...storage.logs import LogStore
from ...storage.store import join

BATCHES_PER_READ = 1_000
# After this long a refusal needs a new measurement, as an admin may have removed files by hand.
TRUSTED_SECONDS = 60

Holder = tuple[str, str]
"""Whose quota something counts in: the word "user" or "project", and a name."""


def shared_directory(files: FileStore, holder: Holder) -> str:
    """A user's own shared files are those that they keep in the project `default`."""
    kind, name = holder
    return files.shared(name, "default" if kind == "user" else name)


@dataclass
class _Use:
    """`added` counts the bytes charged since `at`. Some may have replaced others, or never come."""

    measured: int
    at: float
    removals: int
    added: int = 0


class Quotas:
    def __init__(self, database: Database, logs: LogStore, files: FileStore) -> None:
        self._database, self._logs, self._files = database, logs, files
        self._use: dict[Holder, _Use] = {}
        self._measuring: SingleFlight[Holder, _Use] = SingleFlight()

    async def charge(self, holder: Holder, quota: int | None, size: int, ahead: int = 0) -> None:
        """Count `size` bytes about to be written. Refuse unless they and `ahead` more fit."""
        if quota is None:
            self._use.pop(holder, None)
            return
        use = self._use.get(holder)
        if use is None or (
            use.measured + use.added + size + ahead > quota and self._may_be_less(use)
        ):
            use = self._use[holder] = await self._measuring.run(
                holder, lambda: self._measure(holder)
            )
        if use.measured + use.added + size + ahead > quota:
            detail = (
                f"{' '.join(holder)} keeps {format_size(use.measured + use.added)} of logs "
                f"and files, and max_storage is {format_size(quota)}: delete some, or ask an admin"
            )
            raise Problem(507, "over_quota", detail)
        use.added += size

    def _may_be_less(self, use: _Use) -> bool:
        return (
            bool(use.added)
            or use.removals != self._removals
            or time.monotonic() - use.at > TRUSTED_SECONDS
        )

    @property
    def _removals(self) -> int:
        return self._files.removals + self._logs.removals

    async def _measure(self, holder: Holder) -> _Use:
        (kind, name), files, removals = holder, self._files, self._removals
        total = await files.do(files.store.total_size, shared_directory(files, holder))
        if kind != "user":  # A batch's logs and files count for its owner.
            return _Use(total, time.monotonic(), removals)
        for store, root in (files.batches, *self._logs.places):
            ids = await files.do(store.numbered, root)
            for start in range(0, len(ids), BATCHES_PER_READ):
                some = ids[start : start + BATCHES_PER_READ]
                for (batch_id,) in await self._database.read("own_batches", ids=some, user=name):
                    total += await files.do(store.total_size, join(root, str(batch_id)))
        return _Use(total, time.monotonic(), removals)
