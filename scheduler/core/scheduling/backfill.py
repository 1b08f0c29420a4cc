"""Earmarks instances for a job that fits nowhere, so that smaller ones cannot starve it."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice
from operator import itemgetter

from ...model.records import Job
from ...model.resources import CPU, GPUS, Resources
from ..shares import Account, precedes
from ..state import (
    Attempt,
    Cluster,
    Earmark,
    Instance,
    Line,
    Pool,
    Requirements,
    prefetch,
    run_times,
)
from ..state.fit import beside, could_run, in_the_way, reservations_allow
from ..state.ready import rank
from . import search
from .preemption import preempt
from .search import Step

# How many accounts a pass considers for an earmark, beyond those that hold one.
CLAIMS_PER_PASS = 16
CANDIDATES = 16
# An earmark trusts guesses at least until it has lasted `starvation_age` this many times.
AGES_OF_TRUST = 2


class Backfill:
    """The earmarks of one pool, during one pass."""

    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._cluster, self._pool = cluster, pool
        fraction = pool.settings.max_reserved
        self.limit = max(1, int(fraction * len(pool.fleet.instances))) if fraction else 0
        self._considered: set[Account] = set()
        self._may_earmark = True
        # A gang is next, and needs instances that are earmarked for others.
        self._gang_waits = False

    @property
    def is_at_limit(self) -> bool:
        """This is checked before earmarking, so the instances of a gang may exceed the limit."""
        return self._pool.n_earmarked >= self.limit

    def start_or_renew_earmarked(self) -> Iterator[Attempt]:
        """Start the earmarked jobs that now fit, and keep the earmarks that are still needed.
        The rest are dropped, to be decided afresh by the order of this pass."""
        pool = self._pool
        for earmark in dict.fromkeys(pool.fleet.earmarked.values()):
            if pool.fleet.earmarked.get(earmark.instances[0]) is not earmark:
                continue  # Its job has just started on the room of another.
            pool.release(earmark)
            is_decided_afresh = earmark.among or not (earmark.is_binding or earmark.overdue)
            if is_decided_afresh or self._is_moot(earmark):
                continue
            if attempt := search.place(pool, earmark.line, earmark.job):
                if earmark.for_preemption:  # The next of its jobs needs the same protection.
                    pool.next_preemption = 0
                yield attempt
                if earmark.overdue:
                    pool.allowance.note(attempt)
            elif self._is_kept(earmark):
                pool.earmark(earmark)

    def _is_moot(self, earmark: Earmark) -> bool:
        line, job, now = earmark.line, earmark.job, self._pool.now
        earmark.wanted = line.requirements(job.memory, job.timeout)  # Settings may change it.
        return not (
            job in line.window
            and line in self._pool.ready.queue_of
            and all(i.healthy and could_run(earmark.wanted, i, now) for i in earmark.instances)
            and not line.cap_against(line.floor.total)
        )

    def _is_kept(self, earmark: Earmark) -> bool:
        pool = self._pool
        if earmark.for_preemption:
            return earmark.is_clearing
        update_forecast(pool, earmark)
        if pool.now - earmark.chosen_at >= pool.patience:
            self._choose_again(earmark)
        # Short jobs fill the gap, so the order can be decided afresh at no cost.
        return (earmark.overdue or not earmark.lends) and not self.is_at_limit

    def _choose_again(self, earmark: Earmark) -> None:
        """A job in its way may never end, and another instance may now be ready sooner."""
        own = earmark.instances
        others = [i for i in self._candidates(earmark.wanted) if i not in own]
        earmark.instances = soonest(own + others, earmark.wanted, self._pool.now)
        earmark.chosen_at, earmark.extra = self._pool.now, {}
        update_forecast(self._pool, earmark)

    def may_earmark_for(self, account: Account) -> bool:
        is_new = account not in self._considered and account not in self._pool.earmarks
        return self._may_earmark and is_new

    def overtaken_by(self, line: Line) -> Account | None:
        """Someone whose job fits nowhere, and would go before this line's if it did."""
        account, ready = line.account, self._pool.ready
        self._may_earmark &= not self.is_at_limit
        if not self._may_earmark:
            return None
        for other in ready.blocked:
            if other is account:
                own = ready.backlogs[account].blocked.lowest()
                if own and rank(own.first) < rank(line) and self.may_earmark_for(account):
                    return account
            elif (ahead := ready.rank_ahead(other, account)) < 0 or not (
                ahead or precedes(other, account)
            ):
                break
            elif self.may_earmark_for(other):
                return other
        return None

    def earmark_for_next(self) -> Iterator[Step]:
        """Earmark for the next job if it is wide. Nothing is about to overtake it, but `fairq why`
        should say where it will go."""
        pool = self._pool
        if self._may_earmark and not pool.earmarks and (first := pool.ready.most_deserving()):
            job = search.next_job(pool, first)
            if job and (job.wanted.total[CPU] > 1000 or job.line.traits.gpus):
                yield from self.earmark_for(first)

    def earmark_for(self, account: Account) -> Iterator[Step]:
        """Start the account's first job, or else earmark instances for it."""
        pool = self._pool
        self._considered.add(account)
        self._may_earmark &= len(self._considered) < CLAIMS_PER_PASS + self.limit
        while (first := search.next_job(pool, account)) and not first.job:
            yield from prefetch.fill_windows(pool.ready, first.line)
        if first and first.job:
            if attempt := search.place(pool, first.line, first.job):
                yield attempt
                self._considered.discard(account)
            elif not (self.is_at_limit or self._gang_waits):
                self._earmark(first.line, first.job, first.wanted)

    def _earmark(self, line: Line, job: Job, wanted: Requirements) -> None:
        """Earmark the instances that will have room soonest."""
        pool, nodes = self._pool, wanted.constraints.nodes
        if len(candidates := self._candidates(wanted)) >= nodes:
            instances = soonest(candidates, wanted, pool.now)
            earmark = Earmark(line, job, wanted, instances, pool.now, pool.now)
            update_forecast(pool, earmark)
            pool.earmark(earmark)
        elif nodes > 1 and any(islice(pool.fleet.large_enough(wanted), nodes - 1, None)):
            self._gang_waits = True  # Or later jobs would hold some instance for ever.

    def _candidates(self, wanted: Requirements) -> list[Instance]:
        fleet = self._pool.fleet
        unmarked = (i for i in fleet.large_enough(wanted) if i not in fleet.earmarked)
        return list(islice(unmarked, CANDIDATES + 2 * (wanted.constraints.nodes - 1)))

    def note_start(self, attempt: Attempt) -> None:
        pool = self._pool
        if (own := pool.earmarks.get(attempt.line.account)) and own.job is attempt.job:
            pool.release(own)
            search.unblock(pool)
        for part in attempt.parts:
            earmark = pool.fleet.earmarked.get(part.instance)
            if earmark is None or not _concerns(earmark, part):
                continue
            if earmark.ends_in_time(part.job.timeout, part.line.floor.guess):
                part.overtook = earmark.job.key
            elif earmark.can_spare(part.instance, part.resources):
                earmark.extra[part.instance].add(part.resources.with_whole_gpus(), -1)
            else:
                part.borrowed = earmark.is_binding = True

    def reclaim_borrowed(self) -> None:
        for earmark in self._pool.earmarks.values():
            if self._pool.preemptible:
                for attempt in to_reclaim(earmark, self._pool.now):
                    preempt(self._cluster, attempt)
            if earmark.is_binding:
                # Forecasts change as jobs outlive their guesses, though nothing happens.
                self._cluster.wake_by(self._pool.now + self._pool.review_period)


