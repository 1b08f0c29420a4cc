"""`fairq submit --each`: an array with a job for each line of a file."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..client.connection import Json
from ..model import FairqError, variables
from ..model.commands import interpreter_of, is_read_by_a_shell
from ..model.shell import is_shell
from .each_command import Commands, script_for_shell, uses_line, with_line_last
from .output import say
from .placeholders import PLACEHOLDERS, fill, found_in, reference
from .reading import read_text

_PATHS = ("cwd", "inputs", "outputs")
# By these the line reaches the job, so that its command need not take it.
_WAYS_IN = ("cwd", "inputs", "env")


def jobs_for_each(job: Json, path: Path) -> Iterator[Json]:
    lines = _read_lines(path)
    must_take = not any(found_in(text) for field in _WAYS_IN for text in _texts(job.get(field)))
    command, filled, takes_line = _command_for(job, Commands(lines), must_take)
    template = job | {"command": command}
    if "env" in job:  # Nothing is expanded twice, so by a reference the line stays as it is.
        template["env"] = _mapped(job["env"], lambda text: fill(text, reference))
    text = "\n".join(_texts(template))
    needed = {p: it for p, it in PLACEHOLDERS.items() if p == "{}" or it.variable in text}
    varying = [
        name for name in job.keys() - {"command", "env"} if "{" in "".join(_texts(job[name]))
    ]

    def one(rank: int, line: str) -> Json:
        def value(placeholder: str) -> str:
            return PLACEHOLDERS[placeholder].value(line, rank + 1)

        def in_path(text: str) -> str:
            return variables.escaped(fill(text, lambda found: variables.as_data(value(found))))

        made = template | {"exported": {it.variable: value(p) for p, it in needed.items()}}
        for name in varying:
            made[name] = _mapped(job[name], in_path if name in _PATHS else lambda t: fill(t, value))
        if filled:
            made["command"] = [
                fill(w, value) if at in filled else w for at, w in enumerate(command)
            ]
        if takes_line and isinstance(command, str):
            made["arguments"] = [line]
        elif takes_line:
            made["command"] = [*made["command"], line]
        # With a count, each line is an array of its own.
        return made if "count" in job else made | {"first_rank": rank, "array_size": len(lines)}

    return (one(rank, line) for rank, line in enumerate(lines.values()))


def take_attributes(of_batch: dict[str, str]) -> dict[str, str]:
    """Those that have a placeholder are the jobs'."""
    return {name: of_batch.pop(name) for name, value in list(of_batch.items()) if found_in(value)}


def _command_for(job: Json, commands: Commands, must_take: bool) -> tuple[Any, set[int], bool]:
    """The command, the places of its words that are to be filled, and whether the line follows."""

    def script(text: str) -> str:
        return commands.in_script(
            with_line_last(text) if must_take and not uses_line(text) else text
        )

    if isinstance(words := job["command"], str):
        try:
            interpreter = interpreter_of(words, job.get("shell"))
        except ValueError:  # The server says what is wrong with the shell.
            interpreter = ["sh"]
        if not interpreter or is_read_by_a_shell(interpreter):
            return script(words), set(), True
        if must_take and not re.search("(?i)arg[sv]|argparse|FAIRQ_LINE", words):
            raise FairqError(
                f"a script for {interpreter[-1]} is left as it is, {{}} too: have it read its "
                "first argument, or the variable FAIRQ_LINE"
            )
        return words, set(), True
    for operator in {">", ">>", "<", "|", "&&"}.intersection(words):
        say(f"{operator} is passed on as an argument: for a shell, quote the command whole")
    words, at = list(words), script_for_shell(words)
    places = {place for place, word in enumerate(words) if "{" in word}
    others = (word for place, word in enumerate(words) if place != at)
    must_take &= not any(found_in(word) or "FAIRQ_LINE" in word for word in others)
    if (
        at == len(words) - 1
        and at
        and any(map(is_shell, words[:at]))
        and not re.search(r"\$\{?0", words[at])
    ):
        # The word after a script is its $0, so "sh" makes the line its $1.
        if is_shell(words[0]):
            return [*words[:at], script(words[at]), "sh"], places - {at}, True
        if must_take and not uses_line(words[at]):
            words[at] = with_line_last(words[at], "$1")
        words, must_take = [*words, "sh"], True
    elif at is not None:
        must_take &= not (found_in(words[at]) or "FAIRQ_LINE" in words[at])
    if at := commands.check_words(words):
        words[at] = commands.in_script(words[at], must_be_set=True)
        places.remove(at)
    return words, places, must_take


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _read_lines(path: Path) -> dict[int, str]:
    """By their numbers in the file."""
    text = read_text(path)
    if "\0" in text:
        raise FairqError(
            f"{path} has a NUL in it: give one item on each line, as `find -print` does"
        )
    # Not `splitlines`: a form feed or U+2028 in a name would end its line.
    written = {
        n: line for n, line in enumerate(re.split("\r\n?|\n", text), start=1) if line.strip()
    }
    if not written:
        raise FairqError(f"{path} has no lines")
    lines = {number: line.rstrip() for number, line in written.items()}
    if trimmed := [number for number in lines if lines[number] != written[number]]:
        say(f"{path}: left out the spaces at the end of {_some_lines(trimmed)}")
    if indented := [number for number, line in lines.items() if line[0].isspace()]:
        say(f"{path}: kept the spaces at the start of {_some_lines(indented)}")
    return lines


def _some_lines(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)
