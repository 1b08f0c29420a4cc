"""A priority queue whose items can be given a new rank."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, TypeVar

T = TypeVar("T")


class IndexedHeap(dict[T, tuple[Any, Any, int, T]]):
    """Maps each item to its entry, `(rank, tie-break, serial, item)`. A dict, so that `in` and
    `len` cost no Python call: placement re-ranks the lowest item once for every job.

    A replaced entry stays until it comes to the top, or until such entries outnumber the rest.
    """

    __slots__ = ("_heap", "_serial")

    def __init__(self) -> None:
        self._heap: list[tuple[Any, Any, int, T]] = []
        self._serial = 0

    def in_order(self) -> Iterator[T]:
        """Lowest first, at a cost that grows with what is taken. Change nothing meanwhile."""
        heap = self._heap
        frontier = [(heap[0], 0)] if heap else []
        while frontier:
            entry, index = heappop(frontier)
            if self.get(item := entry[-1]) is entry:
                yield item
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heappush(frontier, (heap[child], child))

    def lowest(self) -> T | None:
        heap = self._heap
        while heap:
            if self.get(item := heap[0][-1]) is heap[0]:
                return item
            heappop(heap)
        return None

    def put(self, item: T, rank: Any, tie_break: Any) -> None:
        self._serial += 1
        self[item] = entry = (rank, tie_break, self._serial, item)
        heap = self._heap
        if heap and heap[0][-1] is item:
            heapreplace(heap, entry)
        elif len(heap) > 2 * len(self) + 8:
            self._heap = list(self.values())
            heapify(self._heap)
        else:
            heappush(heap, entry)

    def discard(self, item: T) -> None:
        if self.pop(item, None) and not self:
            self._heap.clear()
