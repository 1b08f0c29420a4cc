"""Tells a resume which files have changed. It looks as a job would: with its account, in its
sandbox, and with its secrets."""

import asyncio
import contextlib
import itertools

import msgspec

from ..model import describe_error
from ..model.files import FileState
from ..model.messages import ERROR_LENGTH, LOOK_SECONDS, Look, Looked
from ..text.places import is_url
from .attempts.steps import take_report
from .host import orders
from .host.launch import Launch, Refused
from .host.machine import Machine
from .runner.protocol import LookOrder, Order, Outcome
from .runner.scratch import discard, make_private
from .stager import Report

# Looks are no jobs. They count as the attempts of a job that no batch has.
_numbers = itertools.count(1)


async def look(machine: Machine, asked: Look) -> Looked:
    asked.start.job = asked.start.spec_key = 0
    asked.start.attempt = next(_numbers)
    launch = None
    try:
        launch = machine.launcher.prepare(asked.start, asked.spec, [])
        launch.workspace.is_fit = False
        if launch.is_closed or any(map(is_url, asked.known)):
            return Looked(asked.ticket, await _by_stager(machine, launch, asked.known))
        known = {place: (*state,) for place, state in asked.known.items()}
        outcome = await _run(machine, LookOrder(known, launch.order.identity))
        return Looked(asked.ticket, outcome.files)
    except (Refused, OSError, ValueError) as error:
        return Looked(asked.ticket, failure=describe_error(error)[:ERROR_LENGTH])
    finally:
        if launch:
            machine.launcher.workspaces.give_back(launch.workspace)


async def _run(machine: Machine, order: Order | LookOrder) -> Outcome:
    ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    machine.runners.run(order, ended.set_result, batch=0)
    outcome = await asyncio.shield(ended)
    if outcome.reason != "exited":
        raise Refused(outcome.error or outcome.reason)
    return outcome


async def _by_stager(
    machine: Machine, launch: Launch, known: dict[str, FileState]
) -> dict[str, FileState]:
    task = orders.task_of(launch, machine.launcher.url, "look")
    task.known = known
    order = orders.for_stager(machine.sandbox, launch, task, "look")._replace(timeout=LOOK_SECONDS)
    with contextlib.ExitStack() as stack:
        stack.callback(discard, order.log_path)
        for directory in launch.directories:
            make_private(directory, launch.order.identity and launch.order.identity[:2])
            stack.callback(discard, directory)
        outcome = await _run(machine, order)
        said = take_report(order).rpartition(b"\n")[2]
    if outcome.exit_code or not outcome.answer:
        raise Refused(said.decode(errors="replace"))
    return msgspec.json.decode(outcome.answer, type=Report).states
