from io import BytesIO
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from fairq.storage import logs

PIECES = st.sampled_from(["\n", "é", "x" * 9, "GRÖSSE", "grö\x1b[1;31mße", "grö"])


@given(st.lists(PIECES, max_size=60).map("".join), st.booleans())
def test_it_finds_each_line_that_has_the_text(text, backwards):
    log, lines, found = text.encode(), text.encode().split(b"\n"), set()
    offset = len(log) * backwards
    with patch.multiple(logs, PIECE_BYTES=48, OVERLAP_BYTES=16, PIECES_PER_CALL=2):
        while offset is not None:
            at, offset = logs.search(BytesIO(log), len(log), "Größe", offset, backwards)
            if at is not None:
                found.add(log.count(b"\n", 0, at))
                offset = (
                    log.rfind(b"\n", 0, at) + 1 if backwards else log.find(b"\n", at) + 1 or None
                )
    assert found == {n for n, line in enumerate(lines) if b"SSE" in line or "ße".encode() in line}
