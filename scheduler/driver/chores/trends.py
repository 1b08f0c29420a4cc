"""Samples the pools for the charts, and stores the points so that the next leader has them."""

import asyncio

import msgspec

from ...core.accounting.trends import SAMPLE_MS, SPANS, Point, Trend, Trends
from ..driver import Driver

SAMPLE_SECONDS = SAMPLE_MS / 1000
# While a pool is idle, its points are stored only when this many have gathered.
IDLE_POINTS = 15

_decode = msgspec.json.Decoder(Point).decode


class TrendKeeper:
    def __init__(self, driver: Driver) -> None:
        self.trends, self._driver = Trends(), driver
        self._has_sampled = asyncio.Event()

    async def current(self) -> Trends:
        await self._has_sampled.wait()
        return self.trends

    async def step(self) -> bool:
        driver = self._driver
        if driver.stale:
            return False
        if not self._has_sampled.is_set():
            for name in list(driver.cluster.pools):
                self.trends[name] = await self._stored(name)
        self.trends.sample(driver.cluster, driver.clock())
        self._has_sampled.set()
        due = {name: trend for name, trend in self.trends.items() if _is_due(trend)}
        if due and not driver.cluster.is_short_of_space:
            rows = [
                (name, *place, msgspec.json.encode(point))
                for name, trend in due.items()
                for place, point in trend.unsaved.items()
            ]
            async with driver.database.transaction() as transaction:
                await transaction.write_rows("put_trends", rows)
            for trend in due.values():
                trend.unsaved.clear()
        return False

    async def _stored(self, pool: str) -> Trend:
        trend = Trend()
        for span in SPANS:
            rows = await self._driver.database.read("trends", pool=pool, span=span)
            for point in sorted((_decode(body) for (body,) in rows), key=lambda point: point.at):
                trend.add(span, point)
        return trend


def _is_due(trend: Trend) -> bool:
    is_busy = trend.latest and (trend.latest.users or trend.latest.jobs_per_second)
    return bool(is_busy) or len(trend.unsaved) >= IDLE_POINTS
