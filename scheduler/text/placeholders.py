"""Placeholders, such as `{}` for a line of `--each` and `{sample}` for a cell of `--sheet`.

In a script each becomes a reference to a variable, so that no shell parses the value as code.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model import FairqError
from .shell import Quoting, Script, edited

# A backslash before a placeholder keeps it as text, unless it is itself escaped.
ESCAPE = r"((?<!\\)\\|)"
# How to write a variable's reference so that it is one word, by the quoting around it.
_REFERENCES = {
    Quoting.NONE: '"{}"',
    Quoting.DOUBLE: "{}",
    Quoting.ARITHMETIC: "{}",
    Quoting.SINGLE: "'\"{}\"'",
    Quoting.DOLLAR_SINGLE: "'\"{}\"$'",
}


class Placeholder(NamedTuple):
    """The variable that carries it to a job, and its value as a function of the job's rank."""

    variable: str
    value: Callable[[int], str]


class Placeholders(ABC):
    """The groups of `pattern` are the escape and the placeholder. `numbers` has, by rank, the
    number of the line that the values come from."""

    pattern: re.Pattern[str]
    numbers: Sequence[int]
    # For messages: what a value is called, and what else to try if a shell would run it.
    noun: str
    shell_hint = ""

    @abstractmethod
    def __getitem__(self, placeholder: str) -> Placeholder:
        """Raises FairqError for an unknown one."""

    def found_in(self, text: str) -> list[re.Match[str]]:
        """Those that are not escaped. Looking each up raises for an unknown one."""
        return [match for match in self.pattern.finditer(text) if not match[1] and self[match[2]]]

    def fill(self, text: str, value_of: Callable[[str], str]) -> str:
        return self.pattern.sub(lambda match: match[2] if match[1] else value_of(match[2]), text)

    def reference(self, placeholder: str, must_be_set: bool = False) -> str:
        variable = self[placeholder].variable
        return f"${{{variable}?}}" if must_be_set else f"${{{variable}}}"

    def with_references(
        self,
        script: Script,
        must_be_set: bool = False,
        done: list[tuple[int, int, str]] | None = None,
        in_double_quotes: bool = False,
    ) -> str:
        """The script with a reference for each placeholder. `done` are edits (start, end, text) to
        make as well, whose spans are skipped."""
        edits = list(done or ())
        for match in self.pattern.finditer(script.text):
            quoting, new = Quoting(script.quoting[match.start(2)]), match[2]
            if quoting == Quoting.COMMENT or any(a <= match.start() < b for a, b, _ in done or ()):
                continue
            if not match[1] and quoting == Quoting.HERE_DOCUMENT:
                raise FairqError(
                    f"{new} stands in a quoted here-document, which no {self.noun} can reach: read "
                    f"the variable {self[new].variable} there, or write \\{new} for the braces "
                    "themselves"
                )
            if not match[1]:
                new = _REFERENCES[quoting].format(self.reference(new, must_be_set))
            if in_double_quotes:  # Escaped, so that the inner shell expands it and not the outer.
                new = re.sub(r'["$]', r"\\\g<0>", new)
            edits.append((*match.span(), new))
        return edited(script.text, edits)
