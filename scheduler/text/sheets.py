"""Reads a sample sheet as labs have it: in CSV, TSV or a workbook, with titles and sections."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..model import FairqError
from .reading import error_in, read_text
from .terminal import say

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
WORKBOOKS = (".xlsx", ".xlsm", ".xltx", ".xls", ".xlsb", ".ods", ".numbers")
# How far down a header may be, beneath titles and notes.
ROWS_SEARCHED = 200
_USUAL_COLUMNS = {"id", "name", "sample", "sample_id", "sample_name", "file", "filename", "path"}
_SECTION = re.compile(r'(?m)^"?\[([\w .-]+)\]"?[,;\t ]*$')
# Of Illumina's sections, these list the samples. Others repeat them with further settings.
_MAIN_SECTIONS = ("bclconvert_data", "data")


class Row(NamedTuple):
    """A line's number in the file, and its cells without the empty ones at the end."""

    number: int
    cells: list[str]


class Sheet(NamedTuple):
    """`columns` are their names, and `header` has them as written. A row has a cell for each."""

    columns: list[str]
    header: list[str]
    rows: list[Row]


def column_name(written: str) -> str:
    """`Sample ID`, `sample-id` and `sample_id` are one column."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", written).casefold()).strip("_")


def exact_name(written: str) -> str:
    return " ".join(unicodedata.normalize("NFC", written).casefold().split())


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


def _find_header(text: str, wanted: Set[str], delimiters: Iterable[str]) -> tuple[str, int, int]:
    """The delimiter, the number of the header's line, and how many `wanted` columns that has. The
    best has the most of those, then no longer row beneath it, then the most cells, and then comes
    first."""
    stated = re.match(r'"?sep=([\t;,|])', text)  # Excel's first line, which names the delimiter.
    skipped = 1 if stated else 0
    candidates = []
    for delimiter in stated[1] if stated else delimiters:
        rows: list[Row] = []
        with suppress(ValueError):  # If this delimiter wins, `read_sheet` reports the error.
            rows += islice(_rows(text, delimiter, strict=False), skipped, ROWS_SEARCHED)
        for at, (number, cells) in enumerate(rows):
            names = set(map(column_name, cells)) - {""}
            fits = all(len(row.cells) <= len(cells) for row in rows[at:])
            width = sum(map(bool, cells))
            score = (len(wanted & names), fits, width if width > 1 else 0)
            candidates.append((score, -number, delimiter))
    if not (candidates and re.search(r"\w", text)):
        raise ValueError("it is empty")
    score, number, delimiter = max(candidates)
    return delimiter, -number, score[0]


def read_sheet(path: Path, wanted: Set[str], table: str | None = None) -> Sheet:
    """`wanted` are the columns that the jobs name, by which a header is told from a title. `table`
    names one of a workbook's sheets, or of a file's sections."""
    try:
        if path.suffix.lower() in WORKBOOKS:
            from .workbooks import sheets_as_csv  # Its library takes long to import.

            tables, delimiters = sheets_as_csv(path, table), [","]
        else:
            text = read_text(path, hint='. In Excel, choose the format "CSV UTF-8"')
            tables, delimiters = {"": re.sub(r"\r\n?", "\n", text)}, [*DELIMITERS]
        text = _choose(_with_sections(tables), table, wanted, delimiters)
        delimiter, first, _ = _find_header(text, wanted, delimiters)
        # A title is not held to the rules for quotes.
        rest = text.split("\n", first - 1)[-1]
        header, *rows = _rows("\n" * (first - 1) + rest, delimiter, strict=True)
        if header.cells[0] == "#SampleID" or any(r.cells[0].startswith("#q2:") for r in rows[:5]):
            rows = [row for row in rows if not row.cells[0].startswith("#")]  # As QIIME has it.
        columns = _names_of(header.cells)
        _check(header, rows, columns, wanted, delimiter)
    except ValueError as error:
        raise error_in(path, error) from None
    for row in rows:
        row.cells.extend([""] * (len(columns) - len(row.cells)))
    return Sheet(columns, header.cells, rows)


def _with_sections(tables: dict[str, str]) -> dict[str, str]:
    """A table that begins with a line such as `[Header]` is one for each of its sections. Empty
    lines stand for the rest, so that lines keep their numbers."""
    found = {}
    for name, text in tables.items():
        marks = list(_SECTION.finditer(text))
        if not marks or re.search(r"\w", re.sub(r"(?m)^(#|sep=).*", "", text[: marks[0].start()])):
            found[name] = text
            continue
        for mark, following in zip(marks, [*marks[1:], None], strict=True):
            section = text[mark.end() : following.start() if following else None]
            found[f"[{mark[1]}]"] = "\n" * text.count("\n", 0, mark.end()) + section
    return found


def _choose(
    tables: dict[str, str], asked: str | None, wanted: Set[str], delimiters: list[str]
) -> str:
    """The table that was asked for, or else the one that has the most of the `wanted` columns."""
    listed = ", ".join(name.strip("[]") for name in tables)
    if asked is not None:
        found = [text for name, text in tables.items() if column_name(name) == column_name(asked)]
        if "" in tables or not found:
            others = f"its tables are {listed}" if listed else "it is all one table"
            raise ValueError(f"it has no table {asked}: {others}")
        return tables.get(asked, found[0])
    filled = {name: text for name, text in tables.items() if re.search(r"\w", text)}
    data = {name: text for name, text in filled.items() if re.search(r"(?i)^[^[]|data\]$", name)}
    if len(data := data or filled) <= 1:
        return next(iter(data.values()), "")
    scores = {name: _find_header(text, wanted, delimiters)[2] for name, text in data.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    best = [name for name in best if name[1:-1].casefold() in _MAIN_SECTIONS] or best
    best = [name for name in best if not name.startswith("[Cloud_")] or best
    if best[1:]:
        alike = " and ".join(name.strip("[]") for name in best)
        raise ValueError(f"{alike} could each be meant: choose one with --table")
    if not best[0].startswith("["):
        say(f"read the sheet {best[0]}, of {listed}; --table chooses another")
    return data[best[0]]


def _names_of(header: list[str]) -> list[str]:
    """Columns that differ only in their signs, as `CD4+` and `CD4-` do, keep those."""
    names, exact = [*map(column_name, header)], [*map(exact_name, header)]
    signs = (re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", each) for each in exact)
    spellings = Counter(name for name, _ in set(zip(names, signs, strict=True)))
    return [e if not n or spellings[n] > 1 else n for n, e in zip(names, exact, strict=True)]


def _check(
    header: Row, rows: list[Row], columns: list[str], wanted: Set[str], delimiter: str
) -> None:
    twice = sorted(name for name in wanted if columns.count(name) > 1)
    if twice:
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
        if cells[0].casefold() == heading and _names_of(cells) == columns:
            raise ValueError(f"line {number} repeats the header: remove it")


def check_is_no_sheet(path: Path, lines: list[str]) -> None:
    """Refuse a sheet that is given to `--each`, which would run a job for its header too."""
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
    """A header has a usual name, or a word above cells that all have a digit, a dot or a slash."""
    if not all(re.fullmatch(r"#? ?[^\W\d][\w ()-]*|", cell) for cell in first):
        return False
    return bool(_USUAL_COLUMNS.intersection(map(column_name, first))) or any(
        name.replace("_", "").isalpha()
        and all(re.search(r"[\d./]", "".join(row[at : at + 1])) for row in rows)
        for at, name in enumerate(first)
    )
