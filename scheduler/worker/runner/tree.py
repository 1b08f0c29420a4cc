"""The processes beneath this one, and which of them get a signal that was asked for."""

import ctypes
import os
import signal
from contextlib import suppress
from typing import NamedTuple

from .protocol import Order, SignalOrder

PR_SET_CHILD_SUBREAPER = 36
TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")

_libc = ctypes.CDLL(None, use_errno=True)


def system_call(name: str, *arguments: object) -> int:
    """Call the C library, since `os` lacks some calls in a Python that was built for an older one,
    as conda's is."""
    result = getattr(_libc, name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return int(result)


def become_subreaper() -> None:
    system_call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class ProcessStat(NamedTuple):
    """`ticks` of the processor include those of the children that it has waited for. One that
    `is_busy` runs, or waits for a core or a disk."""

    pid: int
    group: int
    ticks: int
    pages: int
    is_busy: bool


def processes() -> dict[int, list[ProcessStat]]:
    """Gives the children of every process on the machine, by the parent's pid."""
    children: dict[int, list[ProcessStat]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
                fields = stat.read().rpartition(b")")[2].split(maxsplit=22)
            ticks, is_busy = sum(map(int, fields[11:15])), fields[0] in b"RD"
            found = ProcessStat(int(name), int(fields[2]), ticks, int(fields[21]), is_busy)
        except (OSError, IndexError):  # It has just ended.
            continue
        children.setdefault(int(fields[1]), []).append(found)
    return children


def read_proc(pid: int, name: str) -> bytes:
    """Gives one of a process's files in /proc, or nothing if the process has just ended."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def descendants(
    children: dict[int, list[ProcessStat]], pid: int, spared: frozenset[int] = frozenset()
) -> list[ProcessStat]:
    found = [child for child in children.get(pid, ()) if child.pid not in spared]
    for process in found:
        found += children.get(process.pid, ())
    return found


def in_session(leader: int) -> list[int]:
    """The live processes of a session, with all that are beneath them."""
    children, found = processes(), list[int]()
    for process in (process for siblings in children.values() for process in siblings):
        state = read_proc(process.pid, "stat").rpartition(b")")[2].split()
        if state and state[0] != b"Z" and int(state[3]) == leader:
            found += (process.pid, *(each.pid for each in descendants(children, process.pid)))
    return found


def _ids_of(pid: int) -> list[bytes]:
    """A process has one id in each namespace of process ids that it is in, the innermost last."""
    return read_proc(pid, "status").rpartition(b"\nNSpid:")[2].partition(b"\n")[0].split()


def init_beneath(children: dict[int, list[ProcessStat]], pid: int) -> int | None:
    """The first process of a sandbox. All that is the job's own lies beneath it, and the programs
    that make the sandbox and carry its network do not."""
    for process in descendants(children, pid):
        ids = _ids_of(process.pid)
        if len(ids) > 1 and ids[-1] == b"1":
            return process.pid
    return None


def command_beneath(children: dict[int, list[ProcessStat]], pid: int) -> int:
    """Gives the command of the sandbox beneath `pid`, which is its init's eldest child, or 0."""
    found = children.get(init_beneath(children, pid) or -1, ())
    by_inner_id = {int(ids[-1]): p.pid for p in found if (ids := _ids_of(p.pid))}
    return by_inner_id[min(by_inner_id)] if by_inner_id else 0


def in_sandbox(children: dict[int, list[ProcessStat]], pid: int) -> list[ProcessStat]:
    """Gives the processes inside the sandbox that is beneath `pid`, without its init."""
    init = init_beneath(children, pid)
    return descendants(children, init) if init else []


def sockets_beneath(pid: int) -> set[str]:
    """The descriptors of all beneath the process, as their links in /proc name them."""
    found = set()
    for process in descendants(processes(), pid):
        with suppress(OSError):  # It has just ended.
            for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
                with suppress(FileNotFoundError):
                    found.add(os.readlink(entry))
    return found


def signal_all(found: list[ProcessStat], number: int, spared_group: int) -> None:
    """It signals whole process groups, since that cannot miss a process that is forking."""
    send_to({p.pid if p.group == spared_group else -p.group for p in found}, number)


def signal_descendants(number: int, spared: frozenset[int] = frozenset()) -> list[int]:
    """Gives the pids. The `spared` are left alone, with all beneath them."""
    found = descendants(processes(), os.getpid(), spared)
    signal_all(found, number, os.getpgrp())
    return [process.pid for process in found]


def send_to(targets: "list[int] | set[int]", number: int) -> None:
    for target in targets:
        try:  # noqa: SIM105
            os.kill(target, number)
        except (ProcessLookupError, PermissionError):  # Gone, or set-uid: wait for it.
            pass


def _failure(status: int) -> int:
    """The status, unless it is of a process that was told to stop or lost its reader."""
    code = os.waitstatus_to_exitcode(status)
    ended_by = -code if code < 0 else code - 128
    return 0 if ended_by in (signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE) else status


class Reaper:
    """Collects what ends. `status` is that of the process `pid`, once it has. `exec_watchers` are
    the parents of the commands that `fairq exec` started inside its job. `failed_leftover` is the
    status of a process that outlived the command, and failed."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.status: int | None = None
        self.children_left = True
        self.failed_leftover = 0
        self.exec_watchers: set[int] = set()
        self.cpu_seconds = 0.0
        self.largest_process = 0

    def reap(self) -> None:
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, used = ended
                self.cpu_seconds += used.ru_utime + used.ru_stime
                self.largest_process = max(self.largest_process, used.ru_maxrss * 1024)
                if pid == self.pid:
                    self.status = status
                elif self.status is not None and pid not in self.exec_watchers:
                    self.failed_leftover = self.failed_leftover or _failure(status)
                self.exec_watchers.discard(pid)
        except ChildProcessError:
            self.children_left = False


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
