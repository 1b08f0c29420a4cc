"""`{column}` for the cell of a row, and `{column...}` for the cells of a group of rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

from ..model import FairqError
from ..model.specs import ROW
from .code_rule import Placeholder
from .placeholders import ESCAPE, Placeholders, texts
from .sheets import Row, Sheet, column_name, exact_name, read_sheet
from .terminal import say, some_lines

PREFIX = "FAIRQ_ROW_"
# Limits on the cells that are copied into a job's attributes.
MOST_CELLS, LONGEST_CELL = 100, 1_000
# The first of these that a sheet has says which row a job is for. Else its first column does.
_LABELS = (ROW, "sample", "sample_id", "sampleid", "sample_name", "name", "id")
# A name in braces, other than a shell's `${x}` or `{a..z}`, curl's `%{x}`, or git's `@{u}`.
_LIKE_A_NAME = r"(?<![$%@])\{(?![^{}]*\.\.)[^\W\d][\w .-]{0,100}\}"
_ALL_CELLS = re.compile(rf"{ESCAPE}(?<!\$)\{{([^{{}}\n]*[^{{}}\n.])(?:\.\.\.|…)\}}")
# While a template is filled, `{column...}` is its column's index between these two characters.
LIST_START, _LIST_END = "\ue010", "\ue011"
LISTED = re.compile(rf"{LIST_START}(\d+){_LIST_END}")
# A column whose name is not a plain word is written as this character and its index, in braces.
_BY_INDEX = "\ue012"

_SUMMARY = re.compile(r"(?i)(grand |sub ?)?(totals?|sum|summe|gesamt|mean|average|median):?")
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|units?|%|°?c|x|bp|[kmg]b|rpm|h|min|s|days?|years?|reads|cells"
    r"|([fpnuµμmck]?(g|l|m|mol))(/[fpnuµμmkd]?(g|l))?"
)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


class Columns(Placeholders):
    """Each rank is a row or, once it is `grouped`, a group of rows. `members` has the indices of
    each one's rows in `all_rows`."""

    noun = "cell"

    @classmethod
    def read(cls, path: Path, jobs: list[Any], table: str | None = None) -> "Columns":
        text = "\n".join(texts(jobs))
        named = [a or b for a, b in re.findall(rf"\{{([^{{}}\n]{{1,100}})\}}|{PREFIX}(\w+)", text)]
        named += texts([job.get("per") for job in jobs if isinstance(job, dict)])
        wanted = {spell(name) for name in named for spell in (column_name, exact_name)} - {""}
        return cls(path, read_sheet(path, wanted, table), wanted)

    def __init__(self, path: Path, sheet: Sheet, wanted: set[str]) -> None:
        self.path, self.names = path, sheet.columns
        self._index = {name: at for at, name in reversed([*enumerate(self.names)]) if name}
        self._written = set(map(exact_name, sheet.header))
        self._label = self._index[next(n for n in (*_LABELS, *self.names) if n in self._index)]
        used = [at for name, at in self._index.items() if name in wanted]
        self.all_rows = self._without_units_and_totals(sheet.rows, used)
        self.keys: tuple[int, ...] = ()
        self.members: Sequence[Sequence[int]] = ()
        self._take(self.all_rows)
        # Match a column however it is spelled, and near misses such as `{sample.}` or an unknown
        # name, which `__getitem__` refuses.
        plain = (name for name in self._index if re.fullmatch(r"\w+", name) and not name.isdigit())
        spelled = "|".join(re.escape(name).replace("_", r"[^\w{}]*_*") for name in plain)
        known = rf"(?<!\$)\{{[ #(]*(?i:{spelled or '(?!)'})[ )\]%?]*(?:[:/!|][^\s{{}}]*|\.)?\}}"
        written = "|".join(r"\s+".join(map(re.escape, h.split())) for h in sheet.header if h)
        # Straight after a letter or a bracket, a number is more likely of a regular expression.
        exact = rf"(?<!\$)(?!(?<=[^\W_]|[\]).*])\{{\d+\}})\{{(?i:{written})\}}"
        self.pattern = re.compile(rf"{ESCAPE}({exact}|{known}|\{{{_BY_INDEX}\d+\}}|{_LIKE_A_NAME})")
        self.used: dict[int, None] = {}

    def _take(self, rows: list[Row]) -> None:
        self._rows, self.numbers = rows, [row.number for row in rows]
        self._placeholders: dict[int, Placeholder] = {}

    def _without_units_and_totals(self, rows: list[Row], used: list[int]) -> list[Row]:
        """A row of units or totals is left out, unless it could be a sample's. Both get a
        message."""
        rows = list(rows)
        cells, label = rows[0].cells, rows[0].cells[self._label]
        if rows[1:] and all(map(_UNIT.fullmatch, filter(None, cells))):
            is_sure = not label or bool(re.fullmatch(r"(?i)units?|[(\[].*", label))
            if is_sure or not any(_UNIT.fullmatch(row.cells[self._label]) for row in rows[1:3]):
                self._say_of(rows.pop(0) if is_sure else rows[0], "units", is_sure)
        while rows[1:] and _SUMMARY.fullmatch(next(filter(None, rows[-1].cells))):
            cells = rows[-1].cells
            has_gap = any(not cell and rows[0].cells[at] for at, cell in enumerate(cells))
            is_sure = has_gap or any(_is_sum(rows, at) for at in range(len(cells)))
            self._say_of(rows.pop() if is_sure else rows[-1], "totals", is_sure)
            if not is_sure:
                break
        for row in rows[:-1]:
            if _SUMMARY.fullmatch(row.cells[self._label]) and not all(row.cells[at] for at in used):
                self._say_of(row, "totals", is_left_out=False)
        return rows

    def _say_of(self, row: Row, what: str, is_left_out: bool) -> None:
        done = "and is left out" if is_left_out else "and is run: if it is no sample, remove it"
        say(f"{self.path}: line {row.number} looks like a row of {what}, {done}")

    def index_of(self, written: str) -> int:
        """`written` is a column's name, as it stands between braces."""
        if written.startswith(_BY_INDEX):
            return int(written[1:])
        at = self._index.get(exact_name(written))
        is_near_miss = written.endswith((".", "/")) and exact_name(written) not in self._written
        if at is None and not is_near_miss:
            at = self._index.get(column_name(written))
        if at is None:
            raise FairqError(
                f"{self.path} has no column {written}; its columns are {self.listed}. "
                f"To keep the braces as text, write \\{{{written}}}"
            )
        return at

    def column(self, at: int) -> Placeholder:
        if at not in self._placeholders:
            cells = [row.cells[at] for row in self._rows]
            self._placeholders[at] = Placeholder(self.variable_of(at), cells.__getitem__)
        self.used[at] = None
        return self._placeholders[at]

    def __getitem__(self, placeholder: str) -> Placeholder:
        return self.column(self.index_of(placeholder[1:-1]))

    def __contains__(self, name: str) -> bool:
        return name in self._index

    def variable_of(self, at: int) -> str:
        name = self.names[at]
        return PREFIX + (name.upper() if re.fullmatch(r"\w+", name, re.ASCII) else str(at + 1))

    @property
    def listed(self) -> str:
        return ", ".join(filter(None, self.names))

    def simplified(self, text: str) -> str:
        """The text with each placeholder as one word to a shell, whatever its column is called."""

        def all_cells(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            return f"{LIST_START}{self.index_of(match[2])}{_LIST_END}"

        def one_cell(match: re.Match[str]) -> str:
            if match[1] or re.fullmatch(r"\{\w+\}", match[2]):
                return match[0]
            name = self.names[at := self.index_of(match[2][1:-1])]
            return f"{{{name}}}" if re.fullmatch(r"\w*[^\W\d]\w*", name) else f"{{{_BY_INDEX}{at}}}"

        return self.pattern.sub(one_cell, _ALL_CELLS.sub(all_cells, text))

    def indices_read_by(self, text: str) -> list[int]:
        """The columns whose variables a text names."""
        by_variable = {self.variable_of(at): at for at in self._index.values()}
        named = dict.fromkeys(re.findall(rf"{PREFIX}\w+", text))
        for variable in named:
            if variable not in by_variable:
                known = ", ".join(reversed(by_variable))
                raise FairqError(f"{self.path} has no column for {variable}; it has {known}")
        return [by_variable[variable] for variable in named]

    def grouped(self, keys: tuple[int, ...]) -> "Columns":
        """A copy with a rank for each value of these columns, in the order of their first rows."""
        groups = defaultdict(list)
        for at, row in enumerate(self.all_rows):
            groups[tuple(row.cells[key] for key in keys)].append(at)
        for values, members in groups.items():
            lines = [self.all_rows[at].number for at in members]
            if keys and not any(values):
                name = self.names[keys[0]]
                raise FairqError(f"{self.path}: {name} is empty in {some_lines(lines)}")
            cells = [tuple(self.all_rows[at].cells) for at in members]
            if twins := keys and repeated_lines(cells, lines):
                cause = "are the same, so their data would count twice: remove one"
                raise FairqError(f"{self.path}: {some_lines(twins)} {cause}")
        numbers = [self.all_rows[members[0]].number for members in groups.values()]
        if alike := repeated_lines([" ".join(values).casefold() for values in groups], numbers):
            say(f"{self.path}: {some_lines(alike)} differ only in case, and are not gathered")
        made = copy(self)
        made.keys, made.members = keys, list(groups.values())
        made._take([self.all_rows[members[0]] for members in made.members])
        return made

    def differing_lines(self, at: int) -> list[int]:
        """The lines of the first group whose rows do not agree in this column."""
        for members in self.members:
            if len({self.all_rows[member].cells[at] for member in members}) > 1:
                return [self.all_rows[member].number for member in members]
        return []

    def attributes(self) -> list[dict[str, str]]:
        """Each rank's cells, as the attributes of its jobs. `ROW` has its label."""
        kept = [(name[:255], at) for at, name in enumerate(self.names) if name][:MOST_CELLS]
        kept.insert(0, (ROW, self._label))
        rows = [
            {name: cells[at][:LONGEST_CELL] for name, at in kept if cells[at]}
            for _, cells in self._rows
        ]
        for row, members, (_, cells) in zip(rows, self.members, self._rows, strict=False):
            for name, at in kept:
                if any(self.all_rows[member].cells[at] != cells[at] for member in members):
                    row.pop(name, None)
            row[ROW] = " ".join(cells[key] for key in self.keys)[:LONGEST_CELL]
        for row, number in zip(rows, self.numbers, strict=True):
            if ROW not in row:
                row[ROW] = f"line {number}"
        return rows

    def warn_of_odd_cells(self) -> None:
        """Warn of empty cells and decimal commas in the columns that the jobs use."""
        for at in self.used:
            name, values = self.names[at], [row.cells[at] for row in self.all_rows]
            if empty := [row.number for row in self.all_rows if not row.cells[at]]:
                said = f"{self.path}: {name} is empty in {some_lines(empty)}"
                if at == self._label and name in _LABELS:
                    remedy = "Fill in each cell, merged ones too, or remove a row that is no sample"
                    raise FairqError(f"{said}. {remedy}")
                say(said)
            if example := next(filter(re.compile(r"-?\d+,\d+").fullmatch, values), None):
                say(f"{self.path}: {name} has {example}, which is passed on with its comma")

    def warn_of_repeats(self) -> None:
        """Warn of samples that have several rows, if the sheet has a column that names them."""
        name, labels = self.names[self._label], [row.cells[self._label] for row in self.all_rows]
        if name in _LABELS and (lines := repeated_lines(labels, self.numbers)):
            sample = labels[self.numbers.index(lines[0])]
            say(
                f"{self.path}: {name} {sample[:60]!r} is in {some_lines(lines)}, and each row is "
                f"run by itself. To gather them, give the step `per: {name}`"
            )


def repeated_lines(values: Sequence[object], numbers: Sequence[int]) -> list[int]:
    """The lines that have the first value which is in several. An empty text is no value."""
    if len(set(values)) == len(values):
        return []
    seen = set()
    for value in values:
        if value in seen and value != "":
            return [number for number, each in zip(numbers, values, strict=True) if each == value]
        seen.add(value)
    return []


def _is_sum(rows: list[Row], at: int) -> bool:
    cells = [row.cells[at] for row in rows]
    if len(cells) < 3 or not all(map(_NUMBER.fullmatch, cells)):
        return False
    *parts, total = (float(cell.replace(",", ".")) for cell in cells)
    return total != 0 and abs(sum(parts) - total) < 1e-6 * abs(total)
