"""How many more instances a pool could use: the fair-share head of its demand, packed on paper."""

from collections.abc import Iterator
from itertools import chain, islice

from ...model.resources import CPU, Resources
from ...model.states import READY
from ..shares import CapTally, Projection
from ..state import Instance, Line, Pool, Requirements
from ..state.fit import could_run, why_not
from ..state.prefetch import known_sizes
from ..state.ready import rank

STEPS_PER_PASS = 20_000


class Packing:
    """Counts up to `most` `new` instances. `wanted` are the present ones that would get a job.
    `incomplete` is the job of the first gang that holds some of them, and waits for new ones."""

    def __init__(self, pool: Pool, most: int) -> None:
        self.new = 0
        self.wanted: set[Instance] = set()
        self.incomplete: int | None = None
        self._pool, self._most, self._steps = pool, most, STEPS_PER_PASS
        self._granted = CapTally()
        self._next = next_instance = pool.supply.next_instance(pool.now)
        # A bin is an instance, the instance whose offer it goes by, and the room left on it.
        usable = (i for i in pool.fleet.instances.values() if i.state == "Active" and i.free[CPU])
        self._bins = [(i, i, Resources(i.free)) for i in usable if i not in pool.fleet.reserved]
        if next_instance:
            self._bins += [
                (i, next_instance, Resources(next_instance.free)) for i in pool.supply.booting
            ]
        packing = {a: self._pack(lines) for a, lines in pool.ready.lines_by_account().items()}
        order = Projection(pool.shares, packing)
        while self._steps > 0 and (account := order.lowest()):
            if packed := next(packing[account], None):
                order.serve(account, packed)
            else:
                order.discard(account)

    def _pack(self, lines: list[Line]) -> Iterator[Resources]:
        """Yields what one account's jobs take of each bin."""
        for line in lines:
            # Take all its jobs to be the size of the first that a new instance could run, and
            # leave out those before that one.
            runnable = (
                (n, size) for n, size in enumerate(known_sizes(line)) if self._fits_new(size)
            )
            skipped, wanted = next(runnable, (0, next(known_sizes(line))))
            left = line.counts[READY] - min(skipped, len(line.window))
            if line.traits.nodes > 1:
                yield from self._pack_gangs(line, wanted, left)
                continue
            for instance, like, room in chain(self._bins, self._more_bins(wanted)):
                self._steps -= 1
                below_caps = self._granted.how_many(line.capped, wanted.resources, left)
                if self._steps <= 0 or below_caps <= 0:
                    break
                if not why_not(wanted, like, room, self._pool.now):
                    count = min(below_caps, room.how_many(wanted.resources))
                    self.new += instance is self._next and room == like.capacity
                    room.add(wanted.resources, -count)
                    self._granted.add(line.capped, wanted.resources, count)
                    self.wanted.add(instance)
                    yield wanted.resources.times(count)
                    if not (left := left - count):
                        break

    def _pack_gangs(self, line: Line, wanted: Requirements, count: int) -> Iterator[Resources]:
        """A gang is packed whole, or not at all."""
        pool, nodes, own = self._pool, line.traits.nodes, self._pool.reservations.get(line.account)
        reserved = own.instances if own and own.line is line else []
        usable = [(i, i, Resources(i.free)) for i in reserved]
        is_possible_now = pool.fleet.could_run(wanted)
        if not is_possible_now and pool.now < pool.supply.gangs_rest_until:
            return  # It was given up lately. Wanting its instances would keep them idle again.
        for _ in range(self._granted.how_many(line.capped, wanted.total, count)):
            self._steps -= len(self._bins) + 1
            fitting = (
                b for b in chain(usable, self._bins) if not why_not(wanted, *b[1:], pool.now)
            )
            bins = list(islice(fitting, nodes))
            if self._steps <= 0 or not self._may_add(wanted, nodes - len(bins), is_possible_now):
                return
            if not is_possible_now and any(instance.connected for instance, _, _ in bins):
                self.incomplete = self.incomplete or rank(line)[1]
            while len(bins) < nodes:
                bins.append(self._new_bin())
            for instance, like, room in bins:
                self.new += instance is self._next and room == like.capacity
                room.add(wanted.resources, -1)
                self.wanted.add(instance)
            self._granted.add(line.capped, wanted.total)
            yield wanted.total

    def _may_add(self, gang: Requirements, lacking: int, is_possible_now: bool) -> bool:
        """Whether to ask for the `lacking` instances of a gang. If the pool has room for only some,
        they would stand idle; that is accepted only for a gang that could not run otherwise."""
        pool = self._pool
        if not lacking:
            return True
        if pool.now < pool.supply.gangs_rest_until or self.new >= self._most:
            return False
        room = pool.settings.max_instances - len(pool.supply.instances) - self.new
        is_needed = not (is_possible_now or self.new or self.wanted) and pool.could_grow_for(gang)
        return self._fits_new(gang) and (lacking <= room or is_needed)

    def _new_bin(self) -> tuple[Instance, Instance, Resources]:
        assert self._next
        self._bins.append((self._next, self._next, Resources(self._next.capacity)))
        return self._bins[-1]

    def _fits_new(self, wanted: Requirements) -> bool:
        return bool(self._next and could_run(wanted, self._next, self._pool.now))

    def _more_bins(self, wanted: Requirements) -> Iterator[tuple[Instance, Instance, Resources]]:
        while self.new < self._most and self._fits_new(wanted):
            yield self._new_bin()
