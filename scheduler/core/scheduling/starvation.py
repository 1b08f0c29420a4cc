"""Jobs that have waited too long go before every share, the oldest first, within an allowance of
half of the pool. An account is *old* if its first job has waited for `starvation_age`, and
*overdue* if that job also has a claim to go first.

A *flood* is so many waiting jobs that they would fill the pool several times. The pool is *crowded*
when overdue accounts and others both wait, and either side has a flood. The allowance is then
counted more strictly, so that the others still get their half.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from ...model.resources import CPU, Resources
from ..shares import Account, ShareNode
from ..state import Attempt, Earmark, Line, Pool
from ..state.pool import HALF
from . import search
from .backfill import CLAIMS_PER_PASS, Backfill
from .search import Step

# As parts of the pool: the least that makes a job wide, and the most that one adds to a flood.
WIDE = 0.03
MOST_OF_A_FLOOD = 0.25
# Waiting jobs are a flood if they would fill the pool this many times.
FLOOD = 4
# Old jobs count as a flood only once they have waited `starvation_age` this many times.
STALE = 6
# In a crowd, how many more times history counts for a job as wide as the pool.
FOR_DRAINING = 4

_ONE_CORE = Resources({CPU: 1000})


def _is_old(pool: Pool, line: Line | None, times: int = 1) -> bool:
    if line is None or (line.rank < 0 and line.traits.preemptible):  # It would only be preempted.
        return False
    return pool.now - line.waits_since(pool.now) >= times * pool.starvation_age


def _overdue_since(pool: Pool, account: Account) -> int | None:
    """Shares serve narrow jobs well, so one goes first only if it has been next all that time."""
    job = search.next_job(pool, account)
    if job is None or not _is_old(pool, job.line):
        return None
    size, core = map(pool.shares.fraction, (job.wanted.total, _ONE_CORE))
    is_stuck = pool.now - pool.ready.backlogs[account].waiting_since >= pool.starvation_age
    return job.line.waits_since(pool.now) if is_stuck or (size >= WIDE and size > core) else None


def _backlogs(pool: Pool) -> dict[Account, float]:
    """How many times each account's waiting jobs would fill the pool."""
    sizes: defaultdict[Account, float] = defaultdict(float)
    for line, queue, count in pool.ready.startable():
        if queue.status in ("runnable", "blocked"):
            size = min(MOST_OF_A_FLOOD, pool.shares.fraction(line.floor.total))
            sizes[line.account] += size * count
    return sizes


def review(pool: Pool, waiting: Collection[Account]) -> None:
    """Ages and handicaps change with time alone. Between floods there are no handicaps: they
    would never run out of small jobs to put first."""
    pool.old = [account for account in waiting if _is_old(pool, pool.ready.backlogs[account].first)]
    pool.overdue = [account for account in pool.old if _overdue_since(pool, account) is not None]
    handicaps = {account: pool.ready.handicap_of(account) for account in waiting}
    sizes = _backlogs(pool) if pool.overdue or any(handicaps.values()) else {}
    pool.is_crowded = _is_crowded(pool, sizes)
    floods = sum(size >= FLOOD for size in sizes.values())
    pool.ready.has_handicaps = not pool.is_crowded and floods < 2
    for node in pool.handicapped:
        node.handicap = 0
    for account, handicap in handicaps.items():
        account.handicap = handicap if pool.ready.has_handicaps else 0
    pool.handicapped = _handicap_overdue(pool, waiting) if pool.is_crowded else []


def _is_crowded(pool: Pool, sizes: dict[Account, float]) -> bool:
    """Overdue jobs count only once they are `STALE`: a full machine often has many that are a few
    days old, and those do start in the end."""
    overdue = {account: sizes.get(account, 0) for account in pool.overdue}
    if not overdue or sizes.keys() <= overdue.keys():
        return False
    stale = sum(n for a, n in overdue.items() if _is_old(pool, pool.ready.backlogs[a].first, STALE))
    return max(stale, sum(sizes.values()) - sum(overdue.values())) >= FLOOD


