"""Results go to standard output, as tables or JSON; messages go to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Annotated

import msgspec
import typer

from ..client.connection import Json
from ..model.specs import ROW, with_row
from ..model.terminal import visible

BAR_WIDTH = 30

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def plain(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, dict):
        value = value.get("kind", value)
    if isinstance(value, list):
        value = ", ".join(value) or "-"
    return visible(str(value))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def report(value: object, as_json: bool, message: str) -> None:
    """The outcome of a change: a sentence for people, or JSON for programs."""
    print_json(value) if as_json else say(message)


def print_result(value: object, as_json: bool, text: object) -> None:
    print_json(value) if as_json else print(text)


def print_rows(
    value: object, as_json: bool, headings: str, rows: Iterable[Sequence[object]]
) -> None:
    print_json(value) if as_json else print_table(headings.split(), rows)


def report_change(answer: Json, is_request: bool, as_json: bool, message: str) -> None:
    print_result(answer, as_json, answer["id"]) if is_request else report(answer, as_json, message)


def show_progress(label: str, done: int, total: int, last: bool) -> None:
    """A bar on a terminal, redrawn in place. It is wiped after the `last` call."""
    if sys.stderr.isatty():
        bar = ("#" * (BAR_WIDTH * done // (total or 1))).ljust(BAR_WIDTH, "-")
        line = "" if last else f"{label} [{bar}] {done:,}/{total:,}"
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never cut or wrapped, so that it can be piped. With no headings, a list of fields."""
    table = [[plain(cell) for cell in row] for row in ((headings, *rows) if headings else rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if headings and sys.stdout.isatty():
        lines[0] = typer.style(lines[0], bold=True)
    print(*lines, sep="\n")


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A spreadsheet would take some text for a formula, so that gets a ' before it."""
    import csv

    def cell(value: object) -> object:
        return re.sub(r"^(?=\s*[=+@-])", "'", plain(value)) if isinstance(value, str) else value

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([*map(cell, row)] for row in rows)


def local_time(moment: str | None) -> str | None:
    return moment and datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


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


def trouble_of(job: Json) -> str | None:
    return "{reason}: {detail}".format(**job["waiting"]) if job["waiting"] else job["error"]


def some_lines(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)


def name_of(job: Json) -> str | None:
    return with_row(job.get("name"), (job.get("attributes") or {}).get(ROW))


def say_left_out(batch: Json, resumed: int) -> None:
    left_out = batch["left_out"] or {}
    if not (total := sum(left_out.values())):
        say(f"left out nothing: no job that succeeded in batch {resumed} is unchanged")
        return
    rest = f"{batch['n_jobs']:,} to run" if batch["n_jobs"] else "nothing is left to run"
    jobs = f"{total:,} job{'s' * (total != 1)}"
    say(f"left out {jobs} that batch {resumed} has done{left_out_text(left_out)}; {rest}")
    say("what a job reads is not compared: to run it again, change it or leave out --resume")


def left_out_text(left_out: dict[str, int]) -> str:
    names = sorted(left_out, key=lambda name: not name)
    listed = ", ".join(f"{left_out[name]:,} {name or 'others'}" for name in names)
    return f" ({listed})" if any(names) else ""
