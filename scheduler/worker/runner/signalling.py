"""Which of a job's processes get a signal that was asked for."""

import os
import signal

from .protocol import Order, SignalOrder
from .tree import Reaper, command_beneath, descendants, in_sandbox, processes, send_to


def deliver(wanted: SignalOrder, order: Order, reaper: Reaper) -> str:
    """Gives a line for the job's log."""
    children, command, spared = processes(), reaper.pid, set(reaper.exec_watchers)
    everyone = descendants(children, os.getpid())
    if order.is_contained:
        everyone = in_sandbox(children, os.getpid())
        command = command_beneath(children, os.getpid())
        everyone += [p for watcher in reaper.exec_watchers for p in descendants(children, watcher)]
    if order.stands_by:
        spared.add(command)
    found = [p.pid for p in everyone if p.pid not in spared]
    if wanted.having:
        found = [pid for pid in found if f"\0{wanted.having}=".encode() in _environment_of(pid)]
    remark = ""
    if wanted.to == "command":
        found = [pid for pid in found if pid == command]
    elif wanted.to == "handlers":  # A shell around them would die of the signal.
        if handling := [pid for pid in found if _handles(pid, wanted.number)]:
            found = handling
        else:
            remark = ", which none of it handles"
    send_to(found, wanted.number)
    name = signal.Signals(wanted.number).name
    done = f"warned the job with {name}" if wanted.is_warning else f"sent the job {name}"
    return done + remark if found else f"{name} was for none of the job's processes here"


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:  # It has just ended.
        return b""


def _environment_of(pid: int) -> bytes:
    return b"\0" + _read(pid, "environ")


def _handles(pid: int, number: int) -> bool:
    _, found, rest = _read(pid, "status").rpartition(b"\nSigCgt:")
    caught = int(rest.split()[0], 16) if found else 0
    return bool(caught & (1 << (number - 1)))
