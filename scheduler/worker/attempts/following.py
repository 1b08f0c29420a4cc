"""Which leased job takes the room of one that ends, and when the others are returned.

A plain follower is given to the runner while the job before it still runs, so that the room does
not wait for the worker. Any other begins like every job, once the worker has the outcome.
"""

import asyncio
import logging
from functools import partial
from typing import Protocol

from ...model import AttemptId
from ...model.messages import INLINE_LOG_BYTES, Orders
from ..host.launch import LONG_SPEC_BYTES
from ..host.machine import Machine
from ..host.orders import for_command
from ..runner.protocol import Follower, Outcome, clock
from ..runner_handle import Execution
from .attempt import WorkerAttempt
from .checks import Checks
from .leases import Leased, Leases

log = logging.getLogger(__name__)


class Holder(Protocol):
    """What this needs of `Attempts`, which imports it."""

    running: dict[AttemptId, WorkerAttempt]
    checks: Checks
    draining: bool
    pause: str | None
    patience: float
    has_news: asyncio.Event

    def end(self, attempt: WorkerAttempt, outcome: Outcome) -> None: ...


class Following:
    def __init__(self, machine: Machine, holder: Holder) -> None:
        self.leases = Leases()
        self._machine, self._holder = machine, holder
        self._timer: asyncio.TimerHandle | None = None

    def obey(self, orders: Orders) -> None:
        self.leases.add(orders)
        self.review(keeps=not orders.recall)

    def review(self, keeps: bool = True) -> None:
        """Return the leased jobs that cannot begin here, and look again when a lease ends."""
        holder, now = self._holder, clock()
        keeps &= not (holder.draining or holder.pause or holder.checks.pause or holder.checks.drain)
        rooms = {a.room for a in holder.running.values() if a.room} if keeps else set()
        if self._timer:
            self._timer.cancel()
        if ends_at := self.leases.keep_only(rooms, now):
            self._timer = asyncio.get_running_loop().call_later((ends_at - now) / 1000, self.review)
        if self.leases.returned:
            holder.has_news.set()

    async def forget(self) -> None:
        """Drop every lease before a Hello, which returns each leased job that it does not list. A
        job that a runner has just taken must be listed, so this waits for that runner's outcome."""
        self.review(keeps=False)
        while self.leases.behind:
            await asyncio.shield(self._holder.running[next(iter(self.leases.behind))].end_of())
            self.review(keeps=False)
        self.leases.returned.clear()

    def begun_after(self, ended: WorkerAttempt, outcome: Outcome) -> WorkerAttempt | None:
        """Gives the follower that the ended job's runner has begun, and hands it the workspace."""
        follower, ended.follower = ended.follower, None
        behind = self.leases.behind.pop(ended.id, None)
        if behind and outcome.follower:
            ended.workspace = None
            return follower
        if behind:
            self.leases.put_back(behind[0])
        return None

    def next_after(self, ended: WorkerAttempt) -> WorkerAttempt | None:
        """Choose a follower, and name it in the ended job's result. That result must not wait for a
        log, since the follower's has to come after it. No job follows a failure, or a broken
        machine would use up its leases before anyone knew."""
        result, now = ended.result, clock()
        assert result and ended.room
        if (result.reason, result.exit_code) != ("exited", 0) or ended.stop_reason:
            return None
        if not (leased := self.leases.take(ended.room, now)):
            return None
        result.follower, result.followed_at = leased.start.job, now
        return self._attempt_of(leased)

    def put_behind(self, attempt: WorkerAttempt) -> None:
        """As a follower begins, offer its runner the next leased job. A job that a runner cannot
        begin by itself is left for `next_after`."""
        execution, checks = attempt.runner, self._holder.checks
        if not (attempt.is_plain and attempt.room and execution and execution.handle):
            return
        if attempt.stop_reason or checks.has_prolog or checks.has_epilog:
            return
        if not (leased := self.leases.take(attempt.room, clock())):
            return
        follower = self._attempt_of(leased)
        follower.room, follower.workspace = attempt.room, attempt.workspace
        follower.runner = Execution(None, partial(self._holder.end, follower), follower.batch)
        message = leased.start.unix_user == attempt.unix_user and self._message(follower, leased)
        if message and execution.handle.put_behind(message, follower.runner):
            self.leases.behind[attempt.id], attempt.follower = (leased, execution), follower
        else:
            self.leases.put_back(leased)

    def _attempt_of(self, leased: Leased) -> WorkerAttempt:
        attempt_id = leased.start.job, leased.start.attempt
        attempt = WorkerAttempt(attempt_id, self._machine.launcher.log_path(*attempt_id))
        attempt.order, attempt.is_known = leased[:2], asyncio.Event()
        return attempt

    def _message(self, follower: WorkerAttempt, leased: Leased) -> Follower | None:
        """Gives None unless the job is a plain command that is quick to prepare."""
        start, spec, ends_at = leased
        if len(spec) > LONG_SPEC_BYTES:
            return None
        try:
            launch = self._machine.launcher.prepare(start, spec, [], follower.workspace)
        except Exception:  # Its own start meets this again, and makes it the job's result.
            log.debug("a leased job cannot start", exc_info=True, extra=follower.ids)
            return None
        follower.note_start(start)
        follower.note_launch(launch)
        if not follower.is_plain:
            return None
        order = follower.complete(for_command(self._machine.sandbox, launch), self._holder.patience)
        return Follower(start.job, ends_at, INLINE_LOG_BYTES, tuple(order))
