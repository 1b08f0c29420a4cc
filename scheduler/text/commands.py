"""From a job's `command`, `shell` and `arguments` to what is executed."""

import os.path
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from .shell import is_shell, with_portable_redirections

DEFAULT_SHELL = "/bin/sh"
# Linux's MAX_ARG_STRLEN, less the final NUL.
LONGEST_ARGUMENT = 128 * 2**10 - 1
# As a job's `shell`, this is sh, which stops at the first command that fails, in a pipe too.
STRICT = "strict"
# Where sh is dash it has no pipefail, so bash stands in. A writer that a reader such as `head` left
# behind ends with 141, and has not failed. The script is $0, and its arguments follow.
_STRICT_PIPES = """if command -v bash > /dev/null; then
    exec bash --posix -O xpg_echo -E -o pipefail -c 'trap "s=\\$?; [ \\$s = 141 ] || exit \\$s" ERR
        . "$0"; s=$?; [ $s = 141 ] || exit $s' "$0" "$@"
fi
(set -o pipefail) 2> /dev/null && set -o pipefail
set -e; . "$0\""""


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
    return [DEFAULT_SHELL, "-e"] if shell == STRICT else shlex.split(shell or DEFAULT_SHELL)


def is_read_by_a_shell(interpreter: list[str]) -> bool:
    words = " ".join(interpreter).split()
    if os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if word[0] != "-" and "=" not in word]
    return bool(words) and is_shell(words[0])


def shell_script_index(words: Sequence[str]) -> int | None:
    """The index of the word that a shell will run as its script, as after `bash -c`."""
    if words and os.path.basename(words[0]) in ("flock", "su", "script") and "-c" in words[:-1]:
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
    if shell == STRICT and not is_script and "|" in command:
        return Invocation([DEFAULT_SHELL, "-c", _STRICT_PIPES], command, arguments)
    # Only shells agree on `-c`, and on the arguments after it.
    if is_script or not in_shell or len(command.encode()) > LONGEST_ARGUMENT:
        return Invocation(program, command, arguments)
    return Invocation([*program, "-c", command, *(("sh", *arguments) if arguments else ())])


def words_of(command: str | Sequence[str]) -> list[str]:
    """The words to run for a command that is given to `exec`."""
    if isinstance(command, str):
        return [DEFAULT_SHELL, "-c", with_portable_redirections(command)]
    return list(command)
