"""`fairq submit --sheet`: reads a sample sheet in CSV or TSV, as spreadsheets save it, and makes a
job, or a pipeline's steps, for each row."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..model import FairqError, Json
from ..model.specs import ROW
from .commands import interpreter_of
from .placeholders import (
    ESCAPE,
    CommandRewriter,
    Placeholder,
    Placeholders,
    Template,
    is_for_a_shell,
    shell_script_index,
    texts,
)
from .reading import error_in, read_text
from .shell import Quoting, Script, is_shell
from .terminal import say, some_lines

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
# How far down a header may be, beneath titles and notes.
ROWS_SEARCHED = 200
_USUAL_COLUMNS = {"id", "name", "sample", "sample_id", "sample_name", "file", "filename", "path"}

PREFIX = "FAIRQ_ROW_"
# Limits on the cells that are copied into a job's attributes.
MOST_CELLS, LONGEST_CELL = 100, 1_000
# The first of these that a sheet has says which row a job is for. Else its first column does.
_LABELS = (ROW, "sample", "sample_id", "sample_name", "name", "id")
# A name in braces, other than a shell's `${x}` or `{a..z}`, curl's `%{x}`, or git's `@{u}`.
_LIKE_A_NAME = r"(?<![$%@])\{(?![^{}]*\.\.)[^\W\d][\w .-]{0,100}\}"


class Row(NamedTuple):
    """A line's number in the file, and its cells without the empty ones at the end."""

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
        if cells[0].casefold() == heading and [*map(column_name, cells)] == columns:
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


class Columns(Placeholders):
    """`{column}`, for each column of a sheet."""

    noun = "cell"

    def __init__(self, path: Path, jobs: list[Any]) -> None:
        text = "\n".join(texts(jobs))
        named = re.findall(rf"\{{([^{{}}\n]{{1,100}})\}}|{PREFIX}(\w+)", text)
        self.names, self._rows = read_sheet(path, {column_name(a or b) for a, b in named} - {""})
        self.numbers, self._path = [row.number for row in self._rows], path
        self.by_name = {
            name: self._placeholder(at, name)
            for at, name in reversed([*enumerate(self.names)])
            if name
        }
        # Match a column however it is spelled, and near misses such as `{sample.}` or an unknown
        # name, which `__getitem__` refuses. A number alone is more likely of a regular expression.
        spelled = (
            re.escape(n).replace("_", r"[^\w{}]*_*") for n in self.by_name if not n.isdigit()
        )
        known = (
            rf"(?<!\$)\{{[ #(]*(?i:{'|'.join(spelled) or '(?!)'})[ )%?]*(?:[:/!|][^\s{{}}]*|\.)?\}}"
        )
        self.pattern = re.compile(f"{ESCAPE}({known}|{_LIKE_A_NAME})")
        self._used: dict[str, None] = {}

    def _placeholder(self, at: int, name: str) -> Placeholder:
        variable = PREFIX + (name.upper() if name.isascii() else str(at + 1))
        return Placeholder(variable, [row.cells[at] for row in self._rows].__getitem__)

    def __getitem__(self, placeholder: str) -> Placeholder:
        name = column_name(placeholder)
        if name not in self.by_name or re.search(r"[./]\}", placeholder):
            raise FairqError(
                f"{self._path} has no column {placeholder[1:-1]}; its columns are {self.listed}. "
                f"To keep the braces as text, write \\{placeholder}"
            )
        self._used[name] = None
        return self.by_name[name]

    @property
    def listed(self) -> str:
        return ", ".join(filter(None, self.names))

    def read_by(self, text: str) -> list[Placeholder]:
        """The columns whose variables a text names."""
        by_variable = {each.variable: name for name, each in self.by_name.items()}
        named = dict.fromkeys(re.findall(rf"{PREFIX}\w+", text))
        for variable in named:
            if variable not in by_variable:
                known = ", ".join(reversed(by_variable))
                raise FairqError(f"{self._path} has no column for {variable}; it has {known}")
            self._used[by_variable[variable]] = None
        return [self.by_name[by_variable[variable]] for variable in named]

    def attributes(self) -> list[dict[str, str]]:
        """Each row's cells, as the attributes of its jobs. `ROW` has the row's label."""
        label = self.names.index(next(n for n in (*_LABELS, *self.names) if n in self.by_name))
        kept = [(name[:255], at) for at, name in enumerate(self.names) if name][:MOST_CELLS]
        kept.insert(0, (ROW, label))
        rows = [
            {name: cells[at][:LONGEST_CELL] for name, at in kept if cells[at]}
            for _, cells in self._rows
        ]
        for row, number in zip(rows, self.numbers, strict=True):
            if ROW not in row:
                row[ROW] = f"line {number}"
        return rows

    def warn_of_odd_cells(self) -> None:
        """Warn of empty cells and decimal commas in the columns that the jobs use."""
        for name in self._used:
            values = [*map(self.by_name[name].value, range(len(self.numbers)))]
            if empty := [n for n, value in zip(self.numbers, values, strict=True) if not value]:
                say(f"{self._path}: {name} is empty in {some_lines(empty)}")
            if example := next(filter(re.compile(r"-?\d+,\d+").fullmatch, values), None):
                say(f"{self._path}: {name} has {example}, which is passed on with its comma")


