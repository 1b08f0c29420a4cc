"""What jobs take up and instances offer. Scheduling does the same sums for every name."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from .quantities import format_cores, format_size

# In millicores and bytes. Every job takes one of an instance's slots, however small it is.
CPU: Final = "cpu"
MEMORY: Final = "memory"
GPUS: Final = "gpus"
SLOTS: Final = "slots"


class Resources(dict[str, int]):
    """Amounts by name. One that is left out is 0, so a job pays only for what it asks for."""

    __slots__ = ()

    @classmethod
    def of(cls, cpu: int, memory: int, gpus: int, slots: int = 1) -> "Resources":
        made = cls(cpu=cpu, memory=memory) if memory else cls(cpu=cpu)
        if gpus:
            made[GPUS] = gpus
        made[SLOTS] = slots
        return made

    def __missing__(self, name: str) -> int:
        return 0

    def add(self, other: "Resources", times: int = 1) -> None:
        """In place: only for totals, since jobs share their vectors."""
        for name, amount in other.items():
            self[name] += amount * times

    def plus(self, other: "Resources", times: int = 1) -> "Resources":
        (total := Resources(self)).add(other, times)
        return total

    def left_after(self, taken: "Resources") -> "Resources":
        return Resources({name: max(0, amount - taken[name]) for name, amount in self.items()})

    def least(self, other: "Resources") -> "Resources":
        return Resources({name: min(amount, other[name]) for name, amount in self.items()})

    def lacks(self, wanted: "Resources") -> str | None:
        """The first resource of which there is too little."""
        for name, amount in wanted.items():
            if self[name] < amount:
                return name
        return None

    def is_helped_by(self, more: "Resources", wanted: "Resources") -> bool:
        """Whether `more` has any of what this lacks of `wanted`."""
        return any(more[name] and self[name] < amount for name, amount in wanted.items())

    def how_many(self, wanted: "Resources") -> int:
        return min(self[name] // amount for name, amount in wanted.items())


NOTHING: Final = Resources()


def format_amount(name: str, amount: int) -> str:
    if name in (CPU, MEMORY):
        return format_cores(amount) if name == CPU else format_size(amount)
    return f"{amount} GPU{'s' * (amount != 1)}" if name == GPUS else f"{amount} {name}"


class Shortage(NamedTuple):
    """`most` is among the rooms with enough of the resources before; `narrowed` if some lacked."""

    name: str
    most: int
    narrowed: bool


def shortage(rooms: Iterable[Resources], wanted: Resources) -> Shortage | None:
    """Why none of these rooms is large enough, unless one is or there are none."""
    left, narrowed = list(rooms), False
    for name, amount in wanted.items() if left else ():
        if not (enough := [room for room in left if room[name] >= amount]):
            return Shortage(name, max(room[name] for room in left), narrowed)
        left, narrowed = enough, narrowed or len(enough) < len(left)
    return None
