"""The kernel's side of guard.py: see seccomp_unotify(2) and landlock(7)."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from .tree import system_call


class _Machine(NamedTuple):
    """Its name to seccomp, and the numbers of its calls. `foreign` are those by which a 32-bit
    program could connect."""

    arch: int
    seccomp: int
    socket: int
    connect: int
    sendto: int
    sendmsg: int
    sendmmsg: int
    foreign: tuple[int, ...]


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 317, 41, 42, 44, 46, 307, (102, 345, 362, 369, 370)),
    "aarch64": _Machine(0xC00000B7, 277, 198, 203, 206, 211, 269, (283, 290, 296, 374)),
}
IO_URING_SETUP, LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF = 425, 444, 446
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER, SPEC_ALLOW, NEW_LISTENER = 38, 1, 4, 8
LANDLOCK_CONNECT_TCP, X32_CALLS, SCTP, MPTCP = 2, 0x40000000, 132, 262
_RECEIVE, _SEND, _IS_VALID, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082102, 1

# Classic BPF: an operation, how far to jump if it is true and if it is false, and a value.
_Step = tuple[int, int, int, int]
_LOAD, _EQUALS, _AT_LEAST, _HAS_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16


def _when(test: int, value: int, *steps: _Step) -> list[_Step]:
    return [(test, 0, len(steps), value), *steps]


def _returns(outcome: int) -> _Step:
    return _RETURN, 0, 0, outcome


def _filter(machine: _Machine) -> bytes:
    """Besides `connect`, it closes the ways around that: TCP Fast Open, io_uring, and the protocols
    that Landlock does not know. Programs do without each, as on a kernel that lacks it."""
    number, allow = (_LOAD, 0, 0, _NUMBER), _returns(_ALLOW)

    def failing(call: int, argument: int, test: int, values: list[int], code: int) -> list[_Step]:
        tests = (step for value in values for step in _when(test, value, _returns(_FAIL | code)))
        return _when(_EQUALS, call, (_LOAD, 0, 0, _ARGUMENTS + 8 * argument), *tests, allow)

    native = [number, *_when(_EQUALS, machine.connect, _returns(_NOTIFY))]
    native += _when(_AT_LEAST, X32_CALLS, _returns(_FAIL | errno.ENOSYS))
    native += failing(machine.socket, 2, _EQUALS, [SCTP, MPTCP], errno.EPROTONOSUPPORT)
    for call, flags in ((machine.sendto, 3), (machine.sendmsg, 2), (machine.sendmmsg, 3)):
        native += failing(call, flags, _HAS_BITS, [socket.MSG_FASTOPEN], errno.EOPNOTSUPP)
    steps = [number, *_when(_EQUALS, IO_URING_SETUP, _returns(_FAIL | errno.ENOSYS))]
    steps += [(_LOAD, 0, 0, _ARCH), *_when(_EQUALS, machine.arch, *native, allow), number]
    for call in machine.foreign:
        steps += _when(_EQUALS, call, _returns(_FAIL | errno.EACCES))
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, allow))


def has_landlock() -> bool:
    """Whether it can forbid TCP, as from Linux 6.7."""
    with suppress(OSError):
        return system_call("syscall", LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1) >= 4
    return False


def confine_this_thread() -> int:
    """Gives the descriptor on which the calls of all that it starts arrive."""
    if not (machine := _MACHINES.get(name := os.uname().machine)):
        raise OSError(errno.ENOSYS, f"fairq has no filter for {name}")
    system_call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # A call on a local socket is let through, and the job could swap that for another just then.
    if has_landlock():
        handled, size = struct.pack("QQ", 0, LANDLOCK_CONNECT_TCP), ctypes.c_size_t(16)
        rules = system_call("syscall", LANDLOCK_CREATE_RULESET, handled, size, 0)
        try:
            system_call("syscall", LANDLOCK_RESTRICT_SELF, rules, 0)
        finally:
            os.close(rules)
    steps = ctypes.create_string_buffer(code := _filter(machine))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(steps))
    return system_call(
        "syscall", machine.seccomp, SET_MODE_FILTER, NEW_LISTENER | SPEC_ALLOW, program
    )


class Call(NamedTuple):
    """A `connect` that waits for its answer."""

    listener: int
    id: int
    thread: int
    arguments: tuple[int, int, int]

    def is_waiting(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", self.id)))
        return False

    def answer(self, failure: int, flags: int = 0) -> None:
        with suppress(FileNotFoundError):  # A signal has broken it off.
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -failure, flags))

    def let_through(self) -> None:
        self.answer(0, _CONTINUE)


def receive(listener: int) -> Call | None:
    """Gives the next call, or None if a signal has broken it off."""
    with suppress(FileNotFoundError, InterruptedError):
        told = struct.unpack_from("QI20x3Q", fcntl.ioctl(listener, _RECEIVE, bytes(80)))
        return Call(listener, told[0], told[1], told[2:])
    return None
