"""The attempts that a worker holds: from the order to start until the result is acknowledged."""

import asyncio
import contextlib
import logging
import os
import time
from collections import OrderedDict
from functools import partial

from ..model.keys import STRIDE, AttemptId
from ..model.messages import INLINE_LOG_BYTES, Orders, Result, Start
from ..model.states import IMAGES
from .held import Held
from .launch import Launch, Refused, gpus_asked
from .machine import Machine
from .metering import Meter, read_trees
from .runner.protocol import KILL, Outcome
from .steps import Steps

log = logging.getLogger(__name__)

TOMBSTONES = 20_000
METER_SECONDS = 0.25
# Where memory need not be watched, readings are only for the record.
UNWATCHED_SECONDS = 1.0


class Attempts:
    def __init__(self, machine: Machine, stop: asyncio.Event) -> None:
        self.held: dict[AttemptId, Held] = {}
        self.running: dict[AttemptId, Held] = {}
        # Ended, but the log has to be uploaded before the result may go.
        self.uploading: dict[AttemptId, Held] = {}
        self.unsent: list[Result] = []
        # It wants no more jobs; it runs no more either.
        self.draining = self.leaving = False
        self.fault: str | None = None
        self.has_news = asyncio.Event()
        self.has_logs = asyncio.Event()
        self.emptied = asyncio.Event()
        self._machine, self._launcher = machine, machine.launcher
        self._in_steps: set[asyncio.Task[None]] = set()
        self._metered_at = 0.0
        self._stop = stop
        # Attempts that are over, so that a late or repeated order does not start one again.
        self._tombstones: OrderedDict[AttemptId, None] = OrderedDict()

    def obey(self, orders: Orders) -> None:
        for attempt_id in orders.kill:
            self._kill(attempt_id)
        for start in orders.start:
            attempt_id = (start.job, start.attempt)
            if attempt_id not in self.held and attempt_id not in self._tombstones:
                self._start(self._hold(attempt_id), start, orders.specs[start.origin])
        for attempt_id in orders.acknowledged:
            if self.held.pop(attempt_id, None):
                self._tombstones[attempt_id] = None
        while len(self._tombstones) > TOMBSTONES:
            self._tombstones.popitem(last=False)
        if not self.held:
            self.emptied.set()

    def resend_all(self) -> None:
        """On a new connection. No old order can come on it, and a server that was restored from a
        backup gives ids out again."""
        self._tombstones.clear()
        ended = [held for held in self.held.values() if held.id not in self.uploading]
        self.unsent = [held.result for held in ended if held.result]
        self.has_news.set()

    def drain(self) -> None:
        self.draining = True
        self.has_news.set()

    def leave(self) -> None:
        self.drain()
        self.leaving = True
        self._stop.set()
        for held in self.running.values():
            held.stop("interrupted")

    async def meter(self) -> bool:
        """A pass over the jobs that have run for a moment, with one look at all processes."""
        now, watching = time.monotonic(), self._machine.watches_memory
        jobs = {
            held.runner.process.pid: held
            for held in self.running.values()
            if held.runner and held.metered and now - held.began > METER_SECONDS
        }
        limits = {pid: held.memory * watching for pid, held in jobs.items()}
        if not jobs or not (any(limits.values()) or now - self._metered_at > UNWATCHED_SECONDS):
            return False
        self._metered_at = now
        for pid, reading in (await asyncio.to_thread(read_trees, limits)).items():
            held = jobs[pid]
            if held.runner and held.metered:  # It has not ended meanwhile.
                held.meter = held.meter or Meter()
                held.meter.note(now - held.began, reading)
                if 0 < limits[pid] < reading.memory:
                    held.over_memory = True
                    held.runner.send(KILL)
        return False

    def log_uploaded(self, held: Held) -> None:
        del self.uploading[held.id]
        _remove(held.log_path)
        self._report(held)

    def _hold(self, attempt_id: AttemptId) -> Held:
        path = self._launcher.log_path(*attempt_id)
        held = self.held[attempt_id] = Held(attempt_id, path, time.monotonic())
        self.emptied.clear()
        return held

    def _start(self, held: Held, start: Start, spec: bytes) -> None:
        if self.leaving:
            self._ended(held, Outcome("interrupted"))
            return
        try:
            free, wanted = self._machine.free_gpus, gpus_asked(spec)
            if wanted > len(free):
                raise Refused("this worker's GPUs are all in use")
            held.memory, held.devices, free[:wanted] = start.memory, free[:wanted], []
            launch = self._launcher.prepare(start, spec, held.devices)
            if self._machine.offer.runs < (IMAGES if launch.image else bool(launch.view)):
                raise Refused("this worker cannot run images or sandboxes: its log says why")
            if launch.has_steps:
                self._in_steps.add(task := asyncio.create_task(self._run_steps(held, launch)))
                task.add_done_callback(self._in_steps.discard)
            else:
                on_end = partial(self._ended, held)
                held.runner = self._machine.runners.run(self._launcher.main(launch), on_end)
        except (Refused, OSError, ValueError) as error:
            log.debug("cannot start: %s", error, extra=held.ids)
            self._ended(held, Outcome("error", error=str(error)))
            return
        self.running[held.id] = held

    async def _run_steps(self, held: Held, launch: Launch) -> None:
        try:
            outcome = await Steps(self._machine, held, launch).run()
        except Exception as error:  # The attempt must end, whatever happened.
            log.exception("an attempt failed", extra=held.ids)
            outcome = Outcome("error", error=f"the worker failed: {error!r}", log_size=-1)
        self._ended(held, outcome)

    def _kill(self, attempt_id: AttemptId) -> None:
        if held := self.running.get(attempt_id):
            held.stop(held.stop_reason or "cancelled")
        elif attempt_id not in self.held and attempt_id not in self._tombstones:
            # It overtook its start, which now never happens.
            self._ended(self._hold(attempt_id), Outcome("cancelled"))

    def _ended(self, held: Held, outcome: Outcome) -> None:
        held.runner = None
        self.running.pop(held.id, None)
        self._machine.free_gpus += held.devices
        if outcome.reason == "broken":  # Every other job would fail here too.
            self.fault = outcome.error
            self.leave()
            outcome = outcome._replace(reason="interrupted")
        held.result = held.result_of(outcome)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("job %d ended: %s", held.id[0] % STRIDE, held.result.reason, extra=held.ids)
        if outcome.log_size:
            content = _read_start(held.log_path)
            if len(content) > INLINE_LOG_BYTES or held.log_due:
                self.uploading[held.id] = held
                self.has_logs.set()
                return
            held.result.log = content
            _remove(held.log_path)
        self._report(held)

    def _report(self, held: Held) -> None:
        assert held.result
        self.unsent.append(held.result)
        self.has_news.set()


def _read_start(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(INLINE_LOG_BYTES + 1)
    except FileNotFoundError:  # Its runner was killed before it wrote any, or the job removed it.
        return b""


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
