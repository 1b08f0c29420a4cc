"""The logs of a gang's members as one, each line with its node in front."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import Queue
from threading import Thread

LONGEST_LINE = 2**16


def _prefixed(node: int, nodes: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A carriage return ends a line too, or a progress bar would show only when it is done."""
    prefix, rest = b"[%*d] " % (len(str(nodes - 1)), node), b""
    for block in blocks:
        text = rest + block
        whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        lines, rest = text[:whole].splitlines(keepends=True), text[whole:]
        if len(rest) >= LONGEST_LINE:
            lines, rest = [*lines, rest + b"\n"], b""
        yield b"".join(prefix + line for line in lines)
    if rest:
        yield prefix + rest + b"\n"


def merged(nodes: int, read: Callable[[int], Iterable[bytes]], interleave: bool) -> Iterator[bytes]:
    """`read` gives one node's log, and may be called from several threads."""
    if nodes == 1:
        return iter(read(0))
    logs = (_prefixed(node, nodes, read(node)) for node in range(nodes))
    return interleaved(list(logs)) if interleave else chain.from_iterable(logs)


def interleaved(logs: list[Iterator[bytes]]) -> Iterator[bytes]:
    blocks = Queue[bytes | Exception | None](maxsize=64)

    def pass_on(log: Iterator[bytes]) -> None:
        try:
            for block in log:
                blocks.put(block)
        except Exception as error:  # noqa: BLE001 (the reader raises it)
            blocks.put(error)
        blocks.put(None)

    for log in logs:
        Thread(target=pass_on, args=[log], daemon=True).start()
    for _ in logs:
        while (block := blocks.get()) is not None:
            if isinstance(block, Exception):
                raise block
            yield block
