"""`fairq run`, which cancels its job however it is ended."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, BinaryIO

import typer
from typer import Option

from ...client.connection import Connection, Json
from ...client.login import current_login
from ...model import Problem
from ...model.sessions import SessionSpec
from ..arguments import Commands, Target, given
from ..output import print_json, say, wants_json
from ..patience import PatientConnection, connect
from ..slurm_scripts import warn_of_directives
from ..submitting import COMMAND_LAST, batch_fields, job_flags, job_from, send, with_command
from .logs import announce_wait, copy, interleaved, merged
from .wait import say_where_created

commands = Commands()

_ENDING = "INT TERM HUP QUIT USR1 USR2 ALRM XCPU VTALRM PROF ABRT PWR IO STKFLT"


class FatalSignal(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


class SignalTrap:
    """Turns the first fatal signal into `FatalSignal`. Later ones are ignored so that the clean-up
    can finish, except for Ctrl-C."""

    def __init__(self) -> None:
        self._held, self._is_holding, self._has_raised = 0, False, False
        named = [getattr(signal, f"SIG{name}", 0) for name in _ENDING.split()]
        for number in (*named, *range(getattr(signal, "SIGRTMIN", signal.NSIG), signal.NSIG)):
            if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        if self._is_holding and not self._held:
            self._held = number
        elif number == signal.SIGINT or not (self._has_raised or self._is_holding):
            self._has_raised = True
            raise FatalSignal(number)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal that comes meanwhile is kept, for `raise_held` to raise."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False

    def raise_held(self) -> None:
        if self._held and not self._has_raised:
            self._has_raised = True
            raise FatalSignal(self._held)


class _Server(PatientConnection):
    """Signals are held while a job is submitted. Raise them if the server turns out to be away."""

    def __init__(self, signals: SignalTrap) -> None:
        super().__init__(current_login())
        self._signals = signals

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        self._signals.raise_held()
        super().on_absence(seconds, patience, cause)


@commands.add(job_flags, context_settings=COMMAND_LAST)
def run(
    pty: Annotated[bool, Option("--pty", help="Give it a terminal, as for a shell.")] = False,
    stdin: Annotated[bool, Option("--stdin", help="Give it this standard input.")] = False,
    **flags: Any,
) -> None:
    """Run one command, show its log, and exit with its code. Ending this cancels it.

    For example: fairq run --memory 4Gi -- python3 train.py

    With --json it prints the job, and the log goes to standard error.
    """
    reads = given(stdin="terminal" if pty else "pipe" if stdin else None)
    wanted = with_command(job_from(flags))
    warn_of_directives(wanted["command"])
    batch = {"jobs": [wanted | reads]} | batch_fields(flags)
    server = _Server(signals := SignalTrap())
    try:
        job = _run(server, signals, batch, flags)
    except FatalSignal as ending:
        raise typer.Exit(128 + ending.number) from None
    if wants_json():
        print_json(job)
    if job["error"]:
        say(f"job {job['batch_id']}.1 ended as {job['state']}: {job['error']}")
    if flags["workdir"]:
        say_where_created(server, job["batch_id"])
    raise typer.Exit(1 if job["exit_code"] is None else job["exit_code"])


def _run(server: Connection, signals: SignalTrap, batch: Json, flags: Json) -> Json:
    batch_id = None
    try:
        batch_id = send(server, batch, flags, while_sending=signals.held)["id"]
        signals.raise_held()
        spec = announce_wait(server, Target(batch_id, 1))["spec"]
        _show(server, batch_id, spec, sys.stderr.buffer if wants_json() else sys.stdout.buffer)
    except BaseException as ending:
        if batch_id:
            _cancel(server, batch_id)
        elif isinstance(ending, FatalSignal):
            say("ended before the server answered: `fairq list` shows whether it has the job")
        raise
    return server.get(f"/batches/{batch_id}/jobs/1")


def _show(server: Connection, batch_id: int, spec: Json, out: BinaryIO) -> None:
    """Copy the job's log to `out`, and our input to the job, until it has ended."""
    nodes, reads = spec.get("nodes", 1), spec.get("stdin")
    if reads == "terminal":
        _attach(batch_id, on_terminal=True)

    def read(node: int) -> Iterable[bytes]:
        return (connect() if reads or nodes > 1 else server).follow(batch_id, 1, node=node)

    def feed() -> Iterator[bytes]:
        _attach(batch_id, on_terminal=False)
        yield b""

    log = merged(nodes, read, interleave=True)
    copy(interleaved([log, feed()]) if reads == "pipe" else log, out)


def _attach(batch_id: int, on_terminal: bool) -> None:
    """Connect our input to the job. It is no error here if the job has already ended, or the
    session breaks: the job's own result reports that."""
    import asyncio  # Importing these would slow every other command.

    from ...client import console
    from ...client.sessions import BrokenOff

    job = Target(batch_id, 1).path
    with connect() as server:
        server.wait_for_start(batch_id, 1)
    try:
        if on_terminal:
            asyncio.run(console.attach_terminal(connect, job))
        else:
            asyncio.run(console.join(connect, job, SessionSpec("attach")))
    except Problem as refusal:
        if refusal.status != 409:
            raise
    except BrokenOff as error:
        if not error.was_open:
            raise


def _cancel(server: Connection, batch_id: int) -> None:
    outcome = f"batch {batch_id} may still run: end it with `fairq cancel {batch_id}`"
    try:
        server.reconnect()
        server.change("POST", f"/batches/{batch_id}/cancel")
        outcome = f"cancelled batch {batch_id}"
    finally:
        say(outcome)
