"""What jobs used, beside what they asked for."""

from collections.abc import Iterable

from msgspec import Struct

from ...db import records
from ...db.database import Row
from ...db.search import Where
from ...driver.inquiries import Inquiry
from ...model.details import Details, GpuUse
from ...model.quantities import cores
from ...model.views import JobUsage, StepUsage
from ..http import Call, Routes, streaming
from ..intake.earlier import count_jobs, key_spans

routes = Routes()

NAMES_KEPT = 20
# The fields in which a step has the largest value of any of its jobs.
_MAXIMA = ("cpu", "memory", "timeout", "seconds", "peak_memory", "nodes", "gpus", "gpu_memory")


async def _read(call: Call, where: Where) -> list[tuple[Row, JobUsage]]:
    database, found = call.services.database, []
    rows = await where.read(database, "usage_of_jobs")
    lines = await records.read_traits(database, {row.line for row in rows})
    with_gpus = [row.id for row in rows if lines[row.line][1].gpus and row.finished_at]
    details = dict(await database.read("details_of_jobs", ids=with_gpus) if with_gpus else ())
    running = [row.id for row in rows if row.started_at is not None and row.finished_at is None]
    use = (await call.services.inquire(Inquiry(use=running))).use
    for row in rows:
        traits = lines[row.line][1]
        usage = JobUsage(cores(traits.cpu), row.memory or None, _seconds(row.timeout))
        usage.nodes, usage.gpus = traits.nodes, traits.gpus
        ms, cpu_ms, usage.peak_memory, gpu = None, row.cpu_ms, row.peak_memory, None
        if row.finished_at is not None:
            ms = row.finished_at - row.started_at
            gpu = Details.decode(details[row.id]).gpu if row.id in details else None
        elif so_far := use.get(row.id):
            ms, readings = so_far
            if readings:
                cpu_ms = sum(reading.cpu_ms for reading in readings)
                usage.peak_memory = max(reading.peak_memory for reading in readings)
                gpu = GpuUse.of_all(reading.gpu for reading in readings)
        usage.seconds, usage.cpu_seconds = _seconds(ms), _seconds(cpu_ms)
        if cpu_ms is not None and ms:
            usage.cores_used = round(cpu_ms / ms / traits.nodes, 2)
        if gpu:
            usage.gpu_memory, usage.gpu_utilization = gpu.peak_memory, gpu.utilization
        found.append((row, usage))
    return found


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


async def usage_by_job(call: Call, keys: Iterable[int]) -> dict[int, JobUsage]:
    return {
        row.id: usage for row, usage in await _read(call, Where().add("j.id IN :ids", ids=[*keys]))
    }


class _Total:
    def __init__(self, name: str | None) -> None:
        self.usage = StepUsage(0, None, None, name=name, n_jobs=0, n_started=0)
        self._measured_seconds = self._gpu_seconds = self._busy_gpu_seconds = 0.0

    def add(self, job: JobUsage) -> None:
        total = self.usage
        total.n_jobs += 1
        total.n_started += job.seconds is not None
        for name in _MAXIMA:
            if (value := getattr(job, name)) is not None:
                setattr(total, name, max(value, getattr(total, name) or 0))
        if job.cpu_seconds is not None and job.seconds:
            self._measured_seconds += job.seconds * job.nodes
            total.cpu_seconds = round((total.cpu_seconds or 0) + job.cpu_seconds, 3)
            total.cores_used = round(total.cpu_seconds / self._measured_seconds, 2)
        if job.gpu_utilization is not None and job.seconds:
            self._gpu_seconds += job.seconds
            self._busy_gpu_seconds += job.seconds * job.gpu_utilization
            total.gpu_utilization = round(self._busy_gpu_seconds / self._gpu_seconds, 1)


class BatchUsage(Struct):
    """Jobs of no name, and those of further names, come last and together."""

    steps: list[StepUsage]


@routes.add("GET", "/batches/{batch}/usage", "user", for_any_server=True)
async def batch_usage(call: Call) -> BatchUsage:
    """What a batch's jobs used and asked for, by name. It reads every job."""
    batch_id, totals = (await call.batch()).batch_id, dict[str | None, _Total]()
    async with streaming.lists:
        for span in key_spans(batch_id, await count_jobs(call.services.database, batch_id)):
            where = Where().add("j.id >= :low AND j.id < :high", **span)
            for row, usage in await _read(call, where):
                name = row.name if row.name in totals or len(totals) < NAMES_KEPT else None
                if name not in totals:
                    totals[name] = _Total(name)
                totals[name].add(usage)
    return BatchUsage(
        [totals[name].usage for name in sorted(totals, key=lambda name: name is None)]
    )
