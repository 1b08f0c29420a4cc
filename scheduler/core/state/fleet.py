"""The instances of one pool, their earmarks, and the searches among them. A search changes only
its own index. scheduling/backfill.py decides what is earmarked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeAlias

from sortedcontainers import SortedKeyList

from ...model.records import Job
from ...model.resources import CPU, GPUS, NOTHING, ONE_GPU, SLOTS, Resources
from .entities import Instance, Line
from .fit import could_run, unreserved_cpu, why_not
from .requirements import Requirements

_Index: TypeAlias = "SortedKeyList[Instance, tuple[int, str]]"


@dataclass(slots=True, eq=False)
class Earmark:
    """An earmark always has an instance for every one of its job's nodes. So no two gangs can
    each hold a part of what the other waits for.

    `shadow_time` is how long until the job should have its room, and `extra` is what it will then
    leave over. Unless it `trusts_guesses`, only a timeout shows that another job ends by then. It
    `lends` idle room to preemptible jobs, and `is_binding` once it has kept another job out. One
    `for_preemption` admits no other job while its job's victims stop. One that is `among` the
    owners of a reservation concerns nobody else."""

    line: Line
    job: Job
    wanted: Requirements
    instances: list[Instance]
    made_at: int
    # When its instances were last chosen.
    chosen_at: int = 0
    trusts_guesses: bool = True
    shadow_time: int | None = None
    extra: dict[Instance, Resources] = field(default_factory=dict)
    lends: bool = False
    is_binding: bool = False
    overdue: bool = False
    for_preemption: bool = False
    among: str = ""

    @property
    def is_counted(self) -> bool:
        """Whether it is its account's one earmark, and counts against the pool's limit."""
        return not (self.for_preemption or self.among)

    @property
    def is_clearing(self) -> bool:
        return any(a.preempted for instance in self.instances for a in instance.attempts.values())

    def ends_in_time(self, timeout: int | None, guess: int) -> bool:
        """A guess is rounded up, so that a job never goes ahead beside one that is like it."""
        length = min(guess + 1, timeout or 2**62) if guess and self.trusts_guesses else timeout
        return length is not None and self.shadow_time is not None and length <= self.shadow_time

    def can_spare(self, instance: Instance, resources: Resources) -> bool:
        return not self.extra.get(instance, NOTHING).lacks(resources)

    def admits(self, other: Requirements, instance: Instance) -> bool:
        """Whether this job can start here without delaying the one that it is held for."""
        if self.among and self.among not in other.constraints.owned:
            return True
        borrows = other.preemptible and self.lends
        return (
            borrows
            or self.ends_in_time(other.timeout, other.guess)
            or self.can_spare(instance, other.resources)
        )


def _each_once(instances: Iterable[Instance]) -> Iterator[Instance]:
    seen = set()
    for instance in instances:
        if instance not in seen:
            seen.add(instance)
            yield instance


class Fleet:
    def __init__(self) -> None:
        self.now = 0
        self.instances: dict[str, Instance] = {}
        self.total = Resources()
        self.earmarked: dict[Instance, Earmark] = {}
        # Since the last pass looked: whether any instance has gained room; has come or gone.
        self.grown = self.reshaped = False
        # Healthy instances with room for anyone, by those cores: without GPUs, and then with.
        self._indexed: dict[Instance, tuple[int, str]] = {}
        self._by_free_cpu: tuple[_Index, ...] = tuple(
            SortedKeyList(key=self._indexed.__getitem__) for _ in range(2)
        )
        # A turn changes an instance many times, so it is indexed again only before a search.
        self._stale: dict[Instance, None] = {}
        self._most_free_cpu = 0
        self._last_found: tuple[Requirements, Instance] | None = None
        # The instances with room on a GPU that is shared already, and the most that is left of one.
        self._sharing: dict[Instance, int] = {}
        # The instances with room in a reservation, by its name. Those that lend are also under
        # None.
        self._reserved: defaultdict[str | None, dict[Instance, None]] = defaultdict(dict)
        self._reserved_under: dict[Instance, list[str | None]] = {}

    def changed(self, instance: Instance) -> None:
        """Call when an instance's health changes, or it gains room."""
        self._stale[instance] = None
        self._last_found, self.grown = None, True

    def filled(self, instance: Instance) -> None:
        """Call when an instance loses room."""
        self._stale[instance] = None

    def earmark(self, earmark: Earmark) -> None:
        self.earmarked |= dict.fromkeys(earmark.instances, earmark)
        self._last_found = None

    def could_run(self, wanted: Requirements) -> bool:
        """Whether enough instances could run the job, even if they are full or away."""
        able = (i for i in self.instances.values() if could_run(wanted, i, self.now))
        return any(islice(able, wanted.constraints.nodes - 1, None))

    def large_enough(self, wanted: Requirements) -> Iterator[Instance]:
        """The healthy instances that could run the job, by free cores downwards."""
        if self._stale:
            self._reindex()
        with_room = map(reversed, self._indexes_for(wanted))
        full = (i for i in self.instances.values() if i not in self._indexed and i.healthy)
        return (i for i in chain(*with_room, full) if could_run(wanted, i, self.now))

    def best_fit(self, wanted: Requirements) -> tuple[Sequence[Instance], Sequence[Earmark]]:
        """A healthy instance with room for each of the job's nodes, or none; and the earmarks
        that kept the job out. Earmarked instances come last."""
        # Outside their reservations, owners fit as anyone does.
        like = wanted.as_of_anyone() if wanted.constraints.owned else wanted
        if self._last_found:
            # Filling an instance leaves it the best fit for the same job, or for a larger one.
            last, instance = self._last_found
            if (like == last or like.at_least(last)) and not why_not(
                wanted, instance, instance.free, self.now
            ):
                return (instance,), ()
        if self._stale:
            self._reindex()
        reserved = self._reserved_for(wanted) if self._reserved_under else ()
        if wanted.resources[CPU] > self._most_free_cpu and not reserved:
            return (), ()
        nodes, part_of_gpu = wanted.constraints.nodes, wanted.resources[GPUS] % ONE_GPU
        found, earmarked, kept_out_by = list[Instance](), list[Instance](), []
        candidates = () if wanted.constraints.within else self._best_first(wanted, part_of_gpu)
        if reserved:  # They come last, so that a guest borrows only where nothing else has room.
            candidates = _each_once(chain(candidates, *reserved))
        for instance in candidates:
            if not why_not(wanted, instance, instance.free, self.now):
                (earmarked if instance in self.earmarked else found).append(instance)
                if len(found) == nodes:
                    if nodes == 1 and not part_of_gpu:
                        self._last_found = like, instance
                    return found, ()
        if len(found) + len(earmarked) < nodes:
            return (), ()
        for instance in earmarked:
            if not self.earmarked[instance].admits(wanted, instance):
                kept_out_by.append(self.earmarked[instance])
                continue
            found.append(instance)
            if len(found) == nodes:
                return found, kept_out_by
        return (), kept_out_by

    def _reserved_for(self, wanted: Requirements) -> list[dict[Instance, None]]:
        names = [*sorted(wanted.constraints.owned), *[None] * wanted.preemptible]
        return [found for name in names if (found := self._reserved.get(name))]

    def _index_reserved(self, instance: Instance, has_room: bool) -> None:
        for name in self._reserved_under.pop(instance, ()):
            self._reserved[name].pop(instance, None)
        begun = [a.reservation for a in instance.allotments if self.now in a.reservation.span]
        if has_room and begun:
            lends = any(reservation.settings.lend for reservation in begun)
            names = self._reserved_under[instance] = [*(r.name for r in begun), *[None] * lends]
            for name in names:
                self._reserved[name][instance] = None

    def _indexes_for(self, wanted: Requirements) -> Sequence[_Index]:
        return self._by_free_cpu[1:] if GPUS in wanted.resources else self._by_free_cpu

    def _best_first(self, wanted: Requirements, part_of_gpu: int) -> Iterable[Instance]:
        """The fewest free cores first, and instances with GPUs after those without. But a part of
        a GPU goes to a device that is shared already, so that whole ones stay free."""
        indexes, least = self._indexes_for(wanted), (wanted.resources[CPU], "")
        by_cores = chain.from_iterable(index.irange_key(least) for index in indexes)
        if not part_of_gpu:
            return by_cores
        sharing = {i: left for i, left in self._sharing.items() if left >= part_of_gpu}
        rest = (instance for instance in by_cores if instance not in sharing)
        return chain(sorted(sharing, key=sharing.__getitem__), rest)

    def _reindex(self) -> None:
        for instance in self._stale:
            index, cpu = self._by_free_cpu[GPUS in instance.capacity], instance.free[CPU]
            has_room = cpu and instance.free[SLOTS] and instance.healthy
            if instance.allotments or instance in self._reserved_under:
                self._index_reserved(instance, bool(has_room))
                cpu = min(cpu, unreserved_cpu(instance, self.now)) if has_room else 0
                has_room = cpu > 0
            place = (cpu, instance.name) if has_room else None
            if GPUS in instance.capacity:
                self._sharing[instance] = max(instance.free.leftovers.values(), default=0)
                if not (has_room and self._sharing[instance]):
                    del self._sharing[instance]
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
