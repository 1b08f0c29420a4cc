"""Results go to standard output, as tables or JSON; messages go to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache

import msgspec
import typer

from ..client.connection import Json
from ..text.terminal import say as say
from ..text.terminal import visible

_as_json = ContextVar("as_json", default=False)
# `Commands` sets this from the flag --json.
set_json, wants_json = _as_json.set, _as_json.get


def plain(value: object) -> str:
    """A value as the text of a cell or a message, with no control characters."""
    if isinstance(value, str):
        return visible(value)
    if value is None:
        return "-"
    if isinstance(value, dict):
        value = value.get("kind", value)
    if isinstance(value, list):
        value = ", ".join(value) or "-"
    return visible(str(value))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def report(value: object, message: str) -> None:
    """The outcome of a change: a sentence for people, or JSON for programs."""
    if wants_json():
        print_json(value)
    else:
        say(message)


def print_result(value: object, text: object) -> None:
    if wants_json():
        print_json(value)
    else:
        print(text)


def print_rows(value: object, headings: str, rows: Iterable[Sequence[object]]) -> None:
    if wants_json():
        print_json(value)
    else:
        print_table(headings.split(), rows)


def report_change(answer: Json, is_request: bool, message: str) -> None:
    """With `--async` the answer is a request, whose id is printed in place of the message."""
    if is_request:
        print_result(answer, answer["id"])
    else:
        report(answer, message)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never cut or wrapped, so that it can be piped. With no headings, a list of fields."""
    table = (headings, *rows) if headings else rows
    columns = [[*map(plain, column)] for column in zip(*table, strict=True)]
    form = "  ".join(f"%-{max(map(len, column))}s" for column in columns)
    lines = [(form % row).rstrip() for row in zip(*columns, strict=True)]
    if headings and sys.stdout.isatty():
        lines[0] = typer.style(lines[0], bold=True)
    print("\n".join(lines))


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A spreadsheet would take some text for a formula, so that gets a ' before it."""
    import csv

    @lru_cache(maxsize=1024)
    def safe(text: str) -> str:
        return re.sub(r"^(?=\s*[=+@-])", "'", visible(text))

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows(
        [safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


def local_time(moment: str | None) -> str | None:
    return moment and datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")