def _concerns(earmark: Earmark, part: Attempt) -> bool:
    """A reservation's owners and everyone else do not wait for each other's earmarks."""
    if earmark.job is part.job:
        return not earmark.among
    if earmark.among:
        return earmark.among in part.line.floor.constraints.owned
    return not part.allotment or part.allotment.reservation.name in earmark.wanted.constraints.owned


def soonest(candidates: list[Instance], job: Requirements, now: int) -> list[Instance]:
    """The instances to earmark, one for each node. A job without GPUs keeps off instances that
    have some. Last come those that may be too near their end by then."""

    def rank(instance: Instance) -> tuple[bool, bool, int]:
        wait, _ = _shadow(instance, job, now)
        is_late = not could_run(job, instance, now + wait)
        is_scarce = GPUS in instance.capacity and GPUS not in job.resources
        return is_late, is_scarce, wait

    nodes = job.constraints.nodes
    if len(candidates) <= nodes:
        return candidates
    ranks = {instance: rank(instance) for instance in candidates}
    ranked = sorted(candidates, key=ranks.__getitem__)
    last = ranks[ranked[nodes - 1]]
    if nodes == 1 or any(last[:2]):
        return ranked[:nodes]
    # Of all that are ready by then, a gang takes the latest, and leaves the idle ones to others.
    return [instance for instance in ranked if ranks[instance] <= last][-nodes:]


