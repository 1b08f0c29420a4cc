"""Rewrites the command of `--each` or `--sheet`, so that values reach it as data, never as code."""

import re
import shlex
from collections.abc import Sequence
from posixpath import basename

from ..model import FairqError, Json
from .commands import interpreter_of, is_read_by_a_shell
from .placeholders import Placeholders
from .shell import Quoting, Script, Token, is_shell
from .terminal import say

_POSITIONAL = re.compile(r"\$\{?[1@*]")
_INTERPRETERS = {
    re.compile(r"(python|pypy)[\d.]*|t?csh|fish"): re.compile(r"-[A-Za-z]*c"),
    re.compile(r"perl|ruby|node|Rscript|R|julia"): re.compile(r"-[A-Za-z]*[eE]"),
}
# What could end a string in those languages, and what could end a word in a shell.
_SPECIAL_IN_CODE = re.compile(r"[\"'`\\$@]")
_SPECIAL_IN_SHELL = re.compile(r"[^\w.,/:+%=@-]")
_ENDS_A_BLOCK = ("done", "fi", "esac", "}", "]]")


def shell_script_index(words: Sequence[str]) -> int | None:
    """The index of the word that a shell will run as its script, as after `bash -c`."""
    if words and basename(words[0]) in ("flock", "su", "script") and "-c" in words[:-1]:
        return words.index("-c") + 1
    for start, program in enumerate(words):
        at, has_c = start + 1, False
        while is_shell(program) and at < len(words):
            if not words[at].startswith(("-", "+")):
                return at if has_c else None
            if not words[at].startswith("--"):
                has_c |= "c" in words[at]
                if words[at][-1] in "oO":  # It takes a value, as in `-o pipefail`.
                    at += 1
            at += 1
    return None


def _is_code(words: Sequence[str], at: int) -> bool:
    """Whether that word is the program of another language, as after `python -c`."""
    program = next((word for word in reversed(words[:at]) if not word.startswith("-")), "")
    return any(
        name.fullmatch(basename(program)) and flag.fullmatch(words[at - 1])
        for name, flag in _INTERPRETERS.items()
    )


class CommandRewriter:
    """In a shell's script, a placeholder becomes a reference to a variable. That cannot work in
    code for another program, as with `python -c` or `ssh`. There the value itself is put in, and
    the command is refused if any value has a character that could break out."""

    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders = placeholders

    def _first_special(self, text: str, special: re.Pattern[str]) -> tuple[str, str] | None:
        """The first value for `text` that has a special character: its description and variable."""
        placeholders = self._placeholders
        for variable, value in map(
            placeholders.__getitem__, {m[2] for m in placeholders.found_in(text)}
        ):
            for rank, number in enumerate(placeholders.numbers):
                if special.search(value(rank)):
                    return f"line {number}, {value(rank)[:60]!r},", variable
        return None

    def _refuse_special(self, text: str, special: re.Pattern[str], reader: str) -> None:
        if found := self._first_special(text, special):
            placeholders = self._placeholders
            raise FairqError(
                f"{reader} would read {found[0]} as a part of the code {text[:60]!r}. Give it the "
                f"{placeholders.noun} as an argument of its own, or have it read the variable "
                f"{found[1]}{placeholders.shell_hint}"
            )

    def _check_words(self, words: Sequence[str]) -> int | None:
        """Refuse values that would be read as code. Returns the index of an inner shell's script,
        if some value is too special to be written into it."""
        found_in = self._placeholders.found_in
        for at, word in enumerate(words):
            if at and found_in(word) and basename(words[0]) in ("eval", "ssh"):
                self._refuse_special(word, _SPECIAL_IN_SHELL, words[0])
            elif at and found_in(word) and _is_code(words, at):
                self._refuse_special(word, _SPECIAL_IN_CODE, f"{words[0]} {words[at - 1]}")
        script = shell_script_index(words)
        return script if script and self._first_special(words[script], _SPECIAL_IN_SHELL) else None

    def in_script(self, text: str, must_be_set: bool = False) -> str:
        """Rewrite a shell's script. With `must_be_set`, the script fails if the variables did not
        reach it, as through `sudo`."""
        script, done, placeholders = Script(text), [], self._placeholders
        if placeholders.shell_hint and text.strip() == "{}":
            self._refuse_special(text, _SPECIAL_IN_SHELL, "a shell")
        for match in placeholders.found_in(text):
            if re.search(r"\{\w*\.\.$", text[: match.start()]) or (
                text[match.end() :].startswith("..") and text[: match.start()].endswith("{")
            ):
                raise FairqError(
                    f"a shell expands no variable in {{A..B}}: write $(seq 1 {match[2]})"
                )
            if script.quoting[match.start()] == Quoting.ARITHMETIC:
                self._refuse_special(match[2], _SPECIAL_IN_SHELL, "$(( ))")
        for words in script.commands():
            if at := self._check_words([word.text for word in words]):
                inner = words[at]
                if re.fullmatch(r"'[^']*'", inner.text):
                    new = shlex.quote(self.in_script(inner.text[1:-1], must_be_set=True))
                elif re.fullmatch(r'"(?:(?!\$\()[^"`\\])*"', inner.text):
                    second = Script(inner.text[1:-1])
                    new = f'"{placeholders.with_references(second, True, in_double_quotes=True)}"'
                else:
                    self._refuse_special(inner.text, _SPECIAL_IN_SHELL, "a second shell")
                done.append((inner.start, inner.end, new))
        return placeholders.with_references(script, must_be_set, done)

    def in_words(self, words: list[str], done: int | None = None) -> tuple[list[str], set[int]]:
        """Rewrite a list of words, of which the one at `done` is rewritten already. Also returns
        the indices of those whose placeholders are still to be filled."""
        for operator in {">", ">>", "<", "|", "&&"}.intersection(words):
            say(f"{operator} is passed on as an argument: for a shell, quote the command whole")
        words = list(words)
        to_fill = {at for at, word in enumerate(words) if "{" in word and at != done}
        if done is None and (at := self._check_words(words)):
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


