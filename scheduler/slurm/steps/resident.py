"""A job's first srun leaves a process behind with everything imported. Each later one has a fork
of that run its step, with its own streams, variables and directory: see caller.py."""

import fcntl
import marshal
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import NoReturn

from . import caller

IDLE_SECONDS = 10
_OF_THE_JOB = (b"SLURM_JOB_ID", b"SLURM_CLUSTER_NAME")

Catch = Callable[[Iterable[int], Callable[[int], None]], None]
"""Has a function called with each of these signals that srun gets."""


def start(run: Callable[[Catch], int], caught: Iterable[int]) -> None:
    """Call this before any thread starts. `run` is all of srun, and may catch those signals."""
    # Some builds of Python lack pidfd_open.
    if not (caller.is_plain_step() and hasattr(os, "pidfd_open")):
        return
    # Without a resident, steps only take longer to start.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener, ExitStack() as stack:
        stack.callback(os.close, script := os.pidfd_open(_script_of_job()))
        stack.callback(os.close, directory := os.open(os.environ["FAIRQ_IO"], os.O_PATH))
        address = caller.address_in(directory)
        with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
            try:
                probe.connect(address)
                return
            except ConnectionRefusedError:
                os.unlink(address)
        listener.bind(address)
        os.chmod(address, 0o600)
        listener.listen(socket.SOMAXCONN)
        if not os.fork():
            try:
                with suppress(OSError, EOFError):  # A caller has gone, or will run its own step.
                    _serve(listener, script, run, caught)
            except BaseException:  # noqa: BLE001 (a fork must not return into srun's code)
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)


def _script_of_job() -> int:
    """The earliest of this process and its ancestors that has the job's variables. In a sandbox,
    process 1 outlasts the script."""
    ours, pid, parent = b"FAIRQ_IO=" + os.environb[b"FAIRQ_IO"], os.getpid(), os.getppid()
    with suppress(PermissionError):  # That is the runner, which is root's.
        while parent > 1 and ours in _read_proc(parent, "environ").split(b"\0"):
            pid, parent = parent, int(_read_proc(parent, "stat").rpartition(b")")[2].split()[1])
    return pid


def _read_proc(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", 0) as file:
        return file.read()


def _serve(
    listener: socket.socket, script: int, run: Callable[[Catch], int], caught: Iterable[int]
) -> None:
    """Serve until idle. Stop too when the `script` ends, or the job would wait for this process."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    # A pipe or a lock of the first srun's caller would otherwise stay open.
    for held in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, listener.fileno(), script}:
        os.closerange(held, held + 1)  # The listing's own is closed already.
    os.chdir("/")
    while (ready := select.select([listener.fileno(), script], [], [], IDLE_SECONDS)[0]) and (
        script not in ready
    ):
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                os.close(script)
                _Step(connection, caught).take_on(run)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _surroundings(pid: int) -> list[object]:
    """What a step inherits and cannot be sent."""
    links = ("root", "ns/mnt", "ns/net", "ns/user")
    found: list[object] = [os.readlink(f"/proc/{pid}/{name}") for name in links]
    found += [_read_proc(pid, "limits"), _read_proc(pid, "cgroup")]
    return [*found, os.getpriority(os.PRIO_PROCESS, pid), os.sched_getaffinity(pid)]


class _Step:
    """Only the signals that its caller passes on count, since one that is sent to the whole job
    reaches both. It ends when its caller does."""

    def __init__(self, connection: socket.socket, caught: Iterable[int]) -> None:
        self._connection = connection
        self._on_signal: Callable[[int], None] = lambda _: None
        for number in caught:
            signal.signal(number, lambda *_: None)

    def take_on(self, run: Callable[[Catch], int]) -> NoReturn:
        """Run the caller's step. If this ends before it says `TAKEN`, the caller runs it."""
        connection, code = self._connection, 1
        [peer] = struct.unpack_from(
            "i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        *streams, directory = socket.recv_fds(connection, 1, 4)[1]
        for number, stream in enumerate(streams):  # From here on, the caller sees any error.
            os.dup2(stream, number)
        with connection.makefile("rb") as file:
            words, variables, umask = marshal.load(file)
        is_same_job = all(variables.get(name) == os.environb.get(name) for name in _OF_THE_JOB)
        if not is_same_job or _surroundings(peer) != _surroundings(os.getpid()):
            os._exit(0)
        os.fchdir(directory)
        os.umask(umask)
        for descriptor in (*streams, directory):
            os.close(descriptor)
        os.environb.clear()
        os.environb.update(variables)
        sys.argv = [*map(os.fsdecode, words)]
        self._listen()
        connection.sendall(caller.TAKEN)
        try:
            code = run(self._catch)
        except BaseException:  # noqa: BLE001 (a fork must not return into the first srun's code)
            sys.excepthook(*sys.exc_info())
        connection.sendall(caller.EXIT + bytes([code % 256]))
        os._exit(0)

    def _listen(self) -> None:
        """Read the caller's messages on SIGIO, since no thread may exist when the supervisor is
        forked."""
        signal.signal(signal.SIGIO, self._read)
        fcntl.fcntl(self._connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._connection, fcntl.F_SETFL, os.O_ASYNC)
        os.register_at_fork(after_in_child=self._connection.close)

    def _read(self, *_: object) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while numbers := self._connection.recv(64, socket.MSG_DONTWAIT):
                    for number in numbers:
                        self._on_signal(number)
            os._exit(1)

    def _catch(self, numbers: Iterable[int], on_signal: Callable[[int], None]) -> None:
        self._on_signal = on_signal
        self._connection.sendall(b"".join(caller.CATCH + bytes([each]) for each in numbers))
