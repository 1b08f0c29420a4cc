"""All that the driver knows, and what the current turn has changed."""

from collections.abc import Iterable

from ..model.keys import STRIDE, make_key
from ..model.settings import Freeze, PoolSettings, UserSettings
from ..model.states import ERROR, FAILED, READY, UNFINISHED
from ..model.views import BatchRecord
from .changes import Changes
from .entities import Attempt, Barrier, Batch, Instance, Line, LineRecord, User
from .pool import Pool
from .rota import Rota


class Cluster:
    def __init__(self) -> None:
        self.now = 0
        self.freeze = Freeze()
        self.users: dict[str, User] = {}
        self.pools: dict[str, Pool] = {}
        self.instances: dict[str, Instance] = {}
        self.batches: dict[int, Batch] = {}
        self.lines: dict[int, Line] = {}
        self.changes = Changes()

        # For each barrier, how many parents ended in this turn and whether any of them failed.
        self.arrivals: dict[int, int] = {}
        self.failed_arrivals: set[int] = set()
        self.maybe_complete: dict[int, Batch] = {}

        # Work left for later turns.
        self.more_to_place = False
        self.open_barriers: Rota[Barrier] = Rota()
        self.doomed_lines: Rota[Line] = Rota()
        self.attempts_to_stop: Rota[Attempt] = Rota()
        self.instances_with_orphans: dict[str, Instance] = {}
        self.next_backoff_due: int | None = None

    def begin_turn(self, now: int) -> Changes:
        self.now = now
        self.changes = Changes()
        return self.changes

    def batch_of(self, key: int) -> Batch:
        return self.batches[key // STRIDE]

    def put_user(self, name: str, settings: UserSettings) -> None:
        user = self.users.setdefault(name, User(name, settings))
        user.settings = settings
        # Settings decide both a user's rank and the instances that will take their jobs.
        lines = [line for line in self.lines_of(user) if line.queue]
        for line in lines:
            line.account.pool.demand.withdraw(line)
        for line in lines:
            line.account.pool.demand.file(line)

    def lines_of(self, user: User) -> Iterable[Line]:
        for pool in self.pools.values():
            if account := pool.accounts.get(user.name):
                yield from account.lines.values()

    def remove_user(self, name: str) -> None:
        del self.users[name]
        for pool in self.pools.values():
            pool.accounts.pop(name, None)

    def put_pool(self, name: str, settings: PoolSettings) -> None:
        if name in self.pools:
            self.pools[name].settings = settings
        else:
            self.pools[name] = Pool(name, settings)

    def add_batch(self, record: BatchRecord, lines: Iterable[LineRecord]) -> Batch:
        """Take in a batch that is new, or loaded again."""
        batch = self.batches[record.id] = Batch(record, self.users[record.user])
        for stored in lines:
            pool = self.pools[stored.pool]
            account, counts = pool.account_of(batch.user), stored.counts
            line = Line(
                stored.key,
                batch,
                account,
                stored.traits,
                stored.min_memory,
                stored.min_timeout,
                counts,
                cursor=make_key(record.id),
            )
            self.lines[line.key] = account.lines[line.key] = line
            batch.lines.append(line)
            batch.failures += counts[FAILED] + counts[ERROR]
            for state in UNFINISHED:
                batch.unfinished += counts[state]
                pool.counts[state] += counts[state]
            if counts[READY]:
                account.ready_cpu += counts[READY] * line.traits.cpu
                pool.demand.file(line)
        if not batch.unfinished:
            self.maybe_complete[record.id] = batch
        return batch

    def complete_batches(self) -> None:
        """Forget the batches that have nothing left to do."""
        for batch in self.maybe_complete.values():
            if batch.unfinished or batch.open_barriers:
                continue
            batch.record.finished_at = self.now
            self.changes.batches[batch.record.id] = self.batches.pop(batch.record.id)
            for line in batch.lines:
                del self.lines[line.key], line.account.lines[line.key]
        self.maybe_complete.clear()
