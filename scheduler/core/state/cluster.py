"""All that the driver knows, and what the current turn has changed."""

from collections.abc import Iterable

from msgspec.structs import replace
from sortedcontainers import SortedSet

from ...model import STRIDE, make_key
from ...model.clock import month_of
from ...model.records import Barrier, BatchRecord, Freeze, Group, LineRecord
from ...model.resources import Resources
from ...model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings
from ...model.states import FAILURES, PENDING, PLACED, READY, UNFINISHED, count_in
from ..round_robin import RoundRobin
from ..shares import Principal, Project, User
from .changes import Changes
from .entities import Attempt, Batch, Instance, Line, Throttle, Undeleted, Watchers
from .pool import Pool
from .requirements import Constraints, Requirements


class Cluster:
    def __init__(self, now: int = 0) -> None:
        self.now = now
        # The month that projects' `spent_in_month` counts.
        self.month = month_of(now)
        self.freeze = Freeze()
        # While the database's disk is nearly full, no job starts.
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
        self.updated_lines: RoundRobin[Line] = RoundRobin()
        # The ids of delayed batches whose wait may be over; and (time, id) of those that wait only
        # for a time.
        self.delays_to_review: RoundRobin[int] = RoundRobin()
        self.not_before: SortedSet[tuple[int, int]] = SortedSet()
        # The keys of jobs that wait for one of another batch.
        self.followers_to_review: RoundRobin[range] = RoundRobin()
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
        return [line for line in self.lines.values() if line.account.is_under(principal)]

    def put_user(self, name: str, settings: UserSettings) -> None:
        user = self.users.setdefault(name, User(name, settings))
        user.settings = settings
        self.apply_settings(user)
        for line in self.lines_of(user):  # They decide which instances take the user's jobs.
            constraints = Constraints.of(line.traits, line.batch.user.settings)
            if constraints != line.floor.constraints:
                line.floor = replace(line.floor, constraints=constraints)
                self.pools[line.pool].ready.reclassify(line)

    def put_project(self, name: str, settings: ProjectSettings) -> None:
        """Its parent must be there already."""
        parent = self.projects[settings.parent] if settings.parent else None
        if (project := self.projects.get(name)) is None:
            project = self.projects[name] = Project(name, settings)
            project.lineage = (project, *(parent.lineage if parent else ()))
        before, project.settings = project.settings, settings
        if parent is not project.parent:
            self._move(project, parent)
        if (before.parent, before.budget_period) != (settings.parent, settings.budget_period):
            for pool in self.pools.values():
                pool.reset_meters()
        self.apply_settings(project)

    def _move(self, project: Project, parent: Project | None) -> None:
        """What it holds and has spent now counts for its new parents, and not for the old."""
        old, new = project.lineage[1:], parent.lineage if parent else ()
        for above, sign in ((project.parent, -1), (parent, 1)):
            if above:
                above.add_cost(sign * project.spent, sign * project.spent_in_month)
        for each in self.projects.values():
            if project in each.lineage:
                each.lineage = (*each.lineage[: each.lineage.index(project) + 1], *new)
        for pool in self.pools.values():
            pool.ready.rebuild_order()
        for each in {*old, *new}:
            if each.caps:
                self.apply_settings(each)

    def apply_settings(self, principal: User | Project) -> None:
        """Take in its weight and caps."""
        principal.take_settings()
        principal.held = Resources()
        for pool in self.pools.values():
            pool.ready.lift_cap(principal)
            for account, held in pool.holdings():
                if account.is_under(principal):
                    principal.held.add(held)
                    account.find_caps()
                    pool.to_rerank[account] = None

    def remove(self, principal: Principal) -> None:
        """Forget a user or a project that has no jobs, and no projects in it."""
        if isinstance(principal, Project):
            principal.add_cost(-principal.spent, -principal.spent_in_month)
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
            self.pools[name] = Pool(name, settings, self.now)

    def add_batch(
        self, record: BatchRecord, lines: Iterable[LineRecord], declared: Iterable[Group] = ()
    ) -> Batch:
        """Take in a batch that is new, or loaded again."""
        batch = self.batches[record.id] = Batch(record, self.users[record.user])
        batch.groups = {group.path: group for group in declared}
        waits = record.conditions
        if waits and (waits.unmet or waits.singleton or (waits.not_before or 0) > self.now):
            batch.is_delayed = True
            self.delays_to_review.add(record.user, record.id)
        self.add_lines(batch, lines)
        return batch

    def add_lines(self, batch: Batch, lines: Iterable[LineRecord]) -> None:
        user, project = batch.user, self.projects[batch.record.project]
        waits = batch.record.conditions
        not_before = min(self.now, waits.not_before or 0) if waits else 0
        is_following = False
        for stored in lines:
            pool, traits, counts = self.pools[stored.pool], stored.traits, stored.counts
            size = (traits.resources(stored.min_memory), stored.min_timeout)
            floor = Requirements(*size, Constraints.of(traits, user.settings), traits.preemptible)
            line = self.lines[stored.key] = Line(
                stored.key,
                batch,
                pool.name,
                pool.shares.account(user, project),
                stored.group,
                traits,
                floor,
                counts,
                cursor=make_key(batch.record.id),
                cancel_cause=stored.cause,
                busy_ms=stored.busy_ms,
                cost=stored.cost,
                ready_since=max(stored.ready_since or batch.record.created_at, not_before),
                update=stored.update,
                held=stored.held,
                successor=stored.successor,
            )
            batch.lines.append(line)
            unfinished, failures = count_in(UNFINISHED, counts), count_in(FAILURES, counts)
            batch.unfinished += unfinished
            batch.failures += failures
            if batch.groups:
                for group in batch.groups_around(line):
                    group.unfinished += unfinished
                    group.failures += failures
            user.unfinished += unfinished
            for state in UNFINISHED:
                pool.counts[state] += counts[state]
            if traits.max_running or (waits and waits.max_running):
                self.throttle(line)
            is_following |= traits.follows and counts[PENDING] > 0
            if line.cancel_cause:
                self.cancelled_lines.add(user.name, line)
            elif line.successor:
                self.updated_lines.add(user.name, line)
            self.refile(line)
        if not batch.unfinished:
            self.maybe_complete[batch.record.id] = batch
        if is_following:
            self.review_followers(batch)

    def throttle(self, line: Line) -> None:
        """Count it towards the `max_running` of its batch, or else of its array."""
        waits, traits = line.batch.record.conditions, line.traits
        of_batch = waits.max_running if waits else 0
        key, most = (0, of_batch) if of_batch else (traits.array, traits.max_running)
        line.throttle = line.batch.throttles.setdefault(key, Throttle(most))
        line.throttle.placed += count_in(PLACED, line.counts)

    def review_followers(self, batch: Batch) -> None:
        first = make_key(batch.record.id, 1)
        self.followers_to_review.add(batch.user.name, range(first, first + sum(batch.counts)))

    def tell_watchers(self, watchers: Watchers, job_id: int) -> None:
        """A job has changed its state: queue the batches and jobs that wait for it for review."""
        waiting = watchers.batches.pop(job_id, set()) | watchers.batches.pop(0, set())
        for batch in filter(None, map(self.batches.get, sorted(waiting))):
            self.delays_to_review.add(batch.user.name, batch.record.id)
        for batch_id, offset in sorted(watchers.followers):
            if job_id > offset and (follower := self.batches.get(batch_id)):
                key = make_key(batch_id, job_id - offset)
                self.followers_to_review.add(follower.user.name, range(key, key + 1))

    def latest(self, line: Line) -> Line:
        """Where its waiting jobs belong, after all updates."""
        while line.successor and not line.cancel_cause:
            line = self.lines[line.successor]
        return line

    def refile(self, line: Line) -> None:
        """The one rule for which lines are in a ready queue."""
        ready, throttle = self.pools[line.pool].ready, line.throttle
        if not line.counts[READY] or line.is_stopped:
            ready.withdraw(line)
            if throttle:
                throttle.queued.pop(line, None)
                throttle.waiting.discard(line)
        elif throttle is None or line in throttle.queued:
            ready.file(line)
        else:
            throttle.waiting.put(line, 0, line.key)
        if throttle:
            self.apply_throttle(throttle)

    def apply_throttle(self, throttle: Throttle, since: int = 0) -> None:
        """The lines that it lets in count as waiting only from `since`."""
        room = max(0, throttle.most - throttle.placed)
        while len(throttle.queued) > room:
            line, _ = throttle.queued.popitem()
            self.pools[line.pool].ready.withdraw(line)
            throttle.waiting.put(line, 0, line.key)
        while len(throttle.queued) < room and (first := throttle.waiting.lowest()):
            throttle.waiting.discard(first)
            throttle.queued[first] = None
            first.ready_since = max(first.ready_since, since)
            self.pools[first.pool].ready.file(first)

    def complete_batches(self) -> None:
        """Forget the batches that have nothing left to do."""
        for batch in self.maybe_complete.values():
            if batch.unfinished or batch.open_barriers:
                continue
            batch.record.finished_at = self.now
            self.changes.batches[batch.record.id] = self.batches.pop(batch.record.id)
            for line in batch.lines:
                del self.lines[line.key]
            if batch.is_delayed and batch.record.conditions:
                self.not_before.discard((batch.record.conditions.not_before or 0, batch.record.id))
            for batch_id in sorted(batch.dependents or ()):
                if dependent := self.batches.get(batch_id):
                    self.delays_to_review.add(dependent.user.name, batch_id)
        self.maybe_complete.clear()