def update_forecast(pool: Pool, earmark: Earmark) -> None:
    wanted, instances = earmark.wanted, earmark.instances
    is_clearing = bool(pool.preemptible) and (
        earmark.is_clearing or bool(to_reclaim(earmark, pool.now))
    )
    earmark.lends = pool.backfills and not is_clearing
    if pool.backfills:
        shadows = {instance: _shadow(instance, wanted, pool.now) for instance in instances}
        latest = earmark.shadow_time = max(wait for wait, _ in shadows.values())
        earmark.trusts_guesses = _trusts_guesses(pool, earmark)
        for instance, (wait, extra) in shadows.items():
            if latest and wait != latest:  # It has until the last of the gang's is ready.
                _, extra = _shadow(instance, wanted, pool.now, latest)
            earmark.extra[instance] = extra


def _trusts_guesses(pool: Pool, earmark: Earmark) -> bool:
    """Jobs that outlive their guesses could delay a job for ever. So once only those that it has
    let in stand in its way, it stops letting more in. One of them may never end, and so it relents
    and stops again in turns, each twice as long as the last."""
    turn = ((pool.now - earmark.made_at) // (AGES_OF_TRUST * pool.starvation_age)).bit_length()
    if turn % 2 == 0:
        return True
    for instance in earmark.instances:
        later = (a for a in instance.attempts.values() if a.started_at >= earmark.made_at)
        free = reduce(Resources.plus, (attempt.footprint for attempt in later), instance.free)
        if free.lacks(earmark.wanted.resources):
            return True
    return False


def to_reclaim(earmark: Earmark, now: int) -> list[Attempt]:
    """The jobs that borrowed the room, once they are all that stands in the way."""
    wanted, taken = earmark.wanted.resources, []
    for instance in earmark.instances:
        attempts = instance.attempts.values()
        stopping = (attempt.footprint for attempt in attempts if attempt.preempted)
        free = reduce(Resources.plus, stopping, instance.free)
        for attempt in reversed(attempts):
            may_stop = (
                attempt.borrowed and attempt.line.traits.preemptible and not attempt.preempted
            )
            if may_stop and free.is_helped_by(attempt.resources, wanted):
                free = free.plus(attempt.footprint)
                taken.append(attempt)
        staying = (attempt for attempt in attempts if attempt not in taken)
        if free.lacks(wanted) or not reservations_allow(earmark.wanted, instance, now, staying):
            return []
    return taken


def _shadow(
    instance: Instance, job: Requirements, now: int, at_least: int = 0
) -> tuple[int, Resources]:
    """How long until the job should have its room, and what it will leave over."""
    wanted, ending, guests_go = job.resources, [], job.constraints.within
    attempts: Iterable[Attempt] = instance.attempts.values()
    if instance.allotments and (kept := in_the_way(job, instance, now, if_empty=True)):
        free, attempts = beside(kept[0], kept, instance, now, attempts)
    else:
        free = Resources(instance.free)
    for attempt in attempts:
        is_guest = guests_go and attempt.line.traits.preemptible and not attempt.allotment
        held = attempt.resources if attempt.device is None else attempt.footprint
        if attempt.preempted or attempt.borrowed or is_guest:
            ending.append((now, held))
        elif attempt.job.timeout is None or attempt.line.floor.guess:
            ending.append((run_times.guessed_end(attempt, now), held))
        else:
            ending.append((attempt.started_at + attempt.job.timeout, held))
    at, lacking = now + at_least, free.lacks(wanted)
    for ends_at, resources in sorted(ending, key=itemgetter(0)):
        if ends_at > at:
            if not lacking:
                break
            at = ends_at
        free.add(resources)
        if lacking and free[lacking] >= wanted[lacking]:
            lacking = free.lacks(wanted)
    return at - now, _left_over(free, wanted)


def _left_over(free: Resources, wanted: Resources) -> Resources:
    """GPUs count whole: a job with a part of one may keep a device that was about to be empty."""
    extra = free.left_after(wanted)
    if GPUS in wanted:
        extra[GPUS] = max(0, free.whole_gpus - wanted.with_whole_gpus()[GPUS])
    return extra
