"""What jobs used, beside what they asked for."""

from collections.abc import Iterable, Sequence

from ..client.connection import Json
from ..model.quantities import format_size
from ..model.specs import ROW
from .descriptions import id_of, name_of
from .output import print_csv, print_table

_FIGURES = (
    *("seconds", "timeout", "cores_used", "cpu", "cpu_seconds", "peak_memory", "memory"),
    *("nodes", "gpus", "gpu_utilization", "gpu_memory"),
)
_HEADINGS = ("TIMEOUT", "CORES USED", "ASKED", "PEAK MEMORY", "ASKED")


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    hours, minutes = divmod(round(seconds) // 60, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{round(seconds) % 60:02}s"


def _cells(usage: Json) -> tuple[object, ...]:
    times = (_duration(usage[name]) for name in ("seconds", "timeout"))
    sizes = (usage[name] and format_size(usage[name]) for name in ("peak_memory", "memory"))
    return *times, usage["cores_used"], usage["cpu"], *sizes


def _print(headings: tuple[str, ...], rows: Sequence[tuple[tuple[object, ...], Json]]) -> None:
    """Each row is its first cells, and its usage. GPUs have columns only if some job has any."""
    headings += _HEADINGS
    table = [(*first, *_cells(usage)) for first, usage in rows]
    if any(usage.get("gpus") for _, usage in rows):
        headings += ("GPUS", "GPU BUSY", "GPU MEMORY")
        table = [(*first, *_cells(usage), *_gpu_cells(usage)) for first, usage in rows]
    print_table(headings, table)


def _gpu_cells(usage: Json) -> tuple[object, ...]:
    gpus, busy, memory = map(usage.get, ("gpus", "gpu_utilization", "gpu_memory"))
    return (
        f"{gpus:.4g}" if gpus else None,
        None if busy is None else f"{busy:.0f}%",
        None if memory is None else format_size(memory),
    )


def print_job_usage(jobs: Iterable[Json]) -> None:
    rows = [((id_of(job), name_of(job), job["state"]), job["usage"]) for job in jobs]
    _print(("JOB", "NAME", "STATE", "TIME"), rows)


def print_step_usage(steps: list[Json]) -> None:
    rows = [((s["name"], f"{s['n_started']:,} of {s['n_jobs']:,}"), s) for s in steps]
    _print(("NAME", "STARTED", "LONGEST"), rows)


def print_jobs_csv(jobs: Iterable[Json], with_usage: bool) -> None:
    """Times are in seconds, and memory in bytes."""
    own = ("user", "state", "exit_code", "error")
    figures = _FIGURES if with_usage else ()
    print_csv(
        ("batch_id", "job_id", "name", ROW, *own, *figures),
        (
            (
                *(job["batch_id"], job["job_id"], job["name"], job["attributes"].get(ROW)),
                *(job[name] for name in own),
                *(job["usage"][name] for name in figures),
            )
            for job in jobs
        ),
    )
