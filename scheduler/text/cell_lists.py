"""Fills `{column...}`. The word around it is repeated for each cell, as in `out/{id...}.bam`."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from ..model import Json, variables
from .code_rule import check_values
from .columns import LIST_START, LISTED, Columns
from .commands import shell_script_index
from .placeholders import PATHS, is_for_a_shell, texts
from .shell import Quoting, Script, edited

# The stretch of a word around a list.
_AROUND_LISTS = re.compile(rf"(?<!\S)\S*{LIST_START}\S*")


class CellLists:
    """`groups` has the rows of each rank, if the step has `per`. The values of the `gathered`
    columns, which some step has as its `per`, are listed only once."""

    def __init__(
        self, job: Json, groups: Sequence[Sequence[int]], columns: Columns, gathered: set[int]
    ) -> None:
        self._groups, self._rows, self._gathered = groups, columns.all_rows, gathered
        command = job["command"]
        self._is_script = isinstance(command, str) and is_for_a_shell(job)
        for at in map(int, LISTED.findall("\n".join(texts(job)))):
            columns.column(at)
        for mark in {match[0] for match in LISTED.finditer("\n".join(texts(command)))}:
            cells = columns.column(int(mark[1:-1]))
            check_values(command, mark, cells, columns.numbers, is_listed=True)

    def _repeated(self, word: str, rank: int, quote: Callable[[str, int], str]) -> list[str]:
        """`quote` is given a cell, and its place in the word."""
        named = [int(at) for at in LISTED.findall(word)]
        members = self._groups[rank] if self._groups else range(len(self._rows))
        rows = [self._rows[at].cells for at in members]
        rows = [cells for cells in rows if any(cells[at] for at in named)]
        words = [LISTED.sub(lambda m: quote(cells[int(m[1])], m.start()), word) for cells in rows]  # noqa: B023
        return list(dict.fromkeys(words)) if self._gathered.issuperset(named) else words

    def _in_script(self, text: str, rank: int) -> str:
        script, edits = Script(text), []
        words = [token for tokens in script.levels for token in tokens if LIST_START in token.text]
        done = -1
        for mark in LISTED.finditer(text):
            if mark.start() < done or script.quoting[mark.start()] == Quoting.COMMENT:
                continue
            around = [word for word in words if word.start <= mark.start() < word.end]
            word = min(around, key=lambda word: len(word.text), default=None)
            if word and not re.search(r"\s", re.sub(f'"[^"{LIST_START}]*"', "", word.text)):
                start, done = word.start, word.end
            else:  # In a sentence or a here-document, only spaces part the words.
                start = re.search(r"[^\s'\"]*$", text[: mark.start()]).start()  # type: ignore[union-attr]
                done = mark.end() + len(re.split(r"[\s'\"]", text[mark.end() :], maxsplit=1)[0])

            def quote(cell: str, at: int, start: int = start) -> str:
                return _quoted(cell, script.quoting[start + at])

            edits.append((start, done, " ".join(self._repeated(text[start:done], rank, quote))))
        return edited(text, edits)

    def _in_field(self, value: Any, rank: int, as_path: bool) -> Any:
        """An item of a list becomes several. Any other text has its words parted by spaces."""

        def quote(cell: str, _: int) -> str:
            return variables.escaped(variables.as_data(cell)) if as_path else cell

        if isinstance(value, dict):
            if isinstance(source := value.get("from"), str) and LISTED.search(source):
                value = value | {"from": [source]}
            return {name: self._in_field(item, rank, as_path) for name, item in value.items()}
        if isinstance(value, list):
            filled = []
            for item in value:
                if isinstance(item, str) and _AROUND_LISTS.fullmatch(item):
                    filled += self._repeated(item, rank, quote)
                else:
                    filled.append(self._in_field(item, rank, as_path))
            return filled
        if not isinstance(value, str):
            return value
        return _AROUND_LISTS.sub(lambda m: " ".join(self._repeated(m[0], rank, quote)), value)

    def filled(self, job: Json, rank: int) -> Json:
        command = job.pop("command")
        job = {name: self._in_field(value, rank, name in PATHS) for name, value in job.items()}
        if self._is_script:
            command = self._in_script(command, rank)
        elif isinstance(command, list):
            if at := shell_script_index([*map(str, command)]):
                command = [*command[:at], self._in_script(command[at], rank), *command[at + 1 :]]
            command = self._in_field(command, rank, as_path=False)
        return {"command": command} | job


def _quoted(cell: str, quoting: int) -> str:
    if quoting == Quoting.NONE:
        return shlex.quote(cell)
    if quoting == Quoting.SINGLE:
        return cell.replace("'", "'\\''")
    if quoting == Quoting.DOLLAR_SINGLE:  # In octal, since dash would end the string at `\'`.
        return cell.replace("\\", "\\\\").replace("'", "\\047")
    return re.sub(r'["$`\\]', r"\\\g<0>", cell)
