"""Reads a sample sheet: CSV or TSV, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..model import FairqError
from .reading import error_in, read_text
from .terminal import say

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
# How far down a header may be, beneath titles and notes.
ROWS_SEARCHED = 200
_USUAL_COLUMNS = {"id", "name", "sample", "sample_id", "sample_name", "file", "filename", "path"}


class Row(NamedTuple):
    """`cells` end at the last that has anything."""

    number: int
    cells: list[str]


class Sheet(NamedTuple):
    """`columns` are as `column_name` gives them, and every row has a cell for each."""

    columns: list[str]
    rows: list[Row]


def column_name(written: str) -> str:
    """`Sample ID`, `sample-id` and `sample_id` are one column."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", written).casefold()).strip("_")


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for written in reader:
            cells = [*map(str.strip, written)]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("```"):  # As pasted from a chat or a wiki.
                yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote that begins here is not closed, or has text after it"
        if "limit" in str(error):
            cause += f", or a cell has over {csv.field_size_limit():,} characters"
        raise ValueError(f"line {number}: {cause}") from None


def _find_header(text: str, wanted: Set[str]) -> tuple[str, int]:
    """The delimiter, and the number of the header's line. The best candidate has the most of the
    `wanted` columns, then no longer row beneath it, then the most cells, and then comes first."""
    stated = re.match(r'"?sep=([\t;,|])', text)  # Excel's first line, which names the delimiter.
    skipped = 1 if stated else 0
    candidates = []
    for delimiter in stated[1] if stated else DELIMITERS:
        rows: list[Row] = []
        with suppress(ValueError):  # If this is its delimiter, reading the whole says so.
            rows += islice(_rows(text, delimiter, strict=False), skipped, ROWS_SEARCHED)
        for at, (number, cells) in enumerate(rows):
            names = set(map(column_name, cells)) - {""}
            fits = all(len(row.cells) <= len(cells) for row in rows[at:])
            width = sum(map(bool, cells))
            score = (len(wanted & names), fits, width if width > 1 else 0)
            candidates.append((score, -number, delimiter))
    if not (candidates and re.search(r"\w", text)):
        raise ValueError("it is empty")
    _, number, delimiter = max(candidates)
    return delimiter, -number


def read_sheet(path: Path, wanted: Set[str]) -> Sheet:
    """`wanted` are the columns that the jobs name, by which a header is told from a title."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        raise FairqError(f"{path} is a workbook: save the sheet as CSV (UTF-8), and give that")
    text = read_text(path)
    try:
        delimiter, first = _find_header(text, wanted)
        # A title is not held to the rules for quotes.
        *_, rest = re.split(r"\r\n?|\n", text, maxsplit=first - 1) if first > 1 else [text]
        header, *rows = _rows("\n" * (first - 1) + rest, delimiter, strict=True)
        columns = [column_name(cell) for cell in header.cells]
        _check(header, rows, columns, wanted, delimiter)
    except ValueError as error:
        raise error_in(path, error) from None
    for row in rows:
        row.cells.extend([""] * (len(columns) - len(row.cells)))
    return Sheet(columns, rows)


def _check(
    header: Row, rows: list[Row], columns: list[str], wanted: Set[str], delimiter: str
) -> None:
    if twice := sorted(name for name in wanted if columns.count(name) > 1):
        raise ValueError(f"line {header.number}: two columns are called {twice[0]}: rename one")
    if not rows:
        raise ValueError(f"line {header.number} is taken for its header, and no row follows it")
    has_plain_row = not all(row.cells[0].startswith("#") for row in rows)
    heading = header.cells[0].casefold()
    for number, cells in rows:
        if len(cells) > len(columns):
            raise ValueError(
                f"line {number} has {len(cells)} cells, and the header on line {header.number} has "
                f"{len(columns)}: name each column, and put a cell that has "
                f"{DELIMITERS.get(delimiter, delimiter)} in quotes"
            )
        if has_plain_row and cells[0].startswith("#"):
            raise ValueError(
                f"line {number} begins with #, and may be a comment or a row: remove the line, or "
                "put another column first"
            )
        if cells[0].casefold() == heading and [*map(column_name, cells)] == columns:
            raise ValueError(f"line {number} repeats the header: remove it")


def check_is_no_sheet(path: Path, lines: list[str]) -> None:
    """For `--each`, which would run the header too."""
    for delimiter in DELIMITERS:
        rows: list[list[str]] = []
        with suppress(ValueError):  # Then it is no sheet.
            rows += (row.cells for row in _rows("\n".join(lines[:ROWS_SEARCHED]), delimiter, False))
        table = [cells for cells in rows if len(cells) > 1]
        if len(table) < max(2, len(rows) - 3) or any(len(row) > len(table[0]) for row in table):
            continue
        remedy = "give it to --sheet, and write {column} where a cell goes"
        if _is_header(table[0], table[1:]) and str(path) != "-":
            raise FairqError(
                f"{path} is a sheet, with the columns {', '.join(table[0][:8])}: {remedy}. To run "
                f"each line as it is, the header too, write: --each - < {path}"
            )
        if path.suffix.lower() in (".csv", ".tsv"):
            say(f"{path}: each line is one argument, the first too. If it is a sheet, {remedy}")
            return


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """It has a usual name, or a word above cells that all have a digit, a dot or a slash."""
    if not all(re.fullmatch(r"#? ?[^\W\d][\w ()-]*|", cell) for cell in first):
        return False
    return bool(_USUAL_COLUMNS.intersection(map(column_name, first))) or any(
        name.replace("_", "").isalpha()
        and all(re.search(r"[\d./]", "".join(row[at : at + 1])) for row in rows)
        for at, name in enumerate(first)
    )