def uses_line(text: str, lines: Placeholders) -> bool:
    """Whether a script refers to the line. A `$1` in awk's program or in a function does not."""
    script = Script(text)
    named = (*lines.found_in(text), *re.finditer("FAIRQ_LINE", text))
    if any(script.quoting[match.start()] != Quoting.COMMENT for match in named):
        return True
    bodies = _function_bodies(script.levels[-1])
    found = (match.start() for match in _POSITIONAL.finditer(text))
    return any(
        script.quoting[at] < Quoting.SINGLE and not any(at in b for b in bodies) for at in found
    )


def _function_bodies(tokens: list[Token]) -> list[range]:
    bodies, opened = [], list[int | None]()
    tokens = [token for token in tokens if token.text != "\n"]
    for at, token in enumerate(tokens):
        if token.text == "{":
            before = [each.text for each in tokens[max(0, at - 2) : at]]
            opened.append(
                token.start if before == ["(", ")"] or before[:1] == ["function"] else None
            )
        elif token.text == "}" and opened and (start := opened.pop()) is not None:
            bodies.append(range(start, token.end))
    return bodies


def with_line_last(text: str, line: str = "$FAIRQ_LINE") -> str:
    """Append the line as an argument of the script's last command, before any comment."""
    tokens = Script(text).levels[-1]
    while tokens and tokens[-1].text in ("\n", ";"):
        tokens.pop()
    start = max((at + 1 for at, token in enumerate(tokens) if token.kind == "separator"), default=0)
    last = tokens[start:]
    pairs = zip([None, *last], last, strict=False)
    words = [t.text for b, t in pairs if t.kind == "word" and not (b and b.kind == "redirection")]
    programs = [word for word in words if not re.match(r"\w+=", word)]
    is_redirected = bool(last) and last[-1].kind == "redirection"
    # After `sh -c SCRIPT`, the line would only become a $0 that nothing reads.
    is_lost = shell_script_index(words) == len(words) - 1 and "$0" not in words[-1]
    if not is_redirected and (not programs or programs[0] in _ENDS_A_BLOCK or is_lost):
        raise FairqError("the line cannot be this command's last argument: write {} where it goes")
    return f'{text[: last[-1].end]} "{line}"{text[last[-1].end :]}'
