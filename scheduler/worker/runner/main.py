"""Takes orders, and supervises each command until no process of it is left."""

import marshal
import os
import select
import signal
import sys
import time
from functools import partial
from typing import TYPE_CHECKING

from ...runtime import step_log
from ...storage import states
from . import diagnosis, protocol, tree
from .handover import Handover
from .inbox import WORKER, Inbox, close_all
from .limits import JobLimits, volunteer_for_oom_killer
from .log import Log
from .protocol import (
    GONE,
    KILL,
    LEAVE,
    OVER_MEMORY,
    QUIT,
    ControlGroups,
    Ending,
    LookOrder,
    Message,
    Order,
    Outcome,
    Settings,
)
from .resident import Resident
from .scratch import DiskWatch, Temporary, discard, discard_if_changed, make_private
from .shutdown import NEVER, Shutdown
from .spawning import (
    IGNORED,
    AsUser,
    CannotExecute,
    CannotOpen,
    StreamFiles,
    give_way_to_jobs,
    spawn,
)
from .tree import Reaper, become_subreaper
from .watching import FileWatch

if TYPE_CHECKING:
    from .guard import Guard

# How soon a job's cores are limited, and its other processes follow one that ran out of memory.
LIMITS_SECONDS = 0.5
# Whatever signals all processes of a machine may reach a job a moment before its runner.
SIGNAL_SECONDS = 0.25
# How long a resident has to exit by itself.
LEAVING_SECONDS = 1


