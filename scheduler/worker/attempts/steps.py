"""An attempt that is more than one command: the image, the inputs, the command, the outputs."""

import asyncio
import contextlib
import os
import time
from pathlib import Path
from typing import Literal

import msgspec

from ...model import describe_error
from ...model.details import SourceReport, Step
from ...model.specs import Transfer
from ..host.images import ImageError
from ..host.launch import Launch
from ..host.machine import Machine
from ..runner.protocol import Order, Outcome
from ..runner.scratch import discard
from .attempt import Attempt

ERRORS_NAMED = 3


class Steps:
    def __init__(self, machine: Machine, attempt: Attempt, launch: Launch) -> None:
        self._machine, self._attempt, self._launch = machine, attempt, launch

    async def run(self) -> Outcome:
        attempt, launch = self._attempt, self._launch
        owner = (launch.order.identity or (os.geteuid(), os.getegid()))[:2]
        async with contextlib.AsyncExitStack() as stack:
            image = None
            try:
                if launch.image:
                    using = self._machine.images.use(launch.image, owner)
                    attempt.pulling = asyncio.create_task(stack.enter_async_context(using))
                    await asyncio.wait([attempt.pulling])
                    if attempt.pulling.cancelled():
                        return Outcome("cancelled")
                    image = attempt.pulling.result()
                try:
                    os.mkdir(launch.scratch, 0o700)
                except OSError as error:
                    return Outcome("broken", error=f"cannot make {describe_error(error)}")
                stack.push_async_callback(asyncio.to_thread, discard, launch.scratch)
                os.chown(launch.scratch, *owner)
                return await self._run_all(self._machine.launcher.main(launch, image))
            except (ImageError, OSError) as error:
                return Outcome("error", error=describe_error(error))

    async def _run_all(self, main: Order) -> Outcome:
        spec = self._launch.spec
        if failure := await self._stage("input", spec.inputs):
            return failure
        outcome = await self._step("main", main)
        ran = (
            outcome.reason not in ("cancelled", "lost", "broken", "out_of_disk")
            or self._attempt.over_memory
        )
        succeeded = ran and outcome.exit_code == 0
        if succeeded or (ran and spec.always_copy_outputs):
            failure = await self._stage(
                "output", spec.outputs, spec.hail.remove if spec.hail else ()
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
        attempt.runner, attempt.metered = (
            self._machine.runners.run(order, ended.set_result, attempt.batch),
            name == "main",
        )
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
        if not (transfers or remove):
            return None
        report = Path(f"{self._launch.scratch}.{name}")
        order = self._machine.launcher.staging(self._launch, transfers, remove, str(report))
        outcome = await self._step(name, order)
        last_line = report.read_bytes().strip().rpartition(b"\n")[2] if report.exists() else b""
        report.unlink(missing_ok=True)
        if outcome.reason in ("cancelled", "lost", "out_of_disk"):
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
