"""`fairq submit --each`: an array with a job for each line of a file."""

import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..model import FairqError, Json
from .code_rule import Placeholder
from .commands import interpreter_of, shell_script_index
from .placeholders import ESCAPE, CommandRewriter, Placeholders, Template, is_for_a_shell, texts
from .reading import not_text, read_text
from .sheets import check_is_no_sheet
from .shell import Quoting, Script, ShellToken, is_shell
from .terminal import say, some_lines

# If one of these fields has a placeholder, the command need not use the line.
_OTHER_USES = ("cwd", "inputs", "env", "stdin_file")
# `${#}` is the shell's own.
_SUPPORTED = r"\{(?:\.|/\.?|//|(?<!\$\{)#|)\}"
# GNU parallel's other placeholders, matched in order to refuse them. Straight after a word, `{2}`
# is more likely part of a regular expression.
_UNSUPPORTED = r"(?<![^\s/=<>\\])\{[1-9]\}|(?<!\$)\{(?:[1-9](?:\.|/\.?|//)|%|/?\.\.\.?|=[^=]*=)\}"
_POSITIONAL = re.compile(r"\$\{?[1@*]")
_ENDS_A_BLOCK = ("done", "fi", "esac", "}", "]]")


def _stem(path: str) -> str:
    return re.sub(r"\.[^/.]*$", "", path)


class Lines(Placeholders):
    """The placeholders for a line, such as `{}` and `{.}`, as GNU parallel has them."""

    pattern = re.compile(f"{ESCAPE}({_SUPPORTED}|{_UNSUPPORTED})")
    noun, shell_hint = "line", ". If each line is a command, end with: -- sh -c"

    def __init__(self, path: Path) -> None:
        text = read_text(path, allows_nul=True)
        numbered = _names_in(text, path) if "\0" in text else _lines_in(text, path)
        self.numbers, lines = list(numbered), list(numbered.values())

        def of(suffix: str, part: Callable[[str], str]) -> Placeholder:
            return Placeholder(f"FAIRQ_LINE_{suffix}", lambda rank: part(lines[rank]))

        self.all = {
            "{}": Placeholder("FAIRQ_LINE", lines.__getitem__),
            "{.}": of("STEM", _stem),
            "{/}": of("BASE", posixpath.basename),
            "{/.}": of("BASE_STEM", lambda line: _stem(posixpath.basename(line))),
            "{//}": of("DIR", lambda line: posixpath.dirname(line.rstrip("/") or line) or "."),
            "{#}": Placeholder("FAIRQ_LINE_NUMBER", lambda rank: str(rank + 1)),
        }

    def __getitem__(self, placeholder: str) -> Placeholder:
        if placeholder not in self.all:
            raise FairqError(
                f"--each has no {placeholder}, only {' '.join(self.all)}. To keep it as text, "
                f"write \\{placeholder}"
            )
        return self.all[placeholder]


def jobs_for_each(job: Json, lines: Lines) -> Iterator[Json]:
    others = (text for field in _OTHER_USES for text in texts(job.get(field)))
    must_take = not any(map(lines.found_in, others))
    command, to_fill, takes_line = _command_for(job, lines, must_take)
    _check_lines(job, lines, must_take)
    template = Template(job | {"command": command}, to_fill, lines)
    template.variables = [
        it for p, it in lines.all.items() if p == "{}" or it.variable in template.text
    ]

    def one(rank: int) -> Json:
        made, line = template.job(rank), lines["{}"].value(rank)
        if takes_line and isinstance(command, str):
            made["arguments"] = [line]
        elif takes_line:
            made["command"] = [*made["command"], line]
        return made

    return map(one, range(len(lines.numbers)))


def _check_lines(job: Json, lines: Lines, must_take: bool) -> None:
    """Refuse lines that the command might run as code, unless each line is meant as a command."""
    command = job["command"]
    if isinstance(command, str):
        if not is_for_a_shell(job):
            return
        if must_take and not _uses_line(command, lines):
            command = _with_line_last(command, "{}")
        are_commands = bool(re.fullmatch(r'\s*(\S*sh +-\w*c|eval) +"\{\}"\s*', command))
    else:
        if must_take and not any(lines.found_in(w) or "FAIRQ_LINE" in w for w in command):
            command = [*command, "{}"]
        are_commands = shell_script_index(command) == len(command) - 1 and command != job["command"]
    if not are_commands:
        CommandRewriter(lines).check(command)


