"""One attempt, from the order to start it until its result is acknowledged, and the signals for it:
on request, or as a warning before its time or its instance ends."""

import asyncio
import signal
import time
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, cast

import msgspec

from ...model import STRIDE, AttemptId
from ...model.details import Details, GpuUse, SrunStep, Step
from ...model.files import MOST_NAMES, READ, FileRecord, FileState, FileUse
from ...model.messages import DETAILS_BYTES, ERROR_LENGTH, KILLED_CODE, Result, Start
from ...model.quantities import format_size, parse_duration
from ...model.specs import Signal, SignalChoice
from ...model.states import EndReason
from ..host.gpus import Device
from ..host.launch import Launch
from ..host.workspaces import Workspace
from ..runner.protocol import STOP, NewTimeout, Order, Outcome, SignalOrder
from ..runner_handle import Execution, RunnerHandle
from . import memos
from .console import Console
from .journal import Progress
from .leases import Room
from .metering import Meter

LOOK_SECONDS = 0.05

_name = attrgetter("name")


@dataclass(slots=True, eq=False)
class WorkerAttempt:
    id: AttemptId
    log_path: str
    began: float = field(default_factory=time.monotonic)
    memory: int = 0
    # What it is expected to stay within, if it has no `memory`.
    booked: int = 0
    # How far it may go past its `memory`.
    headroom: int = 0
    disk: int = 0
    # The timeout is in seconds. `warn` makes `is_retimed`, which is set when the timeout changes.
    timeout: float | None = None
    is_retimed: asyncio.Event | None = None
    in_memory: tuple[str, ...] = ()
    # The order is kept for one more try, in case its scratch cannot be made.
    order: tuple[Start, bytes] | None = None
    room: Room | None = None
    workspace: Workspace | None = None
    # Its command is all that there is to it, and runs in no sandbox.
    is_plain: bool = False
    # The leased job that its runner was offered, to begin after this one.
    follower: "WorkerAttempt | None" = None
    # For a job that was leased: set once the server knows that it has begun.
    is_known: asyncio.Event | None = None
    devices: list[Device] = field(default_factory=list)
    shared_as: int | None = None
    unix_user: str | None = None
    # Whether its prolog and parsing are done; and its epilog and health check.
    is_prepared: bool = False
    is_checked: bool = False
    # How its command ended, while it has more to do.
    progress: Progress | None = None
    # For one that was taken over: its order once the server has repeated it, or None at a stop.
    repeated: asyncio.Future[tuple[Start, bytes] | None] | None = None
    console: Console | None = None
    # `end_of` makes this future, since few attempts have anyone who waits for their end.
    ended: asyncio.Future[int | None] | None = None
    # The step that runs; or between steps, its wait for an image, a build or a client.
    runner: Execution | None = None
    waiting: asyncio.Task[Any] | None = None
    # Whether that step is the job's own command.
    metered: bool = True
    meter: Meter | None = None
    # The worker killed it for its memory; or for having more processes than this.
    over_memory: bool = False
    over_processes: int = 0
    steps: list[Step] = field(default_factory=list)
    files: FileRecord | None = None
    answer: bytes | None = None
    may_run_srun: bool = True
    # The hash of its file of steps when that was last read, and the steps that were in it.
    srun_steps: tuple[int, tuple[SrunStep, ...]] = (0, ())
    stop_reason: EndReason | None = None
    # Why the worker itself stopped it, if for neither of those limits.
    failure: str | None = None
    # It has been warned of its instance's end.
    is_evicted: bool = False
    result: Result | None = None
    # How many bytes of its log the server has, and when to send more.
    log_sent: int = 0
    log_due: float = 0
    log_wanted: bool = True
    log_refusals: int = 0

    @property
    def batch(self) -> int:
        return self.id[0] // STRIDE

    @property
    def ids(self) -> dict[str, int]:
        """The fields that identify it in the worker's log."""
        return {"batch": self.batch}

    @property
    def command(self) -> RunnerHandle | None:
        """The runner of the job's own command, while that runs."""
        return self.runner.handle if self.runner and self.metered else None

    def note_start(self, start: Start) -> None:
        self.memory, self.booked, self.unix_user = start.ask.memory, start.booked, start.unix_user
        self.timeout = self.timeout or (start.ask.timeout and start.ask.timeout / 1000)

    def note_launch(self, launch: Launch) -> None:
        self.workspace, self.headroom = launch.workspace, launch.order.memory - self.memory
        self.disk = launch.order.disk[1] if launch.order.disk else 0
        self.in_memory, self.may_run_srun = launch.in_memory, bool(launch.spec.slurm)
        self.is_plain = not (launch.view or launch.has_steps)

    def complete(self, order: Order, patience: float) -> Order:
        """Add what only the attempt knows to the order of a job that has no steps."""
        is_leased = bool(self.is_known)
        return order._replace(
            memo=self.memo(), patience=patience, timeout=self.timeout, may_be_followed=is_leased
        )

    def end_of(self) -> asyncio.Future[int | None]:
        self.ended = self.ended or asyncio.get_running_loop().create_future()
        return self.ended

    def memo(self, so_far: memos.StepsSoFar | None = None) -> bytes:
        workspace = self.workspace.path.rpartition("/")[2] if self.workspace else None
        devices = [*map(_name, self.devices)]
        memo = memos.Memo(
            *(self.id, self.began, workspace, self.memory, self.disk, self.in_memory),
            *(devices, self.shared_as, self.unix_user, self.steps, self.files, so_far),
            booked=self.booked,
            headroom=self.headroom,
        )
        return memos.encode(memo)

    def set_timeout(self, timeout: float) -> None:
        """A command that has not begun will have it from its start."""
        if self.is_retimed and self.timeout != timeout:
            self.is_retimed.set()
        self.timeout = timeout
        if (execution := self.runner) and self.metered:
            if execution.handle:
                execution.handle.send(NewTimeout(timeout))
            elif isinstance(execution.order, Order):
                execution.order = execution.order._replace(timeout=timeout)

    def fail(self, why: str) -> None:
        if not (self.stop_reason or self.result):
            self.failure = why
            self.stop("error")

    def stop(self, reason: EndReason) -> None:
        self.stop_reason = reason
        if self.repeated and not self.repeated.done():
            self.repeated.set_result(None)
        if self.runner:
            self.runner.send(STOP)
        elif self.waiting:
            self.waiting.cancel()

    def note_files(self, began: int, ended: int, uses: list[FileUse]) -> None:
        if not uses:
            return
        files = self.files = self.files or FileRecord(began, ended, [])
        files.began, files.ended = min(began, files.began), max(ended, files.ended)
        files.uses += uses

    def _details(self, out_of_memory: bool, step_log: bytes) -> bytes | None:
        meter = self.meter
        samples, gpu = (meter.samples, GpuUse.of_all([meter.gpu])) if meter else ([], None)
        parts = out_of_memory, samples, self.steps, gpu, self.files, self.answer
        if not (any(parts) or step_log):
            return None
        details = Details(*parts, srun_steps=SrunStep.all_in(step_log))
        try:
            encoded = msgspec.json.encode(details)
            too_many = self.files and (
                len(encoded) > DETAILS_BYTES or len(self.files.uses) > MOST_NAMES
            )
            doubt = "?there are too many" if too_many else ""
        except UnicodeEncodeError:  # A path may be made from a variable of the worker's.
            doubt = "?a name is not UTF-8"
        if self.files and doubt:
            self.files.uses = [FileUse("", READ, None, FileState(doubt))]
            encoded = msgspec.json.encode(details)
        self.files = self.answer = None
        return encoded

    def result_of(self, outcome: Outcome) -> Result:
        if outcome.files:
            began, ended, uses = outcome.files
            self.note_files(began, ended, [FileUse(*use) for use in uses])
        reason, exit_code, error = cast(EndReason, outcome.reason), outcome.exit_code, outcome.error
        peak = outcome.largest_process
        if peak and self.meter:
            peak = max(peak, self.meter.peak)
        if peak and outcome.group_peak:
            peak = min(peak, outcome.group_peak)
        out_of_memory = self.over_memory or outcome.reason == "out_of_memory"
        if out_of_memory:
            peak = outcome.group_peak or peak or self.memory
            reason, exit_code, error = "exited", KILLED_CODE, self._out_of_memory(peak)
        elif outcome.reason == "out_of_disk":
            error = f"out of disk: $FAIRQ_IO held more than its disk, {format_size(self.disk)}"
            reason, exit_code = "exited", KILLED_CODE
        elif self.over_processes:
            error = f"it passed the worker's --max-processes, {self.over_processes}"
            reason, exit_code = "exited", KILLED_CODE
        elif reason == "cancelled":
            reason, error = self.stop_reason or reason, self.failure or error
        elif reason == "exited" and self.is_evicted:  # It may only have saved, even with 0.
            reason, error = "interrupted", "it was warned of its instance's end"
        details = self._details(out_of_memory, outcome.step_log)
        duration = max(1, round((time.monotonic() - self.began) * 1000))
        error = error and error.encode(errors="replace").decode()[:ERROR_LENGTH]
        result = Result(
            *self.id, reason, exit_code, error, duration, b"", outcome.cpu_ms, peak, details
        )
        # Whoever is attached to a console has lost it, so there is no other try for such a job.
        result.has_begun = outcome.has_begun or self.console is not None
        result.follower, result.followed_at = outcome.follower, outcome.followed_at
        if self.meter:
            result.growing_ms = self.meter.ms_until(self.meter.grew_at)
        return result

    def _out_of_memory(self, peak: int) -> str:
        reached = f"it reached {format_size(peak)}"
        if self.memory:
            return f"out of memory: {reached}, and asked for {format_size(self.memory)}"
        booked = format_size(self.booked) if self.booked else "none"
        return f"out of memory: its machine ran short when {reached}, with {booked} booked"


