"""The instances of one pool, and the search for room on them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from sortedcontainers import SortedKeyList

from ..model.messages import Offer
from .entities import Instance

if TYPE_CHECKING:
    from .demand import Need


def accepts(offer: Offer, need: Need) -> bool:
    if need.regions and offer.labels.get("region", "") not in need.regions:
        return False
    able = offer.trust >= need.trust and offer.runs >= need.runs
    return able and (not need.labels or offer.labels.items() >= set(need.labels))


def could_hold(instance: Instance, need: Need, memory: int) -> bool:
    offer = instance.offer
    fits = offer.cpu >= need.cpu and offer.memory >= memory and offer.gpus >= need.gpus
    return fits and accepts(offer, need)


class Fleet:
    def __init__(self) -> None:
        self.now = 0
        self.instances: dict[str, Instance] = {}
        self.cpu = self.memory = self.gpus = 0
        # Whether any instance has gained room since the demand last looked.
        self.grown = False
        # Whether an instance has come or gone since then.
        self.reshaped = False
        # The part of the pool that one millicore, one byte and one GPU are.
        self.fractions = (0.0, 0.0, 0.0)
        # Healthy instances with room, by free cores: those without GPUs, then those with.
        self._filed: dict[Instance, tuple[int, str]] = {}
        self._by_free_cpu: tuple[SortedKeyList[Instance, tuple[int, str]], ...] = tuple(
            SortedKeyList(key=self._filed.__getitem__) for _ in range(2)
        )
        # A turn changes an instance many times, so it is filed again only before a search.
        self._misfiled: dict[Instance, None] = {}
        self._most_free_cpu = 0
        self._last_found: tuple[Need, int, Instance] | None = None

    def add(self, instance: Instance) -> None:
        self.instances[instance.name] = instance
        self._count(instance, 1)

    def remove(self, instance: Instance) -> None:
        del self.instances[instance.name]
        self._count(instance, -1)

    def _count(self, instance: Instance, sign: int) -> None:
        self.cpu += sign * instance.offer.cpu
        self.memory += sign * instance.offer.memory
        self.gpus += sign * instance.offer.gpus
        self.fractions = (1 / (self.cpu or 1), 1 / (self.memory or 1), 1 / (self.gpus or 1))
        self.reshaped = True
        self.changed(instance)

    def changed(self, instance: Instance) -> None:
        """Call when an instance's health changes, or it gains room."""
        self._misfiled[instance] = None
        self._last_found = None
        self.grown = True

    def filled(self, instance: Instance) -> None:
        """Call when an instance loses room."""
        self._misfiled[instance] = None

    def forget_last_search(self) -> None:
        self._last_found = None

    def possible(self, need: Need) -> bool:
        """Whether some instance, even if it is full or away, could run such a job."""
        if need.possible is None:
            need.possible = any(
                could_hold(i, need, need.min_memory) for i in self.instances.values()
            )
        return need.possible

    def has_room_for(self, need: Need) -> bool:
        """For the smallest and shortest job with this need."""
        return self.tightest(need, need.min_memory, need.min_timeout) is not None

    def roomiest(self, need: Need, memory: int, timeout: int | None) -> Iterator[Instance]:
        """The healthy instances that are large enough for the job, by free cores downwards."""
        if self._misfiled:
            self._refile()
        with_room = map(reversed, self._by_free_cpu[need.gpus > 0 :])
        full = (i for i in self.instances.values() if i.healthy and i not in self._filed)
        large = (i for i in chain(*with_room, full) if could_hold(i, need, memory))
        return (instance for instance in large if instance.outlasts(timeout, self.now))

    def tightest(self, need: Need, memory: int, timeout: int | None) -> Instance | None:
        """The healthy instance with the fewest free cores that has room for the job. Instances
        with GPUs come after those without, and reserved ones last."""
        if self._last_found:
            # Filling an instance leaves it the tightest for the same job, or for a larger one.
            last_need, last_memory, instance = self._last_found
            if (
                last_need is need
                and instance.free_cpu >= need.cpu
                and last_memory <= memory <= instance.free_memory
                and instance.free_gpus >= need.gpus
                and len(instance.attempts) < instance.offer.slots
                and not instance.ends_at
            ):
                return instance
        if self._misfiled:
            self._refile()
        if need.cpu > self._most_free_cpu:
            return None
        reserved = []
        for index in self._by_free_cpu[need.gpus > 0 :]:
            for instance in index.irange_key((need.cpu, "")):
                if (
                    instance.free_memory >= memory
                    and instance.free_gpus >= need.gpus
                    and accepts(instance.offer, need)
                    and instance.outlasts(timeout, self.now)
                ):
                    if instance.reservation is None:
                        self._last_found = (need, memory, instance)
                        return instance
                    reserved.append(instance.reservation)
        for reservation in reserved:
            if reservation.admits(need, memory, timeout):
                return reservation.instance
        return None

    def _refile(self) -> None:
        for instance in self._misfiled:
            index = self._by_free_cpu[instance.offer.gpus > 0]
            has_room = instance.free_cpu and len(instance.attempts) < instance.offer.slots
            place = (instance.free_cpu, instance.name) if has_room and instance.healthy else None
            if place == self._filed.get(instance):
                continue
            if instance in self._filed:
                index.remove(instance)
                del self._filed[instance]
            if place:
                self._filed[instance] = place
                index.add(instance)
        self._misfiled.clear()
        self._most_free_cpu = max((i[-1].free_cpu for i in self._by_free_cpu if i), default=0)
