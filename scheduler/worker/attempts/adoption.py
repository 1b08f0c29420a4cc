"""Goes on with the attempts of the last worker, which takeover.py has found."""

import asyncio
import marshal
import time
from collections.abc import Callable
from functools import partial

from ...model.messages import Result
from ..host.launch import Refused
from ..host.machine import Machine
from ..host.workspaces import Workspace
from ..runner.protocol import Outcome
from . import log_files, memos
from .attempt import WorkerAttempt
from .journal import WHOLE, Progress
from .registry import Attempts
from .steps import StepSequence
from .takeover import Begun, Recovered

_DIED = "its worker died, and the next one could not take it over"


def take_over(attempts: Attempts, machine: Machine, recovered: Recovered) -> None:
    attempts.is_unsure, attempts.dead_sockets = not recovered.is_whole, recovered.dead
    for result, has_log in recovered.results:
        attempt = attempts.register((result.job, result.attempt))
        attempt.result = result
        if has_log:
            attempts.uploading[attempt.id] = attempt
    for attempt_id in recovered.begun:
        attempts.register(attempt_id)
    followers = [result.follower for result, _ in recovered.results]
    followers += [begun.outcome.follower for begun in recovered.begun.values() if begun.outcome]
    for key in filter(None, followers):
        if attempts.is_unsure and (key, 1) not in attempts.unacknowledged:
            attempts.register((key, 1)).result = Result(key, 1, "lost", error=_DIED)
        if follower := attempts.unacknowledged.get((key, 1)):
            follower.is_known = asyncio.Event()
    # The journal is still the last worker's, and is rewritten only when all this is in memory.
    ends = [
        _adopt(attempts, machine, attempts.unacknowledged[b.memo.id], b)
        for b in recovered.begun.values()
    ]
    attempts.journal.rewrite(attempts.entries())
    for end in filter(None, ends):
        end()
    for path in recovered.spent:
        log_files.remove(str(path))
    if attempts.is_unsure:
        log_files.remove(f"{machine.directories[0].path}/{WHOLE}")


def _adopt(
    attempts: Attempts, machine: Machine, attempt: WorkerAttempt, begun: Begun
) -> Callable[[], None] | None:
    """Gives what ends the attempt, if nothing else is left to do for it."""
    memo, outcome = begun.memo, begun.outcome
    attempt.began, attempt.memory, attempt.disk = memo.began, memo.memory, memo.disk
    attempt.in_memory, attempt.unix_user = memo.in_memory, memo.unix_user
    attempt.headroom = memo.headroom
    attempt.log_due = attempt.began  # The upload of its log may have begun.
    attempt.steps, attempt.files, attempt.booked = memo.steps, memo.files, memo.booked
    ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    encoded, attempts.running[attempt.id] = memos.encode(memo), attempt

    def on_end(outcome: Outcome) -> None:
        attempts.note_progress(attempt, encoded, outcome)
        ended.set_result(outcome)

    if outcome:
        attempt.answer = None if memo.so_far else outcome.answer
        attempt.progress = Progress(encoded, marshal.dumps(tuple(outcome)))
        if not (memo.so_far or attempts.checks.are_due_after(outcome)):
            attempt.began += time.monotonic() - (begun.ended_at or time.monotonic())
            return partial(attempts.end, attempt, outcome)
        ended.set_result(outcome._replace(stays=False))
    elif begun.runner:
        attempt.devices = machine.gpus.take_over(memo.devices, memo.shared_as)
        attempt.shared_as, attempt.workspace = memo.shared_as, _workspace_of(machine, memo)
        on_plain_end = partial(attempts.end, attempt)
        attempt.runner = machine.runners.adopt(
            begun.runner, on_end if memo.so_far else on_plain_end, attempt.batch
        )
        if not memo.so_far:
            return None
    attempt.repeated = asyncio.get_running_loop().create_future()
    attempts.in_task(attempt, _resume(attempts, machine, attempt, begun, ended))
    return None


def _workspace_of(machine: Machine, memo: memos.Memo) -> Workspace:
    path = f"{machine.directories[0].path}/{memo.workspace}"
    return Workspace(None, path, is_fit=False)


async def _resume(
    attempts: Attempts,
    machine: Machine,
    attempt: WorkerAttempt,
    begun: Begun,
    ended: asyncio.Future[Outcome],
) -> Outcome:
    """A runner also remembers commands whose attempts are long over, and whose workspaces have
    served others since. So nothing is done before the server says that it still counts."""
    assert attempt.repeated
    so_far = begun.memo.so_far
    with machine.images.keeping(so_far.image if so_far else None):
        order = await attempt.repeated
        if not (order or begun.runner):
            attempt.is_checked = True
            return Outcome("cancelled", log_size=-1) if so_far else await ended
        if not order:
            return (await ended)._replace(reason="cancelled", exit_code=None)
        if not so_far:
            return await ended
        workspace = attempt.workspace = _workspace_of(machine, begun.memo)
        try:
            launch = machine.launcher.prepare(*order, attempt.devices, workspace)
        except Refused as error:
            cause = f"the worker that took it over cannot finish it: {error}"
            return (await ended)._replace(reason="error", exit_code=None, error=cause)
        steps = StepSequence(machine, attempt, launch, attempts)
        outcome = await steps.resume(so_far, ended, begun.has_warned)
        workspace.is_fit = False
        return outcome
