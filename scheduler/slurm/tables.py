"""Slurm's two kinds of table: that of squeue and sinfo, and the reports of sacct and its kin."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..text.terminal import visible
from .options import Options
from .talking import CLUSTER, Refusal

Getter = Callable[[Any], object]
Fields = Mapping[str, tuple[str, Getter]]
"""Each field's heading and getter. Its key is its letter and long names, with spaces between."""
WIDEST = 10_000


class Column(NamedTuple):
    """A column whose `width` is 0 neither cuts nor pads its values."""

    heading: str
    value_of: Getter
    width: int = 0
    is_right: bool = False
    suffix: str = ""

    def fitted(self, value: object, mark: str = "") -> str:
        """The value, cut or padded to the width. If it is cut, it ends in `mark`."""
        text, width = visible(str(value)), self.width
        text = text[: width - len(mark)] + mark if 0 < width < len(text) else text
        return (text.rjust(width) if self.is_right else text.ljust(width)) + self.suffix


def by_name(fields: Fields) -> dict[str, tuple[str, Getter]]:
    return {name: field for names, field in fields.items() for name in names.split()}


def _unknown(name: str) -> Refusal:
    return Refusal(f"Invalid format specification, or one that fairq does not have: {name}")


def short_columns(form: str, fields: Fields) -> list[Column]:
    """The columns of a format for -o, such as `%.10i %j`."""
    known = by_name(fields)
    if form == "%all":
        form = "|".join(f"%{name}" for name in known if len(name) == 1)
    prefix, *items = form.split("%")
    columns = [Column("", lambda _: "", suffix=prefix)] if prefix else []
    for item in filter(None, items):
        match = re.fullmatch(r"(\.?)(\d{0,9}|#)(.?)(.*)", item, re.DOTALL)
        if not match or match[3] not in known:
            raise _unknown(f"%{item[:20]}")
        width = -1 if match[2] == "#" else min(int(match[2] or 0), WIDEST)
        columns.append(Column(*known[match[3]], width, bool(match[1]), match[4]))
    return columns


def long_columns(form: str, fields: Fields) -> list[Column]:
    """The columns of a format for -O, such as `jobid:.10,name`."""
    known, columns = by_name(fields), []
    for item in filter(None, form.split(",")):
        match = re.fullmatch(r"([^:]*)(:(\.?)(\d{0,9})(.*))?", item, re.DOTALL)
        if not match or len(match[1]) < 2 or match[1].lower() not in known:
            raise _unknown(item[:40])
        width = min(int(match[4] or 0), WIDEST) if match[2] else 20
        columns.append(Column(*known[match[1].lower()], width, bool(match[3]), match[5] or ""))
    return columns


def print_columns(columns: list[Column], rows: Sequence[object], options: Options) -> None:
    """Print the table of squeue or sinfo. A width of -1 becomes that of the widest value."""
    has_header = "noheader" not in options
    if has_header and options.keys() & {"long", "iterate"}:
        print(time.ctime())
    if has_header and "clusters" in options:
        print(f"CLUSTER: {CLUSTER}")
    for at, column in enumerate(columns):
        if column.width < 0:
            widest = max((len(str(column.value_of(row))) for row in rows), default=0)
            columns[at] = column._replace(width=max(widest, len(column.heading)))
    if has_header:
        print("".join(column.fitted(column.heading) for column in columns))
    sys.stdout.writelines(
        "".join([c.fitted(c.value_of(row)) for c in columns]) + "\n" for row in rows
    )


def sort_rows(rows: list[Any], order: str, fields: Fields) -> None:
    """Sort by the fields' letters, as in `P,-p`. Numbers within a text sort as numbers."""
    known = by_name(fields)
    for sign, letter in reversed(re.findall(r"([+-]?)([A-Za-z])", order)):
        if letter not in known:
            raise _unknown(letter)
        rows.sort(key=_natural(known[letter][1]), reverse=sign == "-")


def _natural(value_of: Getter) -> Callable[[object], list[Any]]:
    def key(row: object) -> list[Any]:
        pieces: list[Any] = re.split(r"([0-9]{1,20})", str(value_of(row)))
        pieces[1::2] = map(int, pieces[1::2])
        return pieces

    return key


def report_columns(form: str, known: Iterable[tuple[str, int, Getter]]) -> list[Column]:
    """The columns of a report's format, such as `JobID%20,State`. The start of a name is enough,
    and a negative width sets the text to the left."""
    fields, columns = list(known), []
    for item in re.findall(r"[^\s,]+", form):
        name, _, width = item.lower().partition("%")
        found = [field for field in fields if field[0].lower().replace(" ", "") == name]
        found += [field for field in fields if name == "all" or field[0].lower().startswith(name)]
        if not (found and name and re.fullmatch(r"(-?\d{1,4})?", width, re.ASCII)):
            raise Refusal(f'Invalid field requested: "{item}"')
        for heading, usual, value_of in found if name == "all" else found[:1]:
            size = int(width or usual)
            columns.append(Column(heading, value_of, abs(size), size > 0, " "))
    return columns


def print_report(columns: list[Column], rows: Sequence[object], options: Options) -> None:
    has_header = "noheader" not in options
    if style := next((name for name in reversed(options) if name.startswith("parsable")), None):
        between = options.get("delimiter", "|")
        end = between * (style == "parsable") + "\n"
        sys.stdout.write((between.join(column.heading for column in columns) + end) * has_header)
        for row in rows:
            sys.stdout.write(between.join([visible(str(c.value_of(row))) for c in columns]) + end)
        return
    if has_header:
        print("".join(column.fitted(column.heading) for column in columns))
        print("".join(column.fitted("-" * column.width) for column in columns))
    # Most columns have few different values.
    cells = [
        map(lru_cache(256, typed=True)(partial(c.fitted, mark="+")), map(c.value_of, rows))
        for c in columns
    ]
    sys.stdout.writelines(map("".join, zip(*cells, ["\n"] * len(rows), strict=True)))


def iterates(options: Options) -> bool:
    """Whether --iterate asks for another table. If so, this waits until that is due."""
    if "iterate" not in options:
        return False
    if not re.fullmatch(r"[1-9]\d{0,8}", options["iterate"], re.ASCII):
        raise Refusal(f"--iterate={options['iterate']}")
    print(flush=True)
    time.sleep(int(options["iterate"]))
    return True
