"""All that the driver knows, and what the current turn has changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from msgspec.structs import astuple, replace
from sortedcontainers import SortedSet

from ...model import STRIDE, AttemptId
from ...model.clock import month_of
from ...model.messages import Result
from ...model.policy import Qos, QosSettings, ReservationSettings, TimeLimits
from ...model.quantities import MAX_SIZE
from ...model.records import Barrier, BatchRecord, Conditions, Edge, Freeze, Group, Job, LineRecord
from ...model.resources import SLOTS, Resources
from ...model.settings import PoolSettings, ProjectSettings, UserSettings, VolumeSettings
from ...model.states import FAILURES, PLACED, READY, UNFINISHED, count_in
from ..round_robin import RoundRobin
from ..shares import Principal, Project, QosCap, RunningCap, User
from . import appetites, gate, run_times
from .entities import Attempt, Batch, Cohort, EdgeScan, Instance, Lease, Line, Size, Undeleted
from .fit import could_run
from .pool import Pool
from .requirements import Constraints, Requirements
from .reservations import Allotment, Reservation

COHORTS_PER_USER = 32


@dataclass(slots=True)
class Changes:
    jobs: dict[int, Job] = field(default_factory=dict)
    lines: dict[int, Line] = field(default_factory=dict)
    batches: dict[int, Batch] = field(default_factory=dict)
    groups: dict[int, Group] = field(default_factory=dict)
    ended_groups: dict[int, Group] = field(default_factory=dict)
    feeds: dict[int, bytes] = field(default_factory=dict)
    cancelled_lines: dict[int, int] = field(default_factory=dict)
    # Jobs that have another line or size now, and the new floors of lines that took smaller jobs.
    moved: dict[int, Job] = field(default_factory=dict)
    lowered_lines: dict[int, Size] = field(default_factory=dict)
    new_lines: list[Line] = field(default_factory=list)
    holds: dict[int, bool] = field(default_factory=dict)
    successors: dict[int, int] = field(default_factory=dict)
    # Batches whose name, priority or conditions have changed.
    amended_batches: dict[int, BatchRecord] = field(default_factory=dict)
    barriers: dict[int, Barrier] = field(default_factory=dict)
    spent_barriers: list[int] = field(default_factory=list)
    spent_edges: list[Edge] = field(default_factory=list)
    # By a batch's key, the edges that replace all those which it had as a whole.
    batch_edges: dict[int, list[Edge]] = field(default_factory=dict)
    backoffs: list[tuple[int, int]] = field(default_factory=list)
    instances: dict[str, Instance] = field(default_factory=dict)
    started: list[Attempt] = field(default_factory=list)
    # Attempts that workers began under a lease. They need no order.
    followed: list[Attempt] = field(default_factory=list)
    # The leases whose rows are out of date, each with the jobs that this turn has added to it.
    leases: dict[Lease, list[Job]] = field(default_factory=dict)
    ended: list[tuple[Attempt, Result, int]] = field(default_factory=list)
    ended_members: list[tuple[Attempt, Result, int]] = field(default_factory=list)
    # Attempts that had ended their jobs, until those were requeued.
    requeued: list[AttemptId] = field(default_factory=list)
    run_times: dict[str, User] = field(default_factory=dict)
    peaks: set[str] = field(default_factory=set)
    # Running attempts that have less memory booked than before.
    lowered: list[Attempt] = field(default_factory=list)
    drains: set[str] = field(default_factory=set)
    # The reservations of an amount whose instances have changed.
    chosen: dict[str, Reservation] = field(default_factory=dict)
    # Running attempts whose workers are to be told their timeouts.
    retimed: list[Attempt] = field(default_factory=list)

    bulk: int = 0
    n_leased: int = 0
    # The leases under which a job began in this turn.
    used_leases: dict[Lease, Attempt] = field(default_factory=dict)
    recalled: dict[Instance, None] = field(default_factory=dict)
    # A request waits for leases until then at the latest, and meanwhile none is given.
    recall_ends: int | None = None
    to_judge: dict[Cohort, dict[Instance, None]] = field(default_factory=dict)
    asked_for: list[Instance] = field(default_factory=list)
    resent: list[Attempt] = field(default_factory=list)
    kills: defaultdict[str, list[AttemptId]] = field(default_factory=lambda: defaultdict(list))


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
        self.qos: dict[str, QosSettings] = {}
        # These are all the stored reservations. Each pool's calendar has those that are not over.
        self.reservations: dict[str, ReservationSettings] = {}
        self.instances: dict[str, Instance] = {}
        # Why each instance is drained, by name. A drain holds for any worker that takes the name.
        self.drains: dict[str, str] = {}
        self.batches: dict[int, Batch] = {}
        # Each user's latest cohorts that a batch may yet join, by a batch's name or its id.
        self._cohorts: defaultdict[str, dict[object, Cohort]] = defaultdict(dict)
        # Named batches by owner and name, in the order of their admission, for singletons.
        self.named_batches: dict[tuple[str, str | None], dict[Batch, None]] = {}
        self.lines: dict[int, Line] = {}
        self.appetites = appetites.Appetites()
        self.changes = Changes()

        # For each barrier, how many parents ended in this turn and whether any of them failed.
        self.arrivals: dict[int, int] = {}
        self.failed_arrivals: set[int] = set()
        self.maybe_complete: dict[int, Batch] = {}

        # Work left for later turns.
        self.more_to_place = False
        self.rights_changed = True
        self.open_barriers: RoundRobin[Barrier] = RoundRobin()
        self.cancelled_lines: RoundRobin[Line] = RoundRobin()
        self.updated_lines: RoundRobin[Line] = RoundRobin()
        self.edge_scans: RoundRobin[EdgeScan] = RoundRobin()
        # The keys of the scans that have not begun, to which more can be added.
        self._keys_to_scan: dict[tuple[Batch, str], list[int]] = {}
        # The time and the id of each batch that waits only for its `not_before`.
        self.not_before: SortedSet[tuple[int, int]] = SortedSet()
        self.attempts_to_stop: RoundRobin[Attempt] = RoundRobin()
        self.instances_with_orphans: dict[str, Instance] = {}
        # The cohorts that avoid some instance, and the instances that every cohort avoids.
        self.wary: dict[Cohort, None] = {}
        self.set_aside: dict[Instance, None] = {}
        self.next_judgement = 0
        self.in_service: set[Instance] = set()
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

    @property
    def has_jobs_to_move(self) -> bool:
        """Moving jobs rewrites their rows, which must not use up the last of a full disk."""
        return bool(self.updated_lines) and not self.is_short_of_space

    def wake_by(self, due: int) -> None:
        """Ask for a placement pass by then, even if nothing else happens."""
        self.next_pass_due = min(due, self.next_pass_due or due)

    def batch_of(self, key: int) -> Batch:
        return self.batches[key // STRIDE]

    def lines_of(self, principal: Principal) -> list[Line]:
        return [line for line in self.lines.values() if line.account.is_under(principal)]

    def lines_in_use(self) -> Iterator[Line]:
        """The lines that have unfinished jobs, and those to which an update will move such jobs."""
        for line in self.lines.values():
            if count_in(UNFINISHED, line.counts):
                yield from (line, self.latest(line))

    def put_user(self, name: str, settings: UserSettings) -> None:
        user = self.users.setdefault(name, User(name, settings))
        user.settings = settings
        self.apply_settings(user)
        for line in self.lines_of(user):
            self.constrain(line)

    def constrain(self, line: Line) -> None:
        """Work out which instances take a line's jobs. The jobs avoid instances on which they have
        failed, but only while others could run them."""
        cohort, tried_on = line.batch.cohort, line.traits.tried_on
        pool = self.pools.get(line.pool)
        owned = pool.calendar.owned_by(line.account) if pool else frozenset()
        constraints = Constraints.of(line.traits, line.batch.user.settings, owned)
        if (cohort.avoided or tried_on) and count_in(UNFINISHED, line.counts):
            self.wary[cohort] = None
            if tried_on:
                cohort.tried[line] = None
            first = line.window[0] if line.window else None
            wanted = line.requirements(first.memory, first.timeout) if first else line.floor
            for suspected in (cohort.avoided | {tried_on}, frozenset({tried_on})):
                wary = replace(constraints, suspected=suspected - {""})
                if self.has_others(line.pool, replace(wanted, constraints=wary)):
                    constraints = wary
                    break
        if constraints != line.floor.constraints:
            line.floor = replace(line.floor, constraints=constraints)
            if line.counts[READY]:
                self.pools[line.pool].ready.reclassify(line)

    def guess_again(self, line: Line) -> None:
        if (guess := run_times.guess(line)) != line.floor.guess:
            line.floor = replace(line.floor, guess=guess)
            self.refile(line)

    def book_again(self, line: Line, pool: Pool) -> None:
        """Give a line that states no memory the booking of its kind."""
        appetite, most = line.appetite, MAX_SIZE
        assert appetite
        if pool.settings.private:  # Each job has an instance to itself.
            most = 0
        elif appetites.has_been_large(appetite):
            most, self.appetites.large[appetite] = appetites.most_for(line, pool), None
        booked = min(appetite.booking, most)
        if (booked, most) != (line.booked, line.most_booked):
            line.booked, line.most_booked, line.expected = booked, most, None
            line.floor = replace(line.floor, resources=line.with_memory(booked))
            pool.ready.reclassify(line)

    def forget_line(self, line: Line) -> None:
        del self.lines[line.key]
        if line.appetite:
            del line.appetite.lines[line]

    def has_others(self, pool: str, wanted: Requirements) -> bool:
        """Whether enough instances in service could run the job, even if they are full or away."""
        instances = self.pools[pool].fleet.instances.values()
        able = (i for i in instances if i.is_in_service and could_run(wanted, i, self.now))
        return any(islice(able, wanted.constraints.nodes - 1, None))

    def put_project(self, name: str, settings: ProjectSettings) -> None:
        """The project's parent must have been put already."""
        parent = self.projects[settings.parent] if settings.parent else None
        if (project := self.projects.get(name)) is None:
            project = self.projects[name] = Project(name, settings)
            project.lineage = (project, *(parent.lineage if parent else ()))
        before, project.settings = project.settings, settings
        if parent is not project.parent:
            self._move_project(project, parent)
        if (before.parent, before.budget_period) != (settings.parent, settings.budget_period):
            for pool in self.pools.values():
                pool.reset_meters()
        self.apply_settings(project)

    def _move_project(self, project: Project, parent: Project | None) -> None:
        """What a project holds and has spent now counts for its new parents, and not for the
        old."""
        old, new = project.lineage[1:], parent.lineage if parent else ()
        for above, sign in ((project.parent, -1), (parent, 1)):
            if above:
                above.add_cost(sign * project.spent, sign * project.spent_in_month)
        for each in self.projects.values():
            if project in each.lineage:
                each.lineage = (*each.lineage[: each.lineage.index(project) + 1], *new)
        for pool in self.pools.values():
            pool.ready.rebuild_order()
            if pool.calendar.reservations:
                self.take_calendar(pool)
        for each in {*old, *new}:
            if each.caps:
                self.apply_settings(each)

    def apply_settings(self, principal: User | Project) -> None:
        """Take in a user's or a project's weight, caps and rights."""
        principal.take_settings()
        principal.held = Resources()
        for pool in self.pools.values():
            pool.ready.lift_cap(principal)
            for account, held in pool.holdings():
                if account.is_under(principal):
                    principal.held.add(held)
                    account.find_caps()
                    pool.to_rerank[account] = None
        self.review_rights(self.lines_of(principal))

    def review_rights(self, lines: Iterable[Line]) -> None:
        self.rights_changed = True
        for line in (line for line in lines if line.pool in self.pools):
            barred = gate.bar_on(line.account, self.pools[line.pool], line.traits, self.qos)
            if barred != line.barred:
                line.barred = barred
                self.refile(line)

    def remove(self, principal: Principal) -> None:
        """Forget a user or a project that has no jobs, and no projects in it."""
        if isinstance(principal, Project):
            principal.add_cost(-principal.spent, -principal.spent_in_month)
        else:
            self._cohorts.pop(principal.name, None)
            self.appetites.forget(principal.name)
        del (self.users if isinstance(principal, User) else self.projects)[principal.name]
        for pool in self.pools.values():
            for key, account in pool.shares.accounts.items():
                if principal in key:
                    pool.unsaved.pop(account, None)
                    pool.ready.backlogs.pop(account, None)
                    pool.ready.ranked.get(account.user, {}).pop(account, None)
            pool.shares.remove(principal)

    def put_pool(self, name: str, settings: PoolSettings) -> None:
        lines = [line for line in self.lines.values() if line.pool == name]
        if name in self.pools:
            self.pools[name].configure(settings)
        else:
            pool = self.pools[name] = Pool(name, settings, self.now)
            for line in lines:  # Their jobs ended in a deleted pool of this name.
                line.account = pool.shares.account(line.batch.user, line.account.project)
                self.constrain(line)
        for line in (line for line in lines if line.appetite):
            self.book_again(line, self.pools[name])
        self.review_rights(lines)

    def take_calendar(self, pool: Pool) -> None:
        """Call when a pool's reservations change, begin or end, or may have other owners."""
        pool.calendar.index(self.now)
        lines = [line for line in self.lines.values() if line.pool == pool.name]
        for line in lines:
            self.constrain(line)
        self.review_rights(line for line in lines if line.traits.reservation)
        for instance in pool.fleet.instances.values():
            pool.allot(instance)
        pool.supply.allotments = tuple(Allotment(each, None) for each in pool.calendar.windows)
        pool.fleet.reshaped = True

    def put_qos(self, name: str, settings: QosSettings) -> None:
        self.qos[name] = settings
        for cap in filter(None, (user.qos_caps.get(name) for user in self.users.values())):
            cap.caps = settings.caps()
        lines = [n for n in self.lines.values() if n.traits.qos == name and n.pool in self.pools]
        for line in lines:
            self.pools[line.pool].ready.withdraw(line)
        for line in lines:
            line.rank = settings.rank
        for pool in self.pools.values():
            pool.ready.recount_ranks(pool.attempts())
        for line in lines:
            self.refile(line)
        self.review_rights(lines)

    def time_limits(self, pool: str, qos: str) -> TimeLimits:
        return TimeLimits.of(pool, self.pools[pool].settings, Qos.among(self.qos, qos))

    def put_volume(self, name: str, settings: VolumeSettings) -> None:
        self.volumes[name], self.rights_changed = settings, True

    def add_batch(
        self, record: BatchRecord, lines: Collection[LineRecord], declared: Iterable[Group] = ()
    ) -> Batch:
        """Take in a batch that is new, or loaded again."""
        is_lone = sum([sum(line.counts) for line in lines]) == 1
        cohort = self._cohorts[record.user].get(record.retry_of or (is_lone and (record.name,)))
        cohort = cohort or Cohort(record.user)
        if is_lone and not record.retry_of:
            self._remember_cohort((record.name,), cohort)
        if record.retry_of:  # It is meant to mend what failed, so its first jobs are no probes.
            cohort.postpone_probes(self.now)
        batch = self.batches[record.id] = Batch(record, self.users[record.user], cohort)
        cohort.batches[batch] = None
        batch.groups = {group.path: group for group in declared}
        if record.name:
            self.named_batches.setdefault((record.user, record.name), {})[batch] = None
        if record.conditions and record.conditions.delays(self.now):
            batch.is_delayed = True
            self.scan_edges(batch, "waiter", batch.key)
        self.add_lines(batch, lines)
        return batch

    def _remember_cohort(self, key: object, cohort: Cohort) -> None:
        known = self._cohorts[cohort.user]
        known.pop(key, None)
        known[key] = cohort
        if len(known) > COHORTS_PER_USER:
            del known[next(iter(known))]

    def rename(self, batch: Batch, name: str) -> None:
        self._forget_name(batch)
        batch.record.name = name
        self.named_batches.setdefault((batch.user.name, name), {})[batch] = None
        self.changes.amended_batches[batch.record.id] = batch.record

    def _forget_name(self, batch: Batch) -> None:
        key = batch.user.name, batch.record.name
        if same_name := self.named_batches.get(key):
            del same_name[batch]
            if not same_name:
                del self.named_batches[key]

    def conditions_to_change(self, batch: Batch) -> Conditions:
        """The batch's conditions, marked to be stored at the end of the turn."""
        record = self.changes.amended_batches[batch.record.id] = batch.record
        record.conditions = record.conditions or Conditions()
        return record.conditions

    def add_lines(self, batch: Batch, lines: Iterable[LineRecord]) -> None:
        user, project = batch.user, self.projects[batch.record.project]
        waits = batch.record.conditions
        not_before = min(self.now, waits.not_before or 0) if waits else 0
        for stored in lines:
            traits, counts = stored.traits, stored.counts
            # A line whose jobs have all ended may outlive its pool, and then counts in none.
            pool = self.pools.get(stored.pool) or Pool(stored.pool, PoolSettings(), self.now)
            size = (traits.resources(stored.min_memory), stored.min_timeout)
            account = pool.shares.account(user, project)
            owned = pool.calendar.owned_by(account) if pool.calendar.reservations else frozenset()
            constraints = Constraints.of(traits, user.settings, owned)
            floor = Requirements(*size, constraints, traits.preemptible)
            line = self.lines[stored.key] = Line(
                *astuple(stored),
                batch=batch,
                account=account,
                floor=floor,
                cursor=batch.key,
                barred=gate.bar_on(account, pool, traits, self.qos),
            )
            line.ready_since = max(line.ready_since or batch.record.created_at, not_before)
            batch.lines.append(line)
            if traits.has_default_timeout or not traits.timed:
                line.floor = replace(floor, guess=run_times.guess(line))
            if traits.kind and not traits.memory_class:
                line.appetite, line.unbooked = self.appetites.join(line), traits.resources(0)
                self.book_again(line, pool)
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
            if traits.qos:
                self._apply_qos(line)
            if traits.max_running or (waits and waits.max_running):
                self.apply_max_running(line)
            if line.cancel_cause:
                self.cancelled_lines.add(user.name, line)
            elif line.successor:
                self.updated_lines.add(user.name, line)
            if traits.tried_on or (batch.cohort.suspicions and batch.cohort.is_avoiding):
                self.wary[batch.cohort] = None
                self.constrain(line)
            self.refile(line)
        if not batch.unfinished:
            self.maybe_complete[batch.record.id] = batch

    def _apply_qos(self, line: Line) -> None:
        """A line whose jobs have all ended may outlive its QOS."""
        name, known = line.traits.qos, line.batch.user.qos_caps
        settings = self.qos.get(name) or QosSettings()
        cap = known.get(name) or known.setdefault(name, QosCap(name, caps=settings.caps()))
        cap.held.add(cap.counted(line.floor.total), count_in(PLACED, line.counts))
        line.running_caps, line.rank = (cap,), settings.rank

    def apply_max_running(self, line: Line) -> None:
        """Count a line that is in no ready queue towards the limits of its array and its batch."""
        waits, traits, known = line.batch.record.conditions, line.traits, line.batch.running_caps
        limits = {traits.array: traits.max_running} if traits.max_running else {}
        if waits and waits.max_running:
            limits.pop(waits.replaces_limit_of, None)
            limits[0] = waits.max_running
        for array, most in limits.items():
            if array not in known:
                known[array] = RunningCap("array" if array else "batch", caps={SLOTS: most})
            known[array].held[SLOTS] += count_in(PLACED, line.counts)
        of_qos = (cap for cap in line.running_caps if isinstance(cap, QosCap))
        line.running_caps = (*(known[array] for array in limits), *of_qos)

    def scan_edges(self, batch: Batch, side: Literal["waiter", "parent"], key: int) -> None:
        """Have a later pass look at the edges of this job or batch, or at those to it."""
        keys = self._keys_to_scan.get((batch, side))
        if keys is None:
            keys = self._keys_to_scan[batch, side] = []
            self.edge_scans.add(batch.user.name, EdgeScan(batch, side, keys))
        keys.append(key)

    def take_edge_scan(self) -> EdgeScan:
        scan = self.edge_scans.take()
        if self._keys_to_scan.get((scan.batch, scan.side)) is scan.keys:
            scan.keys = sorted(set(self._keys_to_scan.pop((scan.batch, scan.side))))
        return scan

    def latest(self, line: Line) -> Line:
        return line.latest(self.lines)

    def recount(self, line: Line, old_state: int, new_state: int, jobs: int) -> None:
        for counts in (line.counts, self.pools[line.pool].counts):
            counts[old_state] -= jobs
            counts[new_state] += jobs

    def refile(self, line: Line) -> None:
        """The one rule for which lines are in a ready queue."""
        if line.counts[READY] and not gate.of_line(line):
            self.pools[line.pool].ready.file(line)
        elif pool := self.pools.get(line.pool):
            pool.ready.withdraw(line)

    def complete_batches(self) -> None:
        """Forget the batches that have nothing left to do."""
        for batch in self.maybe_complete.values():
            if batch.unfinished or batch.open_barriers or batch.edges:
                continue
            record = batch.record
            record.finished_at = self.now
            self.changes.batches[record.id] = self.batches.pop(record.id)
            self._forget_name(batch)
            del batch.cohort.batches[batch]
            if batch.cohort.suspicions:
                self._leave_cohort(batch)
            for line in batch.lines:
                self.forget_line(line)
            if batch.is_delayed and record.conditions:
                self.not_before.discard((record.conditions.not_before or 0, record.id))
                self.changes.batch_edges[batch.key] = []
            if batch.awaited:
                self.scan_edges(batch, "parent", batch.key)
        self.maybe_complete.clear()

    def _leave_cohort(self, batch: Batch) -> None:
        """A retry of the batch is to keep off the same instances."""
        self._remember_cohort(batch.record.id, cohort := batch.cohort)
        for instance in cohort.suspicions:
            # Of the cohorts that have ended, an instance shows only the last.
            avoiders = instance.avoiders
            if cohort in avoiders:
                instance.avoiders = {c: s for c, s in avoiders.items() if c.batches or c is cohort}
