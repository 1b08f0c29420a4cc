"""The instances of one pool, and the searches among them. A search changes only its own index."""

from collections.abc import Iterator, Sequence
from itertools import chain

from sortedcontainers import SortedKeyList

from ...model.resources import CPU, GPUS, SLOTS, Resources
from .entities import Instance
from .fit import could_run, why_not
from .requirements import Requirements
from .reservations import Reservation


class Fleet:
    def __init__(self) -> None:
        self.now = 0
        self.instances: dict[str, Instance] = {}
        self.total = Resources()
        self.reserved: dict[Instance, Reservation] = {}
        # Since the last pass looked: whether any instance has gained room; has come or gone.
        self.grown = self.reshaped = False
        # Healthy instances with room, by free cores: those without GPUs, then those with.
        self._indexed: dict[Instance, tuple[int, str]] = {}
        self._by_free_cpu: tuple[SortedKeyList[Instance, tuple[int, str]], ...] = tuple(
            SortedKeyList(key=self._indexed.__getitem__) for _ in range(2)
        )
        # A turn changes an instance many times, so it is indexed again only before a search.
        self._stale: dict[Instance, None] = {}
        self._most_free_cpu = 0
        self._last_found: tuple[Requirements, Instance] | None = None

    def changed(self, instance: Instance) -> None:
        """Call when an instance's health changes, or it gains room."""
        self._stale[instance] = None
        self._last_found, self.grown = None, True

    def filled(self, instance: Instance) -> None:
        """Call when an instance loses room."""
        self._stale[instance] = None

    def reserve(self, reservation: Reservation) -> None:
        self.reserved[reservation.instance], self._last_found = reservation, None

    def could_run(self, wanted: Requirements) -> bool:
        """Whether some instance could, even if it is full or away."""
        return any(could_run(wanted, i, self.now) for i in self.instances.values())

    def large_enough(self, wanted: Requirements) -> Iterator[Instance]:
        """The healthy instances that could run the job, by free cores downwards."""
        if self._stale:
            self._reindex()
        with_room = map(reversed, self._by_free_cpu[GPUS in wanted.resources :])
        full = (i for i in self.instances.values() if i not in self._indexed and i.healthy)
        return (i for i in chain(*with_room, full) if could_run(wanted, i, self.now))

    def best_fit(self, wanted: Requirements) -> tuple[Instance | None, Sequence[Reservation]]:
        """The healthy instance with the fewest free cores that has room, and the reservations that
        kept the job out. Instances with GPUs come after those without, and reserved ones last."""
        if self._last_found:
            # Filling an instance leaves it the best fit for the same job, or for a larger one.
            last, instance = self._last_found
            if (wanted == last or wanted.at_least(last)) and not why_not(
                wanted, instance, instance.free, self.now
            ):
                return instance, ()
        if self._stale:
            self._reindex()
        if (cpu := wanted.resources[CPU]) > self._most_free_cpu:
            return None, ()
        reservations = []
        for index in self._by_free_cpu[GPUS in wanted.resources :]:
            for instance in index.irange_key((cpu, "")):
                if not why_not(wanted, instance, instance.free, self.now):
                    if instance not in self.reserved:
                        self._last_found = wanted, instance
                        return instance, ()
                    reservations.append(self.reserved[instance])
        for place, reservation in enumerate(reservations):
            if reservation.admits(wanted):
                return reservation.instance, reservations[:place]
        return None, reservations

    def _reindex(self) -> None:
        for instance in self._stale:
            index, cpu = self._by_free_cpu[GPUS in instance.capacity], instance.free[CPU]
            has_room = cpu and instance.free[SLOTS] and instance.healthy
            place = (cpu, instance.name) if has_room else None
            if place == self._indexed.get(instance):
                continue
            if instance in self._indexed:
                index.remove(instance)
                del self._indexed[instance]
            if place:
                self._indexed[instance] = place
                index.add(instance)
        self._stale.clear()
        self._most_free_cpu = max([i[-1].free[CPU] for i in self._by_free_cpu if i], default=0)
