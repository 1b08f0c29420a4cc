"""An attempt that is more than one command: its image, inputs, environment, command, outputs."""

import asyncio
import contextlib
import os
import re
import time
from pathlib import Path
from typing import Literal

import msgspec

from ...model import describe_error
from ...model.details import SourceReport, Step
from ...model.specs import Transfer
from ...runtime.process import Stop
from ..host.images import Image, ImageError
from ..host.launch import Launch
from ..host.machine import Machine
from ..host.python_environments import PythonEnvironment
from ..runner.protocol import Order, Outcome
from ..runner.scratch import discard
from .attempt import Attempt
from .signals import warn

ERRORS_NAMED = 3
_NOT_ITS_FAULT = ("cancelled", "lost", "out_of_disk")


def _take(report: Path) -> bytes:
    content = report.read_bytes().strip() if report.exists() else b""
    report.unlink(missing_ok=True)
    return content


class Steps:
    def __init__(self, machine: Machine, attempt: Attempt, launch: Launch, stop: Stop) -> None:
        self._machine, self._attempt, self._launch, self._stop = machine, attempt, launch, stop

    async def run(self) -> Outcome:
        attempt, launch = self._attempt, self._launch
        account = launch.order.identity or (os.geteuid(), os.getegid(), [])
        owner = account[:2]
        async with contextlib.AsyncExitStack() as stack:
            image = None
            try:
                if launch.image:
                    using = self._machine.images.use(launch.image, account, launch.has_our_rights)
                    attempt.pulling = asyncio.create_task(stack.enter_async_context(using))
                    await asyncio.wait([attempt.pulling])
                    if attempt.pulling.cancelled():
                        return Outcome("cancelled")
                    image = attempt.pulling.result()
                for directory in launch.directories:
                    try:
                        os.mkdir(directory, 0o700)
                    except OSError as error:
                        return Outcome("broken", error=f"cannot make {describe_error(error)}")
                    stack.push_async_callback(asyncio.to_thread, discard, directory)
                    os.chown(directory, *owner)
                if failure := await self._stage("input", launch.spec.inputs):
                    return failure
                path = None
                if launch.spec.requirements:
                    key = self._machine.launcher.environment_key(launch, image)
                    using_venv = self._machine.python_environments.use(launch.grants.owner, key)
                    path = (venv := await stack.enter_async_context(using_venv)).path
                    if failure := await self._have_built(venv, image, owner):
                        return failure
                if (console := attempt.console) and not attempt.stop_reason:
                    attempt.pulling = asyncio.create_task(console.has_been_attached.wait())
                    await asyncio.wait([attempt.pulling])
                term = console.term if console else ""
                return await self._run_all(self._machine.launcher.main(launch, image, path, term))
            except (ImageError, OSError) as error:
                return Outcome("error", error=describe_error(error))

    async def _have_built(
        self, venv: PythonEnvironment, image: Image | None, owner: tuple[int, int]
    ) -> Outcome | None:
        """How the attempt ends, if this fails."""
        if self._attempt.stop_reason:
            return Outcome("cancelled")
        waiting = self._attempt.pulling = asyncio.create_task(venv.lock.acquire())
        await asyncio.wait([waiting])
        if waiting.cancelled():
            return Outcome("cancelled")
        try:
            if venv.is_built and os.path.exists(f"{venv.path}/pyvenv.cfg"):
                return None
            await asyncio.to_thread(discard, venv.path)
            os.mkdir(venv.path, 0o700)
            os.chown(venv.path, *owner)
            report, uv = (
                f"{self._launch.scratch}.build",
                await self._machine.python_environments.uv(),
            )
            order = self._machine.launcher.building(self._launch, image, uv, venv.path, report)
            outcome, said = await self._step("input", order), _take(Path(report))
            venv.is_built = outcome.exit_code == 0
        finally:
            venv.lock.release()
        if venv.is_built or outcome.reason in _NOT_ITS_FAULT:
            return None if venv.is_built else Outcome(outcome.reason, error=outcome.error)
        cause = " ".join(re.sub("[\u00d7\u2500-\u25ff]", "", said.decode(errors="replace")).split())
        return Outcome(
            "error",
            error=f"the requirements could not be installed: {cause[:900] or outcome.error}",
        )

    async def _run_all(self, main: Order) -> Outcome:
        spec = self._launch.spec
        ends = (spec.timeout_seconds, self._machine.ends_at, self._stop.gently)
        warning = spec.signal and asyncio.create_task(warn(self._attempt, spec.signal, *ends))
        outcome = await self._step("main", main)
        if warning:
            warning.cancel()
        ran = (
            outcome.reason not in ("cancelled", "lost", "broken", "out_of_disk")
            or self._attempt.over_memory
        )
        succeeded = ran and outcome.exit_code == 0
        if succeeded or (ran and spec.always_copy_outputs):
            failure = await self._stage(
                "output", self._launch.outputs, spec.hail.remove if spec.hail else ()
            )
            if failure and succeeded:
                return outcome._replace(
                    reason=failure.reason, exit_code=failure.exit_code, error=failure.error
                )
        return outcome

    async def _step(self, name: Literal["input", "main", "output"], order: Order) -> Outcome:
        attempt = self._attempt
        if attempt.stop_reason:
            return Outcome("cancelled")
        began = time.monotonic() - attempt.began
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        attempt.metered = name == "main"
        console = attempt.console.theirs if attempt.console and attempt.metered else None
        attempt.runner = self._machine.runners.run(order, ended.set_result, attempt.batch, console)
        outcome = await asyncio.shield(ended)
        attempt.runner = None
        times = round(began, 3), round(time.monotonic() - attempt.began, 3)
        attempt.steps.append(Step(name, *times, outcome.exit_code))
        return outcome

    async def _stage(
        self,
        name: Literal["input", "output"],
        transfers: tuple[Transfer, ...],
        remove: tuple[str, ...] = (),
    ) -> Outcome | None:
        """How the attempt ends, if this fails."""
        workdir = self._launch.spec.workdir if name == "input" else None
        if not (transfers or remove or workdir):
            return None
        report = Path(f"{self._launch.scratch}.{name}")
        order = self._machine.launcher.staging(
            self._launch, transfers, remove, workdir, str(report)
        )
        outcome = await self._step(name, order)
        last_line = _take(report).rpartition(b"\n")[2]
        if outcome.reason in _NOT_ITS_FAULT:
            return Outcome(outcome.reason, error=outcome.error)
        if outcome.exit_code != 0:
            cause = outcome.error or last_line.decode(errors="replace")
            return Outcome("error", error=f"the {name}s could not be copied: {cause}")
        step = self._attempt.steps[-1]
        step.sources = msgspec.json.decode(last_line, type=list[SourceReport])
        count = sum(source.n_errors for source in step.sources)
        if not count:
            return None
        step.exit_code = 1
        errors = [str(error) for source in step.sources for error in source.errors][:ERRORS_NAMED]
        more = [f"and {count - len(errors)} more"] * (count > len(errors))
        said = f"an {name} failed: {'; '.join(errors + more)}"
        if name == "output" and any(e.code == "not_found" for s in step.sources for e in s.errors):
            said += ". Outputs are taken from $FAIRQ_IO: have the command write them there"
        return (
            Outcome("exited", 1, said) if self._launch.spec.hail else Outcome("error", None, said)
        )
