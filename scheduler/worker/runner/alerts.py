"""Which of a job's processes get a signal that was asked for."""

import os
import signal

from .protocol import Alert, Order
from .tree import Reaper, command_beneath, descendants, in_sandbox, processes, send_to


def deliver(alert: Alert, order: Order, reaper: Reaper) -> str:
    """Gives a line for the job's log."""
    children, command, spared = processes(), reaper.pid, set(reaper.visitors)
    everyone = descendants(children, os.getpid())
    if order.is_contained:
        everyone = in_sandbox(children, os.getpid())
        command = command_beneath(children, os.getpid())
        everyone += [p for visitor in reaper.visitors for p in descendants(children, visitor)]
    if order.stands_by:
        spared.add(command)
    found = [p.pid for p in everyone if p.pid not in spared]
    if alert.having:
        found = [pid for pid in found if f"\0{alert.having}=".encode() in _environment_of(pid)]
    remark = ""
    if alert.to == "command":
        found = [pid for pid in found if pid == command]
    elif alert.to == "handlers":  # So that it does not kill a shell around them.
        handling = [pid for pid in found if _handled_by(pid) >> (alert.number - 1) & 1]
        found, remark = handling or found, "" if handling else ", which none of it handles"
    send_to(found, alert.number)
    name = signal.Signals(alert.number).name
    done = f"warned the job with {name}" if alert.is_warning else f"sent the job {name}"
    return done + remark if found else f"{name} was for none of the job's processes here"


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:  # It has just ended.
        return b""


def _environment_of(pid: int) -> bytes:
    return b"\0" + _read(pid, "environ")


def _handled_by(pid: int) -> int:
    _, found, rest = _read(pid, "status").rpartition(b"\nSigCgt:")
    return int(rest.split()[0], 16) if found else 0
