"""Signals for a job: on request, or as a warning before its time or its instance ends."""

import asyncio
import signal
import time

from ...model.quantities import parse_duration
from ...model.specs import Signal, SignalChoice
from ...runtime.loops import wait_for_event
from ..runner.protocol import SignalOrder
from .attempt import WorkerAttempt

LOOK_SECONDS = 0.05


def send_signal(attempt: WorkerAttempt | None, wanted: SignalChoice) -> bool:
    """False if its command is not running."""
    if runner := attempt and attempt.command:
        number = int(signal.Signals[f"SIG{wanted.name.removeprefix('SIG')}"])
        runner.send(SignalOrder(number, wanted.to, wanted.having, isinstance(wanted, Signal)))
    return bool(runner)


async def warn(
    attempt: WorkerAttempt,
    wanted: Signal,
    timeout: float | None,
    machine_ends_at: float | None,
    worker_leaves: asyncio.Event,
) -> None:
    """Run it beside the job's command."""
    while not attempt.command:
        await asyncio.sleep(LOOK_SECONDS)
    machine_left = machine_ends_at and machine_ends_at - time.monotonic()
    left = min(filter(None, (timeout, machine_left)), default=None)
    before = parse_duration(wanted.before) / 1000
    # A job cannot handle a signal at its very start, so with too little time it is warned halfway.
    delay = left and (left - before if left > before else max(0, left / 2))
    is_leaving = await wait_for_event(worker_leaves, delay)
    if send_signal(attempt, wanted):
        attempt.is_evicted = is_leaving or left != timeout
