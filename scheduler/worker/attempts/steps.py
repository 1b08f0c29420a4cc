"""An attempt that is more than one command: its image, inputs, environment, command, outputs."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from ...model import describe_error
from ...model.details import ANSWER_BYTES, Step
from ...model.files import FileState
from ...storage import states
from ...text.named_files import Names, is_watched
from ...text.places import BATCH, CREATED, OWN_FILES
from ..copy_records import created_in
from ..host import orders
from ..host.images import Image, ImageError
from ..host.launch import Launch
from ..host.machine import Machine
from ..host.python_environments import PythonEnvironment
from ..runner.protocol import Order, Outcome
from ..runner.scratch import discard, make_private
from ..stager import Report, Task
from .attempt import WorkerAttempt, warn
from .memos import StepsSoFar

T = TypeVar("T")

ERRORS_NAMED = 3
TICK_SECONDS = 0.002
# A step that ends for one of these reasons was stopped from outside, and has not failed by itself.
_STOPPED = ("cancelled", "lost", "out_of_disk")
# uv draws a frame around its errors with these characters.
_BOX_DRAWING = re.compile("[\u00d7\u2500-\u25ff]")


class _Cancelled(Exception):
    """The attempt was stopped while none of its steps ran."""


def take_report(order: Order) -> bytes:
    """Read and remove the output of a step that is not the job's own command."""
    report = Path(order.log_path)
    content = report.read_bytes().strip() if report.exists() else b""
    report.unlink(missing_ok=True)
    return content


async def _next_ctime(folder: str) -> int:
    """A time that no file in the folder has yet, by the clock of its own file system."""

    def touched() -> int:
        os.utime(folder)
        return os.stat(folder).st_ctime_ns

    first = touched()
    while (now := touched()) == first:
        await asyncio.sleep(TICK_SECONDS)
    return now


def _leave_out_what_is_held(task: Task, holds: dict[str, object]) -> None:
    """An executor names each of its files in the storage once, so a copy of one stays good. If the
    rest cannot be copied, the workspace is emptied."""
    task.transfers = [each for each in task.transfers if holds.get(each.to) != each.source]
    holds |= {each.to: each.source for each in task.transfers if _is_own_file(each.source)}
    if holds.get(".") == task.workdir:
        task.workdir = None
    elif _is_own_file(task.workdir):
        holds["."] = task.workdir


def _is_own_file(source: object) -> bool:
    return isinstance(source, str) and source.startswith(OWN_FILES)


class Keeper(Protocol):
    """What steps need of `Attempts`. A job may go on for `patience` seconds without a worker."""

    patience: float
    has_news: asyncio.Event

    def note_progress(self, attempt: WorkerAttempt, memo: bytes, outcome: Outcome) -> None: ...