def send_signal(attempt: WorkerAttempt | None, wanted: SignalChoice) -> bool:
    """False if its command is not running."""
    if runner := attempt and attempt.command:
        number = int(signal.Signals[f"SIG{wanted.name.removeprefix('SIG')}"])
        runner.send(SignalOrder(number, wanted.to, wanted.having, isinstance(wanted, Signal)))
    return bool(runner)


async def warn(
    attempt: WorkerAttempt,
    wanted: Signal,
    machine_ends_at: float | None,
    machine_ends: asyncio.Event,
    has_run: float,
    has_warned: bool,
) -> None:
    """Run it beside the job's command, which `has_run` for so many seconds. It warns once for each
    timeout that the job is given."""
    is_retimed = attempt.is_retimed = attempt.is_retimed or asyncio.Event()
    while not attempt.command:
        await asyncio.sleep(LOOK_SECONDS)
    began = time.monotonic() - has_run
    while not attempt.is_evicted:
        if has_warned:
            await is_retimed.wait()
        is_retimed.clear()
        timeout = attempt.timeout
        left = min(filter(None, (timeout, machine_ends_at and machine_ends_at - began)), default=0)
        before = parse_duration(wanted.before) / 1000
        # A job cannot handle a signal at its very start. With too little time it is warned halfway.
        due = began + (left - before if left > before else left / 2)
        delay = max(0, due - time.monotonic()) if left else None
        waits = [asyncio.create_task(event.wait()) for event in (machine_ends, is_retimed)]
        try:
            await asyncio.wait(waits, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        has_warned = not is_retimed.is_set()
        if has_warned and send_signal(attempt, wanted):
            attempt.is_evicted = machine_ends.is_set() or left != timeout
