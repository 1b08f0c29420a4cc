"""Which of a job's processes get a signal that was asked for."""

import os
import signal

from .protocol import Order, SignalOrder
from .tree import Reaper, command_beneath, descendants, in_sandbox, processes, read_proc, send_to


def deliver(wanted: SignalOrder, order: Order, reaper: Reaper) -> str:
    """Send the signal, and give a line that says so for the job's log."""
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
        found = [pid for pid in found if _has_variable(pid, wanted.having)]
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


def _has_variable(pid: int, name: str) -> bool:
    return f"\0{name}=".encode() in b"\0" + read_proc(pid, "environ")


def _handles(pid: int, number: int) -> bool:
    _, found, rest = read_proc(pid, "status").rpartition(b"\nSigCgt:")
    caught = int(rest.split()[0], 16) if found else 0
    return bool(caught & (1 << (number - 1)))
