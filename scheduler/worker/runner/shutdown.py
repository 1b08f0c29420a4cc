"""When a job's processes are signalled."""

import os
import signal

from . import tree
from .protocol import KILL, OVER_MEMORY, STAND_BY_SECONDS, Order, Settings
from .tree import TICKS_A_SECOND, ProcessStat, Reaper, descendants, in_sandbox, processes

NEVER = 1e12
KILL_AGAIN_SECONDS = 0.02
# The whole grace of a job whose sandbox is still being set up.
SETUP_SECONDS = 0.5
NAMES_SHOWN = 5
LOOK_SECONDS = 0.1
# Processes are working if they use this part of a core, or write this much. A monitor does neither.
WORKING_CORES, WORKING_BYTES_A_SECOND = 0.05, 16 * 2**10


class Shutdown:
    """SIGTERM goes to all of a job's processes at a stop, at its timeout, or once what its command
    left behind is idle. SIGKILL follows after the grace. `deadline` is that of the next signal or
    look, and `note` tells of processes that were left behind and had to be killed."""

    def __init__(self, order: Order, reaper: Reaper, settings: Settings, now: float) -> None:
        self._counts_from = now + (STAND_BY_SECONDS if order.stands_by else 0)
        self.timeout = order.timeout
        self.reason, self.deadline = "", self._counts_from + (order.timeout or NEVER)
        self.note: str | None = None
        self._in_sandbox, self._reaper, self._settings = order.is_contained, reaper, settings
        if not order.lingers:
            self._settings = settings._replace(linger=0, grace=0)
        self._exited_at: float | None = None
        self._on_terminal, self._timeout_at = order.on_terminal, self.deadline
        self._waits_for_work, self.has_waited = order.waits_for_work, False
        # At the last look: the time, and the seconds of CPU and bytes written so far.
        self._effort = (now, 0.0, 0)

    def set_timeout(self, timeout: float) -> None:
        """It is too late once the job is being stopped."""
        if not self.reason:
            self.timeout, self._timeout_at = timeout, self._counts_from + timeout
            is_over = self._exited_at is not None
            self.deadline = min(self.deadline, self._timeout_at) if is_over else self._timeout_at

    def cause_at(self, told: object, now: float) -> str | None:
        """Why `advance` is about to stop a command that still runs. It is empty for a cancel."""
        if self.reason or self._reaper.status is not None or told == KILL:
            return None
        if told:
            return "OUT OF MEMORY" if told == OVER_MEMORY else ""
        return "TIME LIMIT" if now >= self.deadline else None

    def advance(self, told: object, now: float) -> None:
        reaper = self._reaper
        if not reaper.children_left:
            self.reason = self.reason or "exited"
        elif self.reason:
            if told == KILL or now >= self.deadline:
                tree.signal_descendants(signal.SIGKILL)
                self.deadline = now + KILL_AGAIN_SECONDS
        elif told:
            self._terminate("cancelled", now, 0 if told == KILL else self._settings.grace)
        elif reaper.status is None:
            if now >= self.deadline:
                self._terminate("timeout", now, self._settings.grace)
        elif self._exited_at is None:
            self._exited_at, self.deadline = now, min(self.deadline, now + self._settings.linger)
            self._kill_execs()
            self._is_working(now)
        elif now >= self.deadline:
            self._review_leftovers(now, now - self._exited_at)

    def _review_leftovers(self, now: float, seconds: float) -> None:
        if not (self._waits_for_work and self._reaper.status == 0 and self._is_working(now)):
            self.note = _note_on_leftovers(seconds, self._processes())
            self.has_waited &= not self.note  # How they end when we kill them says nothing.
            self._terminate("exited", now, self._settings.grace)
        elif now >= self._timeout_at:
            self._terminate("timeout", now, self._settings.grace)
        else:
            self.has_waited = True
            self.deadline = min(self._timeout_at, now + max(self._settings.linger, LOOK_SECONDS))

    def _is_working(self, now: float) -> bool:
        """Whether the job's processes have worked since this was last asked."""
        found = self._processes()
        used = self._reaper.cpu_seconds + sum(each.ticks for each in found) / TICKS_A_SECOND
        written = sum(_bytes_written(each.pid) for each in found)
        (then, used_then, written_then), self._effort = self._effort, (now, used, written)
        # Ticks are coarse, so one more of them shows nothing.
        least_used = WORKING_CORES * (now - then) + 1 / TICKS_A_SECOND
        return (
            any(each.is_busy for each in found)
            or used - used_then > least_used
            or written - written_then > WORKING_BYTES_A_SECOND * (now - then)
        )

    def _terminate(self, reason: str, now: float, grace: float) -> None:
        if self._in_sandbox and reason == "exited":
            grace = min(grace, self._settings.linger)
        self.reason, self.deadline = reason, now + grace
        spared = self._reaper.pid if self._in_sandbox else os.getpgrp()
        found = self._processes()
        tree.signal_all(found, signal.SIGTERM, spared)
        if self._on_terminal:  # An interactive shell ignores SIGTERM.
            tree.signal_all(found, signal.SIGHUP, spared)
        if self._in_sandbox and not found and self._reaper.status is None:  # Nothing has begun.
            self.deadline = min(self.deadline, now + SETUP_SECONDS)
        self._kill_execs()

    def _processes(self) -> list[ProcessStat]:
        """The job's, without those that make its sandbox: they would end at once, and the exit code
        be lost."""
        return (in_sandbox if self._in_sandbox else descendants)(processes(), os.getpid())

    def _kill_execs(self) -> None:
        for watcher in self._reaper.exec_watchers:
            tree.send_to(
                [process.pid for process in descendants(processes(), watcher)], signal.SIGKILL
            )


def _bytes_written(pid: int) -> int:
    """It counts those of the children that the process has waited for."""
    _, found, rest = tree.read_proc(pid, "io").partition(b"wchar:")
    return int(rest.split()[0]) if found else 0


def _note_on_leftovers(seconds: float, left: list[ProcessStat]) -> str | None:
    found = (tree.read_proc(process.pid, "comm").strip() for process in left)
    names = [name.decode(errors="replace") for name in found if name]
    if not names:
        return None
    shown = ", ".join(list(dict.fromkeys(names))[:NAMES_SHOWN])
    return (
        f"killed what the command left running ({shown}), {seconds:.0f} s after it had exited. "
        "If that was part of its work, end the command with `wait`"
    )
