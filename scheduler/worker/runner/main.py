"""Takes orders, and supervises each command until no process of it is left."""

import marshal
import os
import select
import signal
import sys
import time

from .limits import Limits
from .log import Log
from .protocol import KILL, STOP, Groups, Order, Outcome
from .scratch import Scratch
from .spawning import IGNORED, CannotExecute, spawn
from .tree import Reaper, become_subreaper, signal_descendants

WORKER = 0
NEVER = 1e12
KILL_AGAIN_SECONDS = 0.02
# How soon a job's cores are limited, and its other processes follow one that ran out of memory.
LIMITS_SECONDS = 0.5
# Whatever signals all processes of a machine may reach a job a moment before its runner.
SIGNAL_SECONDS = 0.25

Ending = tuple[str, int | None, str | None]


class _Shutdown:
    """SIGTERM goes to all of a job's processes at a stop, at its timeout, or when the first one
    exits. SIGKILL follows after the grace. `deadline` is that of the next signal."""

    def __init__(self, order: Order, reaper: Reaper, grace: float, now: float) -> None:
        self.reason, self.deadline = "", now + (order.timeout or NEVER)
        self._in_sandbox, self._reaper, self._grace = bool(order.sandbox), reaper, grace

    def advance(self, told: object, now: float) -> None:
        reaper, has_exited = self._reaper, self._reaper.status is not None
        if told == KILL:
            self.reason, self.deadline = self.reason or "cancelled", now
        if not self.reason and (has_exited or told == STOP or now >= self.deadline):
            self.reason = "exited" if has_exited else "cancelled" if told else "timeout"
            self.deadline = now + self._grace
            # A sandbox ends with bubblewrap: by itself if that has exited, and with no grace
            # if it were signalled.
            if reaper.children_left and not (self._in_sandbox and has_exited):
                signal_descendants(signal.SIGTERM, skipped=reaper.pid if self._in_sandbox else None)
        elif now >= self.deadline and reaper.children_left:
            signal_descendants(signal.SIGKILL)
            self.deadline = now + KILL_AGAIN_SECONDS