def jobs_for_rows(jobs: list[Any], columns: Columns) -> Iterator[Any]:
    """A step is for each row if it names a column, or is `after_each` one that is. Each such step
    is one array."""
    steps = {at: job for at, job in enumerate(jobs) if isinstance(job, dict) and "command" in job}
    templates = {at: _template(job, columns) for at, job in steps.items()}
    by_row = {
        at for at, job in steps.items() if templates[at].variables or _has_column(job, columns)
    }
    if not by_row:
        raise FairqError(
            "every row would run the same job: write {column} where a cell goes. The columns are "
            + columns.listed
        )
    while followers := _followers(steps, by_row):
        by_row |= followers
    columns.warn_of_odd_cells()
    rows = columns.attributes()

    def of_rows(template: Template) -> Iterator[Json]:
        for rank, row in enumerate(rows):
            job = template.job(rank)
            if not (own := job.get("attributes")):
                job["attributes"] = row
            elif isinstance(own, dict):
                job["attributes"] = row | own
            yield job

    def once(at: int) -> Iterable[Any]:
        return [templates[at].without_values() if at in templates else jobs[at]]

    return chain.from_iterable(
        of_rows(templates[at]) if at in by_row else once(at) for at in range(len(jobs))
    )


def _followers(steps: dict[int, Json], by_row: set[int]) -> set[int]:
    """The other steps that are `after_each` one of `by_row`, and have no count of their own."""
    names = [steps[at].get("name") for at in by_row]
    return {
        at
        for at, job in steps.items()
        if at not in by_row
        and "count" not in job
        and any(name in names for name in texts(job.get("after_each")))
    }


def _has_column(job: Json, columns: Columns) -> bool:
    """A command that is a string is skipped: its columns are in `Template.variables`."""
    fields = {n: v for n, v in job.items() if not (n == "command" and isinstance(v, str))}
    return any(map(columns.found_in, texts(fields)))


def _template(job: Json, columns: Columns) -> Template:
    command, rewriter, to_fill = job["command"], CommandRewriter(columns), set[int]()
    if isinstance(command, str) and is_for_a_shell(job):
        _refuse_lookalikes(command, job, columns)
        command = rewriter.in_script(command)
    elif isinstance(command, str):
        _refuse_in_other_language(command, job, columns)
    elif isinstance(command, list) and all(isinstance(word, str) for word in command):
        if at := shell_script_index(command):
            _refuse_lookalikes(command[at], job, columns)
        if at and is_shell(command[0]):
            command = [*command[:at], rewriter.in_script(command[at]), *command[at + 1 :]]
        command, to_fill = rewriter.in_words(command, at if at and is_shell(command[0]) else None)
    template = Template(job | {"command": command}, to_fill, columns)
    template.variables = columns.read_by(template.text)
    if job["command"] != command and PREFIX not in str(job["command"]):
        template.inline_plain_values()
    return template


def _refuse_lookalikes(script: str, job: Json, columns: Columns) -> None:
    """Other tools write a column as `$name` or `{{name}}`, which here would be empty or literal."""
    quoting = Script(script).quoting
    for match in re.finditer(r"\$\{(\w+)\}|\$(\w+)|\{\{ ?(\w+) ?\}\}", script):
        name = match[1] or match[2] or match[3]
        is_set = re.search(rf"\b{name}=|\b(for|read|select|getopts)\b[^;\n]*\b{name}\b", script)
        is_shells = (
            is_set or name in (job.get("env") or ()) or quoting[match.start()] >= Quoting.SINGLE
        )
        if name in columns.by_name and not name.isdigit() and (match[3] or not is_shells):
            raise FairqError(f"{match[0]} is not how a column is written: write {{{name}}}")


def _refuse_in_other_language(script: str, job: Json, columns: Columns) -> None:
    for match in re.finditer(r"\{([^{}\n]+)\}", script):
        found = columns.by_name.get(column_name(match[1]))
        if (
            found
            and found.variable not in script
            and not columns.found_in("\n".join(texts(job.get("arguments"))))
        ):
            program = interpreter_of(script, job.get("shell"))[-1]
            raise FairqError(
                f"a script for {program} is left as it is, {match[0]} too: have it read the "
                f"variable {found.variable}"
            )
