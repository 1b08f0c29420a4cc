"""The rule that keeps a line or a cell from being run as code.

A shell is only ever given a value as data. But the command may hand it on to something that reads
it as code, as `ssh`, `awk` or a second shell does, and no list of those can be complete. So a value
that has the characters of code is allowed only in a command that is known to do no such thing.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..model import FairqError
from .commands import shell_script_index
from .shell import is_shell, simple_commands

DEEPEST_SHELL = 3

# The first pattern finds what starts another command in a shell. The second finds what ends a
# string, or makes a call, in other languages.
_starts_a_command = re.compile(r"[;&|$`<>\n\r]").search
_leaves_a_string = re.compile(r"['\"\\(){}]").search
# This finds a character that could end a word in a shell.
special_in_shell = re.compile(r"[^\w.,/:+%=@-]").search

_DATA_TOOLS = frozenset(
    """echo printf test [ true false : exit cd pwd sleep wait cat head tail wc sort uniq cut paste
    tr tee join comm split od nl grep zgrep cmp diff ls stat du file cp mv ln rm mkdir rmdir touch
    chmod basename dirname realpath readlink md5sum sha1sum sha256sum base64 gzip gunzip zcat pigz
    bgzip bzip2 xz zstd unzip curl wget seq date printenv fi done }""".split()  # noqa: SIM905
)
_BEFORE_A_PROGRAM = re.compile(
    r"if|then|else|elif|while|until|do|!|\{|time|exec|env|nice|nohup|timeout|\d+\w?|\w+=.*", re.S
)
_is_script = re.compile(r"[\w./~-]+\.(py|sh|R|r|pl|rb|jl|js)").fullmatch
_is_interpreter = re.compile(r"python[\d.]*|(ba|da|z|k)?sh|Rscript|perl|ruby|julia|node").fullmatch
# Where a shell does arithmetic, it runs what stands in an array's subscript.
_has_arithmetic = re.compile(r"\(\(|\$\[|\w\[|\$\{\w+:[^-=?+]|\$\{!|(^|\s)-v\s").search


class Placeholder(NamedTuple):
    """The variable that carries a line or a cell to a job, and its value by the job's rank."""

    variable: str
    value: Callable[[int], str]


def _commands(command: str | Sequence[str], depth: int = 0) -> Iterator[list[str]]:
    """The words of each simple command. An inner shell is replaced by its script's commands."""
    is_script = isinstance(command, str)
    found = simple_commands(command) if isinstance(command, str) else [(command, None)]
    for words in (list(each[0]) for each in found):
        while words and _BEFORE_A_PROGRAM.fullmatch(words[0]):
            del words[0]
        at = shell_script_index(words) if words and is_shell(words[0]) else None
        if at and depth < DEEPEST_SHELL:
            is_quoted = is_script and words[at][0] in "'\""
            yield from _commands(words[at][1:-1] if is_quoted else words[at], depth + 1)
        elif words:
            yield words


def _takes_only_data(words: list[str], written: str) -> bool:
    """Whether the program takes its arguments as data, as a listed tool or the user's own does."""
    program = re.sub("^(/usr)?/bin/", "", words[0])
    if program in _DATA_TOOLS or program == "for" or _is_script(program):
        return True
    if re.fullmatch("[gm]?awk", program):  # Its program must be whole, and start no other.
        code = next((w for w in words[1:] if re.search(r"[\s{]", w.replace(written, ""))), "")
        return bool(code) and written not in code and not re.search(r"system|\|", code)
    if _is_interpreter(posixpath.basename(program)):
        return bool(words[1:] and _is_script(words[1]))
    return bool(re.fullmatch(r"\.\.?/[\w./-]+", program))


def _only_names_files(script: str, written: str, is_listed: bool) -> bool:
    """Whether the placeholder stands only after `<` or `>`, where no program sees its value."""
    if is_listed or _has_arithmetic(script) or "[[" in script:
        return False
    redirections = (pair for each in simple_commands(script) for pair in each.redirections)
    targets = (t for sign, t in redirections if re.fullmatch(r"[\d&]?(<|>>?)", sign))
    opened = sum(target.count(written) for target in targets if not re.search("[(`]", target))
    return opened == script.count(written)


def _runner_of_text(command: str | Sequence[str], commands: list[list[str]], written: str) -> str:
    """The program whose code is a value, its standard input, or a file that the command writes."""
    found = simple_commands(command) if isinstance(command, str) else []
    made = {
        posixpath.normpath(target)
        for words, redirections in found
        for sign, target in redirections
        if ">" in sign and (written in " ".join(words) or "<<" in command)
    }
    for program, *rest in commands:
        is_interpreter = _is_interpreter(posixpath.basename(program)) or program in (".", "source")
        if posixpath.normpath(rest[0] if is_interpreter and rest else program) in made:
            return program
        is_piped = not set(rest) - {"-", "-s"} and "<<" not in command
        is_the_code = rest[:1] in (["-c"], ["-e"]) and "".join(rest[1:2]).strip("'\"") == written
        if is_interpreter and (is_piped or is_the_code):
            return program
        if program == "sed" and any(re.match("['\"]?s/", w) and written in w for w in rest):
            return program
    return ""


def check_values(
    command: str | Sequence[str],
    written: str,
    placeholder: Placeholder,
    numbers: Sequence[int],
    is_listed: bool = False,
) -> None:
    """Refuse a value that the command might run. `written` is the placeholder as it stands there,
    and `numbers` has each value's line. Values that are `is_listed` are written into the script."""
    values = [*map(placeholder.value, range(len(numbers)))]
    if not special_in_shell("".join(values)):
        return
    text = command if isinstance(command, str) else " ".join(command)
    if isinstance(command, str) and _only_names_files(command, written, is_listed):
        return
    commands = list(_commands(command))
    others = [words for words in commands if not _takes_only_data(words, written)]
    holders = [words for words in others if any(written in word for word in words)]
    reader = (holders or others or [["arithmetic"]])[0][0]
    if runner := _runner_of_text(command, commands, written):
        reader, tests = runner, [special_in_shell]
    elif any(posixpath.basename(w) in ("ssh", "eval") for words in holders for w in words) or (
        is_listed and isinstance(command, str) and re.search(r"sh +-\w*c|<<", text)
    ):
        tests = [special_in_shell]  # These split their words again.
    elif others or _has_arithmetic(text):
        words = (word.replace(written, "") for each in holders for word in each if written in word)
        is_in_code = "<<" in text or any(re.search(r"[\s(]", word) for word in words)
        tests = [_starts_a_command, *([_leaves_a_string] if is_in_code else [])]
    else:
        return
    for number, value in zip(numbers, values, strict=True):
        if found := next(filter(None, (test(value) for test in tests)), None):
            raise FairqError(
                f"line {number}, {value[:60]!r}, has {found[0]!r}, which {reader[:40]} might read "
                "as code. Change the value, or give it as an argument to a script of your own. If "
                "you know that it stays data, quote the command whole, and write the variable "
                f'{placeholder.variable} in its place, as "${placeholder.variable}"'
            )
