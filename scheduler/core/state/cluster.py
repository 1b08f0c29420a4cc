"""All that the driver knows, and what the current turn has changed."""

from collections.abc import Iterable

from msgspec.structs import replace

from ...model import STRIDE, make_key
from ...model.records import Barrier, BatchRecord, Freeze, Group, LineRecord
from ...model.round_robin import RoundRobin
from ...model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings, cap_of
from ...model.states import FAILURES, READY, UNFINISHED, count_in
from ..shares import Principal, Project, User
from .changes import Changes
from .entities import Attempt, Batch, Instance, Line, Undeleted
from .pool import Pool
from .requirements import Constraints, Requirements


class Cluster:
    def __init__(self) -> None:
        self.now = 0
        self.freeze = Freeze()
        # The database's disk is, and so no job starts.
        self.is_short_of_space = False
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
        self.open_barriers: RoundRobin[Barrier] = RoundRobin()
        self.cancelled_lines: RoundRobin[Line] = RoundRobin()
        self.attempts_to_stop: RoundRobin[Attempt] = RoundRobin()
        self.instances_with_orphans: dict[str, Instance] = {}
        self.suspended: dict[Instance, int] = {}
        self.undeleted: dict[str, Undeleted] = {}
        self.next_backoff_due: int | None = None
        self.next_pass_due: int | None = None

    def begin_turn(self, now: int) -> Changes:
        self.now, self.changes = now, Changes()
        for pool in self.pools.values():
            pool.set_time(now)
        return self.changes

    @property
    def elastic_pools(self) -> list[Pool]:
        return [p for p in self.pools.values() if p.supply.expected or p.supply.instances]

    def wake_by(self, due: int) -> None:
        """Ask for a placement pass by then, even if nothing else happens."""
        self.next_pass_due = min(due, self.next_pass_due or due)

    def batch_of(self, key: int) -> Batch:
        return self.batches[key // STRIDE]

    def lines_of(self, principal: Principal) -> list[Line]:
        lines = self.lines.values()
        return [line for line in lines if principal in (line.account.user, line.account.project)]

    def put_user(self, name: str, settings: UserSettings) -> None:
        user = self.users.setdefault(name, User(name, settings))
        user.settings = settings
        self._apply_settings(user)

    def put_project(self, name: str, settings: ProjectSettings) -> None:
        project = self.projects.setdefault(name, Project(name, settings))
        project.settings = settings
        self._apply_settings(project)

    def _apply_settings(self, principal: User | Project) -> None:
        """They decide rank, caps, and the instances that will take a user's jobs."""
        principal.weight = principal.settings.weight
        principal.max_cpu = cap_of(principal.settings.max_cores)
        for pool in self.pools.values():
            pool.ready.lift_cap(principal)
            pool.to_rerank |= {
                a: None for key, a in pool.shares.accounts.items() if principal in key
            }
        for line in self.lines_of(principal):
            constraints = Constraints.of(line.traits, line.batch.user.settings)
            if constraints != line.floor.constraints:
                line.floor = replace(line.floor, constraints=constraints)
                self.pools[line.pool].ready.reclassify(line)

    def remove(self, principal: Principal) -> None:
        """Forget a user or a project that has no jobs."""
        del (self.users if isinstance(principal, User) else self.projects)[principal.name]
        for pool in self.pools.values():
            for key, account in pool.shares.accounts.items():
                if principal in key:
                    pool.unsaved.pop(account, None)
                    pool.ready.backlogs.pop(account, None)
            pool.shares.remove(principal)

    def put_pool(self, name: str, settings: PoolSettings) -> None:
        if name in self.pools:
            self.pools[name].configure(settings)
        else:
            self.pools[name] = Pool(name, settings)
            self.pools[name].set_time(self.now)

    def add_batch(
        self, record: BatchRecord, lines: Iterable[LineRecord], declared: Iterable[Group] = ()
    ) -> Batch:
        """Take in a batch that is new, or loaded again."""
        batch = self.batches[record.id] = Batch(record, self.users[record.user])
        batch.groups = {group.path: group for group in declared}
        self.add_lines(batch, lines)
        return batch

    def add_lines(self, batch: Batch, lines: Iterable[LineRecord]) -> None:
        user, project = batch.user, self.projects[batch.record.project]
        for stored in lines:
            pool, traits, counts = self.pools[stored.pool], stored.traits, stored.counts
            size = (traits.resources(stored.min_memory), stored.min_timeout)
            floor = Requirements(*size, Constraints.of(traits, user.settings), traits.preemptible)
            line = self.lines[stored.key] = Line(
                *(stored.key, batch, pool.name, pool.shares.account(user, project), stored.group),
                *(traits, floor, counts, make_key(batch.record.id)),
                *(stored.cause, stored.busy_ms, stored.cost),
            )
            batch.lines.append(line)
            unfinished, failures = count_in(UNFINISHED, counts), count_in(FAILURES, counts)
            batch.unfinished += unfinished
            batch.failures += failures
            for group in batch.groups_around(line) if batch.groups else ():
                group.unfinished += unfinished
                group.failures += failures
            user.unfinished += unfinished
            for state in UNFINISHED:
                pool.counts[state] += counts[state]
            if line.cancel_cause:
                self.cancelled_lines.add(user.name, line)
            elif counts[READY]:
                pool.ready.file(line)
        if not batch.unfinished:
            self.maybe_complete[batch.record.id] = batch

    def complete_batches(self) -> None:
        """Forget the batches that have nothing left to do."""
        for batch in self.maybe_complete.values():
            if batch.unfinished or batch.open_barriers:
                continue
            batch.record.finished_at = self.now
            self.changes.batches[batch.record.id] = self.batches.pop(batch.record.id)
            for line in batch.lines:
                del self.lines[line.key]
        self.maybe_complete.clear()
