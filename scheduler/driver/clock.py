"""The driver's clock, which a step of the wall clock does not disturb."""

import time
from collections.abc import Callable

import msgspec

from ..db import records
from ..db.database import Transaction
from ..model.records import AllowanceRecord

# A smaller difference is not worth loading memory again for.
STEP_MS = 1_000


class Clock:
    """It runs by the monotonic clock. When the wall clock steps, this and the stored times of all
    that is under way move by as much, together. So no duration changes, nor any bill or delay.

    Both sources are in nanoseconds.
    """

    def __init__(
        self, wall: Callable[[], int] = time.time_ns, steady: Callable[[], int] = time.monotonic_ns
    ) -> None:
        self._wall, self._steady = wall, steady
        self._origin = wall() - steady()
        # How far the database's times had moved when this first looked, and have since.
        self._moved_before: int | None = None
        self.moved = 0

    def __call__(self) -> int:
        return self.steady() + self.moved

    def steady(self) -> int:
        """For times that are kept only in memory, and outlive its loading."""
        return (self._steady() + self._origin) // 1_000_000

    @property
    def step(self) -> int:
        step = self._wall() // 1_000_000 - self()
        return step if abs(step) > STEP_MS else 0

    async def catch_up(self, transaction: Transaction) -> None:
        """Before memory is loaded. The total is stored, as the commit's outcome may be unknown."""
        total = (await records.read_settings(transaction, "clock", int)).get("moved", 0)
        if self._moved_before is None:
            # Of the steps while no server ran, only one backwards can be told from passing time.
            [(latest,)] = await transaction.read("latest_time")
            behind = self() - (latest or 0)
            step = behind if behind < -STEP_MS else 0
            self._moved_before = total + step
        else:
            self.moved = total - self._moved_before
            step = self.step
            self.moved += step
        if step:
            await _move_times(transaction, step)
            await records.write_setting(transaction, "clock", "moved", total + step)


async def _move_times(transaction: Transaction, step: int) -> None:
    running = [key for (key,) in await transaction.read("running_jobs")]
    for query in ("move_attempts", "move_members"):
        await transaction.write(query, ids=running, step=step)
    for query in (
        "move_backoffs",
        "move_outbox",
        "move_history",
        "move_uploads",
        "move_batches",
        "move_lines",
    ):
        await transaction.write(query, step=step)
    allowances = await records.read_settings(transaction, "allowance", AllowanceRecord)
    for pool, allowance in allowances.items():
        allowance.as_of += step
        await records.write_setting(transaction, "allowance", pool, allowance)
    for instance in map(records.instance, await transaction.read("live_instances")):
        if origin := instance.origin:
            origin.asked_at += step
        encoded = origin and msgspec.json.encode(origin)
        await transaction.write("move_instance", name=instance.name, origin=encoded, step=step)
