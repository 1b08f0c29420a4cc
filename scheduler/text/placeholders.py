"""Placeholders, such as `{}` for a line of `--each` and `{sample}` for a cell of `--sheet`, and
the template from which a job is made for each line or row.

In a script each becomes a reference to a variable, so that no shell parses the value as code.
"""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..model import FairqError, Json, variables
from .code_rule import Placeholder, check_values, special_in_shell
from .commands import interpreter_of, is_read_by_a_shell, shell_script_index
from .shell import Quoting, Script, edited
from .terminal import say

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

PATHS = ("cwd", "inputs", "outputs", "stdin_file", "stdout", "stderr")
_NUMBERS = ("count", "gpus", "retries", "max_attempts", "max_running", "nodes", "resources")

_is_plain = re.compile(r"[\w.,/:+%=@ -]*").fullmatch

_Maker = Callable[[int], Any]
"""Makes a field's value for the job of this rank."""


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
        """Raises FairqError for an unknown placeholder."""

    def found_in(self, text: str) -> list[re.Match[str]]:
        """The placeholders that are not escaped. An unknown one raises FairqError."""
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


class CommandRewriter:
    """In a shell's script, a placeholder becomes a reference to a variable. That cannot work in
    code for another program, as with `python -c` or `ssh`. There the value itself is put in,
    once `check` has passed it."""

    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders = placeholders

    def check(self, command: str | list[str]) -> None:
        """Refuse values that the command might run as code."""
        placeholders = self._placeholders
        if isinstance(command, str):
            quoting, matches = Script(command).quoting, placeholders.pattern.finditer(command)
            found = [m for m in matches if not m[1] and quoting[m.start()] != Quoting.COMMENT]
        else:
            found = placeholders.found_in(" ".join(command))
        for written in dict.fromkeys(match[2] for match in found):
            check_values(command, written, placeholders[written], placeholders.numbers)

    def _first_special(self, text: str) -> tuple[str, str] | None:
        """The first value for `text` that has a special character: its description and variable."""
        placeholders = self._placeholders
        for written in dict.fromkeys(match[2] for match in placeholders.found_in(text)):
            variable, value = placeholders[written]
            for rank, number in enumerate(placeholders.numbers):
                if special_in_shell(value(rank)):
                    return f"line {number}, {value(rank)[:60]!r},", variable
        return None

    def _refuse_special(self, text: str, reader: str) -> None:
        if found := self._first_special(text):
            placeholders = self._placeholders
            raise FairqError(
                f"{reader} would read {found[0]} as a part of the code {text[:60]!r}. Give it the "
                f"{placeholders.noun} as an argument of its own, or have it read the variable "
                f"{found[1]}{placeholders.shell_hint}"
            )

    def _inner_script(self, words: Sequence[str]) -> int | None:
        """The index of an inner shell's script, if some value is too special to be written in."""
        script = shell_script_index(words)
        return script if script and self._first_special(words[script]) else None

    def in_script(self, text: str, must_be_set: bool = False) -> str:
        """Rewrite a shell's script. With `must_be_set`, the script fails if the variables did not
        reach it, as through `sudo`."""
        script, done, placeholders = Script(text), [], self._placeholders
        if placeholders.shell_hint and text.strip() == "{}":
            self._refuse_special(text, "a shell")
        for match in placeholders.found_in(text):
            if re.search(r"\{\w*\.\.$", text[: match.start()]) or (
                text[match.end() :].startswith("..") and text[: match.start()].endswith("{")
            ):
                raise FairqError(
                    f"a shell expands no variable in {{A..B}}: write $(seq 1 {match[2]})"
                )
            if script.quoting[match.start()] == Quoting.ARITHMETIC:
                self._refuse_special(match[2], "$(( ))")
        for words in script.commands():
            if at := self._inner_script([word.text for word in words]):
                inner = words[at]
                if re.fullmatch(r"'[^']*'", inner.text):
                    new = shlex.quote(self.in_script(inner.text[1:-1], must_be_set=True))
                elif re.fullmatch(r'"(?:(?!\$\()[^"`\\])*"', inner.text):
                    second = Script(inner.text[1:-1])
                    new = f'"{placeholders.with_references(second, True, in_double_quotes=True)}"'
                else:
                    self._refuse_special(inner.text, "a second shell")
                done.append((inner.start, inner.end, new))
        return placeholders.with_references(script, must_be_set, done)

    def in_words(self, words: list[str], done: int | None = None) -> tuple[list[str], set[int]]:
        """Rewrite a list of words, of which the one at `done` is rewritten already. Also returns
        the indices of those whose placeholders are still to be filled."""
        for operator in {">", ">>", "<", "|", "&&"}.intersection(words):
            say(f"{operator} is passed on as an argument: for a shell, quote the command whole")
        words = list(words)
        to_fill = {at for at, word in enumerate(words) if "{" in word and at != done}
        at = self._inner_script(words) if done is None else None
        if at:
            words[at] = self.in_script(words[at], must_be_set=True)
            to_fill.remove(at)
        return words, to_fill


