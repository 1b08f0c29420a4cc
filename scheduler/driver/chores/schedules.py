"""Submits the batches of schedules that are due."""

import logging
import os
from collections.abc import Awaitable, Callable

from ...core.jobs import firings
from ...db.database import Row, StoreError
from ...db.records import schedule_record
from ...db.staging import NewRequest
from ...model import Problem
from ...model.schedules import Firing, batch_for
from ...model.specs import BatchSpec
from ...runtime.fairness import on_behalf_of
from ...submission.plan import Plan
from ..driver import Driver
from ..handlers.schedules import conclude
from .polling import Poller

log = logging.getLogger(__name__)

ANSWER_SECONDS = 30

Planner = Callable[[str, BatchSpec], Awaitable[Plan]]
"""As if that user had submitted it now."""


class Schedules(Poller):
    """A firing may be asked for twice, as after a crash. The driver takes in only the first."""

    def __init__(self, driver: Driver, plan: Planner) -> None:
        super().__init__("schedules", "due_schedules", driver)
        self._plan = plan

    def _identify(self, row: Row) -> tuple[Row, str]:
        return row[:2], row.user_name

    async def handle(self, row: Row) -> None:
        with self._driver.answers.watch(request_id := os.urandom(16).hex()) as watch:
            if await self.fire(row, request_id):
                await watch.wait(ANSWER_SECONDS)

    async def fire(self, row: Row, request_id: str) -> bool:
        """Whether it has recorded that request."""
        driver, schedule = self._driver, schedule_record(row)
        # If its times cannot be worked out, as in a zone that this server lacks, it is paused.
        firing, reason, refusal = Firing(row.name, row.due, row.due, None), None, None
        try:
            firing, reason = firings.decide(schedule, driver.clock(), row.is_running)
            if not reason:
                with on_behalf_of(schedule.user):
                    return await self._submit(schedule.user, firing, request_id)
        except Problem as problem:
            if problem.status == 503:  # It is tried again.
                raise
            refusal = problem.detail
        except StoreError:
            raise
        except Exception:  # As from an admission hook.
            log.exception("the schedule %s failed", schedule.key)
            refusal = "the server failed; its log has the cause"
        async with driver.turn() as turn:
            await conclude(turn, schedule.user, firing, skipped=reason, refusal=refusal)
        return False

    async def _submit(self, user: str, firing: Firing, request_id: str) -> bool:
        row = await self._driver.database.read_one("schedule", user=user, name=firing.name)
        if row is None:
            return False
        plan = await self._plan(user, batch_for(row.batch, firing.name, firing.at))
        plan.firing, pool = firing, next((line.pool for line in plan.lines.values()), None)
        await self._driver.recorder.record(
            NewRequest(request_id, user, None, None, pool=pool), plan
        )
        return True
