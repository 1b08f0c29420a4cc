"""Whether a script takes the names of its files from what it reads as it runs. No one can say
beforehand which files those are, so a resume always runs it."""

import posixpath
import re
from functools import lru_cache

from .commands import shell_script_index
from .shell import DECLARATIONS, KEYWORDS, simple_commands

_may_have_any = re.compile(r"\$\(|`|\b(read|xargs|mapfile|readarray)\b").search
# What these print is a number or the like, or comes from words that are watched themselves.
_is_foreseen = re.compile(
    r"\s*(nproc|date|mktemp|hostname|whoami|id|seq|expr|echo|printf|pwd|ls|find|which|command|cd"
    r"|basename|dirname|realpath|readlink|stat|du|getconf|uname)\b|.*\b(wc|bc|grep -c|view -c)\b",
    re.DOTALL,
).match
_OPENS_NOTHING = {"echo", "printf", "test", "[", "[[", "case", "sleep", "exit", "seq", "expr"}
_OPENS_NOTHING |= {*DECLARATIONS, "kill", "wait", "basename", "dirname"}
_START = re.compile(r"""["']?(?:\$\{?(?P<name>\w+)|(?:\$\((?!\()|`)(?P<command>.*))""", re.DOTALL)


def has_late_names(command: str | list[str]) -> bool:
    if isinstance(command, list):
        command = command[at] if (at := shell_script_index(command)) else ""
    return bool(_may_have_any(command)) and _reads_names(command)


@lru_cache(maxsize=32)
def _reads_names(script: str) -> bool:
    late: set[str] = set()
    lists_files = bool(re.search(r"\b(find|ls|seq) ", script))

    def is_late(word: str) -> bool:
        """A word whose start is known is watched as a pattern."""
        if not (start := _START.match(word)):
            return False
        return start["name"] in late if start["name"] else not _is_foreseen(start["command"])

    for written, redirections in simple_commands(script):
        words = [word for word in written if word not in KEYWORDS]
        for name, value in re.findall(r"(?s)(?:^|\0)(\w+)=([^\0]*)", "\0".join(words)):
            late |= {name} if is_late(value) else set()
        words = [word for word in words if not re.match(r"\w+=", word)]
        program = posixpath.basename(words[0]) if words else "echo"
        if program in ("read", "mapfile", "readarray"):
            late.update(() if lists_files else words[1:])
        elif program == "for":
            late.update(words[1:2] if any(map(is_late, words[2:])) else ())
        elif (program == "xargs" and not lists_files) or (
            program not in _OPENS_NOTHING and any(map(is_late, words))
        ):
            return True
        if any(is_late(target) for sign, target in redirections if "<<" not in sign):
            return True
    return False
