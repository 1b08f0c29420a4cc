"""`fairq submit --each`: a job for each line of a file, with the line as an argument."""

import re
import sys
from itertools import pairwise
from pathlib import Path

from ..client.connection import Json
from ..model import FairqError


def jobs_for_each(job: Json, path: Path) -> list[Json]:
    command = job["command"]
    if isinstance(command, str):
        uses_line = any(way in command for way in ("$1", "${1", "$@", "$*"))
        command = ["/bin/sh", "-c", command if uses_line else f'{command} "$1"', "sh"]
    # Any word may be a script for some program, so the line goes only into those like a path.
    for before, word in pairwise(["", *command]):
        if "{}" in word and (before == "-c" or not re.fullmatch(r"[\w./=:,@%+{}-]+", word)):
            raise FairqError(f'{{}} in {word!r} could run the line as code: pass it as "$1"')
    lines = _read_lines(path)
    if any("{}" in word for word in command):
        return [job | {"command": [word.replace("{}", line) for word in command]} for line in lines]
    return [job | {"command": [*command, line]} for line in lines]


def _read_lines(path: Path) -> list[str]:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        # Split as bytes: as text, a form feed or U+2028 in a name would end its line.
        lines = [line.decode("utf-8-sig") for line in content.splitlines()]
    except UnicodeDecodeError:
        raise FairqError(f"{path} is not UTF-8: save it as that") from None
    if not (lines := [line for line in lines if line.strip()]):
        raise FairqError(f"{path} has no lines")
    return lines
