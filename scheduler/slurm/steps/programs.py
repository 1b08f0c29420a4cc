"""The file of `srun --multi-prog`: each line has some ranks, a program, and its arguments."""

import re
from collections.abc import Container
from pathlib import Path

from ...text.reading import read_text
from ..talking import Refusal

_WORD = re.compile(r"(?:'[^']*'|\\.|\S)+")
_SPECIAL = re.compile(r"'([^']*)'|\\(.)|%([to])")


def _filled(word: str, rank: int, offset: int) -> str:
    """As in Slurm, only single quotes and a backslash keep text as it is."""
    numbers = {"t": str(rank), "o": str(offset)}
    return _SPECIAL.sub(lambda found: numbers.get(found[3]) or found[found.lastindex or 0], word)


def _ranks(text: str, placed: Container[int], n_tasks: int) -> list[int]:
    if text == "*":
        return [rank for rank in range(n_tasks) if rank not in placed]
    ranks = list[int]()
    for item in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item, re.ASCII)):
            raise ValueError(f"{item} is not a rank")
        if (last := int(match[2] or match[1])) >= n_tasks or last < int(match[1]):
            raise ValueError(f"Invalid task id, {item}, for {n_tasks} tasks")
        ranks += range(int(match[1]), last + 1)
    return ranks


def read(command: list[str], n_tasks: int) -> list[list[str]]:
    """Each task's command. The first word of `command` is the file, and the rest are for all."""
    found: dict[int, list[str]] = {}
    text = re.sub(r"\\\r?\n", "", read_text(Path(command[0])))
    for number, line in enumerate(text.splitlines(), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            written, *words = _WORD.findall(line)
            if not words:
                raise ValueError("it names no program")
            ranks = _ranks(written, found, n_tasks)
            if twice := found.keys() & ranks:
                raise ValueError(f"duplicate record for task {min(twice)}")
        except ValueError as error:
            raise Refusal(f"Line {number} of configuration file {command[0]}: {error}") from None
        for offset, rank in enumerate(ranks):
            filled = (_filled(word, rank, rank if written == "*" else offset) for word in words)
            found[rank] = [*filled, *command[1:]]
    for rank in (rank for rank in range(n_tasks) if rank not in found):
        raise Refusal(f"Configuration file {command[0]} invalid, no record for task id {rank}")
    return [found[rank] for rank in range(n_tasks)]
