"""What attempts have held, used, waited and cost, by day."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from ...model import DAY_MS, HOUR_MS
from ...model.details import Details
from ...model.messages import Result
from ...model.records import DayUsage
from ...model.resources import CPU, GPUS, ONE_GPU
from ..state import Attempt, Cluster, Gang, Line

GIB = 2**30


@dataclass(slots=True)
class _Sums:
    """The sums of one line's attempts on one day. Each amount is multiplied by milliseconds."""

    ms: int = 0
    memory: int = 0
    cost: float = 0
    n_starts: int = 0
    waited: int = 0
    longest_wait: int = 0
    measured_ms: int = 0
    cpu_ms: float = 0
    measured_memory: int = 0
    peak_memory: int = 0
    measured_gpu_ms: int = 0
    busy_gpu_ms: float = 0

    def amounts(self, line: Line) -> list[float]:
        """The amounts in the order and the units of a `DayUsage`."""
        size = line.traits.resources(0)
        cores, gpus = size[CPU] / 1000, size[GPUS] / ONE_GPU
        held = (cores * self.ms, self.memory / GIB, gpus * self.ms)
        rest = (
            *(self.waited, cores * self.measured_ms, self.cpu_ms),
            *(self.measured_memory / GIB, self.peak_memory / GIB),
            *(gpus * self.measured_gpu_ms, gpus * self.busy_gpu_ms, self.longest_wait),
        )
        return [
            *(n / HOUR_MS for n in held),
            self.cost,
            self.n_starts,
            *(n / HOUR_MS for n in rest),
        ]


def _total(cluster: Cluster, spans: Iterable[tuple[Attempt, Result | None, int]]) -> list[DayUsage]:
    """The usage of each attempt from its start until the time that comes with it. An attempt
    without a result still runs. Memory that a job did not ask for is not counted."""
    sums: dict[tuple[Line, int], _Sums] = {}
    for attempt, result, end in spans:
        start, line = attempt.started_at, attempt.line
        length, traits, cost = end - start, line.traits, attempt.cost
        memory = attempt.job.memory if traits.memory_class else 0
        if result is None:
            cost = cluster.pools[line.pool].hourly_cost(attempt) * length / HOUR_MS
        gpu = result and traits.gpus and Details.decode(result.details).gpu
        while start < end:
            day = start // DAY_MS
            ms = end - start if end <= (day + 1) * DAY_MS else (day + 1) * DAY_MS - start
            total = sums.get((line, day)) or sums.setdefault((line, day), _Sums())
            total.ms += ms
            total.memory += memory * ms
            total.cost += cost * ms / length
            if start == attempt.started_at and not attempt.node:
                waited = max(0, start - ((attempt.gang or attempt).ready_since or line.ready_since))
                total.n_starts += 1
                total.waited += waited
                total.longest_wait = max(total.longest_wait, waited)
            if result and result.cpu_ms is not None:
                total.measured_ms += ms
                total.cpu_ms += result.cpu_ms * ms / length
                if memory and result.peak_memory:
                    total.measured_memory += memory * ms
                    total.peak_memory += result.peak_memory * ms
            if gpu and gpu.utilization is not None:
                total.measured_gpu_ms += ms
                total.busy_gpu_ms += gpu.utilization / 100 * ms
            start += ms
    rows: dict[tuple[int, str, str, str], DayUsage] = {}
    for (line, day), total in sums.items():
        key = day, line.pool, line.account.project.name, line.account.user.name
        row = DayUsage._make((*key, *total.amounts(line)))
        rows[key] = rows[key].plus(row) if key in rows else row
    return list(rows.values())


def of_ended(cluster: Cluster) -> list[DayUsage]:
    """What to add to the store for the attempts that ended in this turn."""
    ended = chain(cluster.changes.ended, cluster.changes.ended_members)
    spans = [each for each in ended if each[2] > each[0].started_at and type(each[0]) is not Gang]
    return _total(cluster, spans) if spans else []


def of_running(cluster: Cluster, now: int) -> list[DayUsage]:
    attempts = (a for instance in cluster.instances.values() for a in instance.attempts.values())
    return _total(cluster, ((attempt, None, now) for attempt in attempts))