def is_for_a_shell(job: Json) -> bool:
    """Whether a shell runs this job's command, which is a string."""
    try:
        interpreter = interpreter_of(job["command"], job.get("shell"))
    except ValueError:  # The server says what is wrong with the shell.
        return True
    return not interpreter or is_read_by_a_shell(interpreter)


def texts(value: object) -> Iterator[str]:
    """Every string in a JSON value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def _as_number(cell: object) -> object:
    """A cell that is not a number stays text, for the server to refuse."""
    if isinstance(cell, dict):
        return {name: _as_number(value) for name, value in cell.items() if value != ""}
    if isinstance(cell, str) and re.fullmatch(r"\d*\.?\d+", cell):
        return int(cell) if cell.isdecimal() else float(cell)
    return cell


def take_attributes(of_batch: dict[str, str], placeholders: Placeholders) -> dict[str, str]:
    """Remove and return the attributes that have a placeholder: they belong to each job."""
    return {
        name: of_batch.pop(name) for name, v in list(of_batch.items()) if placeholders.found_in(v)
    }


class Template:
    """Each field is compiled once into a function of the rank, since there may be millions of jobs.

    The command has been through `CommandRewriter`. If it is a list, `to_fill` has the indices of
    the words whose placeholders are still to be replaced by values.
    """

    def __init__(self, job: Json, to_fill: set[int], placeholders: Placeholders) -> None:
        self._placeholders, self._job = placeholders, dict(job)
        if isinstance(env := job.get("env"), dict):
            # A reference, not the value: expanding `env` would alter a `$` in the value itself.
            self._job["env"] = {
                name: placeholders.fill(value, placeholders.reference)
                if isinstance(value, str)
                else value
                for name, value in env.items()
            }
        self.text = "\n".join(texts(self._job))
        self.variables: list[Placeholder] = []
        self._plain: tuple[str, list[_Maker]] | None = None
        self._makers = {
            name: self._maker(value, name in PATHS)
            for name, value in job.items()
            if name not in ("command", "env") and "{" in "".join(texts(value))
        }
        if to_fill:
            words = [
                self._maker(w, False) if at in to_fill else _always(w)
                for at, w in enumerate(job["command"])
            ]
            self._makers["command"] = lambda rank: [word(rank) for word in words]

    def _maker(self, value: object, is_path: bool) -> _Maker:
        if isinstance(value, dict):
            named = [(name, self._maker(item, is_path)) for name, item in value.items()]
            return lambda rank: {name: item(rank) for name, item in named}
        if isinstance(value, list):
            items = [self._maker(item, is_path) for item in value]
            return lambda rank: [item(rank) for item in items]
        if not isinstance(value, str):
            return _always(value)
        if "\0" in value:
            raise FairqError(f"{value[:60]!r} has a NUL, which no job may have")
        values = [
            self._placeholders[match[2]].value for match in self._placeholders.found_in(value)
        ]
        # A format with %s for each placeholder. NUL marks them meanwhile.
        form = self._placeholders.fill(value, lambda _: "\0").replace("%", "%%").replace("\0", "%s")
        if is_path:
            return lambda rank: variables.escaped(
                form % tuple([variables.as_data(v(rank)) for v in values])
            )
        if form == "%s":
            return values[0]
        if not values:
            return _always(form % ())
        return lambda rank: form % tuple([v(rank) for v in values])

    def inline_plain_values(self) -> None:
        """A shell reads `"${NAME}"` and `"value"` alike, if the value has nothing special. The
        second is shorter and easier to read, so a job whose values all allow it needs no variables.
        """
        command, values = self._job["command"], dict(self.variables)
        if not (isinstance(command, str) and values):
            return
        pieces = re.split(rf'(?<=")\$\{{({"|".join(values)})\}}(?=")', command)
        if len(re.findall("|".join(values), self.text)) == len(pieces) // 2:
            form = "%s".join(piece.replace("%", "%%") for piece in pieces[::2])
            self._plain = form, [values[variable] for variable in pieces[1::2]]

    def without_values(self) -> Json:
        """The job of a template that has no placeholders. Escaped ones lose their backslash."""
        return self._job | {name: maker(0) for name, maker in self._makers.items()}

    def job(self, rank: int) -> Json:
        job = self._job.copy()
        for name, maker in self._makers.items():
            value = maker(rank)
            if value == "":  # An empty cell leaves the field to its default.
                del job[name]
            else:
                job[name] = _as_number(value) if name in _NUMBERS else value
        given = [value(rank) for value in self._plain[1]] if self._plain else []
        if self._plain and _is_plain("".join(given)):
            job["command"] = self._plain[0] % tuple(given)
        elif self.variables:
            own = {variable: value(rank) for variable, value in self.variables}
            job["exported"] = job["exported"] | own if job.get("exported") else own
        if "count" not in self._job:  # With a count, each is an array of its own.
            job["first_rank"], job["array_size"] = rank, len(self._placeholders.numbers)
        return job


def _always(value: object) -> _Maker:
    return lambda _: value
