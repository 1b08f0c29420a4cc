"""What stands in a job for a line of `--each`, or a cell of `--sheet`. In a script each becomes a
reference to a variable, so that no shell ever reads the value as its own text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model import FairqError
from ..model.shell import Quoting, Script, edited

# A backslash before one keeps it as text, unless it is itself escaped.
ESCAPE = r"((?<!\\)\\|)"
_REFERENCES = {
    Quoting.NONE: '"{}"',
    Quoting.DOUBLE: "{}",
    Quoting.ARITHMETIC: "{}",
    Quoting.SINGLE: "'\"{}\"'",
    Quoting.DOLLAR_SINGLE: "'\"{}\"$'",
}


class Placeholder(NamedTuple):
    """`value` is given a job's rank."""

    variable: str
    value: Callable[[int], str]


class Placeholders(ABC):
    """The groups of `pattern` are the escape and the placeholder. `numbers` has, by rank, the
    number of the line that the values come from."""

    pattern: re.Pattern[str]
    numbers: Sequence[int]
    # For messages: what a value is called, and what else to try if a shell would run it.
    noun: str
    as_commands = ""

    @abstractmethod
    def __getitem__(self, placeholder: str) -> Placeholder:
        """It refuses one that it does not know."""

    def found_in(self, text: str) -> list[re.Match[str]]:
        return [match for match in self.pattern.finditer(text) if not match[1] and self[match[2]]]

    def fill(self, text: str, value_of: Callable[[str], str]) -> str:
        return self.pattern.sub(lambda match: match[2] if match[1] else value_of(match[2]), text)

    def reference(self, placeholder: str, must_be_set: bool = False) -> str:
        return f"${{{self[placeholder].variable}{'?' * must_be_set}}}"

    def with_references(
        self,
        script: Script,
        must_be_set: bool = False,
        done: list[tuple[int, int, str]] | None = None,
        in_double_quotes: bool = False,
    ) -> str:
        """`done` are edits of whole words, whose placeholders have been dealt with."""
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
            if in_double_quotes:  # They are for the second shell.
                new = re.sub(r'["$]', r"\\\g<0>", new)
            edits.append((*match.span(), new))
        return edited(script.text, edits)
