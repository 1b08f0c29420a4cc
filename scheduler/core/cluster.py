"""All that the driver knows, and what the current turn has changed."""

from collections.abc import Iterable

from ..model.keys import STRIDE, make_key
from ..model.settings import (
    Freeze,
    PoolSettings,
    ProjectSettings,
    UserSettings,
    VolumeSettings,
    cap_of,
)
from ..model.states import ERROR, FAILED, READY, UNFINISHED
from ..model.views import BatchRecord
from . import groups
from .changes import Changes
from .demand import Queue
from .entities import (
    Attempt,
    Barrier,
    Batch,
    Group,
    Holder,
    Instance,
    Line,
    LineRecord,
    Project,
    Undeleted,
    User,
)
from .pool import Pool
from .rota import Rota


class Cluster:
    def __init__(self) -> None:
        self.now = 0
        self.freeze = Freeze()
        self.users: dict[str, User] = {}
        self.projects: dict[str, Project] = {}
        self.pools: dict[str, Pool] = {}
        self.volumes: dict[str, VolumeSettings] = {}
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
        self.suspended: dict[Instance, int] = {}
        self.undeleted: dict[str, Undeleted] = {}
        self.next_backoff_due: int | None = None
        self.next_pass_due: int | None = None
        # Those whose cap holds queues back, and what they held then.
        self._at_cap: dict[Holder, int] = {}

    def begin_turn(self, now: int) -> Changes:
        self.now = now
        for pool in self.pools.values():
            pool.demand.now = pool.fleet.now = now
        self.changes = Changes()
        return self.changes

    @property
    def elastic_pools(self) -> list[Pool]:
        return [p for p in self.pools.values() if p.supply.expected or p.supply.instances]

    def wake_by(self, due: int) -> None:
        """Ask for a placement pass by then, even if nothing else happens."""
        self.next_pass_due = min(due, self.next_pass_due or due)

    def hold_for_cap(self, holder: Holder, queue: Queue) -> None:
        holder.capped[queue] = None
        self._at_cap[holder] = holder.cpu

    def lift_caps(self) -> None:
        """Try again the queues of those who now hold less than when their cap stopped them."""
        for holder in [holder for holder, cpu in self._at_cap.items() if holder.cpu < cpu]:
            del self._at_cap[holder]
            for queue in holder.capped:
                queue.account.pool.demand.unpark(queue)
            holder.capped.clear()

    def batch_of(self, key: int) -> Batch:
        return self.batches[key // STRIDE]

    def put_user(self, name: str, settings: UserSettings) -> None:
        user = self.users.setdefault(name, User(name, settings))
        user.settings, user.max_cpu = settings, cap_of(settings.max_cores)
        self._refile(user)

    def put_project(self, name: str, settings: ProjectSettings) -> None:
        project = self.projects.setdefault(name, Project(name, settings))
        project.settings, project.max_cpu = settings, cap_of(settings.max_cores)
        self._refile(project)

    def _refile(self, holder: Holder) -> None:
        """Settings decide rank, caps, and the instances that will take a user's jobs."""
        lines = [line for line in self.lines_of(holder) if line.queue]
        for line in lines:
            line.account.pool.demand.withdraw(line)
        for line in lines:
            line.account.pool.demand.file(line)

    def lines_of(self, holder: Holder) -> Iterable[Line]:
        for pool in self.pools.values():
            for account in pool.accounts.values():
                if holder in (account.owner, account.project):
                    yield from account.lines.values()

    def remove(self, holder: Holder) -> None:
        """Forget a user or a project that has no jobs."""
        del (self.users if isinstance(holder, User) else self.projects)[holder.name]
        for pool in self.pools.values():
            for key, account in list(pool.accounts.items()):
                if holder in (account.owner, account.project):
                    del pool.accounts[key]
                    pool.unsaved.pop(account, None)
            if isinstance(holder, Project):
                pool.teams.pop(holder.name, None)

    def put_pool(self, name: str, settings: PoolSettings) -> None:
        if pool := self.pools.get(name):
            for account in pool.accounts.values():
                pool.settle(account)  # The past fades at the old rate.
            pool.configure(settings)
        else:
            self.pools[name] = pool = Pool(name, settings)
            pool.demand.now = pool.fleet.now = self.now

    def add_batch(
        self, record: BatchRecord, lines: Iterable[LineRecord], declared: Iterable[Group] = ()
    ) -> Batch:
        """Take in a batch that is new, or loaded again."""
        batch = self.batches[record.id] = Batch(record, self.users[record.user])
        batch.groups = {group.path: group for group in declared}
        self.add_lines(batch, lines)
        return batch

    def add_lines(self, batch: Batch, lines: Iterable[LineRecord]) -> None:
        record = batch.record
        for stored in lines:
            pool = self.pools[stored.pool]
            account, counts = (
                pool.account_of(batch.user, self.projects[record.project]),
                stored.counts,
            )
            line = Line(
                stored.key,
                batch,
                account,
                stored.group,
                stored.traits,
                stored.min_memory,
                stored.min_timeout,
                counts,
                cursor=make_key(record.id),
                doomed=stored.cause,
                busy_ms=stored.busy_ms,
                cost=stored.cost,
            )
            self.lines[line.key] = account.lines[line.key] = line
            batch.lines.append(line)
            batch.failures += counts[FAILED] + counts[ERROR]
            for state in UNFINISHED:
                batch.unfinished += counts[state]
                batch.user.unfinished += counts[state]
                pool.counts[state] += counts[state]
            for group in groups.along(batch, line.group) if batch.groups else ():
                group.failures += counts[FAILED] + counts[ERROR]
                group.unfinished += sum(counts[state] for state in UNFINISHED)
            if line.doomed:
                self.doomed_lines.add(batch.user.name, line)
            elif counts[READY]:
                pool.demand.file(line)
        if not batch.unfinished:
            self.maybe_complete[record.id] = batch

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
