"""What both PMI and PMIx need of a step: fences across its nodes, and an end when a rank dies."""

from collections import deque
from collections.abc import Callable
from threading import Lock

from ..links import ABORTED, FENCE, FINISHED, JOINED, PUBLISHED, FramedSocket


class NodeRanks:
    """A supervisor's side. `everyone` has the ranks of each node, and this node is number `at`."""

    def __init__(self, link: FramedSocket, name: str, everyone: list[list[int]], at: int) -> None:
        self.name, self.everyone, self.at = name, everyone, at
        self.size, self.own = sum(map(len, everyone)), everyone[at]
        self._link, self._published = link, bytearray()
        self._waiting = deque[Callable[[bytes], object]]()

    def join(self, rank: int) -> None:
        self._link.send(JOINED, rank)

    def finish(self, rank: int) -> None:
        self._link.send(FINISHED, rank)

    def abort(self, rank: int, code: int) -> None:
        self._link.send(ABORTED, rank, b"%d" % (code % 256))

    def fence(self, published: bytes, then: Callable[[bytes], object]) -> None:
        """`then` gets what all nodes have published, once each has come here."""
        self._waiting.append(then)
        self._link.send_fence(published)

    def on_frame(self, kind: int, content: bytes) -> None:
        self._published += content
        if kind == FENCE:
            published, self._published = bytes(self._published), bytearray()
            self._waiting.popleft()(published)


class Fences:
    """srun's side of the fences. The thread that reads a node's frames calls it."""

    def __init__(self, links: list[FramedSocket]) -> None:
        self._parts = {link: bytearray() for link in links}
        self._arrived, self._lock = {link: deque[bytes]() for link in links}, Lock()

    def on_frame(self, link: FramedSocket, kind: int, content: bytes) -> None:
        self._parts[link] += content
        if kind == PUBLISHED:
            return
        with self._lock:
            self._arrived[link].append(bytes(self._parts[link]))
            self._parts[link].clear()
            if all(self._arrived.values()):
                published = b"".join(each.popleft() for each in self._arrived.values())
                for other in self._arrived:
                    other.send_fence(published)


class Attendance:
    """Tells srun when ranks would wait for ever, for a task that has ended without finishing."""

    def __init__(self) -> None:
        self._inside, self._finished = set[int](), set[int]()
        self._first_gone: int | None = None

    def note(self, kind: int, rank: int) -> None:
        added, removed = self._inside, self._finished
        if kind == FINISHED:
            added, removed = removed, added
        added.add(rank)
        removed.discard(rank)

    def note_end(self, rank: int) -> None:
        self._inside.discard(rank)
        if rank not in self._finished and self._first_gone is None:
            self._first_gone = rank

    @property
    def missing(self) -> int | None:
        return self._first_gone if self._inside else None
