"""How many more instances a pool could use: the fair-share head of its demand, packed on paper."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from ..model.messages import Offer
from ..model.states import READY
from .demand import rank
from .entities import Amounts, Holder, Instance, Line
from .fleet import accepts
from .pool import Pool
from .standing import Account

STEPS_PER_PASS = 20_000


@dataclass(slots=True)
class _Bin:
    offer: Offer
    free: Amounts
    slots: int
    time_left: int | None
    instance: Instance | None = None

    def room_for(self, line: Line) -> int:
        assert line.queue
        job = line.window[0] if line.window else None
        memory, timeout = (job.memory, job.timeout) if job else (line.min_memory, line.min_timeout)
        if not accepts(self.offer, line.queue.need) or (
            timeout and self.time_left is not None and timeout > self.time_left
        ):
            return 0
        size = (line.traits.cpu, memory, line.traits.gpus)
        return min(
            self.slots, *(have // want for have, want in zip(self.free, size, strict=True) if want)
        )

    def take(self, line: Line, count: int) -> None:
        memory = line.window[0].memory if line.window else line.min_memory
        size = (line.traits.cpu, memory, line.traits.gpus)
        self.free = self.free.minus(Amounts(*(count * amount for amount in size)))
        self.slots -= count


def lines_in_order(account: Account) -> list[Line]:
    return sorted((line for line in account.lines.values() if line.queue), key=rank)


def fits_new_instance(pool: Pool, line: Line) -> bool:
    return bool(pool.supply.expected and _new_bin(pool).room_for(line))


def _new_bin(pool: Pool) -> _Bin:
    offer = pool.supply.expected
    assert offer
    size = Amounts(offer.cpu, offer.memory, offer.gpus)
    return _Bin(offer, size, offer.slots, pool.supply.longest_timeout)


class Packing:
    """Counts up to `most` `new` instances. `wanted` are the present ones that would get a job."""

    def __init__(self, pool: Pool, now: int, most: int) -> None:
        self.new = 0
        self.wanted: set[Instance] = set()
        self._pool, self._most, self._steps = pool, most, STEPS_PER_PASS
        self._granted: Counter[Holder] = Counter()
        self._bins = [
            _Bin(i.offer, i.free, i.offer.slots - len(i.attempts), i.time_left(now), i)
            for i in pool.fleet.instances.values()
            if i.state == "Active" and i.free_cpu and not i.reservation
        ]
        for instance in pool.supply.booting:
            self._bins.append(booting := _new_bin(pool))
            booting.instance = instance
        accounts = [account for account in pool.accounts.values() if account.lines]
        turns = [(a.share, n, a, self._serve(a)) for n, a in enumerate(accounts)]
        heapq.heapify(turns)
        while turns and self._steps > 0:
            share, n, account, serving = heapq.heappop(turns)
            if cpu := next(serving, 0):
                heapq.heappush(turns, (share + account.share_of(cpu, 0, 0), n, account, serving))

    def _serve(self, account: Account) -> Iterator[int]:
        """Packs its jobs, and yields the cores after each bin."""
        holders = (account.owner, account.project)
        for line in lines_in_order(account):
            left, cpu = line.counts[READY], line.traits.cpu
            bins = chain(self._bins, self._more_bins(line))
            while (
                allowed := min(
                    left, *((h.max_cpu - h.cpu - self._granted[h]) // cpu for h in holders)
                )
            ) > 0:
                self._steps -= 1
                if self._steps <= 0 or (place := next(bins, None)) is None:
                    break
                if count := min(allowed, place.room_for(line)):
                    place.take(line, count)
                    left -= count
                    self._granted.update(dict.fromkeys(holders, count * cpu))
                    if place.instance:
                        self.wanted.add(place.instance)
                    yield count * cpu

    def _more_bins(self, line: Line) -> Iterator[_Bin]:
        while self.new < self._most and fits_new_instance(self._pool, line):
            self.new += 1
            self._bins.append(_new_bin(self._pool))
            yield self._bins[-1]
