"""When a job's processes are signalled."""

import os
import signal

from . import tree
from .protocol import KILL, OVER_MEMORY, Order, Settings
from .tree import ProcessStat, Reaper, descendants, in_sandbox, processes

NEVER = 1e12
KILL_AGAIN_SECONDS = 0.02
# The whole grace of a job whose sandbox is still being set up.
SETUP_SECONDS = 0.5
NAMES_SHOWN = 5


class Shutdown:
    """SIGTERM goes to all of a job's processes at a stop, at its timeout, or once what its command
    left behind has had a moment to finish. SIGKILL follows after the grace. `deadline` is that of
    the next signal, and `note` tells of processes that were left behind and had to be killed."""

    def __init__(self, order: Order, reaper: Reaper, settings: Settings, now: float) -> None:
        self.reason, self.deadline = "", now + (order.timeout or NEVER)
        self.note: str | None = None
        self._in_sandbox, self._reaper, self._settings = order.is_contained, reaper, settings
        self._exited_at: float | None = None
        self._on_terminal = order.on_terminal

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
        elif now >= self.deadline:
            self.note = _note_on_leftovers(now - self._exited_at, self._processes())
            self._terminate("exited", now, self._settings.grace)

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
