"""When a job or a batch is likely to start and end. It is told to users, and decides nothing.

The jobs ahead of one are its owner's earlier ones, and as many of everyone else's as their shares
would get meanwhile. They start in waves, on each core as it comes free. No later arrival is
foreseen, and no new instance.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from heapq import nsmallest
from itertools import chain, islice, starmap, takewhile
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from ...model.records import Job
from ...model.resources import SLOTS, Resources
from ...model.states import PENDING, READY, RUNNING, UNPLACED, count_in
from ..shares import Account, CapTally, Principal, ShareNode
from ..state import (
    Attempt,
    Batch,
    Cluster,
    Earmark,
    Instance,
    Line,
    Pool,
    Requirements,
    fit,
    gate,
    run_times,
)
from ..state.ready import rank
from . import kept_out

# An outlook of this `size` or more is cached, for as many milliseconds as its size.
WORTH_KEEPING = 200
# A batch's end is estimated from only this many of its last lines and youngest attempts.
LINES_IN_VIEW, ATTEMPTS_IN_VIEW = 4, 200
# Beyond this many lines or attempts, siblings and earmarks, only a sample is looked at.
IN_VIEW, SIBLINGS_IN_VIEW, EARMARKS_IN_VIEW = 2_000, 32, 32
ANSWERS_KEPT = 256
MOMENTS = 24

Releases = list[tuple[int, Resources]]
"""Times in ascending order, each with the room that comes free then."""


@dataclass(slots=True)
class Work:
    """`amount` is what some jobs ask for in all, and `area` weights each by its length."""

    amount: Resources = field(default_factory=Resources)
    area: Resources = field(default_factory=Resources)

    def add(self, other: "Work", part: float = 1) -> None:
        for ours, theirs in ((self.amount, other.amount), (self.area, other.area)):
            for name, amount in theirs.items():
                ours[name] += round(amount * part)

    def add_jobs(self, resources: Resources, length: int, count: int) -> None:
        self.amount.add(resources, count)
        self.area.add(resources, count * length)


class Limit(NamedTuple):
    """Room of which a job wants a part: the instances', or that under a cap. The jobs `ahead` get
    theirs first."""

    ahead: Work
    wanted: Resources
    releases: Releases


def all_at(time: int, limit: Limit) -> Limit:
    """The limit as it would be if all its room came free at this time."""
    everything = reduce(Resources.plus, (room for _, room in limit.releases))
    return limit._replace(releases=[(time, everything)])


def condense(ends: Iterable[tuple[int, Resources]], scale: float) -> Releases:
    """Merge the ends of attempts into at most `MOMENTS` releases. `scale` makes up for sampling."""
    ordered, releases = sorted(ends, key=itemgetter(0)), []
    step = 1 + len(ordered) // MOMENTS
    for some in (ordered[first : first + step] for first in range(0, len(ordered), step)):
        room = Resources()
        for _, resources in some:
            room.add(resources)
        room = Resources({name: round(amount * scale) for name, amount in room.items()})
        releases.append((some[len(some) // 2][0], room))
    return releases


def start_after(ahead: Work, wanted: Resources, releases: Releases) -> int:
    """When the jobs ahead have started, and there is room for one more."""
    starts = [releases[0][0]]
    for name, need in wanted.items():
        length = max(1, ahead.area[name] // (ahead.amount[name] or 1))
        freed = [(at, room[name]) for at, room in releases]
        starts.append(_time_for(freed, need, ahead.amount[name], length))
    return max(starts)


def _time_for(freed: list[tuple[int, int]], need: int, ahead: int, length: int) -> int:
    def is_late_enough(time: int) -> bool:
        by_then = [(at, amount) for at, amount in freed if at <= time]
        started = sum([amount * (1 + (time - at) // length) for at, amount in by_then])
        return started >= ahead + need and sum([amount for _, amount in by_then]) >= need

    if is_late_enough(low := freed[0][0]):
        return low
    high = freed[-1][0] + length * ((ahead + need) // (sum(amount for _, amount in freed) or 1))
    while high - low > max(100, (high - freed[0][0]) // 500):
        middle = (low + high) // 2
        low, high = (low, middle) if is_late_enough(middle) else (middle, high)
    return high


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


def _ready_without_earmark(pool: Pool, line: Line) -> int:
    """A job that has an earmark is counted on its instance instead."""
    earmarked = pool.earmarks.get(line.account)
    return line.counts[READY] - bool(earmarked and earmarked.line is line)


def _sample(pool: Pool) -> dict[Account, list[_Queued]]:
    queues = [queue for each in pool.ready.classes.values() for queue in each.queues.values()]
    queues = [queue for queue in queues if not queue.first.is_at_max_running]
    sample = defaultdict(list)
    for queue in (q for q in queues if q.status != "infeasible" or pool.calendar.windows):
        step = 1 + len(queue.lines) // max(4, IN_VIEW // len(queues))
        lines = list(islice(queue.lines, 0, None, step))
        for line in lines:
            jobs = round(_ready_without_earmark(pool, line) * len(queue.lines) / len(lines))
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
        lengths += (_length(a.line, a.job.timeout) for a in islice(pool.attempts(), MOMENTS))
        # This length is assumed for jobs of which nothing is known.
        self._usual = round(fmean([*filter(None, lengths)] or [0]))

        self._work: defaultdict[ShareNode, Work] = defaultdict(Work)
        self._children: defaultdict[ShareNode | None, dict[ShareNode, None]] = defaultdict(dict)
        self._releases: dict[Hashable, tuple[Releases, float]] = {}
        self._of_caps: dict[Principal, Releases] = {}
        # This is the waiting work by QOS rank. Only that of rank 0 is also summed by node.
        self._by_rank: defaultdict[int, Work] = defaultdict(Work)
        if self._usual:
            self._sum_work_by_node()

    def _sum_work_by_node(self) -> None:
        for account, theirs in self._queued.items():
            for each in (each for each in theirs if each.line.rank):
                self._by_rank[each.line.rank].add(self._add_up([each]))
            if (work := self._add_up(each for each in theirs if not each.line.rank)).amount[SLOTS]:
                self._by_rank[0].add(work)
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
        start = max(start_after(*limit) for limit in limits)
        for _ in self._pool.calendar.windows:
            if (later := kept_out.after_windows(self._pool, wanted, start)) == start:
                break
            start = max(start_after(*all_at(later, limit)) for limit in limits)
        return Estimate(start, length and start + length)

    def _limits(
        self, line: Line, place: int, wanted: Requirements, key: int, length: int | None
    ) -> list[Limit]:
        """A limit for the instances and one for each cap, or none if the job can never start."""
        account, ours, needs = line.account, rank(line), wanted.total
        earlier = (each for each in self._queued.get(account, ()) if each.rank < ours)
        earlier = (each for each in earlier if each.line.rank == line.rank)
        own = self._add_up(each for each in earlier if each.line is not line)
        place = max(0, place + _ready_without_earmark(self._pool, line) - line.counts[READY])
        own.add_jobs(needs, length or self._usual, place)
        if (earmarked := self._pool.earmarks.get(account)) and earmarked.job.key == key:
            ready_at = max(self._room_at(earmarked, instance) for instance in earmarked.instances)
            releases, ahead = [(ready_at, needs)], Work()
        else:
            releases, part_of_pool = self._for_size(wanted)
            ahead = self._ahead([] if line.rank else _beneath(None, account), own, part_of_pool)
            for higher in (work for at, work in self._by_rank.items() if at > line.rank):
                ahead.add(higher, part_of_pool)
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
            return instance.healthy and fit.could_run(wanted, instance, opens_at)

        key = (wanted.constraints, wanted.timeout, wanted.preemptible, *wanted.resources.items())
        if key not in self._releases:
            if len(self._releases) >= ANSWERS_KEPT:
                self._releases.clear()
            instances, free = self._pool.fleet.instances.values(), Resources()
            opens_at = self._opens_at(wanted)
            if len(able := list(filter(is_able, instances))) < wanted.constraints.nodes:
                return [], 0
            earmarked = ((i, self._pool.fleet.earmarked.get(i)) for i in able)
            barring = {i: r for i, r in earmarked if r and not r.admits(wanted, i)}
            barring = dict(islice(barring.items(), EARMARKS_IN_VIEW))
            for instance in (rest := [instance for instance in able if instance not in barring]):
                free.add(instance.free)
            sample = rest[:: 1 + sum(len(instance.attempts) for instance in rest) // IN_VIEW]
            attempts = (attempt for instance in sample for attempt in instance.attempts.values())
            releases = self._release(free, attempts, len(rest) / (len(sample) or 1))
            releases += condense(chain(*starmap(self._after, barring.items())), 1)
            releases = sorted(((max(at, opens_at), r) for at, r in releases), key=itemgetter(0))
            self._releases[key] = releases, len(able) / len(instances)
        return self._releases[key]

    def _opens_at(self, wanted: Requirements) -> int:
        """When reservations first leave enough instances that could run the job."""
        if not self._pool.calendar.reservations:
            return self.made_at
        healthy = (i for i in self._pool.fleet.instances.values() if i.healthy)
        times = (fit.opens_at(wanted, instance, self.made_at) for instance in healthy)
        first = nsmallest(wanted.constraints.nodes, (at for at in times if at is not None))
        return max(first, default=self.made_at)

    def _room_at(self, earmark: Earmark, instance: Instance) -> int:
        releases = self._release(instance.free, instance.attempts.values())
        return start_after(Work(), earmark.wanted.resources, releases)

    def _after(self, instance: Instance, earmark: Earmark) -> Releases:
        """The room that an instance has for others, once the job of its earmark has started."""
        taken = earmark.wanted.resources
        releases = self._release(instance.free, instance.attempts.values())
        start = start_after(Work(), taken, releases)
        by_then = reduce(Resources.plus, (room for at, room in releases if at <= start))
        end = start + (_length(earmark.line, earmark.wanted.timeout) or self._usual)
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
        return [(self.made_at, free), *condense(ends, scale)]


def _waiting(line: Line) -> int:
    return 0 if line.cancel_cause else count_in(UNPLACED, line.counts)


def _goes_by_the_queue(line: Line) -> bool:
    """How a `max_running`, or the limits of a QOS, will let jobs through is not foreseen."""
    within_caps = CapTally().how_many(
        line.running_caps, line.floor.total, waiting := _waiting(line)
    )
    return not gate.of_line(line) and within_caps >= waiting and not line.batch.running_caps


def _from(now: int, estimate: Estimate) -> Estimate:
    """Shift an estimate whose start is already past, so that it starts now."""
    start, end = estimate
    if start is None or start >= now:
        return estimate
    return Estimate(now, end and end + now - start)


class Estimates:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: dict[str, Outlook] = {}

    def _outlook(self, pool_name: str, now: int) -> Outlook | None:
        pool = self._cluster.pools.get(pool_name)
        if pool is None or pool.settings.private:
            return None
        # Of all that closes a pool, only maintenance has a known end.
        if gate.of_pool(self._cluster, pool) not in (None, "maintenance"):
            return None
        kept = self._kept.get(pool.name)
        lasts = kept.size if kept and kept.size >= WORTH_KEEPING else 0
        if kept is None or not 0 <= now - kept.made_at < lasts:
            kept = self._kept[pool.name] = Outlook(pool, now)
        return kept

    def of_job(self, job: Job, now: int) -> Estimate:
        line = self._cluster.lines.get(job.line)
        if line is None or line.cancel_cause:
            return Estimate()
        if attempt := line.batch.running.get(job.key):
            return Estimate(None, end_of(attempt, now))
        is_queued = job.state == READY and _goes_by_the_queue(line)
        outlook = self._outlook(line.pool, now) if is_queued else None
        return _from(now, outlook.of_job(job, line)) if outlook else Estimate()

    def finish_of(self, batch: Batch, now: int) -> int | None:
        ends = [] if batch.record.cancel_cause else list(self._ends(batch, now))
        return None if None in ends else max(filter(None, ends), default=None)

    def _ends(self, batch: Batch, now: int) -> Iterator[int | None]:
        youngest = islice(reversed(batch.running.values()), ATTEMPTS_IN_VIEW)
        yield from (end_of(attempt, now) for attempt in youngest)
        lines = list(islice(filter(_waiting, reversed(batch.lines)), LINES_IN_VIEW))
        outlooks = {pool: self._outlook(pool, now) for pool in {line.pool for line in lines}}
        for line in lines:
            outlook = outlooks[line.pool] if _goes_by_the_queue(line) else None
            last = outlook.at_place(line, _waiting(line) - 1, line.floor) if outlook else Estimate()
            yield _from(now, last).end
        follows = batch.record.conditions and batch.record.conditions.followed
        if follows and any(line.stuck and line.counts[PENDING] for line in batch.lines):
            yield None
        elif (counts := batch.counts)[PENDING]:
            # Memory does not hold what depends on what, so it is taken to go no faster than so far.
            ended, age = sum(counts) - batch.unfinished, now - batch.record.created_at
            yield now + age * batch.unfinished // ended if ended else None
