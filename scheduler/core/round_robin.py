"""Work that waits, served to its owners in turn."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

T = TypeVar("T")


class RoundRobin(Generic[T]):
    def __init__(self) -> None:
        self._waiting: OrderedDict[str, deque[T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def owners(self) -> int:
        return len(self._waiting)

    def add(self, owner: str, item: T) -> None:
        items = self._waiting.get(owner)
        if items is None:
            items = self._waiting[owner] = deque()
        items.append(item)

    def take(self) -> T:
        """The oldest item of the owner who was served longest ago."""
        owner, items = next(iter(self._waiting.items()))
        if len(items) == 1:
            del self._waiting[owner]
        else:
            self._waiting.move_to_end(owner)
        return items.popleft()
