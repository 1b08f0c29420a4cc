"""Items in order of a rank that keeps changing."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Ranking(Generic[T]):
    """A heap, since placement re-ranks the lowest item once for every job.

    An entry is `(rank, tie-break, serial, item)`. One that has been replaced stays in the heap
    until it comes to the top, or until such entries outnumber the rest.
    """

    __slots__ = ("_entries", "_heap", "_serial")

    def __init__(self) -> None:
        self._heap: list[tuple[Any, Any, int, T]] = []
        self._entries: dict[T, tuple[Any, Any, int, T]] = {}
        self._serial = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, item: T) -> bool:
        return item in self._entries

    def __iter__(self) -> Iterator[T]:
        """Lowest first, at a cost that grows with what is taken. Change nothing meanwhile."""
        heap = self._heap
        frontier = [(heap[0], 0)] if heap else []
        while frontier:
            entry, index = heappop(frontier)
            if self._entries.get(entry[3]) is entry:
                yield entry[3]
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heappush(frontier, (heap[child], child))

    def unordered(self) -> Iterator[T]:
        return iter(self._entries)

    def lowest(self) -> T | None:
        heap = self._heap
        while heap:
            entry = heap[0]
            if self._entries.get(entry[3]) is entry:
                return entry[3]
            heappop(heap)
        return None

    def put(self, item: T, rank: Any, tie_break: Any) -> None:
        self._serial += 1
        self._entries[item] = entry = (rank, tie_break, self._serial, item)
        heap = self._heap
        if heap and heap[0][3] is item:
            heapreplace(heap, entry)
        elif len(heap) > 2 * len(self._entries) + 8:
            self._heap = list(self._entries.values())
            heapify(self._heap)
        else:
            heappush(heap, entry)

    def discard(self, item: T) -> None:
        if self._entries.pop(item, None) and not self._entries:
            self._heap.clear()
