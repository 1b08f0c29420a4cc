"""Samples what running jobs use, and kills those over a limit that no control group enforces, or
those that a shortage of memory calls for."""

import asyncio
import time
from collections.abc import Mapping

from ...model import AttemptId
from ...model.details import MOST_SRUN_STEPS, SrunStep
from ...model.messages import SMALL_PEAK, Reading
from ...runtime import step_log
from ..host.machine import Machine
from ..runner.protocol import KILL, OVER_MEMORY
from . import shortage
from .attempt import WorkerAttempt
from .metering import Meter, Usage, read_gpus, read_trees

SAMPLE_SECONDS = 0.25
# Where memory need not be watched, samples are only for the record.
UNWATCHED_SECONDS = 1.0
# A job that has memory booked is watched for this long, so that its booking is soon right.
YOUNG_SECONDS = 5
# A job that has not grown for this long, and for a quarter of its age, is no longer past its
# booking: the server has booked what it uses.
STEADY_SECONDS = 10

# The running jobs share this many steps, which keeps their readings within the size of a message.
STEPS_PER_MESSAGE = 2_000


class Sampler:
    """`has_news` is set when a booking of memory may have to change."""

    def __init__(self, machine: Machine, running: Mapping[AttemptId, WorkerAttempt]) -> None:
        self._machine, self._running = machine, running
        self._sampled_at, self._is_tight = 0.0, False
        self.has_news, self.kernel_kills = asyncio.Event(), shortage.KernelKills()

    async def sample_processes(self) -> bool:
        """A pass over the jobs that have run for a moment, with one look at all processes."""
        now, machine = time.monotonic(), self._machine
        jobs = {
            runner.pid: attempt
            for attempt in self._running.values()
            if (runner := attempt.command) and now - attempt.began > SAMPLE_SECONDS
        }
        is_due = self._is_tight or now - self._sampled_at > UNWATCHED_SECONDS
        if not (jobs and (is_due or any(self._is_watched(a, now) for a in jobs.values()))):
            return False
        self._sampled_at, uses = now, {}
        watched = {pid: (self._confirms_above(a, now), a.in_memory) for pid, a in jobs.items()}
        for pid, usage in (await asyncio.to_thread(read_trees, watched)).items():
            attempt = jobs[pid]
            if attempt.runner and (runner := attempt.command):  # It has not ended meanwhile.
                own_seconds = max(0, usage.cpu_seconds - runner.earlier_ms / 1000)
                uses[attempt] = self._note(attempt, now, usage._replace(cpu_seconds=own_seconds))
                if machine.watches_memory and 0 < attempt.memory < usage.memory - attempt.headroom:
                    attempt.over_memory = True
                    attempt.runner.send(OVER_MEMORY)
                elif 0 < machine.most_processes < usage.processes:
                    attempt.over_processes = machine.most_processes
                    attempt.runner.send(KILL)
        self._is_tight = False
        if any(not attempt.memory and use > SMALL_PEAK for attempt, use in uses.items()):
            await self._relieve(uses)
        return False

    def _is_watched(self, attempt: WorkerAttempt, now: float) -> bool:
        if attempt.memory:
            return self._machine.watches_memory
        return attempt.booked > 0 and now - attempt.began < YOUNG_SECONDS

    def _confirms_above(self, attempt: WorkerAttempt, now: float) -> int:
        if attempt.memory:
            return attempt.memory if self._machine.watches_memory else 0
        return attempt.meter.confirms_above(now - attempt.began) if attempt.meter else SMALL_PEAK

    def _note(self, attempt: WorkerAttempt, now: float, usage: Usage) -> int:
        """Gives the memory that it uses."""
        meter = attempt.meter = attempt.meter or Meter()
        meter.first_at = meter.first_at or now - attempt.began
        if attempt.memory:
            meter.note(now - attempt.began, usage)
            return min(usage.memory, attempt.memory)
        meter.note(now - attempt.began, usage := meter.corrected(usage))
        has_aged, has_grown = meter.has_aged(), meter.has_grown()
        is_steady = meter.last_at - meter.grew_at > max(STEADY_SECONDS, meter.last_at / 4)
        if is_steady and meter.peak > SMALL_PEAK:
            attempt.booked = max(attempt.booked, meter.peak)
        if has_grown or (has_aged and attempt.booked):
            self.has_news.set()
        return usage.memory

    async def _relieve(self, uses: Mapping[WorkerAttempt, int]) -> None:
        offered, lacking = self._machine.offer.memory, shortage.machine_lacks()
        self._is_tight = bool(lacking) or 2 * sum(uses.values()) > offered
        for attempt in shortage.victims(uses, offered, lacking):
            assert attempt.runner
            attempt.over_memory = True
            attempt.runner.send(OVER_MEMORY)
        if any(attempt.memory for attempt in self._running.values()):
            past = (a.command for a, use in uses.items() if not a.memory and use > a.booked)
            runners = [runner.pid for runner in past if runner]
            await asyncio.to_thread(shortage.put_first_for_the_kernel, runners)

    async def sample_gpus(self) -> None:
        jobs = {
            runner.pid: attempt
            for attempt in self._running.values()
            if (runner := attempt.command) and any(device.monitor for device in attempt.devices)
        }
        if not jobs:
            return
        devices = {
            pid: (attempt.devices, attempt.shared_as is not None) for pid, attempt in jobs.items()
        }
        for pid, use in (await asyncio.to_thread(read_gpus, devices)).items():
            attempt = jobs[pid]
            if use and attempt.command:
                attempt.meter = attempt.meter or Meter()
                attempt.meter.note_gpu(use)

    def readings(self) -> list[Reading]:
        most = min(MOST_SRUN_STEPS, STEPS_PER_MESSAGE // max(1, len(self._running)))
        return [
            Reading(
                *(*attempt.id, int(m.cpu_seconds * 1000), m.peak, m.gpu, m.ms_until(m.last_at)),
                _steps_of(attempt, most) if attempt.may_run_srun else (),
            )
            for attempt in self._running.values()
            if (m := attempt.meter)
        ]


def _steps_of(attempt: WorkerAttempt, most: int) -> tuple[SrunStep, ...]:
    """The file is parsed again only when it has changed."""
    log = step_log.read_end(attempt.workspace.path) if attempt.workspace else b""
    if (mark := hash((log, most))) != attempt.srun_steps[0]:
        attempt.srun_steps = mark, tuple(SrunStep.all_in(log, most))
    return attempt.srun_steps[1]
