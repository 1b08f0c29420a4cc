"""The attempts that a worker holds: from the order to start until the result is acknowledged."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import cast

from ..model.keys import AttemptId
from ..model.messages import ERROR_LENGTH, INLINE_LOG_BYTES, Orders, Result, Start
from ..model.states import EndReason
from .launch import Launcher, Refused
from .runner import Outcome
from .runners import RunnerHandle, Runners

log = logging.getLogger(__name__)

TOMBSTONES = 20_000


@dataclass(slots=True, eq=False)
class Held:
    """`runner` is set while it runs. `log_sent` is how much of its log the server has."""

    id: AttemptId
    log_path: str
    began: float
    runner: RunnerHandle | None = None
    stop_reason: EndReason = "cancelled"
    result: Result | None = None
    log_sent: int = 0
    log_due: float = 0
    log_wanted: bool = True
    log_refusals: int = 0


class Attempts:
    def __init__(self, launcher: Launcher, runners: Runners, stop: asyncio.Event) -> None:
        self.held: dict[AttemptId, Held] = {}
        self.running: dict[AttemptId, Held] = {}
        # Ended, but the log has to be uploaded before the result may go.
        self.uploading: dict[AttemptId, Held] = {}
        self.unsent: list[Result] = []
        self.leaving = False
        self.fault: str | None = None
        self.has_news = asyncio.Event()
        self.has_logs = asyncio.Event()
        self.emptied = asyncio.Event()
        self._launcher = launcher
        self._runners = runners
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
        ended = [held for held in self.held.values() if held.id not in self.uploading]
        self.unsent = [held.result for held in ended if held.result]
        self.has_news.set()

    def leave(self) -> None:
        self.leaving = True
        self._stop.set()
        self.has_news.set()
        for held in self.running.values():
            assert held.runner
            held.stop_reason = "interrupted"
            held.runner.send(None)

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
            self._ended(held, ("interrupted", None, None, 0))
            return
        try:
            order = self._launcher.order(start, spec)
            held.runner = self._runners.run(order, partial(self._ended, held))
        except (Refused, OSError, ValueError) as error:
            log.warning("cannot start attempt %s: %s", held.id, error)
            self._ended(held, ("error", None, str(error)[:ERROR_LENGTH], 0))
            return
        self.running[held.id] = held

    def _kill(self, attempt_id: AttemptId) -> None:
        if held := self.held.get(attempt_id):
            if held.runner:
                held.runner.send(None)
        elif attempt_id not in self._tombstones:  # It overtook its start, which now never happens.
            self._ended(self._hold(attempt_id), ("cancelled", None, None, 0))

    def _ended(self, held: Held, outcome: Outcome) -> None:
        reason, exit_code, error, log_size = outcome
        held.runner = None
        self.running.pop(held.id, None)
        why = held.stop_reason if reason == "cancelled" else cast(EndReason, reason)
        if reason == "broken":  # Every other job would fail here too.
            self.fault = error
            self.leave()
        # Whatever stops a worker, such as systemd, may have signalled its jobs as well.
        if reason == "broken" or (self.leaving and exit_code == 128 + signal.SIGTERM):
            why, exit_code = "interrupted", None
        duration = int((time.monotonic() - held.began) * 1000)
        held.result = Result(*held.id, why, exit_code, error, duration)
        if log_size:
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
