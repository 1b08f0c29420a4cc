"""Finds text in a log, in any letter case, as it reads without its colours."""

import re
from typing import NamedTuple

from .store import Seekable

PIECE_BYTES = 64 * 2**10
# Of a line that is longer than a piece, this much is read twice.
OVERLAP_BYTES = 4 * 2**10
PIECES_PER_CALL = 256

_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


class Search(NamedTuple):
    """`found` is where the line begins, or the piece of a very long one. If there is none, and the
    end was not reached, the search goes on from `resume`."""

    found: int | None
    resume: int | None


def search(log: Seekable, size: int, text: str, offset: int, backwards: bool) -> Search:
    """Among the lines from `offset` on, or those before it."""
    wanted, at = text.casefold(), min(offset, size)
    for _ in range(PIECES_PER_CALL):
        if at == (0 if backwards else size):
            return Search(None, None)
        start, piece, at = _before(log, at) if backwards else _after(log, at, size)
        plain = _ESCAPE.sub(b"", piece).decode(errors="replace").casefold()
        if (index := plain.rfind(wanted) if backwards else plain.find(wanted)) >= 0:
            lines_before = plain.count("\n", 0, index)
            return Search(start + len(piece) - len(piece.split(b"\n", lines_before)[-1]), None)
    return Search(None, at)


def _after(log: Seekable, start: int, size: int) -> tuple[int, bytes, int]:
    """Where a piece begins, its bytes, and where the search goes on."""
    log.seek(start)
    piece = log.read(min(PIECE_BYTES, size - start))
    if len(piece) < PIECE_BYTES or start + len(piece) == size:
        return start, piece, size
    if whole := piece.rfind(b"\n") + 1:
        return start, piece[:whole], start + whole
    return start, piece, start + PIECE_BYTES - OVERLAP_BYTES


def _before(log: Seekable, stop: int) -> tuple[int, bytes, int]:
    start = log.seek(max(0, stop - PIECE_BYTES))
    piece = log.read(stop - start)
    if not start:
        return 0, piece, 0
    if cut := piece.find(b"\n", 0, -1) + 1:
        return start + cut, piece[cut:], start + cut
    return start, piece, start + OVERLAP_BYTES