def _command_for(job: Json, lines: Lines, must_take: bool) -> tuple[Any, set[int], bool]:
    """Returns the command, the indices of its words that are still to be filled, and whether the
    line is appended as an argument. With `must_take`, a command that ignores the line is given it.
    """
    rewriter = CommandRewriter(lines)

    def script(text: str) -> str:
        return rewriter.in_script(
            _with_line_last(text) if must_take and not _uses_line(text, lines) else text
        )

    if isinstance(words := job["command"], str):
        if is_for_a_shell(job):
            return script(words), set(), True
        if must_take and not re.search("(?i)arg[sv]|argparse|FAIRQ_LINE", words):
            raise FairqError(
                f"a script for {interpreter_of(words, job.get('shell'))[-1]} is left as it is, "
                "{} too: have it read its first argument, or the variable FAIRQ_LINE"
            )
        return words, set(), True
    words, at = list(words), shell_script_index(words)
    others = (word for place, word in enumerate(words) if place != at)
    must_take &= not any(lines.found_in(word) or "FAIRQ_LINE" in word for word in others)
    ends_in_script = at == len(words) - 1 and any(map(is_shell, words[:at]))
    if at and ends_in_script and not re.search(r"\$\{?0", words[at]):
        # The word after a script is its $0, so "sh" makes the line its $1.
        if is_shell(words[0]):
            return *rewriter.in_words([*words[:at], script(words[at]), "sh"], done=at), True
        if must_take and not _uses_line(words[at], lines):
            words[at] = _with_line_last(words[at], "$1")
        words, must_take = [*words, "sh"], True
    elif at is not None:
        must_take &= not (lines.found_in(words[at]) or "FAIRQ_LINE" in words[at])
    return *rewriter.in_words(words), must_take


def _uses_line(text: str, lines: Placeholders) -> bool:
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


def _function_bodies(tokens: list[ShellToken]) -> list[range]:
    bodies, opened = [], list[int | None]()
    tokens = [token for token in tokens if token.text != "\n"]
    for at, token in enumerate(tokens):
        if token.text == "{":
            before = [each.text for each in tokens[max(0, at - 2) : at]]
            opened.append(
                token.start if before == ["(", ")"] or before[:1] == ["function"] else None
            )
        elif token.text == "}" and opened:
            start = opened.pop()
            if start is not None:
                bodies.append(range(start, token.end))
    return bodies


def _with_line_last(text: str, line: str = "$FAIRQ_LINE") -> str:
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


def _names_in(text: str, path: Path) -> dict[int, str]:
    """The items of a list that NULs separate, as from `find -print0`. Each is taken as it is."""
    names = text.removesuffix("\0").split("\0")
    # UTF-16 without a byte order mark has NULs too, but they leave pieces that no list has.
    is_letters = len(names) > 1 and all(len(name) == 1 for name in names)
    if is_letters or any(name in ("", "\r") or name != name.strip("\n") for name in names):
        raise not_text(path)
    return dict(enumerate(names, start=1))


def _lines_in(text: str, path: Path) -> dict[int, str]:
    """The lines that are not blank, by their numbers in the file."""
    # Not `splitlines`: a form feed or U+2028 in a name would end its line.
    written = {
        n: line for n, line in enumerate(re.split("\r\n?|\n", text), start=1) if line.strip()
    }
    if not written:
        raise FairqError(f"{path} has no lines")
    lines = {number: line.rstrip() for number, line in written.items()}
    trimmed = [number for number in lines if lines[number] != written[number]]
    if trimmed:
        say(f"{path}: left out the spaces at the end of {some_lines(trimmed)}")
    indented = [number for number, line in lines.items() if line[0].isspace()]
    if indented:
        say(f"{path}: kept the spaces at the start of {some_lines(indented)}")
    check_is_no_sheet(path, list(lines.values()))
    return lines