class StepSequence:
    def __init__(
        self,
        machine: Machine,
        attempt: WorkerAttempt,
        launch: Launch,
        keeper: Keeper,
    ) -> None:
        self._machine, self._attempt, self._launch, self._keeper = machine, attempt, launch, keeper
        self._has_begun = False
        # For a sandboxed job: how the files that it names were before it ran.
        self._before: dict[str, FileState] = {}
        self._began = states.file_clock()
        # Its command is a resident that stays, and so has left its files as they were.
        self._keeps_files = False

    async def run(self) -> Outcome:
        outcome = await self._run()
        return outcome if self._has_begun else outcome._replace(has_begun=False)

    async def resume(
        self, so_far: StepsSoFar, ended: asyncio.Future[Outcome], has_warned: bool
    ) -> Outcome:
        """Go on with a command that another worker began."""
        self._before, self._began = so_far.before, so_far.began
        self._launch.names = Names(so_far.places, [])
        try:
            return await self._await_command_and_outputs(so_far, ended, has_warned)
        except _Cancelled:
            return Outcome("cancelled")
        except OSError as error:
            return Outcome("error", error=describe_error(error))
        finally:
            await self._clear_workspace()

    async def _run(self) -> Outcome:
        machine, attempt, launch = self._machine, self._attempt, self._launch
        account = launch.order.identity or (os.geteuid(), os.getegid(), [])
        owner = account[:2]
        async with contextlib.AsyncExitStack() as stack:
            image = None
            try:
                if launch.image:
                    using = machine.images.use(launch.image, account, launch.has_our_rights)
                    image = await self._unless_stopped(stack.enter_async_context(using))
                try:
                    launch.workspace.make(owner)
                    stack.push_async_callback(self._clear_workspace)
                    for directory in launch.directories[1:]:
                        make_private(directory, owner)
                except OSError as error:
                    return Outcome("broken", error=f"cannot make {describe_error(error)}")
                if launch.names is None:
                    launch.names = await asyncio.to_thread(orders.names_of, launch, image)
                task = orders.task_of(launch, machine.launcher.url, "input")
                task.names = launch.names.places if launch.is_closed else {}
                if launch.spec.call is not None:
                    _leave_out_what_is_held(task, launch.workspace.holds)
                if failure := await self._stage("input", task):
                    return failure
                venv_path = None
                if launch.spec.requirements:
                    key = orders.venv_key(launch, image)
                    using_venv = machine.python_environments.use(launch.grants.owner, key)
                    venv = await stack.enter_async_context(using_venv)
                    if failure := await self._build_once(venv, image, owner):
                        return failure
                    venv_path = venv.path
                if console := attempt.console:
                    await self._unless_stopped(console.has_been_attached.wait())
                term = console.term if console else ""
                command = orders.for_command(machine.sandbox, launch, image, venv_path, term)
                resident = command.may_stay and orders.resident_for_call(launch, image, venv_path)
                return await self._run_command(command, resident, image and image.root, venv_path)
            except _Cancelled:
                return Outcome("cancelled")
            except (ImageError, OSError) as error:
                return Outcome("error", error=describe_error(error))

    async def _in_workspace(self, work: Callable[[], T]) -> T:
        """For a few small files, a thread would cost more than the work."""
        return work() if self._launch.workspace.is_small() else await asyncio.to_thread(work)

    async def _clear_workspace(self) -> None:
        if not self._keeps_files:
            await self._in_workspace(self._launch.workspace.empty)
            for directory in self._launch.directories[1:]:
                await asyncio.to_thread(discard, directory)

    async def _unless_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """Await what may take long, in a task that `WorkerAttempt.stop` cancels."""
        task = asyncio.create_task(work)
        self._attempt.waiting = task
        if self._attempt.stop_reason:
            task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise _Cancelled
        return task.result()

    async def _build_once(
        self, venv: PythonEnvironment, image: Image | None, owner: tuple[int, int]
    ) -> Outcome | None:
        """Gives None once the environment is there, and otherwise how the attempt ends."""
        machine, launch = self._machine, self._launch
        await self._unless_stopped(venv.lock.acquire())
        try:
            if venv.is_built and os.path.exists(f"{venv.path}/pyvenv.cfg"):
                return None
            await asyncio.to_thread(discard, venv.path)
            os.mkdir(venv.path, 0o700)
            os.chown(venv.path, *owner)
            uv = await machine.python_environments.uv()
            order = orders.for_venv(machine.sandbox, launch, image, uv, venv.path)
            outcome = await self._step("input", order)
            said = take_report(order).decode(errors="replace")
            venv.is_built = outcome.exit_code == 0
        finally:
            venv.lock.release()
        if venv.is_built:
            return None
        if outcome.reason in _STOPPED:
            return Outcome(outcome.reason, error=outcome.error)
        cause = " ".join(_BOX_DRAWING.sub("", said).split())[:900] or outcome.error
        return Outcome("error", error=f"the requirements could not be installed: {cause}")

    async def _run_command(
        self, main: Order, resident: Hashable, image: str | None, venv: str | None
    ) -> Outcome:
        launch, spec, attempt = self._launch, self._launch.spec, self._attempt
        keeps = spec.workdir and all(each.to.startswith(OWN_FILES) for each in spec.outputs)
        since = await _next_ctime(launch.scratch) if keeps else 0
        if attempt.stop_reason:
            return Outcome("cancelled")
        places = launch.names.places if launch.names and launch.is_closed else {}
        began = time.monotonic() - attempt.began
        so_far = StepsSoFar(began, image, venv, places, self._before, self._began, since)
        # A console ends with its worker, and the command would take that for the end of its input.
        memo, patience = attempt.memo(so_far), 0 if attempt.console else self._keeper.patience
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        def on_end(outcome: Outcome) -> None:
            self._keeper.note_progress(attempt, memo, outcome)
            ended.set_result(outcome)

        attempt.metered, self._has_begun = True, True
        attempt.runner = self._machine.runners.run(
            main._replace(memo=memo, patience=patience, timeout=attempt.timeout),
            *(on_end, attempt.batch, attempt.console.theirs if attempt.console else None),
            resident or None,
        )
        return await self._await_command_and_outputs(so_far, ended)

    async def _await_command_and_outputs(
        self, so_far: StepsSoFar, ended: asyncio.Future[Outcome], has_warned: bool = False
    ) -> Outcome:
        launch, spec, machine, since = self._launch, self._launch.spec, self._machine, so_far.since
        warning = None
        if spec.signal:
            has_run = time.monotonic() - self._attempt.began - so_far.command_began
            ends = (machine.ends_at, machine.is_ending, has_run, has_warned)
            warning = asyncio.create_task(warn(self._attempt, spec.signal, *ends))
        outcome = await self._await_step("main", so_far.command_began, ended)
        self._keeps_files = outcome.stays
        if warning:
            warning.cancel()
        ran = outcome.reason not in (*_STOPPED, "broken") or self._attempt.over_memory
        succeeded = ran and outcome.exit_code == 0
        if not ran:
            return outcome
        task = orders.task_of(launch, self._machine.launcher.url, "output")
        if outcome.answer:  # A call's outcomes are small, and go with its result.
            self._attempt.answer = outcome.answer[:ANSWER_BYTES]
        if outcome.answer or not (succeeded or spec.always_copy_outputs):
            task.transfers, task.remove = [], ()
        if (
            since
            and not outcome.stays
            and await self._in_workspace(partial(any, created_in(launch.scratch, since)))
        ):
            ids = (launch.fixed.get(f"FAIRQ_{n}") for n in ("BATCH_ID", "JOB_ID", "NODE_RANK"))
            task.keep = f"{BATCH}{CREATED}/{'.'.join(filter(None, ids))}", since
        if launch.names and launch.is_closed:
            task.names, task.before, task.began = launch.names.places, self._before, self._began
        failure = await self._stage("output", task)
        if failure and succeeded:
            outcome = outcome._replace(
                reason=failure.reason, exit_code=failure.exit_code, error=failure.error
            )
        # Its files are removed next, and another worker must not seek them.
        if (since or self._attempt.steps[-1].name == "output") and not outcome.stays:
            self._keeper.note_progress(self._attempt, self._attempt.memo(), outcome)
        return outcome

    async def _step(
        self, name: Literal["input", "output"], order: Order, resident: Hashable = None
    ) -> Outcome:
        attempt = self._attempt
        if attempt.stop_reason:
            return Outcome("cancelled")
        began = time.monotonic() - attempt.began
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        attempt.metered = False
        attempt.runner = self._machine.runners.run(
            order, ended.set_result, attempt.batch, resident=resident
        )
        return await self._await_step(name, began, ended)

    async def _await_step(
        self, name: Literal["input", "main", "output"], began: float, ended: asyncio.Future[Outcome]
    ) -> Outcome:
        attempt = self._attempt
        outcome = await asyncio.shield(ended)
        attempt.runner = None
        times = round(began, 3), round(time.monotonic() - attempt.began, 3)
        attempt.steps.append(Step(name, *times, outcome.exit_code))
        return outcome

    async def _stage(self, name: Literal["input", "output"], task: Task) -> Outcome | None:
        """Gives None if all was copied, and otherwise how the attempt ends."""
        if not (task.transfers or task.workdir or task.remove or task.keep or task.names):
            return None
        if (is_known := self._attempt.is_known) and not is_known.is_set():
            # The server takes a job's token only while it knows that it runs.
            self._keeper.has_news.set()
            await self._unless_stopped(is_known.wait())
        order = orders.for_stager(self._machine.sandbox, self._launch, task, name)
        outcome = await self._step(name, order, orders.resident_for_stager(self._launch, task))
        last_line = take_report(order).rpartition(b"\n")[2] if outcome.log_size else b""
        if outcome.reason in _STOPPED:
            return Outcome(outcome.reason, error=outcome.error)
        if outcome.exit_code != 0 or not outcome.answer:
            cause = outcome.error or last_line.decode(errors="replace")
            return Outcome("error", error=f"the {name}s could not be copied: {cause}")
        step, report = self._attempt.steps[-1], msgspec.json.decode(outcome.answer, type=Report)
        step.sources, self._before = report.sources, report.states
        if is_watched(self._launch.spec):
            self._attempt.note_files(self._began, time.time_ns(), report.uses)
        count = sum(source.n_errors for source in step.sources)
        if not count:
            return None
        step.exit_code = 1
        errors = [str(error) for source in step.sources for error in source.errors][:ERRORS_NAMED]
        if count > len(errors):
            errors.append(f"and {count - len(errors)} more")
        said = f"an {name} failed: {'; '.join(errors)}"
        if name == "output" and any(e.code == "not_found" for s in step.sources for e in s.errors):
            said += ". Outputs are taken from $FAIRQ_IO: have the command write them there"
        if self._launch.spec.hail:  # In Hail, a failed copy is the job's own failure.
            return Outcome("exited", 1, said)
        return Outcome("error", None, said)
