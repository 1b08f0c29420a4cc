"""The attempts that a worker holds: from the order to start until the result is acknowledged."""

import asyncio
import logging
import math
import os
import time
from collections import OrderedDict, deque
from functools import partial

from ...model import STRIDE, AttemptId, describe_error
from ...model.messages import ERROR_LENGTH, INLINE_LOG_BYTES, Orders, Paused, Result, Start
from ...model.states import IMAGES, SANDBOXES
from ...runtime.process import Stop
from ..host import network
from ..host.launch import Launch, Refused
from ..host.machine import Machine
from ..host.orders import for_command
from ..runner.protocol import Outcome
from ..runner.scratch import discard
from . import leases, log_files
from .attempt import WorkerAttempt, send_signal
from .console import Console
from .journal import Journal, JournalEntry
from .sampling import Sampler
from .steps import StepSequence

log = logging.getLogger(__name__)

TOMBSTONES = 20_000
# A result whose room is in use again waits this long for others, to share their message and commit.
GATHERING_SECONDS = 0.015
_DIED = Outcome("lost", error="its worker died, and was started again")


class Attempts:
    def __init__(self, machine: Machine, stop: Stop, journal: Journal | None) -> None:
        self.unacknowledged: dict[AttemptId, WorkerAttempt] = {}
        self.running: dict[AttemptId, WorkerAttempt] = {}
        # Ended, but the log has to be uploaded before the result may go.
        self.uploading: dict[AttemptId, WorkerAttempt] = {}
        self.unsent: list[Result] = []
        # A worker that is draining asks for no more jobs. One that is leaving also starts none.
        self.draining = self.leaving = False
        # Why this worker can start no job for now, if it cannot.
        self.pause: str | None = None
        # These are a dead worker's attempts, which are only to be reported.
        self.is_inherited = False
        self._journal = journal
        self.leases = leases.Leases()
        self._lease_timer: asyncio.TimerHandle | None = None
        self._gathering: asyncio.TimerHandle | None = None
        self.has_news = asyncio.Event()
        self.has_logs = asyncio.Event()
        self.emptied = asyncio.Event()
        self._machine, self._launcher = machine, machine.launcher
        self._in_steps: set[asyncio.Task[None]] = set()
        self.sampler = Sampler(machine, self.running)
        self._stop = stop
        # Attempts that are over, so that a late or repeated order does not start one again.
        self._tombstones: OrderedDict[AttemptId, None] = OrderedDict()

    def obey(self, orders: Orders) -> None:
        for attempt_id in orders.kill:
            self._kill(attempt_id)
        for start in orders.start:
            attempt_id = (start.job, start.attempt)
            if attempt_id not in self.unacknowledged and attempt_id not in self._tombstones:
                attempt = self._register(attempt_id)
                attempt.order = start, orders.specs[start.spec_key]
                self._start(attempt, *attempt.order)
        if orders.leased or orders.recall:
            self.leases.add(orders)
            self._review_leases(keeps=not orders.recall)
        for attempt_id, wanted in orders.signals:
            if not send_signal(self.running.get(attempt_id), wanted):
                log.info("a signal came while no command of job %d ran", attempt_id[0])
        for attempt_id in orders.acknowledged:
            if ended := self.unacknowledged.pop(attempt_id, None):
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

    def _review_leases(self, keeps: bool = True) -> None:
        """Return the leased jobs that cannot begin here, and look again when a lease ends."""
        rooms = {a.room for a in self.running.values() if a.room} if keeps else set()
        now, loop = leases.clock(), asyncio.get_running_loop()
        if self._lease_timer:
            self._lease_timer.cancel()
        if ends_at := self.leases.keep_only(set() if self.draining or self.pause else rooms, now):
            self._lease_timer = loop.call_later((ends_at - now) / 1000, self._review_leases)
        if self.leases.returned:
            self.has_news.set()

    def forget_leases(self) -> None:
        """A Hello returns every leased job that it does not list."""
        self.leases = leases.Leases()

    def resend_all(self) -> None:
        """Call it for each new connection. Ended attempts are forgotten: no old order can come on
        it, and a server that was restored from a backup gives their ids out again."""
        self._tombstones.clear()
        ended = [
            attempt for attempt in self.unacknowledged.values() if attempt.id not in self.uploading
        ]
        self.unsent = [attempt.result for attempt in ended if attempt.result]
        self.has_news.set()

    def inherit(self, directory: str, entries: list[JournalEntry]) -> None:
        """Take over a dead worker's results. Any other attempt that it had died with it."""
        self.is_inherited = self.leaving = True
        for result, has_log in entries:
            attempt = self._register((result.job, result.attempt))
            attempt.log_path = os.path.join(directory, os.path.basename(attempt.log_path))
            attempt.result = result
            if has_log:
                self.uploading[attempt.id] = attempt
        followers = [(result.follower, 1) for result, _ in entries if result.follower]
        for attempt_id in followers:
            if attempt_id not in self.unacknowledged:
                self._ended(self._register(attempt_id), _DIED)
            self.unacknowledged[attempt_id].is_known = asyncio.Event()

    def save(self) -> bool:
        """Write down the results that are left for the next worker, and say if there are any."""
        entries = self._entries()
        if self._journal and entries:
            self._journal.rewrite(entries)
        return bool(entries)

    def _entries(self) -> list[JournalEntry]:
        return [
            (a.result, a.id in self.uploading) for a in self.unacknowledged.values() if a.result
        ]

    async def housekeep(self) -> bool:
        self._machine.runners.retire_idle()
        if spent := self._launcher.workspaces.retire():
            await asyncio.to_thread(deque, map(discard, spent), 0)
        if self._machine.gpus.held:
            self._machine.gpus.review_held()
            self.has_news.set()
        if self._machine.gpus.count:
            await self.sampler.sample_gpus()
        if self.pause:
            self._set_pause(await asyncio.to_thread(self._machine.trouble))
        return False

    @property
    def paused(self) -> Paused:
        return Paused(self.pause, len(self._machine.gpus.held))

    def _set_pause(self, pause: str | None) -> None:
        pause = pause and pause[:ERROR_LENGTH]
        if pause != self.pause:
            log.warning("%s", pause or "it can make scratch again, and goes on")
            self.pause = pause
            self.has_news.set()
        if self._journal:  # Its directory may have been made anew.
            self._journal.close()

    def drain(self) -> None:
        self.draining = True
        self.leases.return_all()
        self.has_news.set()

    def leave(self) -> None:
        self.drain()
        self.leaving = True
        for attempt in self.running.values():
            attempt.stop("interrupted")

    def log_uploaded(self, attempt: WorkerAttempt) -> None:
        del self.uploading[attempt.id]
        log_files.remove(attempt.log_path)
        self._report(attempt)

    def _register(self, attempt_id: AttemptId) -> WorkerAttempt:
        attempt = WorkerAttempt(attempt_id, self._launcher.log_path(*attempt_id), time.monotonic())
        self.unacknowledged[attempt_id] = attempt
        self.emptied.clear()
        return attempt

    def _start(self, attempt: WorkerAttempt, start: Start, spec: bytes) -> None:
        if self.is_inherited:
            self._ended(attempt, _DIED)
            return
        if self.leaving:
            self._ended(attempt, Outcome("interrupted"))
            return
        peers = start.grants and start.grants.peers
        if peers and not peers.node and not network.is_free(peers.port):
            self._ended(attempt, Outcome("interrupted", error=f"port {peers.port} was taken"))
            return
        try:
            if wanted := math.ceil(start.ask.gpus):
                self._take_gpus(attempt, wanted, start.grants.device if start.grants else None)
            attempt.memory = start.ask.memory
            launch = self._launcher.prepare(start, spec, attempt.devices)
            attempt.workspace = launch.workspace
            if launch.spec.stdin:
                attempt.console = Console(launch.spec.stdin == "terminal", attempt.fail)
            attempt.disk = launch.order.disk[1] if launch.order.disk else 0
            attempt.in_memory = launch.in_memory
            if launch.view and self._machine.offer.runs < (IMAGES if launch.image else SANDBOXES):
                raise Refused("this worker cannot run images or sandboxes: its log says why")
            if launch.has_steps:
                task = asyncio.create_task(self._run_steps(attempt, launch))
                self._in_steps.add(task)
                task.add_done_callback(self._in_steps.discard)
            else:
                on_end = partial(self._ended, attempt)
                attempt.runner = self._machine.runners.run(
                    for_command(self._machine.sandbox, launch), on_end, attempt.batch
                )
        except (Refused, OSError, ValueError) as error:
            log.debug("cannot start: %s", error, extra=attempt.ids)
            self._ended(attempt, Outcome("error", error=describe_error(error)))
            return
        except Exception as error:  # No job may end its worker.
            log.exception("an attempt could not start", extra=attempt.ids)
            self._ended(attempt, Outcome("error", error=f"the worker failed: {error!r}"))
            return
        attempt.room = leases.room_of(start)
        self.running[attempt.id] = attempt

    def _take_gpus(self, attempt: WorkerAttempt, count: int, shared_as: int | None) -> None:
        devices = self._machine.gpus.take(count, shared_as)
        if devices is None:
            raise Refused("this worker's GPUs are all in use")
        attempt.devices, attempt.shares_device = devices, shared_as is not None

    async def _run_steps(self, attempt: WorkerAttempt, launch: Launch) -> None:
        try:
            steps = StepSequence(self._machine, attempt, launch, self._stop, self.has_news.set)
            outcome = await steps.run()
        except Exception as error:  # The attempt must end, whatever happened.
            log.exception("an attempt failed", extra=attempt.ids)
            outcome = Outcome("error", error=f"the worker failed: {error!r}", log_size=-1)
        self._ended(attempt, outcome)

    def _kill(self, attempt_id: AttemptId) -> None:
        if attempt := self.running.get(attempt_id):
            attempt.stop(attempt.stop_reason or "cancelled")
        elif attempt_id not in self.unacknowledged and attempt_id not in self._tombstones:
            # The kill overtook the order to start, which must now be ignored.
            self._ended(self._register(attempt_id), Outcome("cancelled"))

    def _ended(self, attempt: WorkerAttempt, outcome: Outcome) -> None:
        attempt.runner = None
        self.running.pop(attempt.id, None)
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
                self._start(attempt, *order)
                return
            outcome = outcome._replace(reason="interrupted")
        attempt.result = attempt.result_of(outcome)
        if self.is_inherited:  # Only the dead worker knew how long it ran.
            attempt.result.duration_ms = None
        if attempt.ended:
            attempt.ended.set_result(None)
        if log.isEnabledFor(logging.DEBUG):
            log.debug(
                "job %d ended: %s", attempt.id[0] % STRIDE, attempt.result.reason, extra=attempt.ids
            )
        if outcome.log_size:  # A small log goes with its result, unless its upload has begun.
            content = log_files.read_start(attempt.log_path)
            if len(content) > INLINE_LOG_BYTES or attempt.log_due:
                self.uploading[attempt.id] = attempt
            else:
                attempt.result.log = content
                log_files.remove(attempt.log_path)
        has_log, follower = attempt.id in self.uploading, None
        if self.leases.waiting and attempt.room:
            follower = self._follower_of(attempt, outcome.reason == "exited" and not has_log)
        if self._journal and self._journal.needs_rewriting:
            self._journal.rewrite(self._entries())
        elif self._journal:
            self._journal.add((attempt.result, has_log))
        if has_log:
            self.has_logs.set()
        else:
            self._report(attempt)
        if follower:
            following = self._register((follower.start.job, follower.start.attempt))
            following.order, following.is_known = follower[:2], asyncio.Event()
            self._start(following, *following.order)
        if self.leases.waiting and not (follower and following.room):
            self._review_leases()

    def _follower_of(self, ended: WorkerAttempt, is_plain: bool) -> leases.Leased | None:
        """Only a result that goes at once may name one, since the follower's must come after it."""
        assert ended.result and ended.room
        if not is_plain or ended.stop_reason or self.pause:
            return None
        if leased := self.leases.take(ended.room, now := leases.clock()):
            ended.result.follower, ended.result.followed_at = leased.start.job, now
        return leased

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