def _handicap_overdue(pool: Pool, waiting: Collection[Account]) -> list[ShareNode]:
    """Whoever waits with a wide job holds nothing, and would be next more often than is fair. So
    its history stands in for what it holds, and counts more for the cores that a drain leaves
    idle. That goes for a project too, if no one else in it waits."""
    overdue, nodes = set(pool.overdue), []
    of_others = {node for account in waiting if account not in overdue for node in account.path}
    for account in pool.overdue:
        line = pool.ready.backlogs[account].first
        assert line
        times = 2 + FOR_DRAINING * pool.shares.fraction(line.floor.total)
        for node in (node for node in account.path if node not in of_others):
            history = pool.shares.share_of(node, node.held.times(0))
            node.handicap = times * history or 1e-12  # It loses a tie.
            nodes.append(node)
    return nodes


def _charged(pool: Pool) -> Resources:
    """What counts against the allowance: the jobs that started by age, and in a crowd all that old
    accounts hold."""
    held, old = Resources(), set(pool.old if pool.is_crowded else ())
    for account in old:
        held.add(account.held)
    for key, attempt in list(pool.allowance.attempts.items()):
        if attempt.line.batch.running.get(key) is not attempt:
            del pool.allowance.attempts[key]
        elif attempt.line.account not in old:
            held.add(attempt.resources)
    return held


def charge(pool: Pool) -> None:
    """After a pass: note how fast the allowance goes from now on. In a crowd nothing of it is
    saved, an overdue job keeps a binding earmark, and the cores left idle by that count too."""
    allowance = pool.allowance
    if not (pool.is_crowded or allowance.attempts or allowance.rate):
        return
    held, debt = _charged(pool), allowance.debt_at(pool.now)
    if pool.is_crowded:
        for earmark in pool.earmarks.values():
            earmark.overdue |= earmark.is_binding and earmark.line.account in pool.overdue
            if earmark.overdue and earmark.is_binding:
                held[CPU] += sum(instance.free[CPU] for instance in earmark.instances)
    rate = pool.shares.fraction(held)
    if pool.is_crowded and debt < 0:
        allowance.change(pool.now, 0, rate)
    elif rate != allowance.rate:
        allowance.change(pool.now, debt, rate)


def _has_allowance(pool: Pool) -> bool:
    if pool.allowance.debt_at(pool.now) > 0:
        return False
    held = _charged(pool)
    for earmark in pool.earmarks.values():
        if earmark.overdue:
            held.add(earmark.wanted.total)
    return pool.shares.fraction(held) < HALF - 1e-9


def _make_way(pool: Pool, account: Account, limit: int) -> list[Earmark] | None:
    """Release and return enough earmarks that are not overdue for this account to have one.
    None, with nothing released, if there are too few."""
    if account in pool.earmarks:
        return []
    displaced, excess = [], pool.n_earmarked - limit + 1
    for earmark in pool.earmarks.values():
        if excess > 0 and not earmark.overdue:
            displaced.append(earmark)
            excess -= len(earmark.instances)
    if excess > 0:
        return None
    for earmark in displaced:
        pool.release(earmark)
    return displaced


def serve_overdue(pool: Pool, backfill: Backfill) -> Iterator[Step]:
    """The oldest job starts or gets an earmark, if need be in place of another's."""
    if not _has_allowance(pool):
        return
    ages = {a: since for a in pool.overdue if (since := _overdue_since(pool, a)) is not None}
    pool.overdue = list(ages)
    for _ in range(CLAIMS_PER_PASS + int(HALF / WIDE)):
        if not ages:
            return
        account = min(ages, key=ages.__getitem__)
        del ages[account]
        if (displaced := _make_way(pool, account, max(1, backfill.limit))) is None:
            return
        if account not in pool.earmarks:
            for step in backfill.earmark_for(account):
                yield step
                if isinstance(step, Attempt):
                    pool.allowance.note(step)
                    displaced = []
                    if (since := _overdue_since(pool, account)) is not None:
                        ages[account] = since
        if account in pool.earmarks:
            pool.earmarks[account].overdue = True
        else:  # It had no use for an earmark.
            for earmark in displaced:
                pool.earmark(earmark)
        if not _has_allowance(pool):
            return
