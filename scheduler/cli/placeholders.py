"""`{}` and its kin, as GNU parallel has them. In a script each becomes a reference to a variable,
so that no shell ever reads a line as its own text."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from ..model import FairqError
from ..model.shell import Quoting, Script, edited


class Placeholder(NamedTuple):
    """`value` is given a line, and its number."""

    variable: str
    value: Callable[[str, int], str]


def _stem(path: str) -> str:
    return re.sub(r"\.[^/.]*$", "", path)


PLACEHOLDERS = {
    "{}": Placeholder("FAIRQ_LINE", lambda line, _: line),
    "{.}": Placeholder("FAIRQ_LINE_STEM", lambda line, _: _stem(line)),
    "{/}": Placeholder("FAIRQ_LINE_BASE", lambda line, _: posixpath.basename(line)),
    "{/.}": Placeholder("FAIRQ_LINE_BASE_STEM", lambda line, _: _stem(posixpath.basename(line))),
    "{//}": Placeholder(
        "FAIRQ_LINE_DIR", lambda line, _: posixpath.dirname(line.rstrip("/") or line) or "."
    ),
    "{#}": Placeholder("FAIRQ_LINE_NUMBER", lambda _, number: str(number)),
}
# A backslash before one keeps it as text, unless it is itself escaped. `${#}` is the shell's own.
_ESCAPE = r"((?<!\\)\\|)"
_OURS = r"\{(?:\.|/\.?|//|(?<!\$\{)#|)\}"
# GNU parallel's others. After a word, `{2}` is more likely of a regular expression.
_THEIRS = r"(?<![^\s/=<>\\])\{[1-9]\}|(?<!\$)\{(?:[1-9](?:\.|/\.?|//)|%|/?\.\.\.?|=[^=]*=)\}"
_ANY = re.compile(f"{_ESCAPE}({_OURS}|{_THEIRS})")
_REFERENCES = {
    Quoting.NONE: '"{}"',
    Quoting.DOUBLE: "{}",
    Quoting.ARITHMETIC: "{}",
    Quoting.SINGLE: "'\"{}\"'",
    Quoting.DOLLAR_SINGLE: "'\"{}\"$'",
}


def found_in(text: str) -> list[re.Match[str]]:
    found = [match for match in _ANY.finditer(text) if not match[1]]
    for other in (match[2] for match in found if match[2] not in PLACEHOLDERS):
        known = " ".join(PLACEHOLDERS)
        raise FairqError(
            f"--each has no {other}, only {known}. To keep it as text, write \\{other}"
        )
    return found


def fill(text: str, value_of: Callable[[str], str]) -> str:
    return _ANY.sub(lambda match: match[2] if match[1] else value_of(match[2]), text)


def reference(placeholder: str, must_be_set: bool = False) -> str:
    return f"${{{PLACEHOLDERS[placeholder].variable}{'?' * must_be_set}}}"


def with_references(
    script: Script,
    must_be_set: bool = False,
    done: list[tuple[int, int, str]] | None = None,
    in_double_quotes: bool = False,
) -> str:
    """`done` are edits of whole words, whose placeholders have been dealt with."""
    edits = list(done or ())
    for match in _ANY.finditer(script.text):
        quoting = Quoting(script.quoting[match.start(2)])
        if quoting == Quoting.COMMENT or any(a <= match.start() < b for a, b, _ in done or ()):
            continue
        if not match[1] and quoting == Quoting.HERE_DOCUMENT:
            variable = PLACEHOLDERS[match[2]].variable
            raise FairqError(
                f"{match[2]} stands in a quoted here-document, which no line can reach: read the "
                f"variable {variable} there, or write \\{match[2]} for the braces themselves"
            )
        new = (
            match[2] if match[1] else _REFERENCES[quoting].format(reference(match[2], must_be_set))
        )
        if in_double_quotes:  # They are for the second shell.
            new = re.sub(r'["$]', r"\\\g<0>", new)
        edits.append((*match.span(), new))
    return edited(script.text, edits)
