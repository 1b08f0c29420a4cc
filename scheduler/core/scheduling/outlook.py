"""When one pool's waiting jobs are likely to start.

The jobs ahead of one are its owner's earlier ones, and as many of everyone else's as their shares
would get meanwhile. No later arrival is foreseen, and no new instance.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import reduce
from itertools import chain, islice, starmap, takewhile
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from ...model.records import Job
from ...model.resources import SLOTS, Resources
from ...model.states import READY, RUNNING
from ..shares import Account, Principal, ShareNode
from ..state import Attempt, Instance, Line, Pool, Requirements, Reservation, fit, run_times
from ..state.ready import rank
from . import waves
from .waves import Limit, Releases, Work

# Beyond this many lines or attempts, siblings and reservations, only a sample is looked at.
IN_VIEW, SIBLINGS_IN_VIEW, RESERVATIONS_IN_VIEW = 2_000, 32, 32
ANSWERS_KEPT = 256


class Estimate(NamedTuple):
    start: int | None = None
    end: int | None = None


class _Queued(NamedTuple):
    rank: tuple[int, int]
    line: Line
    length: int | None
    jobs: int


def _length(line: Line, timeout: int | None) -> int | None:
    known = run_times.expected(line, timeout)
    return timeout if known is None else max(1, known)


def end_of(attempt: Attempt, now: int, usual_length: int | None = None) -> int | None:
    """An attempt that has outrun its estimate is taken to be half way."""
    timeout, elapsed = attempt.job.timeout, now - attempt.started_at
    if (length := _length(attempt.line, timeout) or usual_length) is None:
        return None
    length = length if length > elapsed else 2 * elapsed
    return max(now, attempt.started_at + min(length, timeout or length))


def _unreserved(pool: Pool, line: Line) -> int:
    """A job that has a reservation is counted on its instance instead."""
    reserved = pool.reservations.get(line.account)
    return line.counts[READY] - bool(reserved and reserved.line is line)


def _sample(pool: Pool) -> dict[Account, list[_Queued]]:
    queues = [queue for each in pool.ready.classes.values() for queue in each.queues.values()]
    queues = [queue for queue in queues if not queue.first.is_at_max_running]
    sample = defaultdict(list)
    for queue in (queue for queue in queues if queue.status != "infeasible" or pool.maintenance):
        step = 1 + len(queue.lines) // max(4, IN_VIEW // len(queues))
        lines = list(islice(queue.lines, 0, None, step))
        for line in lines:
            jobs = round(_unreserved(pool, line) * len(queue.lines) / len(lines))
            length = _length(line, line.floor.timeout)
            sample[queue.account].append(_Queued(rank(line), line, length, jobs))
    return dict(sample)


def _beneath(principal: Principal | None, account: Account) -> list[ShareNode]:
    """The account's path from the leaf upwards, stopping short of the principal's node."""
    return list(takewhile(lambda node: node.principal is not principal, reversed(account.path)))


class Outlook:
    """A snapshot of a pool, whose cost grows with `size`. It also answers for jobs that came
    after it was taken."""

    def __init__(self, pool: Pool, now: int) -> None:
        self._pool, self.made_at = pool, now
        self._queued = _sample(pool)
        lengths = [each.length for theirs in self._queued.values() for each in theirs]
        self.size = len(lengths) + len(pool.fleet.instances) + min(IN_VIEW, pool.counts[RUNNING])
        lengths += (_length(a.line, a.job.timeout) for a in islice(pool.attempts(), waves.MOMENTS))
        # This length is assumed for jobs of which nothing is known.
        self._usual = round(fmean([*filter(None, lengths)] or [0]))

        self._work: defaultdict[ShareNode, Work] = defaultdict(Work)
        self._children: defaultdict[ShareNode | None, dict[ShareNode, None]] = defaultdict(dict)
        self._releases: dict[Hashable, tuple[Releases, float]] = {}
        self._of_caps: dict[Principal, Releases] = {}
        if self._usual:
            self._sum_work_by_node()

    def _sum_work_by_node(self) -> None:
        for account, theirs in self._queued.items():
            if (work := self._add_up(theirs)).amount[SLOTS]:
                # Above a cap that holds it back, its work is in no one's way.
                for node in _beneath(
                    theirs[0].line.cap_against(theirs[0].line.floor.total), account
                ):
                    self._children[node.parent][node] = None
                    self._work[node].add(work)

    def _add_up(self, lines: Iterable[_Queued]) -> Work:
        work = Work()
        for each in lines:
            work.add_jobs(each.line.floor.total, each.length or self._usual, each.jobs)
        return work

    def of_job(self, job: Job, line: Line) -> Estimate:
        """The job must be Ready."""
        place = max(0, min(job.key - rank(line)[1], line.counts[READY] - 1))
        return self.at_place(line, place, line.requirements(job.memory, job.timeout), job.key)

    def at_place(self, line: Line, place: int, wanted: Requirements, key: int = 0) -> Estimate:
        """The estimate for the job that has `place` others before it in its line."""
        length = _length(line, wanted.timeout)
        if not self._usual or not (limits := self._limits(line, place, wanted, key, length)):
            return Estimate()
        start = max(waves.start_after(*limit) for limit in limits)
        for span in (window.span for window in self._pool.maintenance):
            if start < span.stop and fit.meets_maintenance(wanted, span.start, start):
                emptied = (waves.all_at(span.stop, limit) for limit in limits)
                start = max(waves.start_after(*limit) for limit in emptied)
        return Estimate(start, length and start + length)

    def _limits(
        self, line: Line, place: int, wanted: Requirements, key: int, length: int | None
    ) -> list[Limit]:
        """A limit for the instances and one for each cap, or none if the job can never start."""
        account, ours, needs = line.account, rank(line), wanted.total
        earlier = (each for each in self._queued.get(account, ()) if each.rank < ours)
        own = self._add_up(each for each in earlier if each.line is not line)
        place = max(0, place + _unreserved(self._pool, line) - line.counts[READY])
        own.add_jobs(needs, length or self._usual, place)
        if (reserved := self._pool.reservations.get(account)) and reserved.job.key == key:
            ready_at = max(self._room_at(reserved, instance) for instance in reserved.instances)
            releases, ahead = [(ready_at, needs)], Work()
        else:
            releases, part_of_pool = self._for_size(wanted)
            ahead = self._ahead(_beneath(None, account), own, part_of_pool)
        if not releases:
            return []
        limits = [Limit(ahead, needs, releases)]
        for principal in account.capped:
            asked = Resources({name: needs[name] for name in principal.caps if needs[name]})
            if Resources(principal.caps).lacks(asked):
                return []
            ahead = self._ahead(_beneath(principal, account), own, 1)
            limits.append(Limit(ahead, asked, self._under_caps(principal)))
        return limits

    def _ahead(self, levels: list[ShareNode], own: Work, part_of_pool: float) -> Work:
        """At each level, a sibling gets as much work for its weight as we do. One with a lower
        share first catches up, with at least one job."""
        tree, others = self._pool.shares, Work()
        for node in levels:
            ours = (tree.fraction(own.area) + tree.fraction(others.area)) / node.principal.weight
            share = max(node.handicap, tree.share_of(node, node.held))
            step = 1 + len(siblings := self._children[node.parent]) // SIBLINGS_IN_VIEW
            for sibling in (each for each in islice(siblings, 0, None, step) if each is not node):
                area = tree.fraction((work := self._work[sibling]).area)
                catching_up = (share - sibling.share) * area / tree.fraction(work.amount)
                part = (ours + catching_up) * sibling.principal.weight / area
                least = 1 / work.amount[SLOTS] if sibling.share < share else 0
                others.add(work, step * min(1, max(part, least)))
        ahead = Work()
        ahead.add(others, part_of_pool)
        ahead.add(own)
        return ahead

    def _for_size(self, wanted: Requirements) -> tuple[Releases, float]:
        """When room comes free on the instances that could run the job, and what fraction of the
        pool's instances those are."""

        def is_able(instance: Instance) -> bool:
            lacking = fit.why_not(wanted, instance, instance.capacity, self.made_at)
            return instance.healthy and lacking in (None, fit.MAINTENANCE)

        key = (wanted.constraints, wanted.timeout, wanted.preemptible, *wanted.resources.items())
        if key not in self._releases:
            if len(self._releases) >= ANSWERS_KEPT:
                self._releases.clear()
            instances, free = self._pool.fleet.instances.values(), Resources()
            if len(able := list(filter(is_able, instances))) < wanted.constraints.nodes:
                return [], 0
            reserved = ((i, self._pool.fleet.reserved.get(i)) for i in able)
            barring = {i: r for i, r in reserved if r and not r.admits(wanted, i)}
            barring = dict(islice(barring.items(), RESERVATIONS_IN_VIEW))
            for instance in (rest := [instance for instance in able if instance not in barring]):
                free.add(instance.free)
            sample = rest[:: 1 + sum(len(instance.attempts) for instance in rest) // IN_VIEW]
            attempts = (attempt for instance in sample for attempt in instance.attempts.values())
            releases = self._release(free, attempts, len(rest) / (len(sample) or 1))
            releases += waves.condense(chain(*starmap(self._after, barring.items())), 1)
            self._releases[key] = sorted(releases, key=itemgetter(0)), len(able) / len(instances)
        return self._releases[key]

    def _room_at(self, reservation: Reservation, instance: Instance) -> int:
        releases = self._release(instance.free, instance.attempts.values())
        return waves.start_after(Work(), reservation.wanted.resources, releases)

    def _after(self, instance: Instance, reservation: Reservation) -> Releases:
        """What it has for others, once the job that it is reserved for has started."""
        taken = reservation.wanted.resources
        releases = self._release(instance.free, instance.attempts.values())
        start = waves.start_after(Work(), taken, releases)
        by_then = reduce(Resources.plus, (room for at, room in releases if at <= start))
        end = start + (_length(reservation.line, reservation.wanted.timeout) or self._usual)
        later = ((at, room) for at, room in releases if at > start)
        return [(start, by_then.left_after(taken)), (end, taken), *later]

    def _under_caps(self, principal: Principal) -> Releases:
        if principal not in self._of_caps:
            theirs = [a for a in self._pool.attempts() if principal in a.line.account.capped]
            room = Resources(principal.caps).left_after(principal.held)
            sample = theirs[:: 1 + len(theirs) // IN_VIEW]
            self._of_caps[principal] = self._release(room, sample, len(theirs) / (len(sample) or 1))
        return self._of_caps[principal]

    def _release(self, free: Resources, held: Iterable[Attempt], scale: float = 1) -> Releases:
        ends = ((end_of(a, self.made_at, self._usual) or 0, a.resources) for a in held)
        return [(self.made_at, free), *waves.condense(ends, scale)]
