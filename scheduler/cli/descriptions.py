"""How batches and jobs are described, by every command that shows them."""

from operator import itemgetter

from ..client.connection import Json
from ..model.specs import ROW, with_row
from .output import local_time, print_table, say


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
    """Why it waits, or else its error."""
    return waiting_text(job["waiting"]) if job["waiting"] else job["error"]


def name_of(job: Json) -> str | None:
    return with_row(job.get("name"), (job.get("attributes") or {}).get(ROW))


def say_left_out(batch: Json, resumed: int) -> None:
    left_out = batch["left_out"] or {}
    if not (total := sum(left_out.values())):
        say(f"left out nothing: no job that succeeded in batch {resumed} is unchanged")
        return
    rest = f"{batch['n_jobs']:,} to run" if batch["n_jobs"] else "nothing is left to run"
    jobs = jobs_text(total)
    say(f"left out {jobs} that batch {resumed} has done{left_out_text(left_out)}; {rest}")
    say("what a job reads is not compared: to run it again, change it or leave out --resume")


def left_out_text(left_out: dict[str, int]) -> str:
    """The counts by job name, in parentheses. Jobs without a name come last."""
    names = sorted(left_out, key=lambda name: not name)
    listed = ", ".join(f"{left_out[name]:,} {name or 'others'}" for name in names)
    return f" ({listed})" if any(names) else ""