class Runner:
    def __init__(
        self, settings: Settings, groups: ControlGroups, followers: int, socket_path: str
    ) -> None:
        self._settings = settings
        self._inbox = Inbox(followers)
        self._console: int | None = None
        self._files: StreamFiles | None = None
        self._guard: Guard | None = None
        self._temporary, self._scratch_as_made = Temporary(settings.temporary), tuple[int, ...]()
        self._resident: Resident | None = None
        # The last order of the resident, while that stays.
        self._stayed: Order | None = None
        # These take descriptors 3 and 4, so that none that a sandbox is given has those numbers.
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in IGNORED:
            signal.signal(number, signal.SIG_IGN)
        self._terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        become_subreaper()
        volunteer_for_oom_killer()
        give_way_to_jobs()
        self._limits = JobLimits(groups, settings.max_processes)
        self._handover = Handover(socket_path)
        # While it has no worker: when its job is to be killed.
        self._gives_up_at = NEVER
        self._has_given_up = self._is_to_quit = False
        self._has_begun = True
        self._poll = select.poll()
        self._poll.register(WORKER, select.POLLIN)
        self._poll.register(self._child_ended, select.POLLIN)

    def serve(self) -> None:
        self._inbox.send(protocol.READY if self._handover.listener else protocol.UNLISTED)
        while self._inbox.is_open and not self._is_to_quit:
            order, passed = self._inbox.receive(), self._inbox.passed
            self._console = passed[0] if passed else None
            outcome = None  # A message of any other kind than these was for a job that has ended.
            if isinstance(order, Order):
                outcome = self._run_with_followers(order)
            elif isinstance(order, LookOrder):
                with AsUser(order.identity):
                    outcome = Outcome("exited", 0, files=states.differing(order.known))
            elif order == LEAVE:
                self._dismiss_resident()
                self._inbox.send(protocol.READY)
            self._is_to_quit |= order == QUIT
            close_all(passed)
            if outcome and not self._is_to_quit:
                self._inbox.send(protocol.frame(outcome))
        self._await_worker(NEVER)
        self._dismiss_resident()
        self._handover.close(leaves_report=not self._is_to_quit)
        self._temporary.close()
        if self._guard:  # Its thread is in our control group too.
            self._guard.close()
        self._limits.close()

    def _run_with_followers(self, order: Order) -> Outcome:
        """Gives the last outcome. The worker is told of each follower before that begins."""
        while True:
            outcome = self._run(order)
            may_go_on = order.may_be_followed and not (self._is_to_quit or self._terminated)
            if not (may_go_on and outcome.reason == "exited" and outcome.exit_code == 0):
                break
            follower, now = self._inbox.take_follower(), protocol.clock()
            if not (follower and now < follower.ends_at and outcome.log_size <= follower.most_log):
                break
            outcome = outcome._replace(follower=follower.job, followed_at=now)
            self._handover.note(order, outcome)
            self._inbox.send(protocol.frame(outcome))
            order = Order._make(follower.order)
        self._handover.note(order, outcome)
        return outcome

    def _run(self, order: Order) -> Outcome:
        if self._resident and self._resident.reaper:
            self._resident.reaper.reap()
            if self._resident.reaper.status is not None:  # It was killed while it was idle.
                self._dismiss_resident()
        if self._resident:
            pipes = self._resident.pipes
        else:
            try:
                self._make_files(order)
            except OSError as failure:
                self._remove_files(order)
                # Only a script is written to, and a failed write does not name its file.
                path = failure.filename or (order.script and order.script[0])
                return Outcome("broken", None, f"cannot make {path}: {failure.strerror}"[:1000])
            # The writing ends stay open here too, which saves a wake-up when the job closes them.
            pipes = os.pipe() + (os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC) if order.sandbox else ())
        self._terminated, self._has_begun = False, True
        log = Log(order.log_path, self._settings.log_cap, order.masked)
        self._files = StreamFiles(order.streams) if order.streams else None
        watch = FileWatch(order) if order.names or order.programs else None
        (reason, code, cause), (cpu_ms, largest) = self._execute(order, pipes, log)
        if self._files:
            if reason == "out_of_memory":
                self._files.say_stopped("OUT OF MEMORY")
            elif reason == "exited" and code in (126, 127) and cpu_ms is None:  # It never began.
                self._files.say(str(cause))
            self._files.close()
        log.close()
        error = (cause or log.error or "")[:1000] or None
        answer = None
        if resident := self._resident:
            said, earlier_ms = resident.take_answer(), resident.earlier_ms
            if said and resident.stays:
                code, resident.earlier_ms, largest, answer = said
                self._stayed, cpu_ms = order, max(0, resident.earlier_ms - earlier_ms)
                return Outcome(
                    reason, code, error, log.size, cpu_ms, largest, answer=answer, stays=True
                )
            cpu_ms, answer = cpu_ms and max(0, cpu_ms - earlier_ms), said and said[3]
        # Jobs from Slurm's commands have a token, and others are spared the look.
        steps = step_log.read_end(os.path.dirname(order.token[0])) if order.token else b""
        peak, files = self._clean_up(order, pipes), watch and watch.finish()
        return Outcome(
            reason,
            code,
            error,
            log.size,
            cpu_ms,
            largest,
            peak,
            files,
            answer,
            False,
            self._has_begun,
            steps,
        )

    def _clean_up(self, order: Order, pipes: tuple[int, ...]) -> int | None:
        """Call it once no process is left. Gives the most memory that the job's group held."""
        if self._resident:
            self._resident.close()
            self._resident = self._stayed = None
        if self._guard:
            self._guard.end_job()
        close_all(pipes)
        self._remove_files(order)
        return self._limits.release()

    def _dismiss_resident(self) -> None:
        if (resident := self._resident) and resident.reaper and self._stayed:
            resident.dismiss()
            order = self._stayed._replace(timeout=LEAVING_SECONDS, may_stay=False, patience=0)
            resident.stays = False
            self._supervise(order, resident.reaper, resident.pipes[0], Log(os.devnull, 0), None)
            self._clean_up(order, resident.pipes)

    def _make_files(self, order: Order) -> None:
        owner = order.identity and order.identity[:2]
        if order.scratch:
            self._scratch_as_made = make_private(order.scratch, owner)
        if order.temporary:
            order.env["TMPDIR"] = self._temporary.make(owner)
        if order.script:
            _write_private(*order.script, order)
        if order.token:
            discard(order.token[0])  # It may have come with the job's inputs.
            _write_private(*order.token, order)

    def _remove_files(self, order: Order) -> None:
        if order.token:
            discard(order.token[0])
        if order.scratch:
            discard_if_changed(order.scratch, self._scratch_as_made)
        if order.temporary:
            self._temporary.clear()
        if order.script:
            discard(order.script[0])

    def _execute(
        self, order: Order, pipes: tuple[int, ...], log: Log
    ) -> tuple[Ending, tuple[int | None, int | None]]:
        """How it ended; the milliseconds of CPU that it used, and the size of its largest process.
        `pipes` are both ends of its output's, and of bubblewrap's status."""
        try:
            self._has_begun = False
            reaper = self._start(order, pipes) if order.request is None else self._ask(order, pipes)
        except CannotExecute as failure:
            code, cause = failure.args
            log.say(cause)
            return ("exited", code, cause), (None, None)
        except CannotOpen as failure:
            return ("error", None, str(failure)), (None, None)
        except OSError as failure:
            error = f"cannot start: {failure.strerror}"
            if failure.filename == order.cwd:
                error = diagnosis.of_directory(order.cwd, str(failure.strerror), in_sandbox=False)
            return ("error", None, error), (None, None)
        self._has_begun = True
        disk = order.disk and DiskWatch(*order.disk)
        shutdown = self._supervise(order, reaper, pipes[0], log, disk)
        if reaper.children_left:  # A resident has answered, and stays.
            return ("exited", None, None), (None, None)
        if self._resident:
            self._resident.stays = False
        reason, code, cause = self._ending(order, shutdown, reaper.status)
        was_work = shutdown.has_waited or (order.leaves_work and not shutdown.note)
        if (reason, code) == ("exited", 0) and was_work and reaper.failed_leftover:
            reason, code, _ = self._ending(order, shutdown, reaper.failed_leftover)
            cause = "the work that its command left running failed"
        elif order.sandbox and (reason, code) == ("exited", 1) and not _command_began(pipes[2]):
            reason, code, cause = diagnosis.of_sandbox(order, log.last_output)
            self._has_begun = False
        elif order.by_apptainer and code == 255 and b"FATAL: " in log.last_output:
            reason, code, cause = diagnosis.of_apptainer(log.last_output)
        if code in (126, 127):
            with AsUser(order.identity):
                cause = diagnosis.of_output(order, log.last_output) or cause
        if disk and reason != "out_of_memory" and disk.look():
            reason = "out_of_disk"
        if code and self._limits.ran_out_of_processes():
            cause = f"it reached the worker's --max-processes, {self._settings.max_processes}"
        if code and not cause and order.guard is not None and self._guard and self._guard.refused:
            kept = f"its sandbox kept it from the worker's {self._guard.refused}"
            cause = f"{kept}, which the worker's --allow-address would open"
        if shutdown.note:
            log.say(shutdown.note)
            cause = f"{cause}; {shutdown.note}" if cause else shutdown.note
        return (reason, code, cause), (int(reaper.cpu_seconds * 1000), reaper.largest_process)

    def _ask(self, order: Order, pipes: tuple[int, ...]) -> Reaper:
        resident = self._resident = self._resident or Resident()
        resident.ask(order.request or b"", order.may_stay)
        if not resident.reaper:
            self._console, resident.pipes = resident.theirs.fileno(), pipes
            resident.reaper = self._start(order, pipes)
        return resident.reaper

    def _start(self, order: Order, pipes: tuple[int, ...]) -> Reaper:
        output, status = pipes[1], pipes[3] if order.sandbox else None
        if order.guard is None:
            return self._spawn(order, output, status)
        if not self._guard:
            from .guard import Guard  # Most runners never need it.

            self._guard = Guard()
            self._poll.register(self._guard.events, select.POLLIN)
        self._guard.begin_job(order.guard)
        return self._guard.confined(partial(self._spawn, order, output, status))

    def _spawn(self, order: Order, output: int, status: int | None) -> Reaper:
        try:
            self._limits.enter(order.memory)
            return Reaper(spawn(order, self._console, self._files, output, status))
        finally:
            self._limits.leave()

    def _supervise(
        self, order: Order, reaper: Reaper, output: int, log: Log, disk: DiskWatch | None
    ) -> Shutdown:
        """Copy the job's output until no process of it is left, or a resident stays."""
        now, limits = time.monotonic(), self._limits
        shutdown, limits_due = Shutdown(order, reaper, self._settings, now), now + LIMITS_SECONDS
        self._poll.register(output, select.POLLIN)
        if resident := self._resident if order.may_stay else None:
            self._poll.register(resident.channel, select.POLLIN)
        while reaper.children_left:
            due = min(shutdown.deadline, limits_due, self._gives_up_at, disk.due if disk else NEVER)
            told = self._wait(due - now, order, reaper, output, log)
            if isinstance(told, protocol.NewTimeout):
                self._handover.has_warned &= told.timeout == shutdown.timeout
                shutdown.set_timeout(told.timeout)
                told = None
            elif told and not isinstance(told, str):
                self._signal_or_exec(told, order, reaper, log, is_over=bool(shutdown.reason))
                told = None
            now = time.monotonic()
            if now >= limits_due:
                limits_due = now + (LIMITS_SECONDS if limits.memory_group else NEVER)
                limits.limit_cpu(order.cpu)
                if limits.ran_out_of_memory():
                    told = KILL
            if now >= self._gives_up_at:
                self._await_worker(NEVER)
                told, self._has_given_up = KILL, True
            if disk and now >= disk.due and disk.look():
                told = KILL
            if self._files and (cause := shutdown.cause_at(told, now)) is not None:
                self._files.say_stopped(cause)
            shutdown.advance(KILL if told == OVER_MEMORY else told, now)
            if resident and resident.stays and not shutdown.reason:
                if (
                    reaper.status is None
                    and not reaper.exec_watchers
                    and not (disk and disk.look())
                ):
                    break
                resident.dismiss()
        if resident:
            self._poll.unregister(resident.channel)
        if output in dict(self._poll.poll(0)):
            log.add(os.read(output, 2**20))  # All that a pipe can hold.
        self._poll.unregister(output)
        return shutdown

    def _signal_or_exec(
        self, told: Message, order: Order, reaper: Reaper, log: Log, is_over: bool
    ) -> None:
        if not is_over:
            if isinstance(told, protocol.Exec) and reaper.status is None:
                from . import entering  # Most runners never need it.

                guard = None if order.guard is None else self._guard
                enter = partial(
                    entering.start, told, self._inbox.passed, order, reaper.pid, self._limits
                )
                try:
                    reaper.exec_watchers.add(guard.confined(enter) if guard else enter())
                except OSError as error:
                    os.write(self._inbox.passed[2], f"fairq: {error.strerror}\n".encode())
            elif isinstance(told, protocol.SignalOrder):
                log.say(tree.deliver(told, order, reaper))
                self._handover.has_warned |= told.is_warning
        close_all(self._inbox.passed)

    def _wait(
        self, seconds: float, order: Order, reaper: Reaper, output: int, log: Log
    ) -> Message | None:
        """Wait for output, the end of a process, or the worker's message, which it gives."""
        ready = dict(self._poll.poll(min(max(0, seconds), 3600) * 1000))
        if output in ready:
            log.add(os.read(output, 2**16))
        if self._guard and self._guard.events.fileno() in ready:
            self._guard.serve()
        if self._resident and self._resident.channel.fileno() in ready:
            self._resident.listen()
        if self._child_ended in ready:
            os.read(self._child_ended, 4096)
            reaper.reap()
        told = self._inbox.receive() if WORKER in ready else None
        listener = self._handover.listener
        if told == GONE:
            self._poll.unregister(WORKER)
            self._await_worker(time.monotonic() + (order.patience if listener else 0))
            return None
        if listener and listener.fileno() in ready:
            self._await_worker(NEVER)
            self._inbox.reopen(self._handover.accept())
            self._poll.register(WORKER, select.POLLIN)
            self._inbox.send(protocol.frame(self._handover.report(order.memo)))
        self._is_to_quit |= told == QUIT
        return KILL if told == QUIT else told

    def _await_worker(self, until: float) -> None:
        """Listen for the next worker until then, or with NEVER no more."""
        self._gives_up_at = until
        if listener := self._handover.listener:
            self._poll.register(listener, 0 if until == NEVER else select.POLLIN)

    def _ending(self, order: Order, shutdown: Shutdown, status: int | None) -> Ending:
        reason = shutdown.reason
        if self._limits.ran_out_of_memory():
            return "out_of_memory", None, None
        if reason == "timeout":
            return reason, None, f"timed out after {shutdown.timeout:g} s"
        if reason == "cancelled" and self._has_given_up:
            why = "none took over in time" if order.patience else "its input with it"
            return "lost", None, f"its worker went away, and {why}"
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


def _write_private(path: str, content: bytes, order: Order) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
        file.write(content)
        if order.identity:
            os.fchown(file.fileno(), *order.identity[:2])


def _command_began(status: int) -> bool:
    try:
        return b"exit-code" in os.read(status, 2**16)
    except BlockingIOError:
        return False


def main() -> None:
    settings, groups = marshal.loads(bytes.fromhex(sys.argv[-1]))
    Runner(Settings(*settings), ControlGroups(*groups), int(sys.argv[-3]), sys.argv[-2]).serve()
