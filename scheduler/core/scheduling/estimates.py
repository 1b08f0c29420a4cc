"""When a job or a batch is likely to start and end. It is told to users, and decides nothing."""

from collections.abc import Iterator
from itertools import islice

from ...model.records import Job
from ...model.states import PENDING, READY, UNPLACED, count_in
from ..state import Batch, Cluster, Line, gate
from .outlook import Estimate, Outlook, end_of

# An outlook of this `size` or more is cached, for as many milliseconds as its size.
WORTH_KEEPING = 200
# A batch's end is estimated from only this many of its last lines and youngest attempts.
LINES_IN_VIEW, ATTEMPTS_IN_VIEW = 4, 200


def _waiting(line: Line) -> int:
    return 0 if line.cancel_cause else count_in(UNPLACED, line.counts)


def _goes_by_the_queue(line: Line) -> bool:
    return not (gate.of_line(line) or line.running_caps)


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
        if (counts := batch.counts)[PENDING]:
            # Memory does not hold what depends on what, so it is taken to go no faster than so far.
            ended, age = sum(counts) - batch.unfinished, now - batch.record.created_at
            yield now + age * batch.unfinished // ended if ended else None