class Runner:
    def __init__(self, grace: float, log_cap: int, groups: Groups) -> None:
        self._grace = grace
        self._log_cap = log_cap
        self._worker_alive = True
        self._scratch = Scratch()
        # These take descriptors 3 and 4, so that none that a sandbox is given has those numbers.
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in IGNORED:
            signal.signal(number, signal.SIG_IGN)
        self._terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        become_subreaper()
        self._limits = Limits(groups)
        self._poll = select.poll()
        self._poll.register(WORKER, select.POLLIN)
        self._poll.register(self._child_ended, select.POLLIN)

    def serve(self) -> None:
        while self._worker_alive:
            if isinstance(order := self._receive(), Order):  # Not a stop that came too late.
                outcome = self._run(order)
                try:
                    os.write(WORKER, marshal.dumps(tuple(outcome)))
                except OSError:
                    if outcome.log_size:
                        os.unlink(order.log_path)
                    break
        self._scratch.close()

    def _receive(self) -> Order | str:
        size = int.from_bytes(self._read(4))
        data = self._read(size)
        message = marshal.loads(data) if self._worker_alive else KILL
        return message if isinstance(message, str) else Order(*message)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and self._worker_alive:
            try:
                data += (piece := os.read(WORKER, size - len(data)))
            except ConnectionResetError:
                piece = b""
            self._worker_alive = bool(piece)
        return data

    def _run(self, order: Order) -> Outcome:
        try:
            if order.scratch:
                self._scratch.make(order.scratch)
                if order.identity:
                    os.chown(order.scratch, *order.identity[:2])
        except OSError as failure:
            return Outcome(
                "broken", None, f"cannot make {order.scratch}: {failure.strerror}"[:1000]
            )
        self._terminated = False
        log = Log(order.log_path, self._log_cap)
        # The writing ends stay open here too, which saves a wake-up when the job closes them.
        pipes = os.pipe() + (os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC) if order.sandbox else ())
        used: tuple[int | None, int | None] = (None, None)
        ending: Ending
        try:
            reaper = self._start(order, pipes[1], pipes[3] if order.sandbox else None)
        except CannotExecute as failure:
            log.add(f"fairq: {failure.args[1]}\n".encode(errors="replace"))
            ending = ("exited", failure.args[0], failure.args[1])
        except OSError as failure:
            where = f" in {failure.filename}" if failure.filename else ""
            ending = ("error", None, f"cannot start{where}: {failure.strerror}")
        else:
            reason = self._supervise(order, reaper, pipes[0], log)
            ending = self._ending(order, reason, reaper.status)
            used = (int(reaper.cpu_seconds * 1000), reaper.largest_process)
            if order.sandbox and ending[:2] == ("exited", 1) and not _command_began(pipes[2]):
                ending = _sandbox_failure(log.first_output.decode(errors="replace"))
        for descriptor in pipes:
            os.close(descriptor)
        log.close()
        if order.scratch:
            self._scratch.remove(order.scratch)
        error = (ending[2] or log.error or "")[:1000] or None
        return Outcome(ending[0], ending[1], error, log.size, *used, self._limits.release())

    def _start(self, order: Order, output: int, status: int | None) -> Reaper:
        try:
            self._limits.enter(order.memory)
            return Reaper(spawn(order, output, status))
        finally:
            self._limits.leave()

    def _supervise(self, order: Order, reaper: Reaper, output: int, log: Log) -> str:
        """Copy the job's output until no process of it is left. Gives the reason why it ended."""
        now, limits = time.monotonic(), self._limits
        shutdown, limits_due = _Shutdown(order, reaper, self._grace, now), now + LIMITS_SECONDS
        self._poll.register(output, select.POLLIN)
        while reaper.children_left:
            told = self._wait(min(shutdown.deadline, limits_due) - now, reaper, output, log)
            if (now := time.monotonic()) >= limits_due:
                limits_due = now + (LIMITS_SECONDS if limits.memory_group else NEVER)
                limits.limit_cpu(order.cpu)
                told = KILL if limits.ran_out_of_memory() else told
            shutdown.advance(told, now)
        if output in dict(self._poll.poll(0)):
            log.add(os.read(output, 2**20))  # All that a pipe can hold.
        self._poll.unregister(output)
        return shutdown.reason

    def _wait(self, seconds: float, reaper: Reaper, output: int, log: Log) -> Order | str | None:
        """For output, the end of a process, or a word from the worker, which it gives."""
        ready = dict(self._poll.poll(min(max(0, seconds), 3600) * 1000))
        if output in ready:
            log.add(os.read(output, 2**16))
        if self._child_ended in ready:
            os.read(self._child_ended, 4096)
            reaper.reap()
        told = self._receive() if WORKER in ready else None
        if told and not self._worker_alive:
            self._poll.unregister(WORKER)
        return told

    def _ending(self, order: Order, reason: str, status: int | None) -> Ending:
        if self._limits.ran_out_of_memory():
            return "out_of_memory", None, None
        if reason == "timeout":
            return reason, None, f"timed out after {order.timeout:g} s"
        if reason == "cancelled" or status is None:
            return reason, None, None
        code = os.waitstatus_to_exitcode(status)
        if code in (-signal.SIGTERM, 128 + signal.SIGTERM) and not self._terminated:
            time.sleep(SIGNAL_SECONDS)
        if code and self._terminated:  # As when Slurm ends an allocation: not the job's fault.
            return "lost", None, "every process of its worker was told to stop"
        if code < 0:
            return reason, 128 - code, f"killed by signal {-code} ({signal.strsignal(-code)})"
        return reason, code, None


def _command_began(status: int) -> bool:
    try:
        return b"exit-code" in os.read(status, 2**16)
    except BlockingIOError:
        return False


def _sandbox_failure(said: str) -> Ending:
    said = said.strip().removeprefix("bwrap: ")
    if not said.startswith("execvp "):
        return "error", None, f"the sandbox could not be set up: {said}"
    program, _, cause = said.removeprefix("execvp ").rpartition(": ")
    if cause.startswith("No such"):
        return "exited", 127, f"{program}: command not found"
    return "exited", 126, f"{program}: {cause}"


def main() -> None:
    grace, log_cap, groups = marshal.loads(bytes.fromhex(sys.argv[-1]))
    Runner(grace, log_cap, Groups(*groups)).serve()
