"""The operator's own commands: a health check, and a prolog and an epilog around each job. They run
with the worker's rights, and get nothing that a job's owner wrote."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable

from ...model import split_key
from ...text.commands import DEFAULT_SHELL
from ..config import WorkerConfig
from ..host.environment import of_the_worker
from ..host.machine import Machine
from ..runner.protocol import KILL, Order, Outcome
from . import log_files
from .attempt import WorkerAttempt

log = logging.getLogger(__name__)

OUTPUT_SHOWN = 600
# How soon a health check that has failed runs again; and for how long one that has passed after a
# job's failure answers for the next failures too.
AGAIN_SECONDS = 10


class Checks:
    """`pause` is why the health check keeps jobs away. `drain` is why the server is to drain this
    instance, until it has."""

    def __init__(
        self, config: WorkerConfig, machine: Machine, on_change: Callable[[], None]
    ) -> None:
        self._config, self._machine, self._on_change = config, machine, on_change
        self.pause = config.health_check and "paused: its health check has not passed yet"
        self.drain: str | None = None
        self.has_prolog, self.has_epilog = bool(config.prolog), bool(config.epilog)
        self.follow_jobs = bool(config.epilog or config.health_check)
        self._numbers, self._checking = itertools.count(), asyncio.Lock()
        self._checked_at = self._found_healthy_at = -math.inf
        # The last health check, while it has not ended even when it was killed.
        self._stuck: asyncio.Future[Outcome] | None = None

    async def watch(self) -> None:
        interval = self._config.health_interval
        while self._config.health_check:
            await self._check_health()
            await asyncio.sleep(min(interval, AGAIN_SECONDS) if self.pause else interval)

    async def _check_health(self) -> None:
        """Callers that come while a check is under way share the next one."""
        asked_at = time.monotonic()
        async with self._checking:
            if self._checked_at > asked_at or (self._stuck and not self._stuck.done()):
                return
            self._checked_at = time.monotonic()
            failure, self._stuck = await self._run("health check", self._config.health_check, {})
            if (pause := failure and f"paused: {failure}") != self.pause:
                log.log(
                    logging.WARNING if pause else logging.INFO, pause or "its health check passed"
                )
                self.pause = pause
                self._on_change()

    async def before(self, attempt: WorkerAttempt) -> str | None:
        """Gives why the job must not begin here."""
        return await self._around("prolog", self._config.prolog, attempt, {})

    def are_due_after(self, outcome: Outcome) -> bool:
        """A job with a follower ran under an earlier worker, which had no epilog."""
        return not outcome.follower and (self.has_epilog or self._is_suspicious(outcome))

    def _is_suspicious(self, outcome: Outcome) -> bool:
        has_failed = outcome.reason in ("error", "timeout") or bool(outcome.exit_code)
        is_due = self.pause or time.monotonic() > self._found_healthy_at + AGAIN_SECONDS
        return bool(self._config.health_check and has_failed and is_due)

    async def after(self, attempt: WorkerAttempt, outcome: Outcome) -> Outcome:
        """A job that failed on a machine that is not well is queued again."""
        code = "" if outcome.exit_code is None else str(outcome.exit_code)
        await self._around("epilog", self._config.epilog, attempt, {"FAIRQ_EXIT_CODE": code})
        if not self._is_suspicious(outcome):
            return outcome
        await self._check_health()
        if not self.pause:
            self._found_healthy_at = time.monotonic()
            return outcome
        error = f"it failed, and so did the health check of {self._config.name}"
        return outcome._replace(reason="interrupted", exit_code=None, error=error)

    async def _around(
        self, name: str, command: str | None, attempt: WorkerAttempt, env: dict[str, str]
    ) -> str | None:
        batch, job = split_key(attempt.id[0])
        env |= {"FAIRQ_BATCH_ID": str(batch), "FAIRQ_JOB_ID": str(job)}
        env |= {"FAIRQ_ATTEMPT": str(attempt.id[1]), "FAIRQ_UNIX_USER": attempt.unix_user or ""}
        env["CUDA_VISIBLE_DEVICES"] = ",".join(device.name for device in attempt.devices)
        if (
            failure := command
            and (await self._run(f"{name} for job {batch}.{job}", command, env))[0]
        ):
            log.warning("%s", failure)
            self.drain = self.drain or failure
            self._on_change()
        return failure

    async def _run(
        self, name: str, command: str | None, env: dict[str, str]
    ) -> tuple[str | None, asyncio.Future[Outcome]]:
        """Gives how it failed, if it did, and its end. On a hung mount, that never comes."""
        config, loop = self._config, asyncio.get_running_loop()
        path = self._machine.launcher.log_path(0, 0) + f".{next(self._numbers)}"
        env = of_the_worker() | {"FAIRQ_INSTANCE": config.name} | env
        order = Order([DEFAULT_SHELL, "-c", command or ""], env, "/", path, None, None, config.cpu)
        order = order._replace(lingers=False)
        ended: asyncio.Future[Outcome] = loop.create_future()
        execution = self._machine.runners.run(order, ended.set_result, batch=0)
        if not (await asyncio.wait([ended], timeout=config.check_timeout))[0]:
            how = f"did not end in {config.check_timeout:g} s"
            execution.send(KILL)
        elif (outcome := ended.result()).exit_code == 0:
            how = ""
        else:
            how = (
                f"exited with {outcome.exit_code}"
                if outcome.exit_code
                else f"failed: {outcome.error}"
            )
        said = how and log_files.read_end(path, OUTPUT_SHOWN).decode(errors="replace")
        ended.add_done_callback(lambda _: log_files.remove(path))
        failure = ": ".join(filter(None, (f"its {name} {how}", " ".join(said.split()))))
        return failure if how else None, ended
