"""The attempts that a worker holds: from the order to start until the result is acknowledged."""

import asyncio
import contextlib
import logging
import marshal
import math
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable
from functools import partial
from pathlib import Path

from ...model import STRIDE, AttemptId, describe_error
from ...model.messages import (
    ERROR_LENGTH,
    INLINE_LOG_BYTES,
    KILLED_CODE,
    Orders,
    Paused,
    Result,
    Start,
)
from ...model.states import IMAGES, SANDBOXES
from ..config import WorkerConfig
from ..host import network
from ..host.launch import LONG_SPEC_BYTES, Refused
from ..host.machine import Machine
from ..host.orders import for_command
from ..runner.protocol import Outcome
from ..runner.scratch import discard
from . import leases, log_files
from .attempt import WorkerAttempt, send_signal
from .checks import Checks
from .console import Console
from .following import Following
from .journal import Journal, JournalEntry, Progress
from .sampling import Sampler
from .steps import StepSequence

log = logging.getLogger(__name__)

TOMBSTONES = 20_000
# A result whose room is in use again waits this long for others, to share their message and commit.
GATHERING_SECONDS = 0.025


class Attempts:
    def __init__(self, config: WorkerConfig, machine: Machine, journal: Journal) -> None:
        self.unacknowledged: dict[AttemptId, WorkerAttempt] = {}
        self.running: dict[AttemptId, WorkerAttempt] = {}
        # These have ended, but the log has to be uploaded before the result may go.
        self.uploading: dict[AttemptId, WorkerAttempt] = {}
        self.unsent: list[Result] = []
        # A worker that is draining asks for no more jobs. One that is leaving also starts none.
        self.draining = self.leaving = False
        # Why this worker can start no job for now, if it cannot.
        self.pause: str | None = None
        self.checks = Checks(config, machine, self._note_pause)
        # The last worker may have begun attempts that are not among these.
        self.is_unsure = False
        self.dead_sockets: list[Path] = []
        # For how many seconds a job may go on without a worker, as the server says.
        self.patience = 0.0
        self._parsing = asyncio.Lock()
        self.journal = journal
        self.following = Following(machine, self)
        self.leases = self.following.leases
        self._gathering: asyncio.TimerHandle | None = None
        self.has_news = asyncio.Event()
        self.has_logs = asyncio.Event()
        self.emptied = asyncio.Event()
        self._machine, self._launcher = machine, machine.launcher
        self._tasks: set[asyncio.Task[None]] = set()
        self.sampler = Sampler(machine, self.running)
        # Attempts that are over, so that a late or repeated order does not start one again.
        self._tombstones: OrderedDict[AttemptId, None] = OrderedDict()
        # Attempts from before this connection. A restored database may give their ids out again.
        self._carried_over: set[AttemptId] = set()

    def obey(self, orders: Orders) -> None:
        for attempt_id in orders.kill:
            self._kill(attempt_id)
        for start in orders.start:
            attempt_id = (start.job, start.attempt)
            if attempt_id not in self.unacknowledged and attempt_id not in self._tombstones:
                attempt = self.register(attempt_id)
                attempt.order = start, orders.specs[start.spec_key]
                self._start(attempt, *attempt.order)
            elif (
                (held := self.running.get(attempt_id))
                and held.repeated
                and not held.repeated.done()
            ):
                held.timeout = held.timeout or (start.ask.timeout and start.ask.timeout / 1000)
                held.repeated.set_result((start, orders.specs[start.spec_key]))
        for attempt_id, timeout in orders.timeouts:
            if held := self.running.get(attempt_id):
                held.room = None  # It is in another line now, so no leased job may follow it.
                held.set_timeout(timeout / 1000)
        for attempt_id, booked in orders.lowered:
            if held := self.running.get(attempt_id):
                held.booked = min(held.booked, booked)
        if orders.drained:
            self.checks.drain = None
            self.has_news.set()
        if orders.leased or orders.recall:
            self.following.obey(orders)
        for attempt_id, wanted in orders.signals:
            if not send_signal(self.running.get(attempt_id), wanted):
                log.info("a signal came while no command of job %d ran", attempt_id[0])
        for attempt_id in orders.acknowledged:
            if ended := self.unacknowledged.pop(attempt_id, None):
                if attempt_id not in self._carried_over:
                    self._tombstones[attempt_id] = None
                if ended.result and (key := ended.result.follower):
                    self._note_known(key)
        while len(self._tombstones) > TOMBSTONES:
            self._tombstones.popitem(last=False)
        if not self.unacknowledged:
            self.emptied.set()

    def _note_known(self, job: int) -> None:
        if (attempt := self.unacknowledged.get((job, 1))) and attempt.is_known:
            attempt.is_known.set()
            if attempt.id in self.uploading:
                self.has_logs.set()

    def resend_all(self) -> None:
        """Call it for each new connection. Ended attempts are forgotten: no old order can come on
        it, and a server that was restored from a backup gives their ids out again."""
        self._tombstones.clear()
        self._carried_over = self.unacknowledged.keys() - self.awaiting_orders()
        ended = [
            attempt for attempt in self.unacknowledged.values() if attempt.id not in self.uploading
        ]
        self.unsent = [attempt.result for attempt in ended if attempt.result]
        self.has_news.set()

    def awaiting_orders(self) -> list[AttemptId]:
        return [a.id for a in self.running.values() if a.repeated and not a.repeated.done()]

    def note_welcome(self, patience: float) -> None:
        """The server has now ended whatever the last worker may have begun unseen."""
        self.patience, self.is_unsure = patience, False
        while self.dead_sockets:
            log_files.remove(str(self.dead_sockets.pop()))
        self.journal.mark_whole()

    def note_progress(self, attempt: WorkerAttempt, memo: bytes, outcome: Outcome) -> None:
        """Write down that the command has run, since its runner may soon forget that."""
        attempt.progress = Progress(memo, marshal.dumps(tuple(outcome)))
        self.journal.add(attempt.progress, self.entries)

    def save(self) -> bool:
        """Write down the results that are left for the next worker, and say if there are any."""
        entries = self.entries()
        self.journal.mark_incomplete()  # The jobs that still run will be killed, unrecorded.
        if entries:
            self.journal.rewrite(entries)
        self.journal.close()
        return bool(entries)

    def entries(self) -> list[JournalEntry]:
        entries = (
            (a.result, a.id in self.uploading) if a.result else a.progress
            for a in self.unacknowledged.values()
        )
        return [*filter(None, entries)]

    async def housekeep(self) -> bool:
        self._machine.runners.retire_idle()
        if spent := self._launcher.workspaces.retire():
            await asyncio.to_thread(deque, map(discard, spent), 0)
        self.sampler.kernel_kills.look()
        if not self._machine.runners.are_all_listed:
            self.journal.mark_incomplete()
        if (gpus := self._machine.gpus).count:
            await asyncio.to_thread(gpus.look_for_faults)
            gpus.review()
            self.has_news.set()
            await self.sampler.sample_gpus()
        if self.pause:
            self._set_pause(await asyncio.to_thread(self._machine.trouble))
        return False

    @property
    def paused(self) -> Paused:
        gpus, checks = self._machine.gpus, self.checks
        return Paused(self.pause or checks.pause, len(gpus.held), gpus.trouble, checks.drain)

    def _note_pause(self) -> None:
        """Call it when a pause or a drain begins or ends, to return leases and tell the server."""
        self.following.review()
        self.has_news.set()

    def _set_pause(self, pause: str | None) -> None:
        pause = pause and pause[:ERROR_LENGTH]
        if pause != self.pause:
            log.warning("%s", pause or "it can make scratch again, and goes on")
            self.pause = pause
            self._note_pause()
        self.journal.close()  # Its directory may have been made anew.

    def drain(self) -> None:
        self.draining = True
        self._note_pause()

    def leave(self) -> None:
        self.drain()
        self.leaving = True
        for attempt in self.running.values():
            attempt.stop("interrupted")

    def log_uploaded(self, attempt: WorkerAttempt) -> None:
        del self.uploading[attempt.id]
        log_files.remove(attempt.log_path)
        self._report(attempt)

    def register(self, attempt_id: AttemptId) -> WorkerAttempt:
        attempt = WorkerAttempt(attempt_id, self._launcher.log_path(*attempt_id))
        self.unacknowledged[attempt_id] = attempt
        self.emptied.clear()
        return attempt

    def _start(self, attempt: WorkerAttempt, start: Start, spec: bytes) -> None:
        checks = self.checks
        if self.leaving or checks.pause or checks.drain:
            self._decline(attempt, checks.pause or checks.drain)
            return
        peers = start.grants and start.grants.peers
        if peers and not peers.node and not network.is_free(peers.port):
            attempt.is_checked = not attempt.is_prepared
            self.end(attempt, Outcome("interrupted", error=f"port {peers.port} was taken"))
            return
        try:
            attempt.note_start(start)
            if start.ask.gpus and not (attempt.devices or self._take_gpus(attempt, start)):
                self._decline(attempt, "a GPU that it was to have is faulty, or still in use")
                return
            # Parsing a long spec takes time, and so does resolving the names of a gang's nodes.
            is_slow = len(spec) > LONG_SPEC_BYTES or (peers and peers.names != peers.hosts)
            if not attempt.is_prepared and (checks.has_prolog or is_slow):
                attempt.room, self.running[attempt.id] = leases.room_of(start), attempt
                self.in_task(attempt, self._prepare(attempt, start, spec, bool(is_slow)))
                return
            attempt.note_launch(launch := self._launcher.prepare(start, spec, attempt.devices))
            if launch.spec.stdin:
                attempt.console = Console(launch.spec.stdin == "terminal", attempt.fail)
            if launch.view and self._machine.offer.runs < (IMAGES if launch.image else SANDBOXES):
                raise Refused("this worker cannot run images or sandboxes: its log says why")
            if launch.has_steps:
                self.in_task(attempt, StepSequence(self._machine, attempt, launch, self).run())
            else:
                order = attempt.complete(for_command(self._machine.sandbox, launch), self.patience)
                on_end = partial(self.end, attempt)
                attempt.runner = self._machine.runners.run(order, on_end, start.job // STRIDE)
        except (Refused, OSError, ValueError) as error:
            log.debug("cannot start: %s", error, extra=attempt.ids)
            self.end(attempt, Outcome("error", error=describe_error(error), has_begun=False))
            return
        except Exception as error:  # No job may end its worker.
            log.exception("an attempt could not start", extra=attempt.ids)
            self.end(
                attempt, Outcome("error", error=f"the worker failed: {error!r}", has_begun=False)
            )
            return
        attempt.room = leases.room_of(start)
        self.running[attempt.id] = attempt

    def _decline(self, attempt: WorkerAttempt, why: str | None) -> None:
        """Give the job back at no cost to it, since the fault is this machine's."""
        attempt.is_checked = not attempt.is_prepared  # An epilog follows every prolog.
        self.end(attempt, Outcome("interrupted", error=why, has_begun=False))

    def _take_gpus(self, attempt: WorkerAttempt, start: Start) -> bool:
        gpus, attempt.shared_as = self._machine.gpus, start.grants.device if start.grants else None
        attempt.devices = gpus.take(math.ceil(start.ask.gpus), attempt.shared_as) or []
        if not (attempt.devices or gpus.held):
            raise Refused("this worker's GPUs are all in use")
        return bool(attempt.devices)

    async def _prepare(
        self, attempt: WorkerAttempt, start: Start, spec: bytes, is_slow: bool
    ) -> Outcome | None:
        """Run the prolog, and do in a thread what would hold the worker up. Then start the job."""
        attempt.is_prepared = True
        if failure := await self.checks.before(attempt):
            return Outcome("interrupted", error=failure, has_begun=False)
        if is_slow:
            async with self._parsing:
                with contextlib.suppress(Refused, ValueError):  # `_start` meets it again.
                    await asyncio.to_thread(self._launcher.parse, start, spec)
        if attempt.stop_reason:
            return Outcome("cancelled", has_begun=False)
        self._start(attempt, start, spec)
        return None

    def in_task(self, attempt: WorkerAttempt, work: Awaitable[Outcome | None]) -> None:
        """The outcome of the work, if it has one, ends the attempt."""

        async def run() -> None:
            try:
                outcome = await work
            except Exception as error:  # The attempt must end, whatever happened.
                log.exception("an attempt failed", extra=attempt.ids)
                outcome = Outcome("error", error=f"the worker failed: {error!r}", log_size=-1)
            if outcome:
                self.end(attempt, outcome)

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)

    def _kill(self, attempt_id: AttemptId) -> None:
        if attempt := self.running.get(attempt_id):
            attempt.stop(attempt.stop_reason or "cancelled")
        elif attempt_id not in self.unacknowledged and attempt_id not in self._tombstones:
            # The kill overtook the order to start, which must now be ignored.
            (attempt := self.register(attempt_id)).is_checked = True
            self.end(attempt, Outcome("cancelled"))

    def end(self, attempt: WorkerAttempt, outcome: Outcome) -> None:
        attempt.runner, checks = None, self.checks
        if checks.follow_jobs and not attempt.is_checked and checks.are_due_after(outcome):
            attempt.is_checked, self.running[attempt.id] = True, attempt
            self.note_progress(attempt, attempt.memo(), outcome)
            self.in_task(attempt, checks.after(attempt, outcome))
            return
        self.running.pop(attempt.id, None)
        follower = self.following.begun_after(attempt, outcome) if attempt.follower else None
        if workspace := attempt.workspace:
            # After any other end, its runner may not have looked at it.
            workspace.is_fit &= outcome.reason == "exited"
            self._launcher.workspaces.give_back(workspace)
            attempt.workspace = None
        if attempt.devices:
            self._machine.gpus.give_back(attempt.devices)
        order, attempt.order, attempt.devices = attempt.order, None, []
        if attempt.console:
            attempt.console.close()
            order = None  # No second try: whoever was attached has lost the console.
        if outcome.reason == "broken":  # Its scratch could not be made. Mend that, and retry once.
            self._set_pause(self._machine.trouble())
            if order and not (self.pause or attempt.stop_reason):
                attempt.is_prepared = attempt.is_checked = False
                attempt.progress = None
                self._start(attempt, *order)
                return
            # The job may have caused the fault, so it counts as having begun.
            outcome = outcome._replace(reason="interrupted", has_begun=True)
        if outcome.exit_code == KILLED_CODE and not attempt.memory:
            attempt.over_memory |= self.sampler.kernel_kills.has_one_since(attempt.began)
        attempt.result = attempt.result_of(outcome)
        if attempt.ended:
            attempt.ended.set_result(None)
        if log.isEnabledFor(logging.DEBUG):
            log.debug(
                "job %d ended: %s", attempt.id[0] % STRIDE, attempt.result.reason, extra=attempt.ids
            )
        if outcome.log_size:  # A small log goes with its result, unless its upload has begun.
            content = log_files.read_start(attempt.log_path)
            if not outcome.follower and (len(content) > INLINE_LOG_BYTES or attempt.log_due):
                self.uploading[attempt.id] = attempt
            else:
                attempt.result.log = content[:INLINE_LOG_BYTES]
        has_log = attempt.id in self.uploading
        if self.leases.waiting and attempt.room and not (follower or has_log):
            follower = self.following.next_after(attempt)
        self.journal.add((attempt.result, has_log), self.entries)
        if outcome.log_size and not has_log:
            log_files.remove(attempt.log_path)
        if has_log:
            self.has_logs.set()
        else:
            self._report(attempt)
        if follower:
            self._begin(follower)
        if self.leases.waiting and follower and follower.room:
            self.following.put_behind(follower)
        elif self.leases.waiting:
            self.following.review()

    def _begin(self, follower: WorkerAttempt) -> None:
        """Start a follower, unless its runner has done so already."""
        assert follower.order
        self.unacknowledged[follower.id] = follower
        if not follower.runner:
            self._start(follower, *follower.order)
            return
        self.running[follower.id], follower.began = follower, time.monotonic()
        if self.leaving:
            follower.stop("interrupted")

    def _report(self, attempt: WorkerAttempt) -> None:
        assert attempt.result
        self.unsent.append(attempt.result)
        if not attempt.result.follower:
            self.has_news.set()
        elif len(self.unsent) == 1:
            if self._gathering:
                self._gathering.cancel()
            loop = asyncio.get_running_loop()
            self._gathering = loop.call_later(GATHERING_SECONDS, self.has_news.set)
