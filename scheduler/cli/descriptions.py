"""How batches, jobs and what they used are described, by every command that shows them."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from ..client.connection import Json
from ..model.quantities import format_size
from ..model.specs import REASON, ROW, with_row
from .output import local_time, print_csv, print_table, say

_FIGURES = (
    *("seconds", "timeout", "cores_used", "cpu", "cpu_seconds", "peak_memory", "memory"),
    *("nodes", "gpus", "gpu_utilization", "gpu_memory"),
)
JOBS_SUMMED = 50_000
REASONS_SHOWN = 30
_HEADINGS = ("TIMEOUT", "CORES USED", "ASKED", "PEAK MEMORY", "ASKED")


def jobs_text(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "no jobs"


def print_batches(batches: list[Json]) -> None:
    first = itemgetter("id", "name", "user", "state")
    rows = [(*first(b), local_time(b["created_at"]), progress_of(b)) for b in batches]
    print_table(("BATCH", "NAME", "USER", "STATE", "SUBMITTED", "JOBS"), rows)


def id_of(job: Json) -> str:
    return f"{job['batch_id']}.{job['job_id']}"


def progress_of(batch: Json) -> str:
    cancelling = " (cancelling)" if batch["cancelled"] and not batch["complete"] else ""
    return counts_text(batch["counts"]) + cancelling


def waiting_text(waiting: Json) -> str:
    return f"{waiting['reason']}: {waiting['detail']}"


def note_on(job: Json) -> str | None:
    """Why it waits, or else its error, or else why a resume has run it."""
    reason = (job.get("attributes") or {}).get(REASON)
    return waiting_text(job["waiting"]) if job["waiting"] else job["error"] or reason


def name_of(job: Json) -> str | None:
    return with_row(job.get("name"), (job.get("attributes") or {}).get(ROW))


def say_reasons(jobs: Iterable[Json], total: int, for_more: str) -> None:
    """Say why a resume runs each job. If there are too many to show, jobs that only follow others
    are left out first."""
    lines = []
    for job in jobs:
        if why := (attributes := job.get("attributes") or {}).get(REASON):
            row = attributes.get(ROW) or (job.get("exported") or {}).get("FAIRQ_LINE")
            name = with_row(job.get("name"), row, "{} {}") or f"job {job.get('job_id', '')}".strip()
            lines.append((why.startswith("follows"), f"{name}: {why}"))
    for _, line in sorted(lines, key=itemgetter(0))[:REASONS_SHOWN]:
        say(line)
    if lines and total > REASONS_SHOWN:
        say(f"and {total - REASONS_SHOWN:,} more: {for_more}")


def say_left_out(batch: Json, resumed: int | None) -> None:
    if resumed is None:
        say("you have no earlier batch of this name to resume, so all of this one runs")
        return
    left_out = batch["left_out"] or {}
    if not (total := sum(left_out.values())):
        say(f"left out nothing: no job that succeeded in batch {resumed} is unchanged")
        return
    rest = f"{batch['n_jobs']:,} to run" if batch["n_jobs"] else "nothing is left to run"
    jobs = jobs_text(total)
    say(f"left out {jobs} that batch {resumed} has done{left_out_text(left_out)}; {rest}")


def left_out_text(left_out: dict[str, int]) -> str:
    """The counts by job name, in parentheses. Jobs without a name come last."""
    names = sorted(left_out, key=lambda name: not name)
    listed = ", ".join(f"{left_out[name]:,} {name or 'others'}" for name in names)
    return f" ({listed})" if any(names) else ""


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    hours, minutes = divmod(round(seconds) // 60, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{round(seconds) % 60:02}s"


def _cells(usage: Json) -> tuple[object, ...]:
    times = (duration(usage[name]) for name in ("seconds", "timeout"))
    sizes = (usage[name] and format_size(usage[name]) for name in ("peak_memory", "memory"))
    return *times, usage["cores_used"], usage["cpu"], *sizes


def _print(headings: tuple[str, ...], rows: Sequence[tuple[tuple[object, ...], Json]]) -> None:
    """Each row is its first cells, and its usage. GPUs have columns only if some job has any."""
    headings += _HEADINGS
    table = [(*first, *_cells(usage)) for first, usage in rows]
    if any(usage["gpus"] for _, usage in rows):
        headings += ("GPUS", "GPU BUSY", "GPU MEMORY")
        table = [(*first, *_cells(usage), *_gpu_cells(usage)) for first, usage in rows]
    print_table(headings, table)


def _gpu_cells(usage: Json) -> tuple[object, ...]:
    gpus, busy, memory = usage["gpus"], usage["gpu_utilization"], usage["gpu_memory"]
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
    say_advice(steps)


def say_advice(steps: list[Json]) -> None:
    for step in steps:
        if advice := step.get("advice"):
            values = ", ".join(f"{name}: {value}" for name, value in advice.items())
            whose = f"the jobs named {step['name']}" if step["name"] else "these jobs"
            say(f"{whose} asked for far more than they used; this would do: {values}")


def print_jobs_csv(jobs: Iterable[Json], with_usage: bool) -> None:
    """Times are in seconds, and memory in bytes."""
    own = ("user", "state", "exit_code", "error")
    figures = _FIGURES if with_usage else ()
    print_csv(
        ("batch_id", "job_id", "name", ROW, *own, *figures, "instance"),
        (
            (
                *(job["batch_id"], job["job_id"], job["name"], job["attributes"].get(ROW)),
                *(job[name] for name in own),
                *(job["usage"][name] for name in figures),
                job["instance"],
            )
            for job in jobs
        ),
    )
