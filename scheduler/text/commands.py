"""From a job's `command`, `shell` and `arguments` to what is executed."""

import os.path
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from .shell import is_shell, with_portable_redirections

DEFAULT_SHELL = "/bin/sh"
# Linux's MAX_ARG_STRLEN, less the final NUL.
LONGEST_ARGUMENT = 128 * 2**10 - 1


class Invocation(NamedTuple):
    """A `script` goes into a file, whose path stands between `program` and `arguments`."""

    program: list[str]
    script: str | None = None
    arguments: tuple[str, ...] = ()


def interpreter_of(command: str, shell: str | None) -> list[str]:
    """As the kernel reads a `#!` line, all that follows the program is one argument."""
    line = command.lstrip().partition("\n")[0]
    if line.startswith("#!") and line[2:].strip():
        return line[2:].strip().split(maxsplit=1)
    return shlex.split(shell or DEFAULT_SHELL)


def is_read_by_a_shell(interpreter: list[str]) -> bool:
    words = " ".join(interpreter).split()
    if os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if word[0] != "-" and "=" not in word]
    return bool(words) and is_shell(words[0])


def invocation_of(
    command: str | list[str], shell: str | None, arguments: tuple[str, ...]
) -> Invocation:
    if not isinstance(command, str):
        return Invocation([*command, *arguments])
    program, is_script = interpreter_of(command, shell), command.lstrip().startswith("#!")
    command = command.lstrip() if is_script else command
    if is_script and command.partition("\n")[0].endswith("\r"):  # It was saved on Windows.
        command = command.replace("\r\n", "\n")
    if in_shell := is_read_by_a_shell(program):
        command = with_portable_redirections(command)
    # Only shells agree on `-c`, and on the arguments after it.
    if is_script or not in_shell or len(command.encode()) > LONGEST_ARGUMENT:
        return Invocation(program, command, arguments)
    return Invocation([*program, "-c", command, *(("sh", *arguments) if arguments else ())])


def words_of(command: str | Sequence[str]) -> list[str]:
    """The words to run for a command that is given to `exec`."""
    if isinstance(command, str):
        return [DEFAULT_SHELL, "-c", with_portable_redirections(command)]
    return list(command)
